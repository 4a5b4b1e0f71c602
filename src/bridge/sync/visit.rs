//! Goes through every object of the management cluster: copies or withdraws it, and writes its
//! status.

use std::collections::BTreeSet;

use serde_json::Value;
use tokio::sync::watch;

use super::conflicts::ClusterNames;
use super::pass::Pass;
use crate::bridge::error::{BridgeError, Result};
use crate::bridge::kinds::WatchedKind;
use crate::bridge::management::{DeletedClusters, KindApi, ObjectLists};
use crate::bridge::object::ObjectExt;
use crate::bridge::status::{ObjectStatus, StatusOwner};

/// An object, as its watch last showed it.
struct ListedObject<'a> {
    kind: WatchedKind,
    api: &'a KindApi,
    object: &'a Value,
}

impl Pass<'_> {
    /// Brings every object in `lists` in step with the hub, and takes out of `deleted` the clusters
    /// that the hub has been told of. A failure concerns only its object.
    pub async fn run(mut self, lists: &ObjectLists, deleted: &watch::Sender<DeletedClusters>) {
        // This is copied before the first wait, so that `lists` has none of these clusters.
        let deleted_clusters = deleted.borrow().clone();
        let is_first_dial = self.fleet.client.is_none() && self.fleet.problem.is_empty();
        if is_first_dial {
            return;
        }
        self.memory.note_connection(self.fleet.connection_count);

        let objects = flatten(lists);
        let is_listed = |kind| lists.contains_key(&kind);
        if is_listed(WatchedKind::ClusterProfile) && is_listed(WatchedKind::Profile) {
            self.read_profiles_once(&objects).await;
        }
        // Without both lists of clusters, the bridge cannot tell whether a name is taken.
        let may_visit_clusters = self.memory.has_read_profiles
            && is_listed(WatchedKind::Cluster)
            && is_listed(WatchedKind::CapiCluster);
        let clusters = objects.iter().filter(|listed| listed.kind.is_cluster());
        let cluster_names = ClusterNames::of(clusters.map(|listed| listed.object));

        let mut warnings = BTreeSet::new();
        // A new cluster must not inherit the site of a deleted one that had its name.
        let mut blocked_names = BTreeSet::new();
        for (uid, cluster) in &deleted_clusters {
            if let Err(error) = self.withdraw_vanished_capi_cluster(cluster).await {
                warnings.insert(error.to_string());
                blocked_names.insert(cluster.name());
            } else {
                deleted.send_modify(|deleted| {
                    deleted.remove(uid);
                });
            }
        }

        for listed in &objects {
            let name_conflict = if !listed.kind.is_cluster() {
                None
            } else if may_visit_clusters && !blocked_names.contains(listed.object.name()) {
                cluster_names.conflict(listed.kind, listed.object, &self.fleet)
            } else {
                continue;
            };
            match Box::pin(self.visit(listed, name_conflict)).await {
                Ok(()) => {}
                // The watch is about to show what has become of the object.
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => {
                    warnings.insert(error.to_string());
                }
            }
        }
        if let Err(error) = self.hub() {
            warnings.insert(error.to_string());
        }

        self.memory.log_new_warnings(warnings);
        let uids = objects.iter().map(|listed| listed.object.uid()).collect();
        self.memory.retain_objects(&uids);
    }

    /// Learns, after a start, which of a cluster's related objects the profiles' templates read. A
    /// cluster that was sent before this would lose them at the hub.
    async fn read_profiles_once(&mut self, objects: &[ListedObject<'_>]) {
        if self.memory.has_read_profiles || self.fleet.client.is_none() {
            return;
        }
        for listed in objects {
            if listed.kind.is_profile() {
                // A failure is reported when the profile itself is visited.
                _ = self.collect_profile_manifests(listed.object).await;
            }
        }
        self.memory.has_read_profiles = true;
    }

    /// Copies or withdraws one object, and writes its status. `name_conflict` explains why a
    /// cluster cannot have its name at the hub.
    async fn visit(
        &mut self,
        listed: &ListedObject<'_>,
        name_conflict: Option<String>,
    ) -> Result<()> {
        let ListedObject { kind, api, .. } = *listed;
        let is_capi = kind == WatchedKind::CapiCluster;
        // Each patch replaces this copy, so that the next has the right resourceVersion.
        let mut object = listed.object.clone();

        let outcome = if object.is_being_deleted() {
            let name_conflict = name_conflict.as_deref();
            if is_capi {
                return self.withdraw_capi_cluster(&object, name_conflict).await;
            }
            let withdrawing = self.withdraw(kind, api, &object, name_conflict);
            withdrawing.await.map(|()| None)
        } else if let Some(conflict) = name_conflict {
            Ok(Some(ObjectStatus::name_conflict(&conflict)))
        } else if is_capi {
            self.copy_capi_cluster(api, &mut object).await
        } else {
            self.copy(kind, api, &mut object).await
        };

        let status = match outcome {
            Ok(Some(status)) => status,
            Ok(None) => return Ok(()),
            // A whole fleet's clusters are not rewritten for a restart of the hub.
            Err(error @ BridgeError::HubUnreachable(_)) if kind.is_cluster() => return Err(error),
            Err(error) if error.is_conflict() => return Err(error),
            Err(error) => ObjectStatus::of_error(&error),
        };
        let owner = if is_capi {
            StatusOwner::OtherController
        } else {
            StatusOwner::Bridge
        };
        status.write(self.api, api, object, owner).await
    }
}

/// Returns all objects, in the order of their kinds.
fn flatten(lists: &ObjectLists) -> Vec<ListedObject<'_>> {
    let mut objects = Vec::new();
    for (kind, list) in lists {
        if let Some(list) = list {
            objects.extend(list.objects.values().map(|object| ListedObject {
                kind: *kind,
                api: &list.api,
                object,
            }));
        }
    }
    objects
}
