//! Tests of claims that are bound only once a pod uses them.

use super::*;

fn claim(name: &str, class: &str, wave: &str) -> String {
    let claim = serde_json::from_str(&volume_claim(name)).unwrap();
    let fields = json!({
        "metadata": {"annotations": {"argocd.argoproj.io/sync-wave": wave}},
        "spec": {"storageClassName": class},
    });
    merged(&claim, &fields).to_string()
}

#[test]
fn a_claim_that_waits_for_its_consumer_holds_up_nothing_and_one_that_cannot_bind_shows() {
    let (hub, site, _agent) = start_hub_and_agent();
    let class_name = &site.namespace;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": class_name},
        "provisioner": "example.test/disk",
        "volumeBindingMode": "WaitForFirstConsumer",
    });

    // The claim comes in a wave before its class, and both `wait` and a hook follow it.
    let mut objects = vec![class.to_string(), claim("late", class_name, "-1")];
    let profile_with = |objects: &[String]| {
        let hooks = [hook("check", "post-install", "success")];
        web_profile(&site, json!({"extra": objects, "hooks": hooks}))
    };
    let waiting = with_options(profile_with(&objects), &json!({"wait": true}));
    apply_and_wait(&hub, &waiting);
    let late = site.get("persistentvolumeclaims/late");
    assert_eq!(late["status"]["phase"], "Pending");

    // Once the scheduler has placed a consumer, the claim is due, and nothing provisions it.
    let placed = json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "a"}}});
    patch(&site, "persistentvolumeclaims/late", &placed);
    let status = hub.await_message("web", "late: it is not bound");
    assert_eq!(status["health"], "Progressing");

    // A claim whose class does not exist says so.
    objects.push(claim("lost", "absent", "0"));
    objects[1] = claim("late", class_name, "0");
    hub.apply(&profile_with(&objects));
    hub.await_message("web", "\"absent\" not found");
}
