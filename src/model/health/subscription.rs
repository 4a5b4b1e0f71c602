//! The health rule for a Subscription of the Operator Lifecycle Manager (OLM). It gives the same
//! health as Argo CD's rule.

use serde_json::Value;

use super::condition::Condition;
use super::verdict::HealthVerdict;

/// Judges a Subscription by its conditions and its `status.state`.
pub fn judge_subscription(subscription: &Value) -> HealthVerdict {
    let status = &subscription["status"];
    if status["conditions"].is_null() {
        return HealthVerdict::progressing("OLM has not reported on it yet");
    }
    if let Some(failure) = failed_condition(subscription) {
        return HealthVerdict::degraded(failure.explanation_with_type())
            .with_reason(failure.failure_reason());
    }

    let state = status["state"].as_str().unwrap_or_default();
    match state {
        "UpgradeFailed" => return HealthVerdict::degraded("its state is UpgradeFailed"),
        "UpgradeAvailable" => return HealthVerdict::progressing("its state is UpgradeAvailable"),
        "" => return HealthVerdict::progressing("OLM has not resolved it yet"),
        _ => {}
    }

    match Condition::find_true(subscription, "InstallPlanPending") {
        Some(pending) if runs_while_awaiting_approval(subscription, pending) => {
            HealthVerdict::HEALTHY
        }
        Some(pending) => HealthVerdict::progressing(pending.explanation_with_type())
            .with_reason(pending.failure_reason()),
        None if state == "UpgradePending" => {
            HealthVerdict::progressing("its state is UpgradePending")
        }
        None => HealthVerdict::HEALTHY,
    }
}

fn failed_condition(subscription: &Value) -> Option<Condition<'_>> {
    for type_ in [
        "ResolutionFailed",
        "InstallPlanFailed",
        "CatalogSourcesUnhealthy",
    ] {
        if let Some(failure) = Condition::find_true(subscription, type_) {
            return Some(failure);
        }
    }
    // OLM deletes old install plans, and then gives this reason. That is no failure.
    Condition::find(subscription, "InstallPlanMissing")
        .filter(|missing| missing.reason() != "ReferencedInstallPlanNotFound")
}

/// Returns whether a version is installed, and only an upgrade waits for someone's approval.
fn runs_while_awaiting_approval(subscription: &Value, pending: Condition) -> bool {
    let installed_version = subscription["status"]["installedCSV"]
        .as_str()
        .unwrap_or_default();
    subscription["spec"]["installPlanApproval"] == "Manual"
        && pending.reason() == "RequiresApproval"
        && !installed_version.is_empty()
}
