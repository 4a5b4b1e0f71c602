//! Reads one agent's messages. It notices silence, and slows down an agent that floods the hub.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use futures::stream::{BoxStream, StreamExt};
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use towline_link::net::Activity;
use towline_link::wire::v1::SyncRequest;

use crate::clock::TokioClock;
use crate::error::LinkError;

/// How many bytes an agent may send in a second.
const BYTES_PER_SECOND: NonZeroU32 = NonZeroU32::new(2_000_000).unwrap();
/// An agent that has been quiet may send two seconds' worth at once.
const BURST_BYTES: NonZeroU32 = NonZeroU32::new(2 * BYTES_PER_SECOND.get()).unwrap();
/// Each message counts as this many bytes more than it has, which allows 50 small ones a second.
const MESSAGE_OVERHEAD_BYTES: usize = 40_000;

/// The messages from one agent.
pub struct Inbound {
    requests: BoxStream<'static, Result<SyncRequest, LinkError>>,
    activity: Activity,
    silence_limit: Duration,
}

impl Inbound {
    /// `activity` is that of the connection which carries the `requests`.
    pub fn new(
        requests: BoxStream<'static, Result<SyncRequest, LinkError>>,
        activity: Activity,
        silence_limit: Duration,
    ) -> Self {
        Self {
            requests,
            activity,
            silence_limit,
        }
    }

    /// Returns the next message. It fails if the stream ends or the agent stays silent too long.
    pub async fn receive(&mut self) -> Result<SyncRequest, LinkError> {
        tokio::select! {
            biased;
            request = self.requests.next() => request.unwrap_or(Err(LinkError::Closed)),
            () = self.activity.silence(self.silence_limit) => {
                Err(LinkError::Silent(self.silence_limit))
            }
        }
    }
}

/// Limits one agent's share of the hub. Nothing is dropped: an agent that floods is read more
/// slowly, and its messages queue in its own socket.
pub struct ReadThrottle {
    limiter: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Instant>>,
}

impl ReadThrottle {
    pub fn new() -> Self {
        let quota = Quota::per_second(BYTES_PER_SECOND).allow_burst(BURST_BYTES);
        Self {
            limiter: RateLimiter::direct_with_clock(quota, TokioClock),
        }
    }

    /// Counts a message that has been read, and waits until the agent is within its rate again.
    pub async fn wait_after_message(&self, message_bytes: usize) {
        // The limiter refuses more than a burst at once, so a large message is counted in parts.
        let max_part = BYTES_PER_SECOND.get() as usize;
        let mut remaining = message_bytes + MESSAGE_OVERHEAD_BYTES;
        while let Some(part) = NonZeroU32::new(remaining.min(max_part) as u32) {
            while let Ok(Err(not_until)) = self.limiter.check_n(part) {
                tokio::time::sleep(not_until.wait_time_from(TokioClock.now())).await;
            }
            remaining -= part.get() as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_link_ends_when_it_has_been_silent_for_the_limit() {
        let limit = Duration::from_secs(25);
        let silent = LinkError::Silent(limit);
        for (case, delay_seconds, expected_error) in [
            ("a heartbeat on time", 10, None),
            ("one heartbeat missed", 24, None),
            ("two heartbeats missed", 26, Some(silent)),
        ] {
            let delayed = stream::once(async move {
                tokio::time::sleep(Duration::from_secs(delay_seconds)).await;
                Ok(SyncRequest::default())
            });
            let mut inbound = Inbound::new(delayed.boxed(), Activity::default(), limit);

            assert_eq!(inbound.receive().await.err(), expected_error, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_agent_is_slowed_down_once_it_has_used_its_burst() {
        for (case, messages, message_bytes, expected_seconds) in [
            ("a burst of small messages", 100, 0, 0),
            ("a flood of small messages", 600, 0, 10),
            ("one message as large as the burst", 1, 3_960_000, 0),
            ("one message four times the burst", 1, 15_960_000, 6),
        ] {
            let throttle = ReadThrottle::new();
            let began = tokio::time::Instant::now();

            for _ in 0..messages {
                throttle.wait_after_message(message_bytes).await;
            }

            assert_eq!(began.elapsed().as_secs(), expected_seconds, "{case}");
        }
    }
}
