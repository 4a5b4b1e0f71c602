//! Holds back every write to the API server once the Lease could have passed to another agent.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

/// Never goes back, and unlike `Instant` goes on while the machine sleeps.
pub fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    now.try_into().unwrap_or_default()
}

/// Closed at first.
#[derive(Clone, Default)]
pub struct Fence(watch::Sender<Duration>);

impl Fence {
    /// `time` is by [`uptime`].
    pub fn open_until(&self, time: Duration) {
        self.0.send_replace(time);
    }

    pub fn close(&self) {
        self.open_until(Duration::ZERO);
    }

    pub fn is_open(&self) -> bool {
        uptime() < *self.0.borrow()
    }

    /// `write` makes no progress while it is closed. It is asked at every step, since a process can be frozen between
    /// dialling and sending, and the client repeats some requests by itself.
    async fn hold<T>(self, write: impl Future<Output = T>) -> T {
        let mut write = pin!(write);
        let mut changes = self.0.subscribe();
        loop {
            _ = changes.wait_for(|until| uptime() < *until).await;
            let step = |context: &mut Context| match self.is_open() {
                true => write.as_mut().poll(context).map(Some),
                false => Poll::Ready(None),
            };
            if let Some(answer) = poll_fn(step).await {
                return answer;
            }
        }
    }

    pub fn client(&self, config: kube::Config) -> kube::Result<kube::Client> {
        let layer = tower::layer::layer_fn(|service| Fenced {
            service,
            fence: self.clone(),
        });
        Ok(kube::client::ClientBuilder::try_from(config)?
            .with_layer(&layer)
            .build())
    }
}

struct Fenced<S> {
    service: S,
    fence: Fence,
}

impl<B, S> tower::Service<http::Request<B>> for Fenced<S>
where
    S: tower::Service<http::Request<B>, Response: 'static, Error: 'static, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let only_reads = request.method() == http::Method::GET;
        let sending = self.service.call(request);
        if only_reads {
            sending.boxed()
        } else {
            self.fence.clone().hold(sending).boxed()
        }
    }
}

#[test]
fn a_write_that_has_begun_goes_no_further_while_the_fence_is_closed() {
    let fence = Fence::default();
    let steps = std::cell::Cell::new(0);
    let mut write = pin!(fence.clone().hold(poll_fn(|_| {
        steps.set(steps.get() + 1);
        Poll::<()>::Pending
    })));
    for (until, steps_so_far) in [
        (Duration::ZERO, 0),
        (Duration::MAX, 1),
        (uptime(), 1),
        (Duration::MAX, 2),
    ] {
        fence.open_until(until);
        assert_eq!(
            (write.as_mut().now_or_never(), steps.get()),
            (None, steps_so_far)
        );
    }
}
