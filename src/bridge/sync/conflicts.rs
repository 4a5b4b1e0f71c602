//! Finds the clusters that cannot be copied because their name is taken. At a hub a cluster's name
//! is unique, while a management cluster has namespaces and two kinds of cluster.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_link::client::FleetCache;
use towline_link::wire::v1;
use towline_model::{TEMPLATE_DATA_FIELD, api_group_of};

use crate::bridge::kinds::WatchedKind;
use crate::bridge::object::ObjectExt;

/// Every object that describes a cluster, by its name.
pub struct ClusterNames<'a>(BTreeMap<&'a str, Vec<&'a Value>>);

impl<'a> ClusterNames<'a> {
    /// Indexes the clusters of both kinds.
    pub fn of(clusters: impl Iterator<Item = &'a Value>) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for cluster in clusters {
            by_name.entry(cluster.name()).or_default().push(cluster);
        }
        Self(by_name)
    }

    /// Explains why `cluster` is not copied, or returns `None` if it is. Of several objects with
    /// one name, only the one that the hub already has goes on being copied.
    pub fn conflict(
        &self,
        kind: WatchedKind,
        cluster: &Value,
        fleet: &FleetCache,
    ) -> Option<String> {
        let name = cluster.name();
        let mut namesakes = self.0.get(name)?.iter();
        match namesakes.find(|other| other.uid() != cluster.uid()) {
            None => conflict_at_hub(cluster, fleet),
            Some(_) if is_copied_to_hub(kind, cluster, fleet) => None,
            Some(other) => Some(format!(
                "the Cluster {}/{name} of {} has the same name, and names are unique at a hub; \
                 this one is not copied",
                other.namespace(),
                api_group_of(other["apiVersion"].as_str().unwrap_or_default())
            )),
        }
    }
}

/// Explains that the hub has a manifest for a cluster of this name in another namespace, if it has.
fn conflict_at_hub(cluster: &Value, fleet: &FleetCache) -> Option<String> {
    let name = cluster.name();
    let at_hub = fleet.clusters.get(name)?;
    if at_hub.manifest_json.is_empty() || at_hub.namespace == cluster.namespace() {
        return None;
    }
    Some(format!(
        "the hub has a Cluster {}/{name}, and names are unique there; \
         this one is copied once that is deleted at the hub",
        at_hub.namespace
    ))
}

/// Returns whether the hub's cluster of this name has its manifest from this object, as far as that
/// can be told: by the namespace, and by the template data that only Cluster API's clusters have.
pub fn is_copied_to_hub(kind: WatchedKind, cluster: &Value, fleet: &FleetCache) -> bool {
    let at_hub = fleet.clusters.get(cluster.name());
    at_hub.is_some_and(|at_hub| is_copy_of(at_hub, kind, cluster))
}

/// Does as [`is_copied_to_hub`], for a cluster that has been read from the hub.
pub fn is_copy_of(at_hub: &v1::Cluster, kind: WatchedKind, cluster: &Value) -> bool {
    let Ok(manifest) = serde_json::from_str::<Value>(&at_hub.manifest_json) else {
        return false;
    };
    let is_from_capi = !manifest["spec"][TEMPLATE_DATA_FIELD].is_null();
    at_hub.namespace == cluster.namespace() && is_from_capi == (kind == WatchedKind::CapiCluster)
}
