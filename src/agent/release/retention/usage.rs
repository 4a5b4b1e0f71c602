//! Guesses from names whether an object uses a claim or a Secret. Nothing here does I/O.
//!
//! The guesses are generous, since keeping a Secret too many costs less than locking out a volume.

use crate::release::json;
use crate::release::kubernetes::{ApiTarget, LiveObject, metadata};

/// Whether the `spec` of this kind of object can name a claim or a Secret.
pub fn may_use_data(target: &ApiTarget) -> bool {
    target.is_custom_resource()
        || matches!(target.resource.group.as_str(), "apps" | "batch")
        || target.resource.kind == "Pod"
}

/// Whether it is a PersistentVolumeClaim or a PersistentVolume.
pub fn is_volume(object: &LiveObject) -> bool {
    object.is_built_in("PersistentVolumeClaim") || object.is_built_in("PersistentVolume")
}

/// Whether a StatefulSet made `claim`. It calls its claims `TEMPLATE-SET-ORDINAL`.
pub fn is_claim_of(stateful_set: &LiveObject, claim: &ApiTarget) -> bool {
    if stateful_set.target.namespace != claim.namespace {
        return false;
    }
    let templates = json::items(&stateful_set.json["spec"]["volumeClaimTemplates"]);
    templates.iter().any(|template| {
        let prefix = format!("{}-{}-", metadata::name(template), stateful_set.target.name);
        let ordinal = claim.name.strip_prefix(&prefix);
        ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    })
}

/// Whether the name of `other` is a value anywhere in the `spec` of `user`, in the same namespace.
pub fn mentions(user: &LiveObject, other: &ApiTarget) -> bool {
    user.target.namespace == other.namespace
        && json::leaves(&user.json["spec"]).contains(&other.name)
}

/// Whether `user` mentions `claim`, or is a custom resource that `claim` is named after. An
/// operator that sets no owner still names a claim after the resource that it is for.
pub fn uses_claim(user: &LiveObject, claim: &ApiTarget) -> bool {
    let is_named_after_user = user.target.is_custom_resource()
        && user.target.namespace == claim.namespace
        && format!("-{}-", claim.name).contains(&format!("-{}-", user.target.name));
    is_named_after_user || mentions(user, claim)
}
