//! The health rules that apply to a kind which has no HealthRule.

use serde_json::Value;

use super::condition::Condition;
use super::verdict::HealthVerdict;
use super::{pods, subscription, workloads};
use crate::Health;

/// How much of an object a verdict needs, and so how much of it the agent has to watch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectDetail {
    /// The verdict needs only `metadata`.
    Metadata,
    /// The verdict needs `metadata` and `status`.
    Status,
    /// The verdict needs the whole object.
    Whole,
}

type BuiltInRule = fn(&Value) -> HealthVerdict;

/// Returns the rule for a kind, and how much of an object it reads. Returns `None` for a kind whose
/// objects are healthy as soon as they exist.
fn rule_for(group: &str, kind: &str) -> Option<(BuiltInRule, ObjectDetail)> {
    use ObjectDetail::{Status, Whole};
    Some(match (group, kind) {
        ("apps", "Deployment") => (workloads::judge_deployment, Whole),
        ("apps", "StatefulSet") => (workloads::judge_stateful_set, Whole),
        ("apps", "DaemonSet") => (workloads::judge_daemon_set, Whole),
        ("apps", "ReplicaSet") => (workloads::judge_replica_set, Whole),
        ("", "ReplicationController") => (workloads::judge_replica_set, Whole),
        ("batch", "Job") => (workloads::judge_job, Whole),
        ("", "Pod") => (pods::judge_pod, Status),
        ("", "PersistentVolumeClaim") => (judge_volume_claim, Whole),
        ("", "Service") => (judge_service, Whole),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => (judge_crd, Status),
        ("apiregistration.k8s.io", "APIService") => (judge_api_service, Status),
        ("operators.coreos.com", "Subscription") => (subscription::judge_subscription, Whole),
        _ if is_built_in_group(group) => return None,
        _ => (judge_by_conditions, Status),
    })
}

/// Returns whether Kubernetes itself defines this API group, so that no CRD will add it.
pub fn is_built_in_group(group: &str) -> bool {
    const K8S_IO_GROUPS: [&str; 14] = [
        "rbac.authorization",
        "apiextensions",
        "apiregistration",
        "admissionregistration",
        "networking",
        "storage",
        "scheduling",
        "coordination",
        "certificates",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "node",
        "resource",
    ];
    match group.strip_suffix(".k8s.io") {
        Some(prefix) => K8S_IO_GROUPS.contains(&prefix),
        // The group of a CRD must have a dot in it.
        None => !group.contains('.'),
    }
}

/// Returns how much of an object [`judge`] reads for this kind.
pub fn detail(group: &str, kind: &str) -> ObjectDetail {
    rule_for(group, kind).map_or(ObjectDetail::Metadata, |(_, detail)| detail)
}

/// Judges an object by the built-in rule for its kind.
pub fn judge(group: &str, kind: &str, object: &Value) -> HealthVerdict {
    let Some((rule, _)) = rule_for(group, kind) else {
        return HealthVerdict::HEALTHY;
    };
    if let Some(observed) = object["status"]["observedGeneration"].as_i64()
        && let Some(generation) = object["metadata"]["generation"].as_i64()
        && observed < generation
    {
        return HealthVerdict::not_yet_observed();
    }
    rule(object)
}

/// Judges a custom resource by the conventional conditions. As in kstatus, a resource that has none
/// of them is healthy.
fn judge_by_conditions(object: &Value) -> HealthVerdict {
    let readiness =
        Condition::find(object, "Ready").or_else(|| Condition::find(object, "Available"));
    if readiness.is_some_and(|condition| condition.is_stale(object)) {
        return HealthVerdict::not_yet_observed();
    }

    for type_ in ["Stalled", "Degraded"] {
        if let Some(failure) = Condition::find_true(object, type_) {
            return failure.verdict(Health::Degraded);
        }
    }

    let unready = readiness.filter(|condition| !condition.is_true());
    match unready.or_else(|| Condition::find_true(object, "Reconciling")) {
        Some(condition) => condition.verdict(Health::Progressing),
        None => HealthVerdict::HEALTHY,
    }
}

/// The claim alone does not show whether it only waits for its first consumer. The agent finds that
/// out from its spec, and then corrects this verdict.
fn judge_volume_claim(claim: &Value) -> HealthVerdict {
    match claim["status"]["phase"].as_str() {
        Some("Bound") => HealthVerdict::HEALTHY,
        Some("Lost") => HealthVerdict::degraded("its volume is lost"),
        _ => HealthVerdict::progressing("it is not bound to a volume"),
    }
}

fn judge_service(service: &Value) -> HealthVerdict {
    let has_ingress = !service["status"]["loadBalancer"]["ingress"][0].is_null();
    let has_external_ip = !service["spec"]["externalIPs"][0].is_null();
    if service["spec"]["type"] == "LoadBalancer" && !has_ingress && !has_external_ip {
        return HealthVerdict::progressing("its load balancer has no address yet");
    }
    HealthVerdict::HEALTHY
}

fn judge_crd(crd: &Value) -> HealthVerdict {
    if let Some(names_accepted) = Condition::find(crd, "NamesAccepted")
        && !names_accepted.is_true()
    {
        return names_accepted.verdict(Health::Degraded);
    }
    match Condition::find_true(crd, "Established") {
        Some(_) => HealthVerdict::HEALTHY,
        None => HealthVerdict::progressing("it is not established"),
    }
}

fn judge_api_service(service: &Value) -> HealthVerdict {
    match Condition::find(service, "Available") {
        Some(_) => judge_by_conditions(service),
        None => HealthVerdict::progressing("it is not available yet"),
    }
}
