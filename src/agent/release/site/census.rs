//! Watches what a cluster has besides towline's releases: its nodes, and every Helm release.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use k8s_openapi::api::core::v1::{Node as NodeKind, Secret};
use kube::api::{ApiResource, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::health::ObjectDetail;
use towline_model::{
    Census, InstalledRevision, MAX_NODES_LISTED, MAX_UNMANAGED_LISTED, NodeSummary, ReleaseKey,
    UnmanagedRelease,
};

use super::decide::Status;
use super::managers::Marks;
use super::monitor::RECORDS;
use super::monitor::stream::{News, Subject, follow};
use super::record::{Records, revision};
use super::{Site, Stored};

/// What one watch has shown, by namespace and name.
struct Seen<T> {
    items: BTreeMap<(String, String), T>,
    listing: BTreeMap<(String, String), T>,
    /// `None` until the first list has ended or failed; then why it failed, if it did.
    outcome: Option<Option<String>>,
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            listing: BTreeMap::new(),
            outcome: None,
        }
    }
}

impl<T: PartialEq> Seen<T> {
    /// Whether that may have changed anything.
    fn take_in(&mut self, news: News, read: fn(&Value) -> Option<T>) -> bool {
        let place = |object: &Value| {
            ["namespace", "name"]
                .map(|key| {
                    object["metadata"][key]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned()
                })
                .into()
        };
        match news {
            News::Listing => self.listing.clear(),
            News::Listed(object) => self
                .listing
                .extend(read(&object).map(|item| (place(&object), item))),
            News::ListEnded => {
                self.items = std::mem::take(&mut self.listing);
                self.outcome = Some(None);
                return true;
            }
            News::Changed(object) => {
                let changed =
                    read(&object).filter(|item| self.items.get(&place(&object)) != Some(item));
                return changed
                    .map(|item| self.items.insert(place(&object), item))
                    .is_some();
            }
            News::Deleted(object) => return self.items.remove(&place(&object)).is_some(),
            News::Failed(error) => return self.outcome.replace(Some(error.cause)) != self.outcome,
        }
        false
    }
}

fn node(object: &Value) -> Option<NodeSummary> {
    let conditions = object["status"]["conditions"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let ready = conditions
        .iter()
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null);
    let text = |key: &str| ready[key].as_str().unwrap_or_default().to_owned();
    Some(NodeSummary {
        name: object["metadata"]["name"].as_str()?.to_owned(),
        ready: ready["status"] == "True",
        reason: text("reason"),
        message: text("message"),
        since: text("lastTransitionTime")
            .parse()
            .map_or(0, jiff::Timestamp::as_second),
    })
}

#[derive(Clone, PartialEq)]
struct Header {
    key: ReleaseKey,
    number: u32,
    status: Status,
    is_towlines: bool,
    uid: Option<String>,
}

fn header(object: &Value) -> Option<Header> {
    let stored = Stored::from(ObjectMeta::deserialize(&object["metadata"]).ok()?);
    let key = ReleaseKey::parse(
        object["metadata"]["namespace"].as_str()?,
        stored.label("name"),
    )
    .ok()?;
    let revision = revision(&stored);
    Some(Header {
        key,
        number: revision.number,
        status: revision.status,
        is_towlines: revision.ours,
        uid: stored.uid,
    })
}

#[derive(Default)]
pub struct Sightings {
    nodes: Seen<NodeSummary>,
    /// One for each watch.
    records: BTreeMap<usize, Seen<Header>>,
}

/// What has been read of each record, by its UID. A record can be a megabyte, and its chart never changes.
#[derive(Default)]
pub struct Readings(BTreeMap<Option<String>, (InstalledRevision, Marks)>);

impl Site {
    /// Never returns.
    pub async fn watch_surroundings(&self, sightings: &watch::Sender<Sightings>) {
        let watch = |resource, namespace, selector, detail| {
            follow(
                self.api.clone(),
                Subject {
                    resource,
                    namespace,
                    selector,
                    detail,
                },
            )
        };
        let own = std::collections::BTreeSet::from_iter(
            self.seat.namespaces.iter().chain([&self.seat.home]),
        );
        let namespaces = if self.seat.is_confined() {
            own.iter().map(|name| Some(name.to_string())).collect()
        } else {
            vec![None]
        };
        sightings.send_modify(|all| {
            all.records = (0..namespaces.len())
                .map(|at| (at, Seen::default()))
                .collect()
        });
        let records = namespaces.into_iter().enumerate().map(|(at, namespace)| {
            watch(
                ApiResource::erase::<Secret>(&()),
                namespace,
                RECORDS,
                ObjectDetail::Metadata,
            )
            .map(move |news| (Some(at), news))
            .boxed()
        });
        let nodes = match self.seat.is_confined() {
            true => stream::iter([News::Failed(super::Error::new(
                "",
                "the agent is confined to some namespaces",
            ))])
            .boxed(),
            false => watch(
                ApiResource::erase::<NodeKind>(&()),
                None,
                "",
                ObjectDetail::Status,
            ),
        };
        let mut all = stream::select_all(records.chain([nodes.map(|news| (None, news)).boxed()]));
        while let Some((at, news)) = all.next().await {
            sightings.send_if_modified(|all| match at {
                Some(at) => all.records.entry(at).or_default().take_in(news, header),
                None => all.nodes.take_in(news, node),
            });
        }
    }

