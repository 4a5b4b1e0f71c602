//! Decides whether a delete policy may delete a claim or a volume, and clears the way for that.
//!
//! Kubernetes holds back the deletion of a claim while any pod on a node names it, and that of a
//! volume while it is bound. A deletion cannot be called off, so this is all settled beforehand.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::Value;
use towline_model::DeletionPropagation;

use crate::release::error::Result;
use crate::release::helm::marks::has_keep_policy;
use crate::release::json;
use crate::release::kubernetes::metadata::{self, is_being_deleted, owner_references};
use crate::release::kubernetes::{ApiTarget, ClusterAccess, LiveObject, ObjectRef};

/// Why a claim or a volume stays although its hook's delete policy would delete it.
#[derive(Debug, thiserror::Error)]
pub enum ReasonToStay {
    #[error("no hook made it")]
    NotFromHook,
    #[error("it is marked to be kept")]
    MarkedToBeKept,
    #[error("it has the data of the chart's workloads")]
    HasDataOfWorkloads,
    #[error("{0} uses it")]
    InUse(String),
}

/// What a pod means for the deletion of a claim.
#[derive(Debug, PartialEq, Eq)]
enum ClaimUse<'a> {
    /// The pod does not hold the claim, or is on its way out.
    None,
    /// The pod has ended, and holds the claim until it is deleted.
    Ended,
    /// The pod is this hook's, or belongs to it, and still runs from an earlier attempt.
    EarlierHook(&'a ObjectRef),
    Running,
}

