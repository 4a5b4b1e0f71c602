//! Notices the StatefulSets whose update waits for a pod that is not ready.

use serde_json::Value;
use towline_model::ReleaseKey;

use crate::release::helm::marks::owning_release;
use crate::release::kubernetes::metadata::NamespacedName;

/// Identifies such a StatefulSet, and the release that it belongs to.
#[derive(PartialEq, Eq, Hash)]
pub struct StalledSet {
    pub owner: ReleaseKey,
    pub name: NamespacedName,
}

impl StalledSet {
    /// Returns `None` unless the set has both a pod to update and a pod that is not ready. That is
    /// also so for a moment in every ordinary update.
    pub fn of(set: &Value) -> Option<Self> {
        let count = |field: &str| set["status"][field].as_u64().unwrap_or(0);
        let is_stalled = set["spec"]["updateStrategy"]["type"] != "OnDelete"
            && count("updatedReplicas") < count("replicas")
            && count("readyReplicas") < count("replicas");
        if !is_stalled {
            return None;
        }
        Some(Self {
            owner: owning_release(set)?,
            name: NamespacedName::of(set),
        })
    }
}
