//! Holds back every write to the API server once the Lease could have passed to another agent.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

use crate::access;

/// Returns the time since the machine booted. It never goes back, and unlike `Instant` it runs on
/// while the machine sleeps.
pub fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    now.try_into().unwrap_or_default()
}

/// Lets writes pass until a deadline. A new fence is closed, and clones share the deadline.
#[derive(Clone, Default)]
pub struct Fence {
    /// The [`uptime`] at which the fence closes.
    deadline: watch::Sender<Duration>,
}

impl Fence {
    /// Lets writes pass until [`uptime`] reaches `deadline`.
    pub fn open_until(&self, deadline: Duration) {
        self.deadline.send_replace(deadline);
    }

    /// Holds back all writes from now on, also those that have begun.
    pub fn close(&self) {
        self.open_until(Duration::ZERO);
    }

    /// Returns whether this agent is still sure to be the only leader.
    pub fn is_open(&self) -> bool {
        uptime() < *self.deadline.borrow()
    }

    /// Makes a client whose requests, other than GET, pass this fence.
    pub fn client(&self, config: &kube::Config) -> anyhow::Result<kube::Client> {
        let service = FencedService {
            inner: access::api_service(config)?,
            fence: self.clone(),
        };
        Ok(kube::Client::new(service, &config.default_namespace))
    }

    /// Runs `write`, but polls it only while the fence is open.
    ///
    /// The fence is checked at every poll, since a process can be frozen between dialling and
    /// sending, and the client repeats some requests by itself.
    async fn run_while_open<T>(self, write: impl Future<Output = T>) -> T {
        let mut write = pin!(write);
        let mut deadlines = self.deadline.subscribe();
        loop {
            _ = deadlines.wait_for(|deadline| uptime() < *deadline).await;
            let until_closed = poll_fn(|context| {
                if self.is_open() {
                    write.as_mut().poll(context).map(Some)
                } else {
                    Poll::Ready(None)
                }
            });
            if let Some(answer) = until_closed.await {
                return answer;
            }
        }
    }
}

/// The middleware that puts a fence into a Kubernetes client.
struct FencedService<S> {
    inner: S,
    fence: Fence,
}

impl<B, S> tower::Service<http::Request<B>> for FencedService<S>
where
    S: tower::Service<http::Request<B>, Response: 'static, Error: 'static, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let is_read = request.method() == http::Method::GET;
        let sending = self.inner.call(request);
        if is_read {
            sending.boxed()
        } else {
            self.fence.clone().run_while_open(sending).boxed()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_write_that_has_begun_goes_no_further_while_the_fence_is_closed() {
        let fence = Fence::default();
        let polls = Cell::new(0);
        let endless_write = poll_fn(|_| {
            polls.set(polls.get() + 1);
            Poll::<()>::Pending
        });
        let mut write = pin!(fence.clone().run_while_open(endless_write));

        for (step, deadline, expected_polls) in [
            ("closed from the start", Duration::ZERO, 0),
            ("opened", Duration::MAX, 1),
            ("the deadline has passed", uptime(), 1),
            ("opened again", Duration::MAX, 2),
        ] {
            fence.open_until(deadline);
            assert_eq!(write.as_mut().now_or_never(), None, "{step}");
            assert_eq!(polls.get(), expected_polls, "{step}");
        }
    }
}
