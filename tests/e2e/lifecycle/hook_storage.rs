//! Tests of claims and volumes that are hooks.

use super::*;

const BEFORE_EACH: &str = "pre-install,pre-upgrade";

/// A claim with these annotations.
fn claim_with(name: &str, size: &str, annotations: Value) -> Value {
    let mut claim: Value = serde_json::from_str(&volume_claim(name)).unwrap();
    claim["metadata"]["annotations"] = annotations;
    claim["spec"]["resources"]["requests"]["storage"] = size.into();
    claim
}

/// The spec of a pod that mounts the claim. Only a pod that is on a node holds a claim.
fn pod_with_claim(site: &Site, claim: &str, restart_policy: &str) -> Value {
    json!({
        "nodeName": site.namespace,
        "restartPolicy": restart_policy,
        "containers": [{"name": "app", "image": "app"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
    })
}

fn claim_uid(site: &Site, name: &str) -> Value {
    let claim = site.get(&format!("persistentvolumeclaims/{name}"));
    assert!(is_alive(&claim), "{name}: {claim}");
    claim["metadata"]["uid"].clone()
}

fn profile_with(site: &Site, objects: &[Value]) -> Value {
    let extra: Vec<_> = objects.iter().map(Value::to_string).collect();
    web_profile(site, json!({"extra": extra}))
}

#[test]
fn hook_claims_and_volumes_follow_their_delete_policies() {
    let (hub, site, agent) = start_hub_and_agent();
    let volume_path = format!("/api/v1/persistentvolumes/{}", site.namespace);
    let deploy = |size: &str| {
        let hook = json!({"helm.sh/hook": BEFORE_EACH});
        let transient = json!({
            "helm.sh/hook": BEFORE_EACH,
            "helm.sh/hook-delete-policy": "hook-succeeded",
        });
        // Hooks run by name, so the volume comes before its claim, and the Jobs come last.
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": site.namespace, "annotations": hook},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": size},
                "hostPath": {"path": "/nowhere"},
                "claimRef": {"namespace": site.namespace, "name": "scratch"},
            },
        });
        let job_with = |claim: &str| {
            json!({
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": format!("use-{claim}"), "annotations": hook},
                "spec": {"template": {"spec": pod_with_claim(&site, claim, "Never")}},
            })
        };
        let objects = [
            volume,
            claim_with("scratch", size, hook.clone()),
            claim_with("transient", size, transient),
            job_with("scratch"),
            job_with("transient"),
        ];
        apply_and_wait(&hub, &profile_with(&site, &objects));

        // The ended pods of the Jobs hold up neither this deletion nor that of the next upgrade.
        assert_eq!(names(&site, "persistentvolumeclaims"), ["scratch"]);
        let claim = eventually(
            || site.get("persistentvolumeclaims/scratch"),
            |claim| claim["status"]["phase"] == "Bound",
        );
        assert_eq!(claim["status"]["capacity"]["storage"], size);
        (
            claim_uid(&site, "scratch"),
            site.cluster.get(&volume_path)["metadata"]["uid"].take(),
        )
    };

    let (first_claim, first_volume) = deploy("2Gi");
    let (second_claim, second_volume) = deploy("1Gi");
    assert_ne!(first_claim, second_claim);
    assert_ne!(first_volume, second_volume);
    assert_no_attempt_failed(&agent);
}

#[test]
fn no_delete_policy_deletes_a_claim_that_has_a_releases_data() {
    let (hub, site, agent) = start_hub_and_agent_on(Cluster::second());
    // Kubernetes would soon delete a running pod whose node does not exist.
    let taint = json!({"key": "test", "effect": "NoSchedule"});
    let node = json!({"metadata": {"name": site.namespace}, "spec": {"taints": [taint]}});
    site.cluster.request("POST", "/api/v1/nodes", &node);

    let pod_with = |claim: &str, node: &str| {
        let mut spec = pod_with_claim(&site, claim, "Always");
        spec["nodeName"] = node.into();
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": claim}, "spec": spec})
    };
    let objects_with = |size: &str, annotations_of_ordinary: Value| {
        let kept = json!({"helm.sh/hook": BEFORE_EACH, "helm.sh/resource-policy": "keep"});
        vec![
            claim_with("ordinary", size, annotations_of_ordinary),
            claim_with("kept", size, kept),
            claim_with(
                "for-workload",
                "2Gi",
                json!({"helm.sh/hook": "pre-install"}),
            ),
            pod_with("for-workload", ""),
            claim_with("in-use", size, json!({"helm.sh/hook": BEFORE_EACH})),
        ]
    };
    // No volume binds these claims, so the release never becomes healthy.
    let deploy = |objects: &[Value]| {
        hub.apply(&profile_with(&site, objects));
        hub.wait("profile/web", "applied");
    };
    let uids = || ["ordinary", "kept", "for-workload", "in-use"].map(|name| claim_uid(&site, name));
    deploy(&objects_with("2Gi", json!({})));
    create(&site, "pods", &pod_with("in-use", &site.namespace));
    let first_uids = uids();

    // The ordinary claim becomes a hook. It stays through that upgrade and through the next.
    let hook = json!({
        "helm.sh/hook": BEFORE_EACH,
        "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded",
    });
    for size in ["1Gi", "3Gi"] {
        deploy(&objects_with(size, hook.clone()));
        assert_eq!(uids(), first_uids, "{size}");
    }
    let events = || site.get("events").to_string();
    eventually_contains(
        events,
        "ordinary despite its hook's delete policy, since no hook made it",
    );

    // All of them also outlive an uninstall and the hooks of another install.
    delete_and_wait(&hub, "web");
    deploy(&objects_with("2Gi", hook));
    assert_eq!(uids(), first_uids);
    assert_no_attempt_failed(&agent);

    // Other tests share the cluster, so the node must not stay.
    let node_path = format!("/api/v1/nodes/{}", site.namespace);
    site.cluster.request("DELETE", &node_path, &Value::Null);
}
