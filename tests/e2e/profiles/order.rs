//! Tests of which profile owns a release, and of what a release waits for: `dependsOn`, checks,
//! `tier`, `stopMatchingBehavior` and a paused cluster.

use super::*;

/// A list of one check, which passes while the ConfigMap labelled `gate=<name>` says `open`.
fn checks(site: &Site, name: &str) -> Value {
    let script = "function evaluate() \
                  return {healthy = obj.data.value == 'open', \
                  message = 'it is ' .. obj.data.value} end";
    json!([{
        "name": name,
        "featureID": "Helm",
        "version": "v1",
        "kind": "ConfigMap",
        "namespace": site.namespace,
        "labelFilters": [{"key": "gate", "operation": "Equal", "value": name}],
        "script": script,
    }])
}

/// Creates or replaces the ConfigMap that the check of this name reads.
fn set_check_input(site: &Site, name: &str, value: &str) {
    let path = site.path(&format!("configmaps/{name}"));
    _ = site.cluster.try_request("DELETE", &path, &Value::Null);
    let mut input = config_map(site, name, value);
    input["metadata"]["labels"] = json!({"gate": name});
    create(site, "configmaps", &input);
}

/// Makes the profile select no cluster, so that it applies only where another one depends on it.
fn selecting_nothing(profile: Value) -> Value {
    with_spec(
        profile,
        json!({"clusterSelector": {"matchLabels": {"env": "other"}}}),
    )
}

#[test]
fn a_dependent_is_installed_after_its_prerequisites_checks_pass_and_is_removed_before_it() {
    let (hub, site, _agent) = start_hub_and_agent();
    let mut base = selecting_nothing(site.app_profile("base", "1.0.0", &json!({})));
    base["spec"]["preDeployChecks"] = checks(&site, "start");
    base["spec"]["validateHealths"] = checks(&site, "proof");
    let mut web = web_profile(&site);
    web["spec"]["dependsOn"] = json!(["base"]);
    web["spec"]["preDeleteChecks"] = checks(&site, "leave");
    web["spec"]["postDeleteChecks"] = checks(&site, "left");

    // The dependent waits for its prerequisite to exist. One that would make a cycle is refused.
    hub.apply(&web);
    hub.await_message("web", "which does not exist");
    let cyclic = with_spec(base.clone(), json!({"dependsOn": ["web"]}));
    hub.run_with_input("apply -f -", cyclic.to_string().as_bytes())
        .fails(1, "cycle, base -> web -> base");

    // The prerequisite waits for its first check before it is installed.
    hub.apply(&base);
    hub.await_message(
        "base",
        "the check start does not pass: it finds no ConfigMap",
    );

    // It is then installed, but the dependent waits until its health check passes too.
    set_check_input(&site, "proof", "shut");
    set_check_input(&site, "start", "open");
    let status = hub.await_message("base", "/proof is not healthy: it is shut");
    assert_eq!(status["state"], "Applying");
    assert!(!exists(&site, "deployments/web"));
    assert!(exists(&site, "deployments/base"));
    assert_contains(
        hub.run("describe cluster edge").ok(),
        "profile web depends on it",
    );
    set_check_input(&site, "proof", "open");
    hub.wait("profile/web", "healthy");

    // The dependent is uninstalled between its two delete checks. The prerequisite stays until both
    // have passed.
    set_check_input(&site, "leave", "shut");
    set_check_input(&site, "left", "shut");
    hub.run("delete profile web").ok();
    for (check, is_web_installed) in [("leave", true), ("left", false)] {
        hub.await_message("web", &format!("the check {check} does not pass"));
        assert_eq!(
            exists(&site, "deployments/web"),
            is_web_installed,
            "{check}"
        );
        assert!(exists(&site, "deployments/base"), "{check}");
        set_check_input(&site, check, "open");
    }
    eventually(|| hub.items("releases"), Vec::is_empty);
}