    /// `None` until every watch has begun.
    pub async fn take_census(
        &self,
        sightings: &watch::Sender<Sightings>,
        is_managed: impl Fn(&ReleaseKey) -> bool,
        readings: &mut Readings,
    ) -> Option<Census> {
        let (mut census, headers) = count(&sightings.borrow(), is_managed)?;
        let mut known = std::mem::take(&mut readings.0);
        let mut claims = None;
        if headers.iter().any(|(_, header)| !header.is_towlines) {
            let failed = |error: &super::Error| {
                census
                    .gaps
                    .push(format!("cannot tell who manages releases: {error}"))
            };
            claims = self.claims(Instant::now()).await.inspect_err(failed).ok();
        }
        for (
            secret,
            Header {
                key,
                number,
                status,
                is_towlines,
                uid,
            },
        ) in headers
        {
            let mut reading = known.remove(&uid);
            if reading.is_none() && !is_towlines {
                let record = Records::new(&self.api, &key.namespace)
                    .read(&Stored::named(secret))
                    .await;
                reading = record
                    .ok()
                    .map(|record| (record.installed(), Marks::of(&record, &key)));
                // This is the least of the agent's work.
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let marks = reading
                .as_ref()
                .map(|(_, marks)| marks.clone())
                .unwrap_or_default();
            let manager = match is_towlines {
                true if self.seat.is_own(&key) => None,
                true => Some("towline, but not this agent".to_owned()),
                false => claims
                    .as_ref()
                    .and_then(|claims| claims.manager(&key, &marks)),
            };
            let (chart, version) = reading
                .as_ref()
                .map(|(what, _)| (what.chart.clone(), what.version.clone()))
                .unwrap_or_default();
            let status = status.as_str().to_owned();
            let manager = manager.unwrap_or_default();
            census.unmanaged.push(UnmanagedRelease {
                key,
                chart,
                version,
                revision: number,
                status,
                manager,
            });
            readings.0.extend(reading.map(|reading| (uid, reading)));
        }
        Some(census)
    }
}

/// A census without its releases, and the last record of each that belongs in it.
fn count(
    Sightings { nodes, records }: &Sightings,
    is_managed: impl Fn(&ReleaseKey) -> bool,
) -> Option<(Census, Vec<(String, Header)>)> {
    let mut gaps = Vec::from_iter(
        nodes
            .outcome
            .as_ref()?
            .iter()
            .map(|cause| format!("cannot list nodes: {cause}")),
    );
    let mut latest = BTreeMap::<&ReleaseKey, (&String, &Header)>::new();
    for seen in records.values() {
        gaps.extend(
            seen.outcome
                .as_ref()?
                .iter()
                .map(|cause| format!("cannot list releases: {cause}")),
        );
        for ((_, secret), header) in &seen.items {
            if latest
                .get(&header.key)
                .is_none_or(|(_, other)| other.number < header.number)
            {
                latest.insert(&header.key, (secret, header));
            }
        }
    }
    latest.retain(|key, (_, header)| header.status != Status::Uninstalled && !is_managed(key));
    if latest.len() > MAX_UNMANAGED_LISTED {
        gaps.push(format!(
            "cannot list releases past the limit of {MAX_UNMANAGED_LISTED}"
        ));
    }
    let mut sorted = Vec::from_iter(nodes.items.values());
    sorted.sort_by_key(|node| node.ready);
    let census = Census {
        node_count: sorted.len() as u32,
        ready_nodes: sorted.iter().filter(|node| node.ready).count() as u32,
        nodes: sorted.into_iter().take(MAX_NODES_LISTED).cloned().collect(),
        unmanaged: Vec::new(),
        gaps,
    };
    let mut headers = Vec::from_iter(latest.into_values());
    headers.sort_by_key(|(_, header)| header.is_towlines);
    Some((
        census,
        headers
            .into_iter()
            .take(MAX_UNMANAGED_LISTED)
            .map(|(secret, header)| (secret.clone(), header.clone()))
            .collect(),
    ))
}
