//! What is remembered of one kind: a verdict and a fingerprint for each object, never the object.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use towline_model::health::{self, HealthEvaluator, HealthVerdict};
use towline_model::{Health, ReleaseKey, Selector};

use super::stream::{self, News, Subject};
use super::{Monitor, Pods, RECORDS, Scope};
use crate::release::decide::Revision;
use crate::release::session::lock;
use crate::release::{Target, fields, record};

/// How long a script's process outlasts its last object.
const SCRIPT_IDLE_TIME: Duration = Duration::from_secs(5);

/// Namespace and name.
type Place = (String, String);

pub struct Sighting {
    pub verdict: HealthVerdict,
    /// Of a workload that is not healthy.
    pods: Option<Box<(Selector, Arc<Pods>)>>,
    /// Of one of Helm's records.
    revision: Option<Revision>,
}

impl Sighting {
    /// With what its pods say.
    pub fn explained(&self) -> HealthVerdict {
        match self
            .pods
            .as_deref()
            .and_then(|(selector, pods)| pods.trouble(selector))
        {
            Some(trouble) => HealthVerdict::new(
                self.verdict.health.max(trouble.health),
                format!("{}: {}", self.verdict.message, trouble.message),
            ),
            None => self.verdict.clone(),
        }
    }
}

/// What is kept of the answer to a write.
#[derive(Clone)]
pub struct Written {
    pub uid: String,
    pub fingerprint: u64,
    version: u64,
    at: Instant,
}

impl Written {
    pub fn of(live: &Value) -> Self {
        let uid = live["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        Self {
            uid,
            fingerprint: fingerprint(live),
            version: version(live),
            at: Instant::now(),
        }
    }
}

/// Kubernetes' own versions are numbers that grow. Any other counts as 0, which every watch has reached.
fn version(live: &Value) -> u64 {
    live["metadata"]["resourceVersion"]
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn fingerprint(live: &Value) -> u64 {
    let metadata = &live["metadata"];
    let mut hasher = DefaultHasher::new();
    (
        &metadata["uid"],
        &metadata["generation"],
        &metadata["labels"],
    )
        .hash(&mut hasher);
    // Only a kind with a generation tells a change of its status from any other.
    metadata["generation"]
        .is_null()
        .then(|| &metadata["resourceVersion"])
        .hash(&mut hasher);
    let annotations = metadata["annotations"].as_object().into_iter().flatten();
    annotations
        .filter(|(key, _)| *key != "deployment.kubernetes.io/revision")
        .for_each(|pair| pair.hash(&mut hasher));
    for entry in fields::managers(live).filter(|entry| fields::subresource(entry) != "status") {
        (&entry["manager"], &entry["fieldsV1"]).hash(&mut hasher);
    }
    hasher.finish().max(1)
}

#[derive(Default)]
pub struct Table {
    /// By a hash of the place. Other tools' releases are in the watch too, and must cost next to nothing.
    fingerprints: HashMap<u64, u64>,
    hasher: RandomState,
    /// Only where there is more to say than that it is healthy.
    sightings: BTreeMap<Place, Sighting>,
    /// When the last whole list began.
    listed: Option<Instant>,
    /// The newest version that has been seen since.
    reached: u64,
    failure: Option<String>,
}

pub enum Look<'a> {
    /// With what to say meanwhile.
    Unsure(HealthVerdict),
    Absent,
    /// With its fingerprint. `None` stands for healthy.
    Present(u64, Option<&'a Sighting>),
}

impl Table {
    /// A watch may trail a write, and must not answer with what came before it.
    pub fn look(&self, target: &Target, written: Option<&Written>) -> Look<'_> {
        match (&self.failure, self.listed, written) {
            (Some(cause), ..) => Look::Unsure(HealthVerdict::new(Health::Unknown, cause)),
            (_, listed, Some(written))
                if listed
                    .is_none_or(|listed| listed < written.at && self.reached < written.version) =>
            {
                Look::Unsure(HealthVerdict::new(
                    Health::Progressing,
                    "it has not been looked at yet",
                ))
            }
            (_, None, _) => Look::Unsure(HealthVerdict::new(
                Health::Unknown,
                "it has not been looked at yet",
            )),
            _ => {
                let place = (
                    target.namespace.clone().unwrap_or_default(),
                    target.name.clone(),
                );
                let fingerprint = self.fingerprints.get(&self.hasher.hash_one(&place));
                fingerprint.map_or(Look::Absent, |fingerprint| {
                    Look::Present(*fingerprint, self.sightings.get(&place))
                })
            }
        }
    }

    pub fn latest_revision(&self, key: &ReleaseKey) -> Option<Option<Revision>> {
        let [first, last] =
            ["", ":"].map(|end| (key.namespace.to_string(), record::name_prefix(key) + end));
        // The records of a release named `NAME.v1` sort among them.
        let is_own = |name: &str| {
            name[first.1.len()..]
                .bytes()
                .all(|byte| byte.is_ascii_digit())
        };
        let records = self
            .sightings
            .range(first.clone()..last)
            .filter(|((_, name), _)| is_own(name));
        let latest = records
            .filter_map(|(_, sighting)| sighting.revision)
            .max_by_key(|revision| revision.number);
        (self.listed.is_some() && self.failure.is_none()).then_some(latest)
    }
}

