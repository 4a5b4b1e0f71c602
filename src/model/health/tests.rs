//! Tests of the built-in health rules. Scripts need the real binary, so `tests/e2e` covers them.

use serde_json::{Value, json};

use super::built_in;
use crate::Health::{self, Degraded, Healthy, Progressing};

/// Judges objects of one kind. Each has generation 2, and a spec that asks for two replicas.
struct KindUnderTest {
    group: &'static str,
    kind: &'static str,
}

fn kind(group: &'static str, kind: &'static str) -> KindUnderTest {
    KindUnderTest { group, kind }
}

impl KindUnderTest {
    /// Asserts that an object with `status` gets `health`, and a message that contains `message`.
    #[track_caller]
    fn expect(&self, status: Value, health: Health, message: &str) {
        let object = json!({
            "metadata": {"generation": 2},
            "spec": {"replicas": 2, "type": "LoadBalancer", "installPlanApproval": "Manual"},
            "status": status,
        });
        let verdict = built_in::judge(self.group, self.kind, &object);
        assert_eq!(verdict.health, health, "{verdict:?}");
        assert!(verdict.message.contains(message), "{verdict:?}");
    }
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason})
}

/// Returns a status that has nothing but one condition.
fn only_condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"conditions": [condition(type_, status, reason)]})
}

fn deployment_status(total: u32, updated: u32, available: u32) -> Value {
    json!({
        "observedGeneration": 2,
        "replicas": total,
        "updatedReplicas": updated,
        "readyReplicas": available,
        "availableReplicas": available,
        "conditions": [],
    })
}

#[test]
fn a_deployment_progresses_until_it_has_rolled_out() {
    let deployment = kind("apps", "Deployment");
    let mut stale = deployment_status(2, 2, 2);
    stale["observedGeneration"] = 1.into();

    deployment.expect(json!({}), Progressing, "has not seen");
    deployment.expect(stale, Progressing, "has not seen");
    deployment.expect(
        deployment_status(3, 1, 2),
        Progressing,
        "1 of 2 replicas are updated",
    );
    deployment.expect(deployment_status(3, 2, 2), Progressing, "1 old replica");
    deployment.expect(
        deployment_status(2, 2, 1),
        Progressing,
        "1 of 2 replicas are ready",
    );
    deployment.expect(deployment_status(2, 2, 2), Healthy, "");
}

#[test]
fn a_deployment_is_degraded_by_an_outage_or_a_missed_deadline() {
    let deployment = kind("apps", "Deployment");

    let mut outage = deployment_status(2, 2, 0);
    outage["conditions"] = json!([
        condition("Progressing", "True", "NewReplicaSetAvailable"),
        condition("Available", "False", ""),
    ]);
    deployment.expect(outage, Degraded, "0 of 2");

    let mut late = deployment_status(2, 1, 1);
    late["conditions"] = json!([condition(
        "Progressing",
        "False",
        "ProgressDeadlineExceeded"
    )]);
    deployment.expect(late, Degraded, "Deadline");
}

#[test]
fn a_stateful_set_waits_for_its_updates() {
    let set = kind("apps", "StatefulSet");
    let status = |updated: u32| {
        json!({
            "observedGeneration": 2,
            "readyReplicas": 2,
            "updatedReplicas": updated,
        })
    };
    set.expect(status(1), Progressing, "1 of 2 replicas are updated");
    set.expect(status(2), Healthy, "");
}

#[test]
fn a_daemon_set_waits_for_every_node() {
    let status = json!({
        "observedGeneration": 2,
        "desiredNumberScheduled": 3,
        "updatedNumberScheduled": 3,
        "numberAvailable": 2,
    });
    kind("apps", "DaemonSet").expect(status, Progressing, "2 of 3");
}

#[test]
fn a_job_progresses_until_it_ends() {
    let job = kind("batch", "Job");
    job.expect(json!({"active": 1}), Progressing, "not finished");

    let failed = only_condition("Failed", "True", "BackoffLimitExceeded");
    job.expect(failed, Degraded, "BackoffLimitExceeded");
}

