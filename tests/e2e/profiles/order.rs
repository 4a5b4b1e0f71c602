//! Which profile has a release, and what it waits for.

use super::*;

/// Passes while the ConfigMap with the label `gate` says `open`.
fn gate(site: &Site, name: &str) -> Value {
    let script = "function evaluate() return {healthy = obj.data.value == 'open', message = 'it is ' .. obj.data.value} end";
    let filter = json!({"key": "gate", "operation": "Equal", "value": name});
    json!([{"name": name, "featureID": "Helm", "version": "v1", "kind": "ConfigMap", "namespace": site.namespace, "labelFilters": [filter], "script": script}])
}

fn set_gate(site: &Site, name: &str, value: &str) {
    _ = site.cluster.try_request(
        "DELETE",
        &site.path(&format!("configmaps/{name}")),
        &Value::Null,
    );
    create(
        site,
        "configmaps",
        &with(
            &config_map(site, name, value),
            &json!({"metadata": {"labels": {"gate": name}}}),
        ),
    );
}

#[test]
fn a_dependent_starts_after_its_prerequisites_checks_and_goes_before_it() {
    let (hub, site, _agent) = fleet();
    let elsewhere = json!({"clusterSelector": {"matchLabels": {"env": "other"}}, "preDeployChecks": gate(&site, "start"), "validateHealths": gate(&site, "proof")});
    let base = with(
        &site.app("base", "1.0.0", &json!({})),
        &json!({"spec": elsewhere}),
    );
    hub.apply(&web(&site, &json!({}), &json!({"dependsOn": ["base"], "preDeleteChecks": gate(&site, "leave"), "postDeleteChecks": gate(&site, "left")})));
    hub.await_words("web", "which does not exist");
    hub.run_with(
        "apply -f -",
        with(&base, &json!({"spec": {"dependsOn": ["web"]}}))
            .to_string()
            .as_bytes(),
    )
    .fails(1, "cycle, base -> web -> base");

    hub.apply(&base);
    hub.await_words(
        "base",
        "the check start does not pass: it finds no ConfigMap",
    );
    set_gate(&site, "proof", "shut");
    set_gate(&site, "start", "open");
    assert_eq!(
        hub.await_words("base", "/proof is not healthy: it is shut")["state"],
        "Applying"
    );
    assert!(site.get("deployments/web").is_null() && !site.get("deployments/base").is_null());
    assert_contains(
        hub.run("describe cluster edge").ok(),
        "profile web depends on it",
    );
    set_gate(&site, "proof", "open");
    hub.wait("profile/web", "healthy");

    ["leave", "left"]
        .iter()
        .for_each(|name| set_gate(&site, name, "shut"));
    hub.run("delete profile web").ok();
    for (name, is_there) in [("leave", true), ("left", false)] {
        hub.await_words("web", &format!("the check {name} does not pass"));
        assert_eq!(
            (
                !site.get("deployments/web").is_null(),
                site.get("deployments/base").is_null()
            ),
            (is_there, false)
        );
        set_gate(&site, name, "open");
    }
    eventually(|| hub.items("releases"), Vec::is_empty);
}

#[test]
fn a_deleted_prerequisite_holds_its_own_until_its_dependent_goes() {
    let (hub, site, _agent) = fleet();
    let elsewhere = json!({"matchLabels": {"env": "other"}});
    hub.apply(&json!([
        with(
            &site.app("base", "1.0.0", &json!({})),
            &json!({"spec": {"clusterSelector": elsewhere}})
        ),
        with(
            &profile("middle", &[]),
            &json!({"spec": {"clusterSelector": elsewhere, "dependsOn": ["base"]}})
        ),
        web(&site, &json!({}), &json!({"dependsOn": ["middle"]})),
    ]));
    hub.wait("profile/web", "healthy");
    hub.run("delete profile middle").ok();
    for round in 0..2 {
        hub.run(&format!("label cluster edge round={round}")).ok();
        assert_ne!(hub.get("release base")["status"]["state"], "Removing");
    }
    assert_eq!(site.history("base"), ["1 deployed"]);
    hub.run("delete profile web").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
}

#[test]
fn a_release_passes_between_profiles_with_its_history() {
    let (hub, site, _agent) = fleet();
    let claiming = |name: &str, spec: Value| {
        with(
            &web(
                &site,
                &json!({"values": format!("settings: {{by: {name}}}")}),
                &spec,
            ),
            &json!({"metadata": {"name": name}}),
        )
    };
    let other = json!({"matchLabels": {"env": "prod"}});
    hub.apply(&json!([
        claiming("old", json!({})),
        claiming("new", json!({"clusterSelector": other, "tier": 50})),
        claiming("rival", json!({"clusterSelector": other, "tier": 60}))
    ]));
    hub.wait("profile/old", "healthy");
    let uid = site.get("deployments/web")["metadata"]["uid"].take();
    hub.run("label cluster edge env=prod").ok();
    hub.wait("profile/new", "healthy");
    hub.apply(&claiming(
        "new",
        json!({"clusterSelector": other, "tier": 70}),
    ));
    hub.wait("profile/rival", "healthy");
    hub.run("delete profile rival").ok();
    hub.wait("profile/new", "healthy");
    assert_eq!(
        (
            site.setting("web", "by"),
            site.get("deployments/web")["metadata"]["uid"].take()
        ),
        ("new".to_owned(), uid)
    );
    assert_eq!(site.history("web"), ["3 superseded", "4 deployed"]);
}

#[test]
fn a_release_that_was_left_runs_on_until_a_profile_uninstalls_it() {
    let (hub, site, _agent) = fleet();
    hub.apply(&web(
        &site,
        &json!({}),
        &json!({"stopMatchingBehavior": "LeavePolicies"}),
    ));
    hub.wait("profile/web", "healthy");
    hub.run("delete profile web").ok();
    hub.wait("profile/web", "deleted");
    hub.await_state("web", "Orphaned");
    assert_eq!(site.history("web"), ["1 deployed"]);
    hub.apply(&web(
        &site,
        &json!({"helmChartAction": "Uninstall"}),
        &json!({}),
    ));
    eventually(
        || (hub.items("releases"), site.get("deployments/web")),
        |(releases, deployment)| releases.is_empty() && deployment.is_null(),
    );
}

#[test]
fn a_paused_cluster_waits_and_a_failing_release_gives_up() {
    let (hub, site, _agent) = fleet();
    hub.apply(&web(&site, &json!({}), &json!({})));
    hub.wait("profile/web", "healthy");
    assert_eq!(hub.run("pause cluster edge").ok(), "cluster/edge paused\n");
    hub.apply(&web(
        &site,
        &json!({"values": "fail: always"}),
        &json!({"maxConsecutiveFailures": 2}),
    ));
    assert_contains(hub.await_state("web", "Pending"), "the cluster is paused");
    assert_contains(
        hub.run("resume cluster edge --dry-run").ok(),
        &format!("change {}/web (app 1.0.0)", site.namespace),
    );
    assert_eq!(hub.get("cluster edge")["status"]["behind"], false);
    hub.run("resume cluster --all").ok();
    hub.await_words("web", "gave up after 2 failures");
}
