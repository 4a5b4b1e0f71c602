//! Tests of changes that the API server refuses to make in place.

use super::*;

/// A StatefulSet `db` whose claim is deleted along with it. Its `serviceName` is immutable.
fn stateful_set(service_name: &str) -> String {
    let claim: Value = serde_json::from_str(&volume_claim("data")).unwrap();
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {
            "serviceName": service_name,
            "selector": {"matchLabels": {"app": "db"}},
            "template": {
                "metadata": {"labels": {"app": "db"}},
                "spec": {"containers": [{"name": "db", "image": "db"}]},
            },
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
            "volumeClaimTemplates": [claim],
        },
    })
    .to_string()
}

/// The ConfigMap `frozen`, with `text` under the key `a`.
fn immutable_config_map(text: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "frozen"},
        "immutable": true,
        "data": {"a": text},
    })
    .to_string()
}

#[test]
fn changing_an_immutable_field_fails_unless_recreating_is_allowed_which_keeps_volumes() {
    let (hub, site, _agent) = start_hub_and_agent();
    let apply_with_recreate = |recreate: &str, objects: &[String]| {
        let mut profile = web_profile(&site, json!({"extra": objects}));
        profile["metadata"]["annotations"] = json!({"towline.dev/recreate": recreate});
        hub.apply(&profile);
    };
    let pod_and_claim_uids = || {
        [
            "pods/db-0",
            "persistentvolumeclaims/data-db-0",
            "persistentvolumeclaims/own",
        ]
        .map(|resource| uid(&site, resource))
    };

    let original = [
        immutable_config_map("1"),
        stateful_set("one"),
        volume_claim("own"),
    ];
    apply_with_recreate("false", &original);
    hub.wait("profile/web", "applied");
    let uids = eventually(pod_and_claim_uids, |uids| uids.iter().all(Value::is_string));

    // The upgrade fails, and its message names the field and the annotation that would help.
    let changed = [
        immutable_config_map("2"),
        stateful_set("two"),
        volume_claim("own"),
    ];
    apply_with_recreate("false", &changed);
    let message = hub.await_state("web", "Failed");
    let namespace = &site.namespace;
    let cause = format!("cannot change data of ConfigMap {namespace}/frozen, which is immutable");
    assert_contains(&message, &cause);
    assert_contains(&message, "towline.dev/recreate");

    // With the annotation, both objects are recreated, while the pod and the claims stay.
    apply_with_recreate("true", &changed);
    hub.wait("profile/web", "applied");
    assert_eq!(data(&site, "configmaps/frozen")["a"], "2");
    assert_eq!(pod_and_claim_uids(), uids);
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);

    // A claim is not recreated even then.
    let changed_claim = volume_claim("own").replace("ReadWriteOnce", "ReadWriteMany");
    apply_with_recreate(
        "true",
        &[
            immutable_config_map("2"),
            stateful_set("two"),
            changed_claim,
        ],
    );
    assert_contains(
        hub.await_state("web", "Failed"),
        "will not delete what holds data",
    );
    assert_eq!(pod_and_claim_uids(), uids);
}

#[test]
fn an_install_that_never_succeeded_clears_its_own_leftovers() {
    let (hub, site, _agent) = start_hub_and_agent();
    let options = json!({"installOptions": {"recoverAfterConsecutiveFailures": 1}});

    // The first install creates an immutable ConfigMap, and gets stuck in a hook.
    let stuck = json!({
        "extra": [immutable_config_map("wrong")],
        "hooks": [hook("check", "post-install", "unready")],
    });
    hub.apply(&with_options(web_profile(&site, stuck), &options));
    await_hook(&hub, "web", "check");

    // The corrected profile replaces the ConfigMap, with no annotation and no second revision.
    let corrected = json!({"extra": [immutable_config_map("right")]});
    apply_and_wait(&hub, &with_options(web_profile(&site, corrected), &options));
    assert_eq!(data(&site, "configmaps/frozen")["a"], "right");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}
