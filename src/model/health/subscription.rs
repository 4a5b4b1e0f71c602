//! The rule for an OLM Subscription, which gives the same statuses as Argo CD's.

use serde_json::Value;

use super::{Condition, HealthVerdict};
use crate::Health;

pub fn judge(object: &Value) -> HealthVerdict {
    let (status, state) = (
        &object["status"],
        object["status"]["state"].as_str().unwrap_or_default(),
    );
    if status["conditions"].is_null() {
        return HealthVerdict::new(Health::Progressing, "OLM has not reported on it yet");
    }
    let failure = [
        "ResolutionFailed",
        "InstallPlanFailed",
        "CatalogSourcesUnhealthy",
    ]
    .into_iter()
    .find_map(|type_| Condition::holding(object, type_));
    // OLM deletes old plans, and says so in this way.
    let missing = Condition::of(object, "InstallPlanMissing")
        .filter(|condition| condition.reason() != "ReferencedInstallPlanNotFound");
    if let Some(condition) = failure.or(missing) {
        return HealthVerdict::new(Health::Degraded, condition.named_explanation());
    }
    let pending = Condition::holding(object, "InstallPlanPending");
    let runs_until_approved = object["spec"]["installPlanApproval"] == "Manual"
        && pending
            .as_ref()
            .is_some_and(|condition| condition.reason() == "RequiresApproval")
        && status["installedCSV"]
            .as_str()
            .is_some_and(|name| !name.is_empty());
    match (state, pending) {
        ("UpgradeFailed", _) => HealthVerdict::new(Health::Degraded, "its state is UpgradeFailed"),
        ("", _) => HealthVerdict::new(Health::Progressing, "OLM has not resolved it yet"),
        ("UpgradeAvailable", _) => {
            HealthVerdict::new(Health::Progressing, "its state is UpgradeAvailable")
        }
        _ if runs_until_approved => HealthVerdict::HEALTHY,
        (_, Some(pending)) => HealthVerdict::new(Health::Progressing, pending.named_explanation()),
        ("UpgradePending", _) => {
            HealthVerdict::new(Health::Progressing, "its state is UpgradePending")
        }
        _ => HealthVerdict::HEALTHY,
    }
}
