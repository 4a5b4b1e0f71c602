//! The health rules for the kinds that run pods.

use serde_json::Value;

use super::condition::Condition;
use super::verdict::HealthVerdict;
use crate::Health;
use crate::text::counted;

/// A Deployment is healthy when all its replicas are updated and available, and no old one is left.
pub fn judge_deployment(deployment: &Value) -> HealthVerdict {
    if deployment["spec"]["paused"] == true {
        return HealthVerdict::new(Health::Suspended, "it is paused");
    }
    let progress = Condition::find(deployment, "Progressing");
    let timed_out = progress.filter(|condition| condition.reason() == "ProgressDeadlineExceeded");
    if let Some(failure) = timed_out.or_else(|| Condition::find_true(deployment, "ReplicaFailure"))
    {
        return failure.verdict(Health::Degraded);
    }
    if is_never_observed(deployment) {
        return HealthVerdict::not_yet_observed();
    }

    let desired = desired_replicas(deployment);
    let updated = status_count(deployment, "updatedReplicas");
    if let Some(verdict) = shortfall(updated, desired, "replicas are updated") {
        return verdict;
    }
    let old = status_count(deployment, "replicas").saturating_sub(updated);
    if old > 0 {
        let old_replicas = counted(old as usize, "old replica");
        return HealthVerdict::progressing(format!("{old_replicas} still to stop"));
    }

    let available = status_count(deployment, "availableReplicas");
    let Some(mut verdict) = shortfall(available, desired, "replicas are ready") else {
        return HealthVerdict::HEALTHY;
    };
    // If it had rolled out and has since dropped below its minimum, that is an outage.
    let had_rolled_out =
        progress.is_some_and(|condition| condition.reason() == "NewReplicaSetAvailable");
    if had_rolled_out && Condition::find_true(deployment, "Available").is_none() {
        verdict.health = Health::Degraded;
    }
    verdict
}

/// A StatefulSet is healthy when all its replicas are ready, and those that its controller is to
/// update are updated.
pub fn judge_stateful_set(set: &Value) -> HealthVerdict {
    if is_never_observed(set) {
        return HealthVerdict::not_yet_observed();
    }

    let desired = desired_replicas(set);
    let partition = set["spec"]["updateStrategy"]["rollingUpdate"]["partition"]
        .as_u64()
        .unwrap_or(0);
    let to_update = if updates_on_delete(set) {
        0
    } else {
        desired.saturating_sub(partition)
    };
    let ready = status_count(set, "readyReplicas");
    let updated = status_count(set, "updatedReplicas");
    shortfall(ready, desired, "replicas are ready")
        .or_else(|| shortfall(updated, to_update, "replicas are updated"))
        .unwrap_or(HealthVerdict::HEALTHY)
}

/// A DaemonSet is healthy when each of its nodes has a pod that is updated and available.
pub fn judge_daemon_set(set: &Value) -> HealthVerdict {
    if is_never_observed(set) {
        return HealthVerdict::not_yet_observed();
    }

    let desired = status_count(set, "desiredNumberScheduled");
    let to_update = if updates_on_delete(set) { 0 } else { desired };
    let updated = status_count(set, "updatedNumberScheduled");
    let available = status_count(set, "numberAvailable");
    shortfall(updated, to_update, "pods are updated")
        .or_else(|| shortfall(available, desired, "pods are ready"))
        .unwrap_or(HealthVerdict::HEALTHY)
}

/// A ReplicaSet or a ReplicationController is healthy when all its replicas are available.
pub fn judge_replica_set(set: &Value) -> HealthVerdict {
    if let Some(failure) = Condition::find_true(set, "ReplicaFailure") {
        return failure.verdict(Health::Degraded);
    }
    let available = status_count(set, "availableReplicas");
    shortfall(available, desired_replicas(set), "replicas are ready")
        .unwrap_or(HealthVerdict::HEALTHY)
}

/// A Job is healthy once it is complete.
pub fn judge_job(job: &Value) -> HealthVerdict {
    if let Some(failure) = Condition::find_true(job, "Failed") {
        failure.verdict(Health::Degraded)
    } else if Condition::find_true(job, "Complete").is_some() {
        HealthVerdict::HEALTHY
    } else if job["spec"]["suspend"] == true {
        HealthVerdict::new(Health::Suspended, "it is suspended")
    } else {
        HealthVerdict::progressing("it has not finished")
    }
}

/// Reads a number from `status`. Kubernetes leaves out those that are 0.
fn status_count(workload: &Value, field: &str) -> u64 {
    workload["status"][field].as_u64().unwrap_or(0)
}

fn desired_replicas(workload: &Value) -> u64 {
    workload["spec"]["replicas"].as_u64().unwrap_or(1)
}

fn is_never_observed(workload: &Value) -> bool {
    status_count(workload, "observedGeneration") == 0
}

/// With this strategy the controller updates no pod by itself, so there is no update to wait for.
fn updates_on_delete(workload: &Value) -> bool {
    workload["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// Returns a verdict such as "1 of 2 replicas are ready", if `actual` is less than `desired`.
fn shortfall(actual: u64, desired: u64, predicate: &str) -> Option<HealthVerdict> {
    if actual >= desired {
        return None;
    }
    Some(HealthVerdict::progressing(format!(
        "{actual} of {desired} {predicate}"
    )))
}
