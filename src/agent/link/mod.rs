//! Enrols the site, and keeps one connection to the hub for as long as the agent leads.
//!
//! Start at `dialer`, the loop that dials each address in turn. It takes its decisions from
//! `reconnect`, gets an identity through `enrolment`, and runs one `connection` at a time, whose
//! decisions are in `liveness`. What the hub assigns arrives through `assignments`.
//!
//! Those files know the rest of the agent only through the trait in `host`, so that benchmarks can
//! run thousands of links without a cluster. `site_host` implements it for the real agent, and
//! runs the `services` that need a link, such as `preview` and `tunnel`.

mod assignment_buffer;
mod assignments;
mod connection;
mod dialer;
mod enrolment;
mod error;
mod host;
mod liveness;
mod preview;
mod reconnect;
mod services;
mod site_host;
mod tunnel;

pub use dialer::run;
pub(crate) use enrolment::renew_certificate;
pub use error::{ConnectionEnd, Disconnect, LinkError, Refusal};
pub use host::{LinkHost, OpenConnection, Outbox};
pub(crate) use preview::Previewer;
pub(crate) use services::LinkServices;
pub(crate) use site_host::SiteHost;
pub(crate) use tunnel::tunnel_client;

pub use crate::state::SiteIdentity;
