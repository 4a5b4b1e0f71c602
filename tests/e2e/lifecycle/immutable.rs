//! Changes that the API server refuses to make in place.

use super::*;

fn stateful_set(service: &str) -> String {
    let pod = json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "db", "image": "db"}]}});
    let spec = json!({"serviceName": service, "selector": {"matchLabels": {"app": "db"}}, "template": pod,
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [serde_json::from_str::<Value>(&claim("data")).unwrap()]});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}).to_string()
}

fn frozen(text: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "frozen"}, "immutable": true, "data": {"a": text}}).to_string()
}

#[test]
fn an_immutable_field_is_named_and_recreating_is_opt_in_and_keeps_volumes() {
    let (hub, site, _agent) = fleet();
    let order = |extra: &[String], recreate: &str| {
        let mut profile = site.app("web", "1.0.0", &json!({"extra": extra}));
        profile["metadata"]["annotations"] = json!({"towline.dev/recreate": recreate});
        hub.apply(&profile);
    };
    order(&[frozen("1"), stateful_set("one"), claim("own")], "false");
    hub.wait("profile/web", "applied");
    let kept = || {
        [
            "pods/db-0",
            "persistentvolumeclaims/data-db-0",
            "persistentvolumeclaims/own",
        ]
        .map(|resource| uid(&site, resource))
    };
    let before = eventually(kept, |uids| uids.iter().all(Value::is_string));

    let changed = [frozen("2"), stateful_set("two"), claim("own")];
    order(&changed, "false");
    let message = hub.await_state("web", "Failed");
    assert_contains(
        &message,
        &format!(
            "cannot change data of ConfigMap {}/frozen, which is immutable",
            site.namespace
        ),
    );
    assert_contains(&message, "towline.dev/recreate");

    order(&changed, "true");
    hub.wait("profile/web", "applied");
    assert_eq!(
        (site.get("configmaps/frozen")["data"]["a"].clone(), kept()),
        (json!("2"), before.clone())
    );
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);

    order(
        &[
            frozen("2"),
            stateful_set("two"),
            claim("own").replace("ReadWriteOnce", "ReadWriteMany"),
        ],
        "true",
    );
    assert_contains(
        hub.await_state("web", "Failed"),
        "will not delete what holds data",
    );
    assert_eq!(kept(), before);
}

#[test]
fn an_install_that_never_succeeded_clears_its_own_leftovers() {
    let (hub, site, _agent) = fleet();
    let options = json!({"installOptions": {"recoverAfterConsecutiveFailures": 1}});
    hub.apply(&web(&site, &json!({"extra": [frozen("wrong")], "hooks": [{"name": "check", "event": "post-install", "simulate": "unready"}]}), &options));
    await_hook(&hub, "web", "check");
    converge(
        &hub,
        &web(&site, &json!({"extra": [frozen("right")]}), &options),
    );
    assert_eq!(
        (
            site.get("configmaps/frozen")["data"]["a"].clone(),
            site.history("web")
        ),
        (json!("right"), vec!["1 deployed".to_owned()])
    );
}
