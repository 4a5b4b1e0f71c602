//! One watch for each kind in use. It keeps a verdict for each object that carries Helm's label, never the object.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use kube::api::ApiResource;
use kube::runtime::watcher::Event;
use serde_json::Value;

use crate::health::Verdict;
use crate::model::Health;
use crate::net::Retry;
use crate::release::{ApiServer, Sighting, Target};

/// Namespace and name.
type Place = (Option<String>, String);

/// What is known of one kind.
#[derive(Default)]
pub struct Table {
    sightings: HashMap<Place, Sighting>,
    sync: Sync,
}

#[derive(Default, PartialEq)]
enum Sync {
    #[default]
    Starting,
    Current,
    Failing(String),
}

pub enum Update {
    Listed(HashMap<Place, Sighting>),
    Seen(Place, Sighting),
    Gone(Place),
    Failed(String),
}

fn place_of(target: &Target) -> Place {
    (target.namespace.clone(), target.name.clone())
}

/// A watch may trail an apply, and must not bring back the verdict on the generation before it.
fn is_older(sighting: &Sighting, known: &Sighting) -> bool {
    sighting.uid == known.uid && sighting.generation < known.generation
}

impl Table {
    /// Whether anything changed.
    pub fn update(&mut self, update: Update) -> bool {
        match update {
            Update::Listed(mut sightings) => {
                for (place, known) in self.sightings.drain() {
                    sightings.entry(place).and_modify(|listed| {
                        if is_older(listed, &known) {
                            *listed = known;
                        }
                    });
                }
                *self = Self { sightings, sync: Sync::Current };
                true
            }
            Update::Seen(place, sighting) => {
                let is_news =
                    self.sightings.get(&place).is_none_or(|known| *known != sighting && !is_older(&sighting, known));
                if is_news {
                    self.sightings.insert(place, sighting);
                }
                is_news
            }
            Update::Gone(place) => self.sightings.remove(&place).is_some(),
            Update::Failed(cause) => {
                self.sync = Sync::Failing(cause);
                true
            }
        }
    }

    /// Takes what an apply returned, unless the watch has seen that generation already.
    pub fn seed(&mut self, target: &Target, sighting: Sighting) {
        let place = place_of(target);
        if self.sightings.get(&place).is_none_or(|known| known.uid != sighting.uid || is_older(known, &sighting)) {
            self.sightings.insert(place, sighting);
        }
    }

    /// `None` if the object does not exist.
    pub fn verdict(&self, target: &Target) -> Option<Verdict> {
        match (&self.sync, self.sightings.get(&place_of(target))) {
            (Sync::Failing(cause), _) => Some(Verdict::new(Health::Unknown, cause)),
            (_, Some(sighting)) => Some(sighting.verdict.clone()),
            (Sync::Starting, None) => Some(Verdict::new(Health::Unknown, "it has not been looked at yet")),
            (Sync::Current, None) => None,
        }
    }
}

pub async fn watch(api: ApiServer, resource: ApiResource, publish: impl Fn(Update)) {
    let place = |object: &Value| {
        let text = |key: &str| object["metadata"][key].as_str().map(str::to_owned);
        (text("namespace"), text("name").unwrap_or_default())
    };
    let sighting = |object: &Value| Sighting::of(&resource.group, &resource.kind, object);
    let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
    // After any error the kind is listed afresh: a list that succeeds is the only proof that the table is right again.
    loop {
        let (mut events, mut listed, mut listed_at) = (api.watch_managed(&resource), HashMap::new(), None);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => _ = listed.insert(place(&object), sighting(&object)),
                Ok(Event::InitDone) => {
                    publish(Update::Listed(std::mem::take(&mut listed)));
                    listed_at = Some(tokio::time::Instant::now());
                }
                Ok(Event::Apply(object)) => publish(Update::Seen(place(&object), sighting(&object))),
                Ok(Event::Delete(object)) => publish(Update::Gone(place(&object))),
                Err(error) => {
                    match listed_at {
                        Some(time) if time.elapsed() > Duration::from_secs(10) => retry.reset(),
                        Some(_) => {}
                        // Its CRD is gone, and so are its objects.
                        None if error.is_not_found() => publish(Update::Listed(HashMap::new())),
                        None => publish(Update::Failed(error.to_string())),
                    }
                    break;
                }
            }
        }
        retry.wait().await;
    }
}
