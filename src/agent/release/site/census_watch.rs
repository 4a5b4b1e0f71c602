//! Watches the cluster's nodes and all of its Helm records, and keeps a summary of each for the
//! census.

use std::collections::{BTreeMap, BTreeSet};

use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::{ApiResource, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use towline_model::health::ObjectDetail;
use towline_model::{NodeSummary, ReleaseKey};

use crate::release::error::Error;
use crate::release::helm::{RECORD_SELECTOR, Revision, RevisionStatus};
use crate::release::json;
use crate::release::kubernetes::metadata::NamespacedName;
use crate::release::kubernetes::watch::{WatchEvent, WatchRequest, watch_forever};
use crate::release::kubernetes::{ApiServer, SecretMetadata};
use crate::release::scope::AgentScope;

/// All that the census's watches have shown.
#[derive(Default)]
pub struct CensusObservations {
    pub(super) nodes: WatchedList<NodeSummary>,
    /// There is one list for each watch: one for the cluster, or one for each namespace.
    pub(super) records: Vec<WatchedList<RecordLabels>>,
}

/// What the metadata of one Helm record says.
#[derive(Clone, PartialEq)]
pub struct RecordLabels {
    pub secret_name: String,
    pub uid: Option<String>,
    pub key: ReleaseKey,
    pub number: u32,
    pub status: RevisionStatus,
    pub is_by_towline: bool,
}

/// How the last list of a watch went.
#[derive(PartialEq)]
pub enum ListState {
    /// The first list has neither ended nor failed yet.
    Pending,
    Listed,
    Failed {
        cause: String,
    },
}

/// A summary of each object that one watch has shown.
pub struct WatchedList<T> {
    pub items: BTreeMap<NamespacedName, T>,
    pub state: ListState,
    /// The objects of a list that is under way.
    partial_list: BTreeMap<NamespacedName, T>,
}

impl<T> Default for WatchedList<T> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            state: ListState::Pending,
            partial_list: BTreeMap::new(),
        }
    }
}

impl<T: PartialEq> WatchedList<T> {
    /// Takes in one event. Returns whether that may have changed `items` or `state`.
    fn update(&mut self, event: WatchEvent, summarize: fn(&Value) -> Option<T>) -> bool {
        match event {
            WatchEvent::ListStarted => {
                self.partial_list.clear();
                false
            }
            WatchEvent::Listed(object) => {
                if let Some(summary) = summarize(&object) {
                    self.partial_list
                        .insert(NamespacedName::of(&object), summary);
                }
                false
            }
            WatchEvent::ListEnded => {
                self.items = std::mem::take(&mut self.partial_list);
                self.state = ListState::Listed;
                true
            }
            WatchEvent::Changed(object) => {
                let Some(summary) = summarize(&object) else {
                    return false;
                };
                let name = NamespacedName::of(&object);
                let has_changed = self.items.get(&name) != Some(&summary);
                self.items.insert(name, summary);
                has_changed
            }
            WatchEvent::Deleted(object) => {
                self.items.remove(&NamespacedName::of(&object)).is_some()
            }
            WatchEvent::Failed(error) => {
                let state = ListState::Failed { cause: error.cause };
                let has_changed = self.state != state;
                self.state = state;
                has_changed
            }
        }
    }
}

enum CensusEvent {
    Node(WatchEvent),
    Record {
        list_index: usize,
        event: WatchEvent,
    },
}

/// Keeps `observations` up to date. It never returns.
pub async fn watch_cluster(
    api: &ApiServer,
    scope: &AgentScope,
    observations: &watch::Sender<CensusObservations>,
) {
    let namespaces = record_namespaces(scope);
    observations.send_modify(|observed| {
        observed.records = namespaces.iter().map(|_| WatchedList::default()).collect();
    });

    let mut watches = Vec::new();
    for (list_index, namespace) in namespaces.into_iter().enumerate() {
        let events = watch_records(api, namespace);
        watches.push(
            events
                .map(move |event| CensusEvent::Record { list_index, event })
                .boxed(),
        );
    }
    watches.push(watch_nodes(api, scope).map(CensusEvent::Node).boxed());

    let mut events = stream::select_all(watches);
    while let Some(event) = events.next().await {
        observations.send_if_modified(|observed| match event {
            CensusEvent::Node(event) => observed.nodes.update(event, summarize_node),
            CensusEvent::Record { list_index, event } => {
                observed.records[list_index].update(event, summarize_record)
            }
        });
    }
}

/// Returns the namespaces whose records are watched, where `None` is the whole cluster.
fn record_namespaces(scope: &AgentScope) -> Vec<Option<String>> {
    if !scope.is_confined() {
        return vec![None];
    }
    let namespaces: BTreeSet<_> = scope
        .granted_namespaces
        .iter()
        .chain([&scope.agent_namespace])
        .collect();
    namespaces
        .iter()
        .map(|namespace| Some(namespace.to_string()))
        .collect()
}

fn watch_records(api: &ApiServer, namespace: Option<String>) -> BoxStream<'static, WatchEvent> {
    let request = WatchRequest {
        resource: ApiResource::erase::<Secret>(&()),
        namespace,
        label_selector: RECORD_SELECTOR,
        detail: ObjectDetail::Metadata,
    };
    watch_forever(api.clone(), request)
}

fn watch_nodes(api: &ApiServer, scope: &AgentScope) -> BoxStream<'static, WatchEvent> {
    if scope.is_confined() {
        let error = Error::new(
            "cannot list nodes",
            "the agent is confined to some namespaces",
        );
        return stream::iter([WatchEvent::Failed(error)]).boxed();
    }
    let request = WatchRequest {
        resource: ApiResource::erase::<Node>(&()),
        namespace: None,
        label_selector: "",
        detail: ObjectDetail::Status,
    };
    watch_forever(api.clone(), request)
}

fn summarize_node(node: &Value) -> Option<NodeSummary> {
    let ready = json::items(&node["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null);
    let changed_at = json::text(&ready["lastTransitionTime"]).parse();
    Some(NodeSummary {
        name: node["metadata"]["name"].as_str()?.to_owned(),
        ready: ready["status"] == "True",
        reason: json::text(&ready["reason"]).to_owned(),
        message: json::text(&ready["message"]).to_owned(),
        since: changed_at.map_or(0, jiff::Timestamp::as_second),
    })
}

fn summarize_record(record: &Value) -> Option<RecordLabels> {
    let secret = SecretMetadata::from(ObjectMeta::deserialize(&record["metadata"]).ok()?);
    let namespace = record["metadata"]["namespace"].as_str()?;
    let key = ReleaseKey::parse(namespace, secret.label("name")).ok()?;
    let revision = Revision::of(&secret);
    Some(RecordLabels {
        secret_name: secret.name,
        uid: secret.uid,
        key,
        number: revision.number,
        status: revision.status,
        is_by_towline: revision.is_by_towline,
    })
}