#[test]
fn a_pod_says_why_it_does_not_run() {
    let pod = kind("", "Pod");
    let with_container = |state: Value| {
        let container = json!({"name": "app", "image": "a:1", "state": state});
        json!({"containerStatuses": [container]})
    };

    let mut crashing = with_container(json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    crashing["phase"] = "Running".into();
    pod.expect(crashing, Degraded, "app: CrashLoopBackOff");

    let pulling = with_container(json!({"waiting": {"reason": "ErrImagePull"}}));
    pod.expect(pulling, Degraded, "ImagePullBackOff for a:1");

    let unschedulable = only_condition("PodScheduled", "False", "Unschedulable");
    pod.expect(unschedulable, Progressing, "Unschedulable");

    let mut killed =
        with_container(json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}));
    killed["phase"] = "Failed".into();
    pod.expect(killed, Degraded, "exit code 137 (OOMKilled)");
}

#[test]
fn a_volume_claim_waits_to_be_bound() {
    let claim = kind("", "PersistentVolumeClaim");
    claim.expect(json!({"phase": "Pending"}), Progressing, "not bound");
}

#[test]
fn a_load_balancer_waits_for_an_address() {
    let service = kind("", "Service");
    service.expect(json!({"loadBalancer": {}}), Progressing, "no address");

    let with_address = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    service.expect(with_address, Healthy, "");
}

#[test]
fn a_crd_waits_to_be_established() {
    let crd = kind("apiextensions.k8s.io", "CustomResourceDefinition");
    crd.expect(json!({}), Progressing, "not established");
    crd.expect(only_condition("Established", "True", ""), Healthy, "");

    let conflict = only_condition("NamesAccepted", "False", "KindConflict");
    crd.expect(conflict, Degraded, "KindConflict");
}

#[test]
fn an_api_service_waits_to_be_available() {
    let service = kind("apiregistration.k8s.io", "APIService");
    service.expect(json!({}), Progressing, "not available");

    let unavailable = only_condition("Available", "False", "MissingEndpoints");
    service.expect(unavailable, Progressing, "MissingEndpoints");
}

#[test]
fn a_subscription_is_judged_as_argo_cd_judges_it() {
    let subscription = kind("operators.coreos.com", "Subscription");
    subscription.expect(json!({}), Progressing, "not reported");

    let unresolved = only_condition("ResolutionFailed", "True", "NoPackage");
    subscription.expect(unresolved, Degraded, "ResolutionFailed: NoPackage");

    let mut unapproved = only_condition("InstallPlanPending", "True", "RequiresApproval");
    unapproved["state"] = "UpgradePending".into();
    subscription.expect(unapproved.clone(), Progressing, "RequiresApproval");
    unapproved["installedCSV"] = "a.v1".into();
    subscription.expect(unapproved, Healthy, "");

    let up_to_date = json!({"state": "AtLatestKnown", "conditions": []});
    subscription.expect(up_to_date, Healthy, "");
}

#[test]
fn a_custom_resource_is_judged_by_its_conditions() {
    let widget = kind("example.com", "Widget");
    for (type_, status, reason, health) in [
        ("Degraded", "True", "DiskFull", Degraded),
        ("Available", "False", "Starting", Progressing),
        ("Ready", "False", "NoQuorum", Progressing),
    ] {
        widget.expect(only_condition(type_, status, reason), health, reason);
    }

    let stale = json!({"type": "Ready", "status": "True", "observedGeneration": 1});
    widget.expect(json!({"conditions": [stale]}), Progressing, "has not seen");
}

#[test]
fn an_object_without_a_status_is_healthy() {
    kind("", "ConfigMap").expect(Value::Null, Healthy, "");
    kind("example.com", "Widget").expect(Value::Null, Healthy, "");
}
