//! Follows and edits owner references, which decide what the garbage collector deletes together
//! with an object.
//!
//! All of this uses the agent's own rights, since a tenant need not be able to see all that its
//! objects own.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use towline_model::ReleaseKey;

use crate::release::error::{Result, none_if_forbidden};
use crate::release::kubernetes::{
    ApiServer, ApiTarget, ClusterAccess, LiveObject, ObjectRef, metadata,
};

/// The Namespace that anchors an object which has no namespace of its own.
const CLUSTER_ANCHOR: &str = "kube-system";

/// The owners above some objects, read as far as they are needed.
pub struct OwnerGraph<'a> {
    cluster: ClusterAccess<'a>,
    key: &'a ReleaseKey,
    /// The UIDs of the objects that are about to be deleted.
    deleted_uids: BTreeSet<String>,
    /// The domains of the API groups of those among them that are custom resources.
    deleted_domains: BTreeSet<String>,
    /// The owner references of each owner that has been read, by its UID.
    references_by_uid: HashMap<String, Vec<Value>>,
}

impl<'a> OwnerGraph<'a> {
    /// Makes the graph for deleting `to_delete`, which are objects of the release `key`.
    pub fn new(cluster: ClusterAccess<'a>, key: &'a ReleaseKey, to_delete: &[LiveObject]) -> Self {
        Self {
            cluster,
            key,
            deleted_uids: to_delete
                .iter()
                .map(|object| object.uid().to_owned())
                .collect(),
            deleted_domains: to_delete
                .iter()
                .filter(|object| object.target.is_custom_resource())
                .map(|object| domain_of(&object.target.resource.group).to_owned())
                .collect(),
            references_by_uid: HashMap::new(),
        }
    }

    /// Returns the UID of an object to be deleted that would take `dependent` with it, directly or
    /// not. That may be `dependent` itself.
    pub async fn deleted_owner_of(&mut self, dependent: &LiveObject) -> Result<Option<String>> {
        if self.deleted_uids.contains(dependent.uid()) {
            return Ok(Some(dependent.uid().to_owned()));
        }
        for reference in dependent.owner_references() {
            if let Some(uid) = self.deleted_owner_through(reference, dependent).await? {
                return Ok(Some(uid));
            }
        }
        Ok(None)
    }

    /// Like [`Self::deleted_owner_of`], by way of just one of the owner references of `dependent`.
    pub async fn deleted_owner_through(
        &mut self,
        reference: &Value,
        dependent: &LiveObject,
    ) -> Result<Option<String>> {
        let mut pending = vec![reference.clone()];
        let mut visited = BTreeSet::new();
        while let Some(reference) = pending.pop() {
            let uid = reference["uid"].as_str().unwrap_or_default().to_owned();
            if self.deleted_uids.contains(&uid) {
                return Ok(Some(uid));
            }
            // A pod's own claim is an ephemeral volume, which is meant to go with it.
            if reference["kind"] == "Pod" || !visited.insert(uid.clone()) {
                continue;
            }
            if !self.references_by_uid.contains_key(&uid) {
                let references = self.read_references_of(&reference, dependent).await?;
                self.references_by_uid.insert(uid.clone(), references);
            }
            pending.extend_from_slice(&self.references_by_uid[&uid]);
        }
        Ok(None)
    }

    /// Takes from `object` the owners that are to be deleted, so that it does not go with them.
    ///
    /// A controller may put its own reference back before it goes. So the object also gets its
    /// Namespace as an anchor, since the garbage collector deletes nothing that still has an owner.
    pub async fn detach(&mut self, object: &LiveObject) -> Result<()> {
        let mut references = Vec::new();
        for reference in object.owner_references() {
            if self
                .deleted_owner_through(reference, object)
                .await?
                .is_none()
            {
                references.push(reference.clone());
            }
        }
        if references.len() == object.owner_references().len() {
            return Ok(());
        }

        let api = self.cluster.agent_api;
        if !references.iter().any(is_anchor)
            && let Some(anchor) = anchor_for(api, &object.target).await?
        {
            references.push(anchor);
        }
        set_owner_references(api, object, references).await
    }

