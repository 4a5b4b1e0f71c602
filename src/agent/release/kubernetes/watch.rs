//! Watches a kind without end, as a stream of JSON with no more of each object than was asked for.

use std::borrow::Cow;
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::{DynamicResourceScope, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;
use towline_model::health::ObjectDetail;
use towline_model::text::root_cause;

use super::client::ApiServer;
use crate::release::error::Error;

const PAGE_SIZE: u32 = 50;
/// One CRD can be a megabyte.
const CRD_PAGE_SIZE: u32 = 5;
const MIN_RESTART_DELAY: Duration = Duration::from_millis(250);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(10);

/// Which objects to watch, and how much of each.
pub struct WatchRequest {
    pub resource: ApiResource,
    /// With `None`, the watch covers the whole cluster.
    pub namespace: Option<String>,
    /// If this is empty, every object matches.
    pub label_selector: &'static str,
    pub detail: ObjectDetail,
}

/// One item of a watch.
pub enum WatchEvent {
    /// A list begins. When it ends, its objects replace all that was known.
    ListStarted,
    /// The list that is under way has this object.
    Listed(Value),
    ListEnded,
    /// An object was created or modified.
    Changed(Value),
    Deleted(Value),
    /// A list failed, so nothing is known until another one ends.
    Failed(Error),
}

/// Returns a stream that never ends.
///
/// After any error the kind is listed afresh, since only a list proves that what is known is right.
/// A watch that breaks is not reported, but a list that fails is.
pub fn watch_forever(server: ApiServer, request: WatchRequest) -> BoxStream<'static, WatchEvent> {
    let watch = RestartingWatch {
        server,
        request,
        events: None,
        list_ended_at: None,
        restart_delay: Duration::ZERO,
    };
    stream::unfold(watch, |mut watch| async move {
        let event = watch.next().await?;
        Some((event, watch))
    })
    .boxed()
}

struct RestartingWatch {
    server: ApiServer,
    request: WatchRequest,
    /// This is `None` at first and after an error.
    events: Option<BoxStream<'static, WatchEvent>>,
    /// When the list of the current `events` ended, if it has.
    list_ended_at: Option<Instant>,
    restart_delay: Duration,
}

impl RestartingWatch {
    async fn next(&mut self) -> Option<WatchEvent> {
        loop {
            if self.events.is_none() {
                tokio::time::sleep(self.restart_delay).await;
            }
            let events = self
                .events
                .get_or_insert_with(|| start(&self.server, &self.request));
            let event = events.next().await?;
            match event {
                WatchEvent::ListEnded => self.list_ended_at = Some(Instant::now()),
                WatchEvent::Failed(_) => {
                    let uptime = self.list_ended_at.take().map(|time| time.elapsed());
                    self.events = None;
                    self.restart_delay = next_restart_delay(self.restart_delay, uptime);
                    if uptime.is_some() {
                        continue;
                    }
                }
                _ => {}
            }
            return Some(event);
        }
    }
}

/// Doubles the delay at each failure, unless the watch had been steady. `uptime` is how long it ran
/// after its list, or `None` if the list itself failed.
fn next_restart_delay(last_delay: Duration, uptime: Option<Duration>) -> Duration {
    if uptime.is_some_and(|uptime| uptime > MAX_RESTART_DELAY) {
        MIN_RESTART_DELAY
    } else {
        (last_delay * 2).clamp(MIN_RESTART_DELAY, MAX_RESTART_DELAY)
    }
}

fn start(server: &ApiServer, request: &WatchRequest) -> BoxStream<'static, WatchEvent> {
    match request.detail {
        ObjectDetail::Metadata => start_as::<PartialObjectMeta<DynamicObject>>(server, request),
        ObjectDetail::Status => start_as::<MetadataAndStatus>(server, request),
        ObjectDetail::Whole => start_as::<DynamicObject>(server, request),
    }
}

/// Starts one list and watch. Whatever `K` has no field for is dropped while it is decoded.
fn start_as<K>(server: &ApiServer, request: &WatchRequest) -> BoxStream<'static, WatchEvent>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    K: Clone + Debug + Send + Serialize + DeserializeOwned + 'static,
{
    let resource = request.resource.clone();
    let api = match &request.namespace {
        Some(namespace) => Api::<K>::namespaced_with(server.client.clone(), namespace, &resource),
        None => Api::all_with(server.client.clone(), &resource),
    };
    let page_size = if resource.kind == "CustomResourceDefinition" {
        CRD_PAGE_SIZE
    } else {
        PAGE_SIZE
    };
    let config = watcher::Config::default()
        .labels(request.label_selector)
        .page_size(page_size);
    watcher::watcher(api, config)
        .map(move |event| to_watch_event(event, &resource))
        .boxed()
}

fn to_watch_event<K: Serialize>(
    event: watcher::Result<Event<K>>,
    resource: &ApiResource,
) -> WatchEvent {
    let to_json = |object: K| {
        let mut json = serde_json::to_value(object).unwrap_or_default();
        // The items of a list may lack these, and a health script may read them.
        json["apiVersion"] = resource.api_version.as_str().into();
        json["kind"] = resource.kind.as_str().into();
        json
    };
    match event {
        Ok(Event::Init) => WatchEvent::ListStarted,
        Ok(Event::InitApply(object)) => WatchEvent::Listed(to_json(object)),
        Ok(Event::InitDone) => WatchEvent::ListEnded,
        Ok(Event::Apply(object)) => WatchEvent::Changed(to_json(object)),
        Ok(Event::Delete(object)) => WatchEvent::Deleted(to_json(object)),
        Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
            WatchEvent::Failed(Error::kube("cannot watch it", &error))
        }
        Err(other) => WatchEvent::Failed(Error::new("cannot watch it", root_cause(&other))),
    }
}

/// An object without its spec, which for a CRD can be a megabyte.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct MetadataAndStatus {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl Resource for MetadataAndStatus {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_slow_down_until_a_watch_is_steady() {
        let millis = Duration::from_millis;
        let cases = [
            ("the first failure", 0, None, 250),
            ("another failed list", 250, None, 500),
            ("the watch broke soon", 500, Some(3_000), 1_000),
            ("the delay is at its limit", 8_000, None, 10_000),
            ("the watch was steady", 10_000, Some(11_000), 250),
        ];
        for (case, last_delay, uptime, expected) in cases {
            let delay = next_restart_delay(millis(last_delay), uptime.map(millis));
            assert_eq!(delay, millis(expected), "{case}");
        }
    }
}
