//! One object to a verdict. No I/O.

mod workloads;

use serde_json::Value;

use crate::model::Health;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub health: Health,
    pub message: String,
}

impl Verdict {
    pub const HEALTHY: Self = Self { health: Health::Healthy, message: String::new() };

    pub fn new(health: Health, message: impl Into<String>) -> Self {
        Self { health, message: message.into() }
    }
}

type Rule = fn(&Value) -> Verdict;

/// `None` for a kind that is healthy if it exists.
fn rule(group: &str, kind: &str) -> Option<Rule> {
    Some(match (group, kind) {
        ("apps", "Deployment") => workloads::deployment,
        ("apps", "StatefulSet") => workloads::stateful_set,
        ("apps", "DaemonSet") => workloads::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workloads::replica_set,
        ("batch", "Job") => workloads::job,
        ("", "Pod") => workloads::pod,
        ("", "PersistentVolumeClaim") => claim,
        ("apiregistration.k8s.io", "APIService") => |object| by_condition(object, "Available"),
        _ if is_built_in(group) => return None,
        _ => |object| by_condition(object, "Ready"),
    })
}

fn is_built_in(group: &str) -> bool {
    const GROUPS: [&str; 7] = [
        "rbac.authorization",
        "apiextensions",
        "admissionregistration",
        "networking",
        "storage",
        "scheduling",
        "coordination",
    ];
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| GROUPS.contains(&name))
}

/// Whether judging this kind needs more than its metadata.
pub fn needs_status(group: &str, kind: &str) -> bool {
    rule(group, kind).is_some()
}

pub fn judge(group: &str, kind: &str, object: &Value) -> Verdict {
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return Verdict::new(Health::Progressing, "it is being deleted");
    }
    let Some(rule) = rule(group, kind) else { return Verdict::HEALTHY };
    match (object["status"]["observedGeneration"].as_i64(), object["metadata"]["generation"].as_i64()) {
        (Some(observed), Some(generation)) if observed < generation => unobserved(),
        _ => rule(object),
    }
}

fn unobserved() -> Verdict {
    Verdict::new(Health::Progressing, "its controller has not seen the latest change yet")
}

pub struct Condition<'a>(&'a Value);

impl<'a> Condition<'a> {
    pub fn of(object: &'a Value, type_: &str) -> Option<Self> {
        object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == type_).map(Self)
    }

    pub fn holding(object: &'a Value, type_: &str) -> Option<Self> {
        Self::of(object, type_).filter(Self::is_true)
    }

    fn is_true(&self) -> bool {
        self.0["status"] == "True"
    }

    fn reason(&self) -> &str {
        self.0["reason"].as_str().unwrap_or_default()
    }

    pub fn explanation(&self) -> String {
        match (self.reason(), self.0["message"].as_str().unwrap_or_default()) {
            ("", "") => format!(
                "{} is {}",
                self.0["type"].as_str().unwrap_or_default(),
                self.0["status"].as_str().unwrap_or_default()
            ),
            (text, "") | ("", text) => text.to_owned(),
            (reason, message) => format!("{reason}: {message}"),
        }
    }
}

/// kstatus's reading: a resource that says nothing about itself passes.
fn by_condition(object: &Value, type_: &str) -> Verdict {
    if let Some(stalled) = Condition::holding(object, "Stalled") {
        return Verdict::new(Health::Degraded, stalled.explanation());
    }
    let unready = Condition::of(object, type_).filter(|condition| !condition.is_true());
    match unready.or_else(|| Condition::holding(object, "Reconciling")) {
        Some(condition) => Verdict::new(Health::Progressing, condition.explanation()),
        None => Verdict::HEALTHY,
    }
}

fn claim(object: &Value) -> Verdict {
    match object["status"]["phase"].as_str() {
        Some("Bound") => Verdict::HEALTHY,
        Some("Lost") => Verdict::new(Health::Degraded, "its volume is lost"),
        _ => Verdict::new(Health::Progressing, "it is not bound to a volume"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Health::*;

    #[test]
    fn each_object_gets_its_verdict() {
        let condition = |type_, status, reason| json!({"type": type_, "status": status, "reason": reason});
        let rolled_out = condition("Progressing", "True", "NewReplicaSetAvailable");
        let deployment = |observed, total, updated, available, conditions: Value| {
            json!({"observedGeneration": observed, "replicas": total, "updatedReplicas": updated,
                   "readyReplicas": available, "availableReplicas": available, "conditions": conditions})
        };
        let waiting = json!([{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
        for (group, kind, status, health, message) in [
            ("apps", "Deployment", json!({}), Progressing, "has not seen"),
            ("apps", "Deployment", deployment(1, 2, 2, 2, json!([])), Progressing, "has not seen"),
            ("apps", "Deployment", deployment(2, 2, 2, 2, json!([])), Healthy, ""),
            ("apps", "Deployment", deployment(2, 3, 1, 2, json!([])), Progressing, "1 of 2 replicas are updated"),
            ("apps", "Deployment", deployment(2, 3, 2, 2, json!([])), Progressing, "1 old replica"),
            ("apps", "Deployment", deployment(2, 2, 2, 1, json!([])), Progressing, "1 of 2 replicas are ready"),
            (
                "apps",
                "Deployment",
                deployment(2, 2, 2, 0, json!([rolled_out, condition("Available", "False", "")])),
                Degraded,
                "0 of 2",
            ),
            (
                "apps",
                "Deployment",
                deployment(2, 2, 1, 1, json!([condition("Progressing", "False", "ProgressDeadlineExceeded")])),
                Degraded,
                "Deadline",
            ),
            (
                "apps",
                "StatefulSet",
                json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 1}),
                Progressing,
                "1 of 2 replicas are updated",
            ),
            (
                "apps",
                "StatefulSet",
                json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 2}),
                Healthy,
                "",
            ),
            (
                "apps",
                "DaemonSet",
                json!({"observedGeneration": 2, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 2}),
                Progressing,
                "2 of 3",
            ),
            (
                "batch",
                "Job",
                json!({"conditions": [condition("Failed", "True", "BackoffLimitExceeded")]}),
                Degraded,
                "BackoffLimitExceeded",
            ),
            ("batch", "Job", json!({"active": 1}), Progressing, "not finished"),
            ("", "Pod", json!({"phase": "Running", "containerStatuses": waiting}), Degraded, "app: CrashLoopBackOff"),
            ("", "PersistentVolumeClaim", json!({"phase": "Pending"}), Progressing, "not bound"),
            ("", "ConfigMap", json!(null), Healthy, ""),
            ("example.com", "Widget", json!(null), Healthy, ""),
            (
                "example.com",
                "Widget",
                json!({"conditions": [condition("Ready", "False", "NoQuorum")]}),
                Progressing,
                "NoQuorum",
            ),
        ] {
            let object = json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
            let verdict = judge(group, kind, &object);
            assert!(verdict.health == health && verdict.message.contains(message), "{kind} {status}: {verdict:?}");
        }
    }
}
