//! Tests that a release which only a person can free names a command, and that the command works.

use super::*;

fn with_short_timeout(profile: Value) -> Value {
    with_options(profile, &json!({"timeout": "2s"}))
}

#[test]
fn a_removal_whose_profile_is_gone_is_freed_of_one_obstacle_after_another() {
    let (hub, site, _agent) = start_hub_and_agent();
    let namespace = &site.namespace;
    let mut held: Value = serde_json::from_str(&config_map("held", &json!({}))).unwrap();
    held["metadata"]["finalizers"] = json!(["example.com/drain"]);
    let values = json!({
        "extra": [held.to_string()],
        "hooks": [hook("farewell", "pre-delete", "unready")],
    });
    let mut web = with_short_timeout(web_profile(&site, values));
    web["spec"]["postDeleteChecks"] = json!([{
        "name": "never", "featureID": "Helm", "group": "", "version": "v1", "kind": "ConfigMap",
        "namespace": namespace,
        "script": "function evaluate() return {healthy = false, message = 'not yet'} end",
    }]);
    apply_and_wait(&hub, &web);

    // There is nothing to unblock in a release that runs, or that the cluster does not have.
    hub.run(&format!("unblock {namespace}/web --cluster edge"))
        .fails(1, "is applied on the cluster edge");
    hub.run(&format!("unblock {namespace}/wbe --cluster edge"))
        .fails(1, "has no order to run or to remove");
    hub.run("unblock web --all").fails(2, "with its namespace");

    hub.run("delete profile web").ok();
    follow_advice(&hub, "web", " --skip-hooks");
    follow_advice(&hub, "web", " --remove-finalizer example.com/drain");
    follow_advice(&hub, "web", " --skip-checks");
    hub.wait("profile/web", "deleted");
    assert!(!exists(&site, "configmaps/held"));
    assert!(!is_alive(&site.get("jobs/farewell")));
    let audit = hub.run("get audit").ok();
    assert_contains(
        audit,
        &format!("release/{namespace}/web --skip-hooks on cluster/edge"),
    );

    // The remedy went with its removal, so the next removal runs the hook again.
    web["spec"]["postDeleteChecks"] = json!([]);
    apply_and_wait(&hub, &web);
    hub.run("delete profile web").ok();
    hub.await_failure("web", "pre-delete hook");

    // A dry run changes nothing, and abandoning leaves the objects.
    let abandon = format!("unblock {namespace}/web --all --abandon");
    assert_contains(hub.run(&format!("{abandon} --dry-run")).ok(), "edge");
    hub.await_failure("web", "pre-delete hook");
    hub.run(&abandon).ok();
    hub.wait("profile/web", "deleted");
    assert!(exists(&site, "deployments/web"));
}

#[test]
fn an_upgrade_is_freed_from_a_failure_limit_a_damaged_record_and_a_terminating_namespace() {
    let (hub, site, _agent) = start_hub_and_agent();
    let with_setting = |value: u32| web_profile(&site, json!({"settings": {"a": value}}));
    apply_and_wait(&hub, &with_setting(1));

    // The agent gives up on an object that is in the way, and tries again when it is told to.
    create(&site, "configmaps", &json!({"metadata": {"name": "taken"}}));
    let mut limited = web_profile(&site, json!({"extra": [config_map("taken", &json!({}))]}));
    limited["spec"]["maxConsecutiveFailures"] = 1.into();
    hub.apply(&limited);
    hub.await_failure("web", "gave up");
    hub.run(&format!(
        "unblock {}/web --cluster edge --abandon",
        site.namespace
    ))
    .fails(1, "--abandon ends a removal");
    delete(&site, "configmaps/taken");
    follow_advice(&hub, "web", "");
    hub.wait("profile/web", "healthy");

    // A damaged record is deleted, and the objects stay.
    let deployment = uid(&site, "deployments/web");
    let damage = json!({"data": {"release": "AAAA"}});
    patch(&site, "secrets/sh.helm.release.v1.web.v2", &damage);
    hub.apply(&with_setting(2));
    follow_advice(&hub, "web", " --discard-state");
    hub.wait("profile/web", "healthy");
    assert_eq!(uid(&site, "deployments/web"), deployment);

    // Someone deletes the namespace, and an object of theirs keeps it from going.
    let held = json!({"metadata": {"name": "held", "finalizers": ["example.com/gone"]}});
    create(&site, "configmaps", &held);
    let namespace_path = format!("/api/v1/namespaces/{}", site.namespace);
    site.cluster
        .request("DELETE", &namespace_path, &Value::Null);
    eventually_contains(
        || site.cluster.get(&namespace_path).to_string(),
        "example.com/gone in 1 resource",
    );
    hub.apply(&with_setting(3));
    follow_advice(&hub, "web", " --remove-finalizer example.com/gone");
    hub.wait("profile/web", "healthy");
    assert!(!exists(&site, "configmaps/held"));
}

#[test]
fn a_remedy_that_is_spent_does_not_come_back_with_the_next() {
    let (hub, site, _agent) = start_hub_and_agent();
    let secret = |zone: &str| referenced_object("Secret", "local", json!({"zone": zone}));
    create_namespace(&site);
    create(&site, "secrets", &secret("north"));
    let migration = hook("migrate", "pre-install,pre-upgrade", "fail");
    let mut web = web_profile(&site, json!({"hooks": [migration]}));
    web["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "SiteSecret", "name": "local"}]);
    web["spec"]["maxConsecutiveFailures"] = 1.into();
    hub.apply(&web);
    follow_advice(&hub, "web", " --skip-hooks");
    hub.wait("profile/web", "healthy");

    // The site's own change makes an upgrade within the same generation.
    patch(&site, "secrets/local", &secret("south"));
    hub.await_failure("web", "pre-upgrade hook");
    let failed_job = uid(&site, "jobs/migrate");
    hub.run(&format!("unblock {}/web --cluster edge", site.namespace))
        .ok();
    await_recreated(&site, "jobs/migrate", &failed_job);
}
