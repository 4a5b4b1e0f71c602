//! Finds the data that a deletion would destroy or lock out, and protects it.
//!
//! Secrets are protected before the data that they open, and every step can be repeated, so the
//! next attempt finishes what a killed one began.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use towline_model::{DeletionPropagation, ReleaseKey, ReleaseOptions};

use super::owners::{OwnerGraph, remove_anchor, surviving_objects};
use super::passwords::{self, VolumeSecrets};
use super::usage::{is_claim_of, is_volume, uses_claim};
use crate::release::error::Result;
use crate::release::helm::Record;
use crate::release::helm::marks::has_keep_policy;
use crate::release::kubernetes::{ApiServer, ApiTarget, ClusterAccess, LiveObject};

/// What becomes of volumes, Namespaces and CRDs when their release lets go of them.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub enum DataPolicy {
    #[default]
    Keep,
    /// They are deleted, unless they have Helm's `keep` policy.
    Delete,
}

impl DataPolicy {
    /// Returns the policy that a profile's options ask for.
    pub fn of(options: &ReleaseOptions) -> Self {
        if options.delete_data {
            Self::Delete
        } else {
            Self::Keep
        }
    }
}

/// The objects that are about to leave a release.
#[derive(Default)]
pub struct PlannedDeletion<'a> {
    /// The objects to be deleted. Each is whole if its `spec` can name a claim or a Secret.
    pub to_delete: Vec<LiveObject>,
    /// The objects that are left in place, as data or because they have the `keep` policy.
    pub to_keep: Vec<LiveObject>,
    /// The objects that the release goes on having, if this is a pruning.
    pub remaining: Vec<&'a ApiTarget>,
    pub data_policy: DataPolicy,
    /// The revision that the objects are from. Without it, any Secret may hold generated data.
    pub record: Option<&'a Record>,
}

/// What [`protect_data`] has left in place.
#[derive(Default)]
pub struct ProtectedData {
    /// The objects that stay and are not among the release's own, as text for the operator.
    pub other_objects: Vec<String>,
    /// Whether any claim or volume stays that the release has used.
    pub has_volumes: bool,
}

/// Lists the data that could belong to `objects`: all claims in their namespaces, and for a custom
/// resource without a namespace, all claims and all data with an owner in the whole cluster.
pub async fn list_data_near(api: &ApiServer, objects: &[ApiTarget]) -> Result<Vec<LiveObject>> {
    let may_own_anywhere = objects
        .iter()
        .any(|object| object.namespace.is_none() && object.is_custom_resource());
    let collections = if may_own_anywhere {
        vec![
            ApiTarget::collection::<PersistentVolumeClaim>(None),
            ApiTarget::collection::<PersistentVolume>(None),
            ApiTarget::collection::<Namespace>(None),
            ApiTarget::collection::<CustomResourceDefinition>(None),
        ]
    } else {
        let namespaces: BTreeSet<_> = objects
            .iter()
            .filter_map(|object| object.namespace.as_deref())
            .collect();
        namespaces
            .into_iter()
            .map(|namespace| ApiTarget::collection::<PersistentVolumeClaim>(Some(namespace)))
            .collect()
    };

    let mut data = Vec::new();
    for collection in collections {
        let listed = api.list_metadata(&collection).await;
        data.extend(surviving_objects(&collection, listed)?);
    }
    data.retain(|object| {
        object.is_built_in("PersistentVolumeClaim") || !object.owner_references().is_empty()
    });
    Ok(data)
}

