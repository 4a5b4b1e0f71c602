use serde_json::json;

use super::*;
use crate::Health::*;

const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
const OLM: (&str, &str) = ("operators.coreos.com", "Subscription");

#[test]
fn each_object_gets_its_verdict() {
    let condition =
        |type_, status, reason| json!({"type": type_, "status": status, "reason": reason});
    let rolled_out = condition("Progressing", "True", "NewReplicaSetAvailable");
    let deployment = |observed, total, updated, available, conditions: Value| {
        json!({"observedGeneration": observed, "replicas": total, "updatedReplicas": updated,
               "readyReplicas": available, "availableReplicas": available, "conditions": conditions})
    };
    let waiting = json!([{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
    let approval = json!([condition("InstallPlanPending", "True", "RequiresApproval")]);
    for (group, kind, status, health, message) in [
        ("apps", "Deployment", json!({}), Progressing, "has not seen"),
        (
            "apps",
            "Deployment",
            deployment(1, 2, 2, 2, json!([])),
            Progressing,
            "has not seen",
        ),
        (
            "apps",
            "Deployment",
            deployment(2, 2, 2, 2, json!([])),
            Healthy,
            "",
        ),
        (
            "apps",
            "Deployment",
            deployment(2, 3, 1, 2, json!([])),
            Progressing,
            "1 of 2 replicas are updated",
        ),
        (
            "apps",
            "Deployment",
            deployment(2, 3, 2, 2, json!([])),
            Progressing,
            "1 old replica",
        ),
        (
            "apps",
            "Deployment",
            deployment(2, 2, 2, 1, json!([])),
            Progressing,
            "1 of 2 replicas are ready",
        ),
        (
            "apps",
            "Deployment",
            deployment(
                2,
                2,
                2,
                0,
                json!([rolled_out, condition("Available", "False", "")]),
            ),
            Degraded,
            "0 of 2",
        ),
        (
            "apps",
            "Deployment",
            deployment(
                2,
                2,
                1,
                1,
                json!([condition(
                    "Progressing",
                    "False",
                    "ProgressDeadlineExceeded"
                )]),
            ),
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
        (
            "batch",
            "Job",
            json!({"active": 1}),
            Progressing,
            "not finished",
        ),
        (
            "",
            "Pod",
            json!({"phase": "Running", "containerStatuses": waiting}),
            Degraded,
            "app: CrashLoopBackOff",
        ),
        (
            "",
            "PersistentVolumeClaim",
            json!({"phase": "Pending"}),
            Progressing,
            "not bound",
        ),
        (
            "",
            "Pod",
            json!({"containerStatuses": [{"name": "app", "image": "a:1", "state": {"waiting": {"reason": "ErrImagePull"}}}]}),
            Degraded,
            "ImagePullBackOff for a:1",
        ),
        (
            "",
            "Pod",
            json!({"conditions": [condition("PodScheduled", "False", "Unschedulable")]}),
            Progressing,
            "Unschedulable",
        ),
        (
            "",
            "Pod",
            json!({"phase": "Failed", "containerStatuses": [{"name": "app", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]}),
            Degraded,
            "exit code 137 (OOMKilled)",
        ),
        (
            "",
            "Service",
            json!({"loadBalancer": {}}),
            Progressing,
            "no address",
        ),
        (
            "",
            "Service",
            json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}),
            Healthy,
            "",
        ),
        (CRD.0, CRD.1, json!({}), Progressing, "not established"),
        (
            CRD.0,
            CRD.1,
            json!({"conditions": [condition("NamesAccepted", "False", "KindConflict")]}),
            Degraded,
            "KindConflict",
        ),
        (
            CRD.0,
            CRD.1,
            json!({"conditions": [condition("Established", "True", "")]}),
            Healthy,
            "",
        ),
        (
            "apiregistration.k8s.io",
            "APIService",
            json!({}),
            Progressing,
            "not available",
        ),
        (
            "apiregistration.k8s.io",
            "APIService",
            json!({"conditions": [condition("Available", "False", "MissingEndpoints")]}),
            Progressing,
            "MissingEndpoints",
        ),
        (OLM.0, OLM.1, json!({}), Progressing, "not reported"),
        (
            OLM.0,
            OLM.1,
            json!({"conditions": [condition("ResolutionFailed", "True", "NoPackage")]}),
            Degraded,
            "ResolutionFailed: NoPackage",
        ),
        (
            OLM.0,
            OLM.1,
            json!({"state": "UpgradePending", "conditions": approval}),
            Progressing,
            "RequiresApproval",
        ),
        (
            OLM.0,
            OLM.1,
            json!({"state": "UpgradePending", "conditions": approval, "installedCSV": "a.v1"}),
            Healthy,
            "",
        ),
        (
            OLM.0,
            OLM.1,
            json!({"state": "AtLatestKnown", "conditions": []}),
            Healthy,
            "",
        ),
        (
            "example.com",
            "Widget",
            json!({"conditions": [condition("Degraded", "True", "DiskFull")]}),
            Degraded,
            "DiskFull",
        ),
        (
            "example.com",
            "Widget",
            json!({"conditions": [condition("Available", "False", "Starting")]}),
            Progressing,
            "Starting",
        ),
        (
            "example.com",
            "Widget",
            json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
            Progressing,
            "has not seen",
        ),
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
        let object = json!({"metadata": {"generation": 2}, "spec": {"replicas": 2, "type": "LoadBalancer", "installPlanApproval": "Manual"}, "status": status});
        let verdict = built_in::judge(group, kind, &object);
        assert!(
            verdict.health == health && verdict.message.contains(message),
            "{kind} {status}: {verdict:?}"
        );
    }
}
