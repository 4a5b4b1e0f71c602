//! Limits how often each join token may be tried.

use std::num::NonZeroU32;
use std::time::Instant;

use governor::middleware::NoOpMiddleware;
use governor::state::keyed::HashMapStateStore;
use governor::{Quota, RateLimiter};

use crate::clock::TokioClock;

/// A token that has been idle may use this many seconds' worth of attempts at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(2).unwrap();

/// The id of a token that this hub made, or `None` for any other token.
type TokenKey = Option<String>;

/// Gives each token its own allowance, so that a flood with one holds up no other.
pub struct EnrolmentRateLimit {
    limiter:
        RateLimiter<TokenKey, HashMapStateStore<TokenKey>, TokioClock, NoOpMiddleware<Instant>>,
}

impl EnrolmentRateLimit {
    /// Allows each token `rate` attempts a second. A rate of zero counts as one.
    pub fn per_second(rate: u32) -> Self {
        let rate = NonZeroU32::new(rate).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self {
            limiter: RateLimiter::hashmap_with_clock(quota, TokioClock),
        }
    }

    /// Counts an attempt, and returns whether it is allowed. Pass `None` for an unknown token. All
    /// of those share one allowance, so that a stranger cannot add keys to the limiter.
    pub fn allows(&self, token_id: Option<&str>) -> bool {
        // Forgetting the idle tokens bounds memory by those that were tried in the last seconds.
        self.limiter.retain_recent();
        self.limiter.check_key(&token_id.map(str::to_owned)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_token_has_a_burst_and_then_its_rate() {
        let limit = EnrolmentRateLimit::per_second(5);
        for (case, seconds_later, token, expected) in [
            ("a first burst", 0, Some("a"), 10),
            ("another token at the same time", 0, Some("b"), 10),
            ("unknown tokens at the same time", 0, None, 10),
            ("a second later", 1, Some("a"), 5),
            ("a minute later", 59, Some("a"), 10),
        ] {
            tokio::time::advance(Duration::from_secs(seconds_later)).await;
            let allowed = (0..100).filter(|_| limit.allows(token)).count();
            assert_eq!(allowed, expected, "{case}");
        }
        assert_eq!(limit.limiter.len(), 1, "idle tokens are forgotten");
    }
}