/// Protects whatever of `nearby_data` the deletion would affect, together with its Secrets.
///
/// With [`DataPolicy::Delete`], it sees to it instead that such data does go.
pub async fn protect_data(
    cluster: ClusterAccess<'_>,
    key: &ReleaseKey,
    deletion: &PlannedDeletion<'_>,
    nearby_data: &[LiveObject],
) -> Result<ProtectedData> {
    let mut owners = OwnerGraph::new(cluster, key, &deletion.to_delete);
    let affected = find_affected_data(cluster, deletion, nearby_data, &mut owners).await?;
    let mut other_objects: BTreeSet<_> = affected
        .volumes
        .iter()
        .chain(&affected.to_detach)
        .filter(|object| !contains(&deletion.to_keep, object))
        .map(|object| object.target.to_string())
        .collect();

    if !affected.volumes.is_empty() {
        let secrets = VolumeSecrets {
            cluster,
            to_delete: &deletion.to_delete,
            volume_user_uids: &affected.volume_user_uids,
        };
        secrets
            .keep_chart_secrets(&deletion.to_keep, key, deletion.record)
            .await?;
        let detached = secrets
            .detach_owned_secrets(&affected.volumes, &mut owners)
            .await?;
        other_objects.extend(detached.iter().map(ApiTarget::to_string));
    }
    for object in &affected.to_detach {
        owners.detach(object).await?;
    }
    let has_secrets_in_use = passwords::keep_secrets_still_in_use(
        cluster,
        &deletion.to_delete,
        &deletion.remaining,
        nearby_data,
    )
    .await?;

    Ok(ProtectedData {
        other_objects: other_objects.into_iter().collect(),
        has_volumes: !affected.volumes.is_empty() || has_secrets_in_use,
    })
}

/// The data that stays after a deletion, and has to do with the deleted objects.
struct AffectedData {
    /// The claims and volumes that the release has used.
    volumes: Vec<LiveObject>,
    /// The objects that the garbage collector might delete together with an owner.
    to_detach: Vec<LiveObject>,
    /// The UIDs of the objects to be deleted that own or use one of the volumes.
    volume_user_uids: BTreeSet<String>,
}

/// Sorts `nearby_data` by what the deletion means for it. Data that is not to be kept is deleted
/// here, or left to go with its owner.
async fn find_affected_data(
    cluster: ClusterAccess<'_>,
    deletion: &PlannedDeletion<'_>,
    nearby_data: &[LiveObject],
    owners: &mut OwnerGraph<'_>,
) -> Result<AffectedData> {
    let stateful_sets = list_stateful_sets_near(cluster.agent_api, nearby_data).await?;
    let kept_volumes = deletion.to_keep.iter().filter(|object| is_volume(object));
    let mut affected = AffectedData {
        volumes: kept_volumes.cloned().collect(),
        to_detach: deletion.to_keep.clone(),
        volume_user_uids: BTreeSet::new(),
    };

    for data in nearby_data {
        if contains(&deletion.to_delete, data) {
            continue;
        }
        let owner_uid = owners.deleted_owner_of(data).await?;
        // A StatefulSet does not own its claims, so the way up starts from the set itself.
        let stateful_set = stateful_sets
            .iter()
            .find(|set| is_claim_of(set, &data.target));
        let set_owner_uid = match stateful_set {
            Some(set) => owners.deleted_owner_of(set).await?,
            None => None,
        };

        let is_kept = deletion.data_policy == DataPolicy::Keep
            || has_keep_policy(&data.json)
            || contains(&deletion.to_keep, data);
        if !is_kept {
            if set_owner_uid.is_some() {
                cluster
                    .profile_api
                    .delete(&data.target, &data.json, DeletionPropagation::Background)
                    .await?;
            } else if owner_uid.is_some() {
                remove_anchor(cluster.agent_api, data).await?;
            }
            continue;
        }

        if owner_uid.is_some() && !contains(&affected.to_detach, data) {
            affected.to_detach.push(data.clone());
        }
        if is_volume(data) {
            let user_uids: Vec<_> = deletion
                .to_delete
                .iter()
                .filter(|user| uses_claim(user, &data.target))
                .map(|user| user.uid().to_owned())
                .chain(owner_uid)
                .chain(set_owner_uid)
                .collect();
            if !user_uids.is_empty() && !contains(&affected.volumes, data) {
                affected.volumes.push(data.clone());
            }
            affected.volume_user_uids.extend(user_uids);
        }
    }
    Ok(affected)
}

async fn list_stateful_sets_near(api: &ApiServer, data: &[LiveObject]) -> Result<Vec<LiveObject>> {
    let namespaces: BTreeSet<_> = data
        .iter()
        .filter_map(|object| object.target.namespace.as_deref())
        .collect();
    let mut stateful_sets = Vec::new();
    for namespace in namespaces {
        let collection = ApiTarget::collection::<StatefulSet>(Some(namespace));
        let listed = api.list_all(&collection).await;
        stateful_sets.extend(surviving_objects(&collection, listed)?);
    }
    Ok(stateful_sets)
}

fn contains(objects: &[LiveObject], object: &LiveObject) -> bool {
    objects.iter().any(|other| other.uid() == object.uid())
}
