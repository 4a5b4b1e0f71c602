//! The HTTP client behind every request to a registry, a chart repository or a `remoteURL`.
//!
//! Start with [`HttpClient`] in `client`. It follows redirects itself, so that a login stays with
//! the origin that it is for. `retry` decides when a request is repeated, `response` holds a body
//! to a least rate and a size, and `tls` decides which servers are trusted.
//!
//! Every wait has a limit. No error holds a URL, because its query may be a signature.

mod client;
mod error;
mod request;
mod response;
mod retry;
mod tls;

pub use client::{HttpClient, may_share_login};
pub use error::HttpError;
pub use request::{ByteStream, Request, RequestBody, StreamedBody};
pub use request::{basic_authorization, bearer_authorization};
pub use response::{MIN_BYTES_PER_PERIOD, Response};
pub use retry::{RetrySchedule, is_transient};
pub use tls::{Trust, check_dates_and_purpose};