    /// Reads the owner that `reference` names, and returns its own owner references. An owner that
    /// cannot be found or may not be read has none.
    async fn read_references_of(
        &self,
        reference: &Value,
        dependent: &LiveObject,
    ) -> Result<Vec<Value>> {
        let owner = json!({
            "apiVersion": reference["apiVersion"],
            "kind": reference["kind"],
            "metadata": {"name": reference["name"], "namespace": dependent.target.namespace},
        });
        let Ok(owner) = ObjectRef::of(&owner, &self.key.namespace) else {
            return Ok(Vec::new());
        };
        // An owner whose APIService is down cannot be read. It can descend from a deleted object
        // only by way of an operator, whose kinds share a domain. Then the deletion has to wait.
        let may_be_related = self.deleted_domains.contains(domain_of(owner.group()));
        let target = match self.cluster.resolve_in_any_version(&owner).await {
            Ok(Some(target)) => target,
            Ok(None) => return Ok(Vec::new()),
            Err(error) if error.is_api_service_down() && !may_be_related => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let live = none_if_forbidden(self.cluster.agent_api.get_metadata(&target).await)?;
        let live = live.flatten().unwrap_or_default();
        Ok(metadata::owner_references(&live).to_vec())
    }
}

/// Undoes what an earlier [`OwnerGraph::detach`] did, so that `object` goes with its owner again.
pub async fn remove_anchor(api: &ApiServer, object: &LiveObject) -> Result<()> {
    if !object.owner_references().iter().any(is_anchor) {
        return Ok(());
    }
    let mut references = object.owner_references().to_vec();
    references.retain(|reference| !is_anchor(reference));
    set_owner_references(api, object, references).await
}

/// Returns the last two labels of an API group, such as `kubevirt.io` for `cdi.kubevirt.io`.
fn domain_of(group: &str) -> &str {
    let second_last_dot = group.rmatch_indices('.').nth(1);
    second_last_dot.map_or(group, |(index, _)| &group[index + 1..])
}

fn is_anchor(reference: &Value) -> bool {
    reference["apiVersion"] == "v1" && reference["kind"] == "Namespace"
}

/// Returns an owner reference to the object's Namespace, or `None` if that cannot be read.
async fn anchor_for(api: &ApiServer, object: &ApiTarget) -> Result<Option<Value>> {
    let name = object.namespace.as_deref().unwrap_or(CLUSTER_ANCHOR);
    let target = ApiTarget::object::<Namespace>(None, name);
    let Some(namespace) = none_if_forbidden(api.get_metadata(&target).await)?.flatten() else {
        return Ok(None);
    };
    Ok(Some(json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "name": name,
        "uid": namespace["metadata"]["uid"],
    })))
}

/// Fails with a conflict if the object has changed since it was read.
async fn set_owner_references(
    api: &ApiServer,
    object: &LiveObject,
    references: Vec<Value>,
) -> Result<()> {
    let patch = json!({
        "ownerReferences": references,
        "resourceVersion": metadata::resource_version(&object.json),
    });
    api.merge_metadata_as_towline(&object.target, patch).await
}

/// Turns the answer to a list of `collection` into its objects, without those that are being
/// deleted.
///
/// A list that is forbidden counts as empty. What the agent may not list it cannot protect, and
/// that must not keep a release from ever being removed.
pub fn surviving_objects(
    collection: &ApiTarget,
    listed: Result<Vec<Value>>,
) -> Result<Vec<LiveObject>> {
    let items = none_if_forbidden(listed)?.unwrap_or_default();
    Ok(items
        .into_iter()
        .filter(|json| !metadata::is_being_deleted(json))
        .map(|json| LiveObject {
            target: collection.item(&json),
            json,
        })
        .collect())
}
