//! The rules that need no HealthRule.

use serde_json::Value;

use super::{Condition, HealthVerdict, ObjectDetail, pods, subscription, workloads};
use crate::Health;

type Rule = fn(&Value) -> HealthVerdict;

/// `None` for a kind that is healthy if it exists.
fn rule(group: &str, kind: &str) -> Option<(Rule, ObjectDetail)> {
    Some(match (group, kind) {
        ("apps", "Deployment") => (workloads::deployment, ObjectDetail::Whole),
        ("apps", "StatefulSet") => (workloads::stateful_set, ObjectDetail::Whole),
        ("apps", "DaemonSet") => (workloads::daemon_set, ObjectDetail::Whole),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            (workloads::replica_set, ObjectDetail::Whole)
        }
        ("batch", "Job") => (workloads::job, ObjectDetail::Whole),
        ("", "Pod") => (pods::pod, ObjectDetail::Status),
        ("", "PersistentVolumeClaim") => (claim, ObjectDetail::Status),
        ("", "Service") => (service, ObjectDetail::Whole),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => (definition, ObjectDetail::Status),
        ("apiregistration.k8s.io", "APIService") => (api_service, ObjectDetail::Status),
        ("operators.coreos.com", "Subscription") => (subscription::judge, ObjectDetail::Whole),
        _ if is_built_in(group) => return None,
        _ => (by_conditions, ObjectDetail::Status),
    })
}

/// Whether Kubernetes itself defines this API group, so that no CRD will bring it.
pub fn is_built_in(group: &str) -> bool {
    const GROUPS: &str = "rbac.authorization apiextensions apiregistration admissionregistration networking storage \
        scheduling coordination certificates discovery events flowcontrol.apiserver node resource";
    !group.contains('.')
        || group
            .strip_suffix(".k8s.io")
            .is_some_and(|name| GROUPS.split(' ').any(|known| known == name))
}

pub fn detail(group: &str, kind: &str) -> ObjectDetail {
    rule(group, kind).map_or(ObjectDetail::Metadata, |(_, detail)| detail)
}

pub fn judge(group: &str, kind: &str, object: &Value) -> HealthVerdict {
    let Some((rule, _)) = rule(group, kind) else {
        return HealthVerdict::HEALTHY;
    };
    match (
        object["status"]["observedGeneration"].as_i64(),
        object["metadata"]["generation"].as_i64(),
    ) {
        (Some(observed), Some(generation)) if observed < generation => unobserved(),
        _ => rule(object),
    }
}

pub fn unobserved() -> HealthVerdict {
    HealthVerdict::new(
        Health::Progressing,
        "its controller has not seen the latest change yet",
    )
}

/// As in kstatus, a resource that says nothing about itself passes.
fn by_conditions(object: &Value) -> HealthVerdict {
    let readiness = Condition::of(object, "Ready").or_else(|| Condition::of(object, "Available"));
    if readiness
        .as_ref()
        .is_some_and(|condition| condition.is_stale(object))
    {
        return unobserved();
    }
    if let Some(failure) = ["Stalled", "Degraded"]
        .into_iter()
        .find_map(|type_| Condition::holding(object, type_))
    {
        return HealthVerdict::new(Health::Degraded, failure.explanation());
    }
    match readiness
        .filter(|condition| !condition.is_true())
        .or_else(|| Condition::holding(object, "Reconciling"))
    {
        Some(condition) => HealthVerdict::new(Health::Progressing, condition.explanation()),
        None => HealthVerdict::HEALTHY,
    }
}

fn claim(object: &Value) -> HealthVerdict {
    match object["status"]["phase"].as_str() {
        Some("Bound") => HealthVerdict::HEALTHY,
        Some("Lost") => HealthVerdict::new(Health::Degraded, "its volume is lost"),
        _ => HealthVerdict::new(Health::Progressing, "it is not bound to a volume"),
    }
}

fn service(object: &Value) -> HealthVerdict {
    let has_address = !object["status"]["loadBalancer"]["ingress"][0].is_null()
        || !object["spec"]["externalIPs"][0].is_null();
    if object["spec"]["type"] == "LoadBalancer" && !has_address {
        return HealthVerdict::new(Health::Progressing, "its load balancer has no address yet");
    }
    HealthVerdict::HEALTHY
}

fn definition(object: &Value) -> HealthVerdict {
    match Condition::of(object, "NamesAccepted").filter(|condition| !condition.is_true()) {
        Some(refusal) => HealthVerdict::new(Health::Degraded, refusal.explanation()),
        None if Condition::holding(object, "Established").is_some() => HealthVerdict::HEALTHY,
        None => HealthVerdict::new(Health::Progressing, "it is not established"),
    }
}

fn api_service(object: &Value) -> HealthVerdict {
    match Condition::of(object, "Available") {
        Some(_) => by_conditions(object),
        None => HealthVerdict::new(Health::Progressing, "it is not available yet"),
    }
}
