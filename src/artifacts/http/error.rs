//! The ways in which a request can fail to get a whole response.

use std::time::Duration;

use towline_model::text::root_cause;

/// Why there is no response, or only part of one. Libraries' errors are kept as text, without the
/// URL that they name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    #[error("cannot set up TLS: {0}")]
    TlsSetup(String),
    /// No connection was made, or its TLS failed.
    #[error("{0}")]
    Unreachable(String),
    /// A connection was made, and then broke.
    #[error("{0}")]
    Interrupted(String),
    #[error("it did not answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("it sent less than {} KiB in {} s", bytes >> 10, period.as_secs())]
    Stalled { bytes: usize, period: Duration },
    #[error("its answer is larger than the limit of {} MiB", limit_bytes >> 20)]
    TooLarge { limit_bytes: usize },
    #[error("it redirected more than {limit} times")]
    TooManyRedirects { limit: usize },
    #[error("it redirected to something that is not an HTTP URL")]
    InvalidRedirect,
    #[error("the token has characters that no header may have")]
    InvalidToken,
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        if error.is_connect() {
            Self::Unreachable(root_cause(&error))
        } else {
            Self::Interrupted(root_cause(&error))
        }
    }
}
