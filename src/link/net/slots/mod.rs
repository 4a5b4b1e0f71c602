//! Bounds the connections that a process holds, so that a flood of them locks nobody out.
//!
//! Every connection has a [`Slot`]. It is untrusted until its caller has proved who it is. When the
//! slots run out, a newcomer takes that of an untrusted connection, which is closed. A trusted one
//! is never closed for another. `limits` has the numbers, and `untrusted` makes the choice.

mod limits;
mod untrusted;

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(super) use limits::Limits;
use limits::open_file_limit;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
pub use untrusted::Stage;
use untrusted::{Position, UntrustedList};

/// How often a newcomer looks again for a slot, unless one is freed first.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The least time between two warnings, so that a flood does not fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The slots of one set of ports.
pub(super) struct Slots {
    /// This gives the limits for a limit on open files.
    limits_for: fn(usize) -> Limits,
    state: Mutex<State>,
    /// This is notified when a connection has closed or has become trusted.
    freed: Notify,
}

#[derive(Default)]
struct State {
    /// This includes connections that were evicted and have yet to close.
    open: usize,
    trusted: usize,
    untrusted: UntrustedList,
    last_warning: Option<Instant>,
}

impl State {
    fn is_warning_due(&mut self) -> bool {
        let is_due = self
            .last_warning
            .is_none_or(|time| time.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.last_warning = Some(Instant::now());
        }
        is_due
    }

    /// Evicts a connection if one has stayed for `stay`. Returns how long to wait for a free slot.
    fn evict_after(&mut self, stay: Duration) -> Duration {
        let Some((position, since)) = self.untrusted.next_to_evict() else {
            return RECHECK_INTERVAL;
        };
        let remaining = stay.saturating_sub(since.elapsed());
        if !remaining.is_zero() {
            return remaining.min(RECHECK_INTERVAL);
        }
        self.untrusted.evict(position);
        RECHECK_INTERVAL
    }
}

