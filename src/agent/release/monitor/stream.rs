//! A watch as a stream of JSON that never ends, with no more of each object than was asked for.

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

use crate::release::{ApiServer, Error};

pub enum News {
    /// A list begins, and what it holds will replace all that was known.
    Listing,
    Listed(Value),
    ListEnded,
    Changed(Value),
    Deleted(Value),
    Failed(Error),
}

/// An object without its spec, which for a CRD can be a megabyte.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Outline {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl Resource for Outline {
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

#[derive(Clone)]
pub struct Subject {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub selector: &'static str,
    pub detail: ObjectDetail,
}

fn once<K>(
    server: &ApiServer,
    Subject {
        resource,
        namespace,
        selector,
        ..
    }: &Subject,
) -> BoxStream<'static, News>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>
        + Clone
        + Debug
        + Send
        + Serialize
        + DeserializeOwned
        + 'static,
{
    let api = match namespace {
        Some(namespace) => Api::<K>::namespaced_with(server.client.clone(), namespace, resource),
        None => Api::all_with(server.client.clone(), resource),
    };
    let config = watcher::Config::default().labels(selector).page_size(
        if resource.kind == "CustomResourceDefinition" {
            5
        } else {
            50
        },
    );
    let resource = resource.clone();
    let json = move |object: K| {
        let mut json = serde_json::to_value(object).unwrap_or_default();
        // The items of a list may lack these, and a script may read them.
        json["apiVersion"] = resource.api_version.as_str().into();
        json["kind"] = resource.kind.as_str().into();
        json
    };
    let convert = move |event| match event {
        Ok(Event::Init) => News::Listing,
        Ok(Event::InitApply(object)) => News::Listed(json(object)),
        Ok(Event::InitDone) => News::ListEnded,
        Ok(Event::Apply(object)) => News::Changed(json(object)),
        Ok(Event::Delete(object)) => News::Deleted(json(object)),
        Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
            News::Failed(Error::kube("cannot watch it", &error))
        }
        Err(other) => News::Failed(Error::new("cannot watch it", root_cause(&other))),
    };
    watcher::watcher(api, config).map(convert).boxed()
}

/// After any error the kind is listed afresh, since only a list proves that what is known is right. Only a list that
/// fails is reported.
pub fn follow(server: ApiServer, subject: Subject) -> BoxStream<'static, News> {
    const PAUSES: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(10);
    let start = move || match subject.detail {
        ObjectDetail::Metadata => once::<PartialObjectMeta<DynamicObject>>(&server, &subject),
        ObjectDetail::Status => once::<Outline>(&server, &subject),
        ObjectDetail::Whole => once::<DynamicObject>(&server, &subject),
    };
    let state = (
        start,
        None::<BoxStream<News>>,
        None::<Instant>,
        Duration::ZERO,
    );
    let next = |(start, mut current, mut listed, mut pause): (
        _,
        Option<BoxStream<'static, News>>,
        Option<Instant>,
        Duration,
    )| async move {
        loop {
            if current.is_none() {
                tokio::time::sleep(pause).await;
            }
            let news = current.get_or_insert_with(&start).next().await?;
            match news {
                News::ListEnded => listed = Some(Instant::now()),
                News::Failed(_) => {
                    let was_steady = listed.is_some_and(|time| time.elapsed() > PAUSES.end);
                    current = None;
                    pause = if was_steady {
                        PAUSES.start
                    } else {
                        (pause * 2).clamp(PAUSES.start, PAUSES.end)
                    };
                    if listed.take().is_some() {
                        continue;
                    }
                }
                _ => {}
            }
            return Some((news, (start, current, listed, pause)));
        }
    };
    stream::unfold(state, next).boxed()
}
