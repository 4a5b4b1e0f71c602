//! Value parsers for flags that take a duration, such as `90s` or `7d`.

use std::time::Duration;

use towline_model::Invalid;
pub use towline_model::text::parse_duration;

const MAX_INTERVAL_SECONDS: u64 = 3_600;

/// Why a duration cannot be used for a flag.
#[derive(Debug, thiserror::Error)]
pub enum DurationError {
    #[error(transparent)]
    Malformed(#[from] Invalid),
    #[error("it must be at least 1s")]
    TooShort,
    #[error("it must be at most 1h")]
    TooLong,
}

/// Parses a duration that is used in whole seconds, and must not round down to zero.
pub fn at_least_a_second(text: &str) -> Result<Duration, DurationError> {
    let duration = parse_duration(text)?;
    if duration.as_secs() == 0 {
        return Err(DurationError::TooShort);
    }
    Ok(duration)
}

/// Parses the interval of a heartbeat or of a Lease.
pub fn a_second_to_an_hour(text: &str) -> Result<Duration, DurationError> {
    let duration = at_least_a_second(text)?;
    if duration.as_secs() > MAX_INTERVAL_SECONDS {
        return Err(DurationError::TooLong);
    }
    Ok(duration)
}
