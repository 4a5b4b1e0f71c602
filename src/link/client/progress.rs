//! Follows a slow call at the hub. That shows its plan, and gives the plan all the time it needs.
//!
//! [`with_timeout`] runs one call. [`CallTagger`], through which every request passes, gives that
//! call a random id. If the call is not over within a second, `WatchCall` follows it under that id
//! on the same connection. The watch's messages also keep a load balancer from closing the
//! connection as idle.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::service::Interceptor;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::error::{ClientError, Unreachable};
use crate::trust::random_id;
use crate::wire::CALL_ID_METADATA_KEY;
use crate::wire::v1::admin_service_client::AdminServiceClient;
use crate::wire::v1::{WatchCallRequest, WatchCallResponse};

/// How long a call may go on while the hub is not planning for it. This is long enough to push the
/// largest chart over a slow line.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
/// A hub that is planning says so several times a second. After this silence it is taken for gone.
const MAX_SILENCE_WHILE_PLANNING: Duration = Duration::from_secs(60);
/// Most calls are over before this, and are never watched.
const WATCH_AFTER: Duration = Duration::from_secs(1);

/// Shows the progress of one call's plan. It is dropped before the call returns.
pub trait PlanDisplay: Send {
    fn show(&mut self, planned_clusters: u64, total_clusters: u64);
}

/// Makes the display for a call, once its plan has turned out to be long.
pub type NewPlanDisplay = fn() -> Box<dyn PlanDisplay>;

tokio::task_local! {
    /// Where [`CallTagger`] leaves what [`with_timeout`] needs in order to watch its call.
    static CURRENT_CALL: Arc<OnceLock<TaggedCall>>;
}

/// Gives each request that is made within [`with_timeout`] an id.
#[derive(Clone)]
pub struct CallTagger {
    channel: Channel,
    new_display: Option<NewPlanDisplay>,
}

#[derive(Clone)]
struct TaggedCall {
    id: String,
    tagger: CallTagger,
}

impl CallTagger {
    pub(super) fn new(channel: Channel, new_display: Option<NewPlanDisplay>) -> Self {
        Self {
            channel,
            new_display,
        }
    }
}

impl Interceptor for CallTagger {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let id = random_id();
        if let Ok(value) = id.parse()
            && let Ok(current) = CURRENT_CALL.try_with(Arc::clone)
        {
            request.metadata_mut().insert(CALL_ID_METADATA_KEY, value);
            let tagger = self.clone();
            _ = current.set(TaggedCall { id, tagger });
        }
        Ok(request)
    }
}

/// Awaits one call, for as long as the hub is planning for it and [`CALL_TIMEOUT`] more.
pub(super) async fn with_timeout<T>(
    request: impl Future<Output = Result<T, Status>>,
) -> Result<T, ClientError> {
    let call = Arc::new(OnceLock::new());
    // Boxing keeps the watch's code out of each of the many callers.
    let overdue = wait_until_overdue(call.clone()).boxed();
    tokio::select! {
        biased;
        response = CURRENT_CALL.scope(call, request) => Ok(response?),
        error = overdue => Err(error.into()),
    }
}

async fn wait_until_overdue(call: Arc<OnceLock<TaggedCall>>) -> Unreachable {
    sleep(WATCH_AFTER).await;
    match call.get() {
        Some(call) => follow(watch(call.clone()), call.tagger.new_display).await,
        None => follow(stream::pending(), None).await,
    }
}

/// Returns what the hub says of the call. The stream never ends. If the hub is too old to be asked,
/// or the connection has broken, it just stays silent.
fn watch(call: TaggedCall) -> BoxStream<'static, WatchCallResponse> {
    let attempts = stream::unfold(Duration::ZERO, move |pause| {
        let mut client = AdminServiceClient::new(call.tagger.channel.clone());
        let id = call.id.clone();
        async move {
            // A watch ends at once if the hub has not yet begun the call, so it is tried again.
            sleep(pause).await;
            let response = client.watch_call(WatchCallRequest { id }).await.ok()?;
            let updates = response.into_inner();
            let updates = updates.filter_map(|update| std::future::ready(update.ok()));
            Some((updates, WATCH_AFTER))
        }
    });
    attempts.flatten().chain(stream::pending()).boxed()
}

/// Shows the `updates` of a call, and returns when the call has taken too long.
async fn follow(
    mut updates: impl Stream<Item = WatchCallResponse> + Unpin,
    new_display: Option<NewPlanDisplay>,
) -> Unreachable {
    let mut display = None;
    let mut is_planning = false;
    let mut last_planning = Instant::now();
    loop {
        let limit = if is_planning {
            MAX_SILENCE_WHILE_PLANNING
        } else {
            CALL_TIMEOUT
        };
        let Ok(Some(update)) = timeout_at(last_planning + limit, updates.next()).await else {
            return Unreachable(format!(
                "the hub did not answer within {} s",
                limit.as_secs()
            ));
        };

        is_planning = update.planning;
        if is_planning {
            last_planning = Instant::now();
        }
        if let Some(new_display) = new_display
            && update.total_clusters > 0
        {
            let display = display.get_or_insert_with(new_display);
            display.show(update.planned_clusters, update.total_clusters);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_has_time_for_as_long_as_the_hub_plans() {
        for (case, seconds_planning, seconds_idle, seconds_until_overdue) in [
            ("a hub that cannot be watched", 0, 0, 600),
            ("a call that is stuck without a plan", 0, 9_000, 600),
            ("an hour's plan, and then it is stuck", 3_600, 9_000, 4_200),
            ("a hub that freezes in mid-plan", 3_600, 0, 3_660),
        ] {
            let states = [vec![true; seconds_planning], vec![false; seconds_idle]].concat();
            let updates = stream::iter(states).then(async |planning| {
                sleep(Duration::from_secs(1)).await;
                WatchCallResponse {
                    planning,
                    ..Default::default()
                }
            });
            let started = Instant::now();

            follow(Box::pin(updates.chain(stream::pending())), None).await;

            assert_eq!(started.elapsed().as_secs(), seconds_until_overdue, "{case}");
        }
    }
}