#[test]
fn the_prerequisite_of_a_deleted_prerequisite_stays_until_the_dependent_is_deleted() {
    let (hub, site, _agent) = start_hub_and_agent();
    let base = selecting_nothing(site.app_profile("base", "1.0.0", &json!({})));
    let middle = with_spec(
        selecting_nothing(profile("middle", &[])),
        json!({"dependsOn": ["base"]}),
    );
    let web = with_spec(web_profile(&site), json!({"dependsOn": ["middle"]}));
    hub.apply(&json!([base, middle, web]));
    hub.wait("profile/web", "healthy");

    // `base` stays after `middle` is deleted. Each new label makes the hub plan the cluster again.
    hub.run("delete profile middle").ok();
    for round in 0..2 {
        hub.run(&format!("label cluster edge round={round}")).ok();
        assert_ne!(hub.get("release base")["status"]["state"], "Removing");
    }
    assert_eq!(site.helm_history("base"), ["1 deployed"]);

    hub.run("delete profile web").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
}

#[test]
fn a_release_passes_between_profiles_with_its_history() {
    let (hub, site, _agent) = start_hub_and_agent();
    // All of these profiles want the release `web`, and each writes its name into the setting `by`.
    let competing_profile = |name: &str| {
        let values = format!("settings: {{by: {name}}}");
        let mut profile = with_chart_fields(web_profile(&site), json!({"values": values}));
        profile["metadata"]["name"] = name.into();
        profile
    };
    let prod_profile = |name: &str, tier: u32| {
        let fields = json!({"clusterSelector": {"matchLabels": {"env": "prod"}}, "tier": tier});
        with_spec(competing_profile(name), fields)
    };

    // At first only `old` selects the cluster.
    let profiles = [
        competing_profile("old"),
        prod_profile("new", 50),
        prod_profile("rival", 60),
    ];
    hub.apply(&json!(profiles));
    hub.wait("profile/old", "healthy");
    let deployment = uid(&site, "deployments/web");

    // After a change of label both others select it, and the lower tier wins.
    hub.run("label cluster edge env=prod").ok();
    hub.wait("profile/new", "healthy");

    // A change of tier passes the release on, and deleting the winner passes it back.
    hub.apply(&prod_profile("new", 70));
    hub.wait("profile/rival", "healthy");
    hub.run("delete profile rival").ok();
    hub.wait("profile/new", "healthy");

    // Each of the three handovers was an upgrade, and not a reinstall.
    assert_eq!(site.setting("web", "by"), "new");
    assert_eq!(uid(&site, "deployments/web"), deployment);
    assert_eq!(site.helm_history("web"), ["3 superseded", "4 deployed"]);
}

#[test]
fn with_leave_policies_a_release_keeps_running_until_a_profile_uninstalls_it() {
    let (hub, site, _agent) = start_hub_and_agent();
    hub.apply(&with_spec(
        web_profile(&site),
        json!({"stopMatchingBehavior": "LeavePolicies"}),
    ));
    hub.wait("profile/web", "healthy");

    // Deleting the profile leaves the release as an orphan.
    hub.run("delete profile web").ok();
    hub.wait("profile/web", "deleted");
    hub.await_state("web", "Orphaned");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);

    // A profile with the action `Uninstall` removes it.
    hub.apply(&with_chart_fields(
        web_profile(&site),
        json!({"helmChartAction": "Uninstall"}),
    ));
    eventually(
        || (hub.items("releases"), site.get("deployments/web")),
        |(releases, deployment)| releases.is_empty() && deployment.is_null(),
    );
}

#[test]
fn a_paused_cluster_gets_no_change_and_retries_stop_at_max_consecutive_failures() {
    let (hub, site, _agent) = start_hub_and_agent();
    hub.apply(&web_profile(&site));
    hub.wait("profile/web", "healthy");

    // While the cluster is paused, a change is pending, and the cluster does not count as behind.
    assert_eq!(hub.run("pause cluster edge").ok(), "cluster/edge paused\n");
    let failing = with_chart_fields(web_profile(&site), json!({"values": "fail: always"}));
    hub.apply(&with_spec(failing, json!({"maxConsecutiveFailures": 2})));
    assert_contains(hub.await_state("web", "Pending"), "the cluster is paused");
    let preview = hub.run("resume cluster edge --dry-run").ok();
    assert_contains(
        preview,
        &format!("change {}/web (app 1.0.0)", site.namespace),
    );
    assert_eq!(hub.get("cluster edge")["status"]["behind"], false);

    // Once it is resumed, the change fails twice and is not tried again.
    hub.run("resume cluster --all").ok();
    hub.await_message("web", "gave up after 2 failures");
}
