//! Helm and towline take turns on one release.

use super::*;

fn take_turns(program: &str) {
    let (hub, site, _agent) = fleet();
    let helm = |line: &str| site.helm(program, line);
    helm(
        "install web tests/charts/app --create-namespace --set replicas=2,settings.dropped=a,simulate=ready",
    );
    let pods = eventually(
        || site.cluster.names(&site.path("pods")),
        |pods| pods.len() == 2,
    );
    let password = site.get("secrets/web")["data"].clone();
    // It also spells out a default, which is no difference.
    let mut profile = site.app(
        "web",
        "1.0.0",
        &json!({"replicas": 2, "settings": {"dropped": "a"}, "simulate": "ready", "hooks": []}),
    );
    profile["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    converge(&hub, &profile);
    site.cluster
        .request("DELETE", &site.path("secrets/web"), &Value::Null);
    eventually(
        || site.get("secrets/web")["data"].clone(),
        |data| *data == password,
    );
    assert_eq!(
        (site.history("web"), site.cluster.names(&site.path("pods"))),
        (vec!["1 deployed".to_owned()], pods)
    );

    converge(
        &hub,
        &site.app(
            "web",
            "1.0.0",
            &json!({"replicas": 3, "hooks": [{"name": "check", "event": "post-upgrade"}]}),
        ),
    );
    assert_eq!(
        site.get("configmaps/web")["data"],
        json!({"version": "1.0.0"})
    );
    assert!(site.get("deployments/web")["spec"]["template"]["metadata"]["annotations"].is_null());
    assert_contains(helm("list"), "app-1.0.0");
    assert_contains(helm("status web"), "STATUS: deployed");
    assert_contains(helm("get values web --all"), "replicas: 3");
    assert_contains(helm("get manifest web"), "# Source: app/templates/app.yaml");
    assert_contains(helm("get hooks web"), "name: check");
    helm("upgrade web tests/charts/app --set replicas=4,settings.later=b");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 4);

    converge(&hub, &site.app("web", "1.0.0", &json!({"replicas": 1})));
    assert_eq!(
        site.get("configmaps/web")["data"],
        json!({"version": "1.0.0"})
    );
    converge(&hub, &site.app("web", "1.0.0", &json!({"replicas": 2})));
    helm("rollback web 4");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 1);
    helm("uninstall web");
    hub.await_release("web", |status| status["health"] == "Missing");
    assert!(site.get("deployments/web").is_null());
}

#[test]
fn helm_3_and_towline_take_turns() {
    take_turns("helm3");
}

#[test]
fn helm_4_and_towline_take_turns() {
    take_turns("helm");
}

#[test]
fn a_persons_pending_revision_is_left_alone_until_it_is_stale() {
    let (hub, site, _agent) = fleet();
    converge(&hub, &site.app("web", "1.0.0", &json!({})));
    site.helm("helm", "upgrade web tests/charts/app --set replicas=2");
    let mark = |labels: Value| {
        site.cluster.request(
            "PATCH",
            &site.path("secrets/sh.helm.release.v1.web.v2"),
            &json!({"metadata": {"labels": labels}}),
        )
    };
    mark(json!({"status": "pending-upgrade"}));
    hub.apply(&site.app("web", "1.0.0", &json!({"replicas": 3})));
    assert_contains(
        hub.await_state("web", "Blocked"),
        "a Helm command is at work on revision 2",
    );
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 2);
    mark(json!({"modifiedAt": "1"}));
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["2 failed", "3 deployed"]);
}
