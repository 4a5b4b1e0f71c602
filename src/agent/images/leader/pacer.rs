//! Decides when the next piece of an image is asked for, and how large it is.
//!
//! The hub sends only what is asked for, and at most two pieces are under way for the whole site.
//! Their size follows the link, so that both together take about a second of it. Nothing else on
//! the link, such as a heartbeat or an assignment, therefore waits for much longer than that.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};
use towline_link::wire::MAX_BLOB_PIECE_BYTES;

/// The second piece keeps the link busy while the request for a third travels.
const PIECES_UNDER_WAY: usize = 2;
const MIN_PIECE_BYTES: u32 = 2 << 10;
/// A piece that takes this much longer than the quickest has filled a queue on the way.
const MAX_QUEUE_DELAY: Duration = Duration::from_millis(800);
/// Under a limit on the rate, a piece is at most this many parts of a second's worth.
const PIECES_PER_SECOND: u64 = 2;

/// It lasts for one connection, and is shared by all transfers on it.
pub struct Pacer {
    /// In bytes for each second. `None` sets no limit.
    rate: Option<u64>,
    turns: Semaphore,
    state: Mutex<State>,
}

struct State {
    piece_bytes: u32,
    /// The shortest time that a piece has taken, which is about the link's round trip.
    quickest: Duration,
    /// When the rate allows the next piece.
    next_start: Instant,
}

/// The right to have one piece under way.
pub struct Turn<'a> {
    pub length: u32,
    started: Instant,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Pacer {
    pub fn new(rate: Option<u64>) -> Self {
        Self {
            rate,
            turns: Semaphore::new(PIECES_UNDER_WAY),
            state: Mutex::new(State {
                // The first piece measures the round trip, so its own length must add little.
                piece_bytes: MIN_PIECE_BYTES,
                quickest: Duration::MAX,
                next_start: Instant::now(),
            }),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until a piece of at most `remaining` bytes may be asked for.
    pub async fn turn(&self, remaining: u64) -> Turn<'_> {
        self.start(self.turns.acquire().await.ok(), remaining).await
    }

    /// Like [`Self::turn`], but returns `None` if both turns are taken. A caller that has one must
    /// use this, or two callers could wait for each other.
    pub async fn spare_turn(&self, remaining: u64) -> Option<Turn<'_>> {
        let permit = self.turns.try_acquire().ok()?;
        Some(self.start(Some(permit), remaining).await)
    }

    async fn start<'a>(&self, permit: Option<SemaphorePermit<'a>>, remaining: u64) -> Turn<'a> {
        let (length, start) = {
            let mut state = self.state();
            let largest = self.rate.map_or(u64::MAX, |rate| rate / PIECES_PER_SECOND);
            let length = u64::from(state.piece_bytes)
                .min(largest)
                .min(remaining)
                .max(1);
            let start = state.next_start.max(Instant::now());
            if let Some(rate) = self.rate {
                state.next_start = start + Duration::from_secs_f64(length as f64 / rate as f64);
            }
            (length as u32, start)
        };
        if start > Instant::now() {
            sleep_until(start).await;
        }
        Turn {
            length,
            started: Instant::now(),
            _permit: permit,
        }
    }

    /// Ends the turn of a piece that has arrived.
    pub fn finish(&self, turn: Turn<'_>) {
        let elapsed = turn.started.elapsed();
        let mut state = self.state();
        state.quickest = state.quickest.min(elapsed);
        let delay = elapsed - state.quickest;
        if delay > MAX_QUEUE_DELAY {
            state.piece_bytes = (turn.length / 2).max(MIN_PIECE_BYTES);
        } else if delay < MAX_QUEUE_DELAY / 2 && turn.length == state.piece_bytes {
            state.piece_bytes = (turn.length * 2).min(MAX_BLOB_PIECE_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Downloads for ten minutes over a link with a queue. Returns the bytes for each second, and
    /// the longest time that anything else would have waited in the queue.
    async fn simulate(link_rate: u64, round_trip: Duration, limit: Option<u64>) -> (u64, Duration) {
        let pacer = Pacer::new(limit);
        let end = Instant::now() + Duration::from_secs(600);
        let mut link_free = Instant::now();
        let mut under_way = VecDeque::new();
        let mut bytes = 0;
        let mut longest_queue = Duration::ZERO;
        while Instant::now() < end {
            while let Some(turn) = pacer.spare_turn(u64::MAX).await {
                let at_hub = Instant::now() + round_trip / 2;
                let sending = Duration::from_secs_f64(f64::from(turn.length) / link_rate as f64);
                link_free = link_free.max(at_hub) + sending;
                longest_queue = longest_queue.max(link_free - at_hub);
                under_way.push_back((turn, link_free + round_trip / 2));
            }
            let (turn, arrival) = under_way.pop_front().unwrap();
            sleep_until(arrival).await;
            bytes += u64::from(turn.length);
            pacer.finish(turn);
        }
        (bytes / 600, longest_queue)
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_is_used_well_within_the_limit_and_its_queue_stays_short() {
        for (case, link_rate, round_trip_millis, limit) in [
            ("64 kbit/s", 8_000, 300, None),
            ("a satellite", 250_000, 700, None),
            ("a satellite, with a limit", 250_000, 700, Some(100_000)),
            ("fibre, with a limit", 100_000_000, 10, Some(250_000)),
            ("fibre, with a tiny limit", 100_000_000, 10, Some(1_000)),
        ] {
            let round_trip = Duration::from_millis(round_trip_millis);
            let (rate, longest_queue) = simulate(link_rate, round_trip, limit).await;

            let allowed = limit.unwrap_or(link_rate);
            assert!(rate <= allowed * 101 / 100, "{case}: {rate}");
            assert!(rate >= allowed * 80 / 100, "{case}: {rate}");
            assert!(
                longest_queue < Duration::from_millis(2_500),
                "{case}: {longest_queue:?}"
            );
        }
    }
}
