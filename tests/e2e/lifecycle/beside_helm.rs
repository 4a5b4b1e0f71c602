//! Tests in which the real Helm and towline take turns at changing one release.

use super::*;

/// `program` is `helm` or `helm3`.
fn take_turns_with(program: &str) {
    let (hub, site, _agent) = start_hub_and_agent();
    let helm = |line: &str| site.helm(program, line);

    // Helm installs the release.
    helm(
        "install web tests/charts/app --create-namespace \
         --set replicas=2,settings.dropped=a,simulate=ready",
    );
    let pods = eventually(|| names(&site, "pods"), |pods| pods.len() == 2);
    let password = data(&site, "secrets/web");

    // towline adopts it with no new revision and no new pod, and repairs a deletion. The profile
    // spells out the default of `hooks`, which does not count as a difference.
    let same_values = json!({
        "replicas": 2,
        "settings": {"dropped": "a"},
        "simulate": "ready",
        "hooks": [],
    });
    apply_and_wait(&hub, &with_drift_repair(web_profile(&site, same_values)));
    delete(&site, "secrets/web");
    eventually(|| data(&site, "secrets/web"), |data| *data == password);
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    assert_eq!(names(&site, "pods"), pods);

    // towline upgrades, and removes the fields that only Helm's revision had.
    let values = json!({"replicas": 3, "hooks": [{"name": "check", "event": "post-upgrade"}]});
    apply_and_wait(&hub, &web_profile(&site, values));
    assert_eq!(data(&site, "configmaps/web"), json!({"version": "1.0.0"}));
    assert!(site.get("deployments/web")["spec"]["template"]["metadata"]["annotations"].is_null());

    // Helm reads towline's revision, and upgrades from it.
    assert_contains(helm("list"), "app-1.0.0");
    assert_contains(helm("status web"), "STATUS: deployed");
    assert_contains(helm("get values web --all"), "replicas: 3");
    assert_contains(helm("get manifest web"), "# Source: app/templates/app.yaml");
    assert_contains(helm("get hooks web"), "name: check");
    helm("upgrade web tests/charts/app --set replicas=4,settings.later=b");
    assert_eq!(web_replicas(&site), 4);

    // towline makes revisions 4 and 5, and Helm can roll back to the first of them.
    apply_and_wait(&hub, &web_profile(&site, json!({"replicas": 1})));
    assert_eq!(data(&site, "configmaps/web"), json!({"version": "1.0.0"}));
    apply_and_wait(&hub, &web_profile(&site, json!({"replicas": 2})));
    helm("rollback web 4");
    assert_eq!(web_replicas(&site), 1);

    // Helm uninstalls the release, and towline reports it as missing.
    helm("uninstall web");
    hub.await_release("web", |status| status["health"] == "Missing");
    assert!(!exists(&site, "deployments/web"));
}

#[test]
fn helm_3_and_towline_take_turns() {
    take_turns_with("helm3");
}

#[test]
fn helm_4_and_towline_take_turns() {
    take_turns_with("helm");
}

#[test]
fn a_pending_revision_made_by_helm_blocks_the_agent_until_it_is_stale() {
    let (hub, site, _agent) = start_hub_and_agent();
    apply_and_wait(&hub, &web_profile(&site, json!({})));
    site.helm("helm", "upgrade web tests/charts/app --set replicas=2");
    let label_helm_record = |labels: Value| {
        let change = json!({"metadata": {"labels": labels}});
        patch(&site, "secrets/sh.helm.release.v1.web.v2", &change);
    };

    // While Helm's upgrade seems to be running, the agent does not start its own.
    label_helm_record(json!({"status": "pending-upgrade"}));
    hub.apply(&web_profile(&site, json!({"replicas": 3})));
    assert_contains(
        hub.await_state("web", "Blocked"),
        "a Helm command is at work on revision 2",
    );
    assert_eq!(web_replicas(&site), 2);

    // Once the record dates from 1970, the agent marks it as failed and upgrades.
    label_helm_record(json!({"modifiedAt": "1"}));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["2 failed", "3 deployed"]);
}

#[test]
fn an_orphan_leaves_the_list_once_helm_has_uninstalled_it() {
    let (hub, site, _agent) = start_hub_and_agent();
    let kept = config_map("kept", &json!({"helm.sh/resource-policy": "keep"}));
    let mut profiles = [
        site.app_profile("web", "1.0.0", &json!({"extra": [kept]})),
        site.app_profile("history", "1.0.0", &json!({})),
        site.app_profile("broken", "1.0.0", &json!({})),
    ];
    for profile in &mut profiles {
        profile["spec"]["stopMatchingBehavior"] = "LeavePolicies".into();
        apply_and_wait(&hub, profile);
    }
    hub.run("delete profile web history broken").ok();
    for release in ["web", "history", "broken"] {
        hub.await_state(release, "Orphaned");
    }

    // One of them only loses its record, and goes on running.
    delete(&site, "secrets/sh.helm.release.v1.broken.v1");
    site.helm("helm", "uninstall web");
    site.helm("helm3", "uninstall history --keep-history");

    eventually_eq(|| hub.names("releases"), ["broken"]);
    assert!(exists(&site, "configmaps/kept"));
}
