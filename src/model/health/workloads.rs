//! The rules for kinds that run pods.

use serde_json::Value;

use super::built_in::unobserved;
use super::{Condition, HealthVerdict};
use crate::Health;
use crate::text::counted;

fn count(object: &Value, field: &str) -> u64 {
    object["status"][field].as_u64().unwrap_or(0)
}

fn desired(object: &Value) -> u64 {
    object["spec"]["replicas"].as_u64().unwrap_or(1)
}

fn short_of(have: u64, want: u64, what: &str) -> Option<HealthVerdict> {
    (have < want)
        .then(|| HealthVerdict::new(Health::Progressing, format!("{have} of {want} {what}")))
}

fn never_observed(object: &Value) -> Option<HealthVerdict> {
    (count(object, "observedGeneration") == 0).then(unobserved)
}

fn updates_on_delete(object: &Value) -> bool {
    object["spec"]["updateStrategy"]["type"] == "OnDelete"
}

pub fn deployment(object: &Value) -> HealthVerdict {
    if object["spec"]["paused"] == true {
        return HealthVerdict::new(Health::Suspended, "it is paused");
    }
    let progress = Condition::of(object, "Progressing");
    let progress_is = |reason| {
        progress
            .as_ref()
            .filter(|condition| condition.reason() == reason)
    };
    if let Some(failure) =
        progress_is("ProgressDeadlineExceeded")
            .or(Condition::holding(object, "ReplicaFailure").as_ref())
    {
        return HealthVerdict::new(Health::Degraded, failure.explanation());
    }
    let updated = count(object, "updatedReplicas");
    let old = count(object, "replicas").saturating_sub(updated);
    let rolling = never_observed(object)
        .or_else(|| short_of(updated, desired(object), "replicas are updated"))
        .or_else(|| {
            (old > 0).then(|| {
                HealthVerdict::new(
                    Health::Progressing,
                    format!("{} still to stop", counted(old as usize, "old replica")),
                )
            })
        });
    let unready = || {
        let verdict = short_of(
            count(object, "availableReplicas"),
            desired(object),
            "replicas are ready",
        )?;
        // It had rolled out, and has since dropped below its minimum: that is an outage, not progress.
        let outage = progress_is("NewReplicaSetAvailable").is_some()
            && Condition::holding(object, "Available").is_none();
        Some(if outage {
            HealthVerdict {
                health: Health::Degraded,
                ..verdict
            }
        } else {
            verdict
        })
    };
    rolling.or_else(unready).unwrap_or(HealthVerdict::HEALTHY)
}

pub fn stateful_set(object: &Value) -> HealthVerdict {
    let partition = object["spec"]["updateStrategy"]["rollingUpdate"]["partition"]
        .as_u64()
        .unwrap_or(0);
    let to_update = if updates_on_delete(object) {
        0
    } else {
        desired(object).saturating_sub(partition)
    };
    never_observed(object)
        .or_else(|| {
            short_of(
                count(object, "readyReplicas"),
                desired(object),
                "replicas are ready",
            )
        })
        .or_else(|| {
            short_of(
                count(object, "updatedReplicas"),
                to_update,
                "replicas are updated",
            )
        })
        .unwrap_or(HealthVerdict::HEALTHY)
}

pub fn daemon_set(object: &Value) -> HealthVerdict {
    let nodes = count(object, "desiredNumberScheduled");
    let to_update = if updates_on_delete(object) { 0 } else { nodes };
    never_observed(object)
        .or_else(|| {
            short_of(
                count(object, "updatedNumberScheduled"),
                to_update,
                "pods are updated",
            )
        })
        .or_else(|| short_of(count(object, "numberAvailable"), nodes, "pods are ready"))
        .unwrap_or(HealthVerdict::HEALTHY)
}

pub fn replica_set(object: &Value) -> HealthVerdict {
    match Condition::holding(object, "ReplicaFailure") {
        Some(failure) => HealthVerdict::new(Health::Degraded, failure.explanation()),
        None => short_of(
            count(object, "availableReplicas"),
            desired(object),
            "replicas are ready",
        )
        .unwrap_or(HealthVerdict::HEALTHY),
    }
}

pub fn job(object: &Value) -> HealthVerdict {
    if let Some(failure) = Condition::holding(object, "Failed") {
        HealthVerdict::new(Health::Degraded, failure.explanation())
    } else if Condition::holding(object, "Complete").is_some() {
        HealthVerdict::HEALTHY
    } else if object["spec"]["suspend"] == true {
        HealthVerdict::new(Health::Suspended, "it is suspended")
    } else {
        HealthVerdict::new(Health::Progressing, "it has not finished")
    }
}