impl<'a> ClaimUse<'a> {
    fn of(pod: &Value, claim: &str, hooks: &[&'a ObjectRef]) -> Self {
        let is_on_node = json::non_empty_text(&pod["spec"]["nodeName"]).is_some();
        if !is_on_node || !mounts_claim(&pod["spec"], claim) || is_being_deleted(pod) {
            return Self::None;
        }
        if let Some("Succeeded" | "Failed") = pod["status"]["phase"].as_str() {
            return Self::Ended;
        }
        let is_owner = |job: &ObjectRef| {
            let mut owners = owner_references(pod).iter();
            owners.any(|owner| owner["kind"] == "Job" && owner["name"] == job.name)
        };
        let hook = hooks.iter().find(|hook| {
            let is_pod = hook.is_pod() && hook.name == metadata::name(pod);
            hook.namespace == metadata::namespace(pod)
                && (is_pod || (hook.is_job() && is_owner(hook)))
        });
        hook.map_or(Self::Running, |hook| Self::EarlierHook(hook))
    }
}

/// Gets `live` ready to be deleted by a policy, or returns why it has to stay. For anything but a
/// claim or a volume there is nothing to do.
///
/// It deletes the ended pods that hold a claim, and those of `earlier_hooks` that do. It deletes
/// nothing if the claim stays.
pub async fn prepare_deletion(
    cluster: &ClusterAccess<'_>,
    live: &LiveObject,
    earlier_hooks: &[&ObjectRef],
) -> Result<Option<ReasonToStay>> {
    let is_claim = live.is_built_in("PersistentVolumeClaim");
    if !is_claim && !live.is_built_in("PersistentVolume") {
        return Ok(None);
    }
    let reason = if has_keep_policy(&live.json) && !is_being_deleted(&live.json) {
        Some(ReasonToStay::MarkedToBeKept)
    } else if is_claim {
        free_claim(cluster, &live.target, earlier_hooks).await?
    } else {
        let claim = find_bound_claim(cluster, &live.target).await?;
        claim.map(|claim| ReasonToStay::InUse(claim.target.to_string()))
    };
    Ok(reason)
}

async fn free_claim(
    cluster: &ClusterAccess<'_>,
    claim: &ApiTarget,
    earlier_hooks: &[&ObjectRef],
) -> Result<Option<ReasonToStay>> {
    let namespace = claim.namespace.as_deref();
    let pods = ApiTarget::collection::<Pod>(namespace);
    let mut holders = Vec::new();
    for pod in cluster.agent_api.list_all(&pods).await? {
        let target = pods.item(&pod);
        match ClaimUse::of(&pod, &claim.name, earlier_hooks) {
            ClaimUse::None => {}
            ClaimUse::Running => return Ok(Some(ReasonToStay::InUse(target.to_string()))),
            ClaimUse::EarlierHook(job) if job.is_job() => {
                holders.push(ApiTarget::object::<Job>(namespace, &job.name));
            }
            ClaimUse::Ended | ClaimUse::EarlierHook(_) => holders.push(target),
        }
    }

    let api = cluster.profile_api;
    for target in holders {
        if let Some(holder) = api.get_metadata(&target).await? {
            api.delete(&target, &holder, DeletionPropagation::Background)
                .await?;
        }
    }
    Ok(None)
}

/// Returns the claim that a volume is bound to, unless that is gone or is being deleted.
pub async fn find_bound_claim(
    cluster: &ClusterAccess<'_>,
    volume: &ApiTarget,
) -> Result<Option<LiveObject>> {
    let volume = cluster.profile_api.get(volume).await?.unwrap_or_default();
    let bound = &volume["spec"]["claimRef"];
    // A reference without a UID only reserves the volume.
    if json::non_empty_text(&bound["uid"]).is_none() {
        return Ok(None);
    }
    let namespace = bound["namespace"].as_str();
    let target = ApiTarget::object::<PersistentVolumeClaim>(namespace, json::text(&bound["name"]));
    let claim = cluster.agent_api.get(&target).await?;
    Ok(claim
        .filter(|claim| claim["metadata"]["uid"] == bound["uid"] && !is_being_deleted(claim))
        .map(|json| LiveObject { target, json }))
}

/// Whether `value` has a volume from the claim of that name, at any depth.
pub fn mounts_claim(value: &Value, claim: &str) -> bool {
    match value {
        Value::Object(entries) => {
            value["claimName"] == claim || entries.values().any(|inner| mounts_claim(inner, claim))
        }
        Value::Array(items) => items.iter().any(|item| mounts_claim(item, claim)),
        _ => false,
    }
}

/// Orders deletions so that what holds a claim goes before it, and a claim before its volume.
pub fn deletion_rank(object: &ObjectRef) -> (bool, bool) {
    (object.is_volume(), object.is_claim())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_running_pod_that_is_no_hook_keeps_a_claim() {
        let hook = ObjectRef {
            api_version: "batch/v1".to_owned(),
            kind: "Job".to_owned(),
            namespace: "shop".to_owned(),
            name: "migrate".to_owned(),
        };
        let running = json!({
            "metadata": {"namespace": "shop", "name": "a", "deletionTimestamp": null,
                "ownerReferences": [{"kind": "Job", "name": "other"}]},
            "spec": {"nodeName": "n", "volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]},
            "status": {"phase": "Running"},
        });
        let claim_name = "/spec/volumes/0/persistentVolumeClaim/claimName";
        let owner = "/metadata/ownerReferences/0/name";
        // Each case sets one field of the running pod.
        let cases = [
            ("/status/phase", "Pending", ClaimUse::Running),
            ("/status/phase", "Succeeded", ClaimUse::Ended),
            ("/status/phase", "Failed", ClaimUse::Ended),
            ("/spec/nodeName", "", ClaimUse::None),
            ("/metadata/deletionTimestamp", "now", ClaimUse::None),
            (claim_name, "another", ClaimUse::None),
            (owner, "migrate", ClaimUse::EarlierHook(&hook)),
        ];
        for (pointer, value, expected) in cases {
            let mut pod = running.clone();
            json::replace_at(&mut pod, pointer, value.into());
            assert_eq!(
                ClaimUse::of(&pod, "c", &[&hook]),
                expected,
                "{pointer} {value}"
            );
        }
    }
}
