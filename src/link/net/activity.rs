//! Notices when the other end of a connection has fallen silent.
//!
//! Any byte counts as a sign of life, since on a slow link a heartbeat can wait for minutes behind
//! a large message. The bytes are those of the hub's own TLS, which no proxy on the way can make.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep, sleep_until};

use super::transport::Transport;

/// A process that is always late must still give up a dead connection in the end.
const MAX_LAST_WAITS: usize = 5;

/// When bytes last arrived on one connection. Clones share that time.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Instant>>);

impl Default for Activity {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl Activity {
    fn note_bytes(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    fn last_bytes(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once nothing has arrived for `limit`, counted from this call at the earliest.
    pub async fn silence(&self, limit: Duration) {
        // If this process has been stalled, the peer's bytes lie unread in the socket when the
        // timer fires. The end of the wait is therefore timed by itself.
        let last_wait = limit / 10;
        let mut since = Instant::now();
        loop {
            sleep_until(since + limit - last_wait).await;
            if self.last_bytes() <= since {
                sleep_without_stall(last_wait).await;
            }
            if self.last_bytes() <= since {
                return;
            }
            since = self.last_bytes();
        }
    }
}

/// Sleeps for `time`, and again if this process woke much too late.
async fn sleep_without_stall(time: Duration) {
    for _ in 0..MAX_LAST_WAITS {
        let started = Instant::now();
        sleep(time).await;
        if started.elapsed() < time * 3 / 2 {
            return;
        }
    }
}

/// A transport that records its reads in an [`Activity`].
pub(super) struct Watched<T> {
    pub transport: T,
    pub activity: Activity,
}

impl<T: Transport> AsyncRead for Watched<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled_before = buffer.filled().len();
        let outcome = Pin::new(&mut self.transport).poll_read(context, buffer);
        if buffer.filled().len() > filled_before {
            self.activity.note_bytes();
        }
        outcome
    }
}

impl<T: Transport> AsyncWrite for Watched<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(30);

    #[tokio::test(start_paused = true)]
    async fn silence_is_counted_from_the_last_byte() {
        for (case, pauses, silent_at) in [
            ("nothing arrives", vec![], 30),
            ("one byte", vec![10], 40),
            ("a byte in the last second", vec![29], 59),
            ("a large message trickles in", vec![20, 20, 20, 20], 110),
            ("a byte comes too late", vec![31], 30),
        ] {
            let activity = Activity::default();
            let (mut peer, transport) = tokio::io::duplex(1);
            let mut watched = Watched {
                transport,
                activity: activity.clone(),
            };
            tokio::spawn(async move {
                for seconds in pauses {
                    sleep(Duration::from_secs(seconds)).await;
                    peer.write_u8(0).await.unwrap();
                    watched.read_u8().await.unwrap();
                }
            });
            let started = Instant::now();

            activity.silence(LIMIT).await;

            assert_eq!(started.elapsed().as_secs(), silent_at, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_process_that_was_stalled_reads_its_socket_before_it_blames_the_peer() {
        for (case, seconds_before_stall) in [("early", 1), ("in the last wait", 28)] {
            let activity = Activity::default();
            let mut silence = pin!(activity.silence(LIMIT));
            let running = Duration::from_secs(seconds_before_stall);
            assert!(tokio::time::timeout(running, &mut silence).await.is_err());

            tokio::time::advance(2 * LIMIT).await;
            assert!(silence.as_mut().now_or_never().is_none(), "{case}");
            activity.note_bytes();
            let resumed = Instant::now();

            silence.await;
            assert_eq!(resumed.elapsed().as_secs(), LIMIT.as_secs(), "{case}");
        }
    }
}