impl Slots {
    pub fn new(limits_for: fn(usize) -> Limits) -> Arc<Self> {
        Arc::new(Self {
            limits_for,
            state: Mutex::default(),
            freed: Notify::new(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn limits(&self) -> Limits {
        (self.limits_for)(open_file_limit())
    }

    /// Waits for a slot for a connection from `peer`. `count_queued` says how many more callers
    /// wait in the kernel.
    pub async fn take(self: &Arc<Self>, peer: IpAddr, count_queued: impl Fn() -> usize) -> Slot {
        loop {
            let freed = self.freed.notified();
            match self.try_take(peer, &count_queued) {
                Ok(slot) => return slot,
                Err(pause) => _ = timeout(pause, freed).await,
            }
        }
    }

    /// Returns a free slot. Otherwise it sets about freeing one, and says when to try again.
    fn try_take(
        self: &Arc<Self>,
        peer: IpAddr,
        count_queued: &impl Fn() -> usize,
    ) -> Result<Slot, Duration> {
        let limits = self.limits();
        let mut state = self.lock();
        let untrusted = state.open - state.trusted;
        if state.open >= limits.max_open || untrusted >= limits.max_untrusted {
            if state.is_warning_due() {
                tracing::warn!(
                    "a port is full with {} connections, so the {untrusted} that have not \
                     authenticated must make room for new ones; unless this is a flood, \
                     raise the limit on open files",
                    state.open
                );
            }
            return Err(state.evict_after(limits.stay(untrusted, count_queued())));
        }

        state.open += 1;
        let evicted = CancellationToken::new();
        let position = state.untrusted.add(peer, evicted.clone(), Instant::now());
        Ok(Slot {
            slots: self.clone(),
            position: Mutex::new(Some(position)),
            evicted,
        })
    }

    /// Waits until it is worth accepting again after `error`. The cause is mostly that other work
    /// has taken more files than were left for it, so an untrusted connection gives up its own.
    pub async fn recover_from(&self, error: &io::Error) {
        if error.kind() == ErrorKind::ConnectionAborted {
            return;
        }
        let freed = self.freed.notified();
        if self.lock().is_warning_due() {
            tracing::warn!("cannot accept a connection: {error}");
        }
        let pause = self.lock().evict_after(RECHECK_INTERVAL);
        _ = timeout(pause, freed).await;
    }
}

/// One connection's right to stay open. Drop it together with the connection.
pub struct Slot {
    slots: Arc<Slots>,
    /// This is `None` once the connection is trusted.
    position: Mutex<Option<Position>>,
    evicted: CancellationToken,
}

impl Slot {
    fn lock_position(&self) -> MutexGuard<'_, Option<Position>> {
        self.position.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records how far the connection has come, unless it is trusted already.
    pub fn advance(&self, stage: Stage) {
        if let Some(position) = &mut *self.lock_position() {
            let untrusted = &mut self.slots.lock().untrusted;
            if let Some(advanced) = untrusted.advance(*position, stage, Instant::now()) {
                *position = advanced;
            }
        }
    }

    /// Records that the caller has proved who it is. From now on the connection is not evicted.
    pub fn trust(&self) {
        self.trust_below(usize::MAX);
    }

    /// Does the same for a site, and returns false if that would leave no slots for operators.
    pub fn trust_as_site(&self) -> bool {
        self.trust_below(self.slots.limits().max_for_sites())
    }

    fn trust_below(&self, max_trusted: usize) -> bool {
        let mut position = self.lock_position();
        let Some(listed) = *position else {
            return true;
        };
        let mut state = self.slots.lock();
        if state.trusted >= max_trusted {
            return false;
        }
        state.untrusted.remove(listed);
        state.trusted += 1;
        *position = None;
        self.slots.freed.notify_waiters();
        true
    }

    /// Returns whether the caller has proved who it is.
    pub fn is_trusted(&self) -> bool {
        self.lock_position().is_none()
    }

    /// Returns once the connection has to close, to make room for another.
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let position = *self.lock_position();
        let mut state = self.slots.lock();
        state.open -= 1;
        match position {
            Some(position) => _ = state.untrusted.remove(position),
            None => state.trusted -= 1,
        }
        self.slots.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures::FutureExt;

    use super::*;

    const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    /// Returns a set of eight slots, and all of those.
    async fn full_slots() -> (Arc<Slots>, Vec<Slot>) {
        let slots = Slots::new(|_| Limits::for_callers(0));
        let mut taken = Vec::new();
        for _ in 0..8 {
            taken.push(slots.take(PEER, || 0).await);
        }
        (slots, taken)
    }

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_replaces_the_oldest_untrusted_connection_after_its_stay() {
        let (slots, mut taken) = full_slots().await;
        taken[0].trust();
        let oldest_untrusted = taken.remove(1);
        tokio::spawn(async move { oldest_untrusted.evicted().await });
        let started = Instant::now();

        let _newcomer = slots.take(PEER, || 0).await;

        assert_eq!(started.elapsed().as_secs(), 2);
        for slot in &taken {
            assert!(slot.evicted().now_or_never().is_none());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_callers_that_finish_their_handshakes_loses_none() {
        let slots = Slots::new(|_| Limits {
            max_open: 1_000,
            max_untrusted: 10,
            ..Limits::for_callers(0)
        });
        let mut handshakes = Vec::new();
        for _ in 0..500 {
            let slot = slots.take(PEER, || 100).await;
            handshakes.push(tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(100)).await;
                slot.trust();
                slot
            }));
        }

        for handshake in handshakes {
            assert!(handshake.await.unwrap().evicted().now_or_never().is_none());
        }
    }

    #[tokio::test]
    async fn sites_leave_the_last_slots_to_operators() {
        let (_slots, mut taken) = full_slots().await;

        let admitted = taken.iter().filter(|slot| slot.trust_as_site()).count();
        assert_eq!(admitted, 4);
        assert!(taken[0].trust_as_site(), "it is trusted already");

        taken.remove(0);
        assert!(taken[3].trust_as_site(), "another site has left");
        taken[4].trust();
        assert!(taken[4].is_trusted());
    }
}