fn place(live: &Value) -> Place {
    ["namespace", "name"]
        .map(|key| {
            live["metadata"][key]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        })
        .into()
}

/// Keeps `table` up to date.
pub async fn fill(
    monitor: Monitor,
    Scope {
        resource,
        namespace,
        selector,
    }: Scope,
    mut judge: HealthEvaluator,
    table: Arc<Mutex<Table>>,
) {
    let subject = Subject {
        resource: resource.clone(),
        namespace,
        selector,
        detail: judge.detail(),
    };
    let mut stream = stream::follow(monitor.0.api.clone(), subject);
    let sighting = |live: &Value, verdict: HealthVerdict| {
        let pods = health::pod_selector(&resource.group, &resource.kind, live)
            .filter(|_| verdict.health > Health::Suspended);
        let metadata = (selector == RECORDS)
            .then(|| ObjectMeta::deserialize(&live["metadata"]).ok())
            .flatten();
        Sighting {
            verdict,
            pods: pods.map(|selector| Box::new((selector, monitor.pods(&place(live).0)))),
            revision: metadata.map(|metadata| Revision {
                idle_seconds: 0,
                ..record::revision(&metadata.into())
            }),
        }
    };
    let mut listing = Table::default();
    loop {
        let news = match tokio::time::timeout(SCRIPT_IDLE_TIME, stream.next()).await {
            Ok(news) => news,
            Err(_) => {
                judge.rest();
                stream.next().await
            }
        };
        if let Some(News::Listed(live) | News::Changed(live) | News::Deleted(live)) = &news
            && (resource.group.as_str(), resource.kind.as_str()) == ("batch", "Job")
            && let Some(last_seen) = monitor.0.jobs.find(&place(live))
        {
            // That it is being deleted says nothing of how it ended.
            let mut job = live.clone();
            job["metadata"]["deletionTimestamp"] = Value::Null;
            last_seen.note(
                live["metadata"]["uid"].as_str().unwrap_or_default(),
                judge.judge(&job).await,
            );
        }
        match news {
            None => return,
            Some(News::Listing) => {
                listing = Table {
                    listed: Some(Instant::now()),
                    ..Table::default()
                };
                continue;
            }
            Some(News::Listed(live)) => {
                listing.see(&live, Some(sighting(&live, judge.judge(&live).await)));
                continue;
            }
            Some(News::ListEnded) => *lock(&table) = std::mem::take(&mut listing),
            Some(News::Changed(live)) => {
                let seen = sighting(&live, judge.judge(&live).await);
                lock(&table).see(&live, Some(seen));
            }
            Some(News::Deleted(live)) => lock(&table).see(&live, None),
            // Its CRD is gone, and so are its objects.
            Some(News::Failed(error)) if error.is_not_found() => {
                *lock(&table) = Table {
                    listed: listing.listed,
                    ..Table::default()
                }
            }
            Some(News::Failed(error)) => lock(&table).failure = Some(error.to_string()),
        }
        monitor.0.changes.send_replace(());
    }
}

impl Table {
    fn see(&mut self, live: &Value, sighting: Option<Sighting>) {
        self.reached = self.reached.max(version(live));
        let place = place(live);
        match sighting {
            Some(_) => self
                .fingerprints
                .insert(self.hasher.hash_one(&place), fingerprint(live)),
            None => self.fingerprints.remove(&self.hasher.hash_one(&place)),
        };
        match sighting.filter(|sighting| {
            sighting.verdict != HealthVerdict::HEALTHY || sighting.revision.is_some()
        }) {
            Some(sighting) => self.sightings.insert(place, sighting),
            None => self.sightings.remove(&place),
        };
    }
}
