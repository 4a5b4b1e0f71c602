//! A labelled cluster gets its charts and reports their health.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn kyverno_is_installed_watched_spread_upgraded_and_removed() {
    const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kyverno/deployments";
    let controllers = ["admission", "background", "cleanup", "reports"]
        .map(|name| format!("kyverno-{name}-controller"));
    let repository = Repository::start();
    for version in ["3.2.5", "3.2.8"] {
        repository.publish_under(
            "https://kyverno.github.io/kyverno/",
            &fs::read(corpus(&format!("charts/kyverno-{version}.tgz"))).unwrap(),
        );
    }
    let hub = Hub::start(&[
        "--chart-mirror",
        &format!("https://kyverno.github.io/kyverno/={}/", repository.url()),
    ]);
    let fv = Site::new(Cluster::first(), "fv", hub.token("--label env=fv"));
    let prod = Site::new(Cluster::second(), "prod", hub.token("--label env=prod"));
    let _agents = [fv.start(&hub.url()), prod.start(&hub.url())];
    hub.wait("cluster/prod", "connected");

    let manifest = fs::read_to_string(corpus("profiles/first/kyverno.yaml")).unwrap();
    let apply = |text: &str| hub.run_with("apply -f -", text.as_bytes()).ok();
    assert_eq!(apply(&manifest), "profile/kyverno created\n");
    hub.wait("profile/kyverno", "healthy");
    assert_eq!(fv.cluster.names(DEPLOYMENTS), controllers);
    assert!(prod.cluster.names(DEPLOYMENTS).is_empty());
    let listed = || {
        serde_json::from_str::<Value>(&fv.cluster.helm("kyverno", &["list", "-o", "json"]).ok())
            .unwrap()[0]
            .clone()
    };
    assert_eq!(
        ["name", "status", "chart"].map(|key| listed()[key].clone()),
        ["kyverno-latest", "deployed", "kyverno-3.2.5"]
    );

    fv.cluster.simulate(
        "kyverno",
        "app.kubernetes.io/component=reports-controller",
        "unready",
    );
    let status = hub.await_release("kyverno-latest", |status| status["health"] == "Degraded");
    assert_eq!(
        status["message"],
        "Deployment kyverno/kyverno-reports-controller: 0 of 1 replicas are ready"
    );
    fv.cluster.simulate(
        "kyverno",
        "app.kubernetes.io/component=reports-controller",
        "ready",
    );

    hub.run("label cluster prod env=fv").ok();
    hub.wait("profile/kyverno", "healthy");
    assert_eq!(prod.cluster.names(DEPLOYMENTS), controllers);
    assert_eq!(repository.hits("/kyverno-3.2.5.tgz"), 1);

    let upgraded = manifest.replace("v3.2.5", "3.2.8");
    apply(&upgraded);
    hub.wait("profile/kyverno", "healthy");
    assert_eq!(listed()["chart"], "kyverno-3.2.8");
    apply(&format!(
        "{}\n      values: 'admissionController: {{replicas: 3}}'",
        upgraded.trim_end()
    ));
    hub.wait("profile/kyverno", "healthy");
    assert_eq!(
        prod.cluster
            .get(&format!("{DEPLOYMENTS}/kyverno-admission-controller"))["status"]["readyReplicas"],
        3
    );
    assert_eq!(
        prod.cluster.helm_history("kyverno", "kyverno-latest"),
        ["2 superseded", "3 deployed"]
    );

    hub.run("delete profile kyverno").ok();
    hub.wait("profile/kyverno", "deleted");
    for cluster in [fv.cluster, prod.cluster] {
        assert!(cluster.names(DEPLOYMENTS).is_empty());
        assert_eq!(cluster.helm("kyverno", &["list", "--short"]).ok(), "");
        assert!(
            cluster
                .get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterpolicies.kyverno.io")
                .is_object()
        );
    }
    assert_contains(
        hub.run("get events fv").ok(),
        "kept 16 objects: CustomResourceDefinition admissionreports.kyverno.io",
    );
}

#[test]
fn a_release_follows_labels_and_its_health_is_shown_everywhere() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let agent = site.start(&hub.url());
    hub.wait("cluster/edge", "connected");
    let mut profile = site.app("web", "1.0.0", &json!({"replicas": 2}));
    profile["spec"]["clusterSelector"]["matchExpressions"] =
        json!([{"key": "ring", "operator": "In", "values": ["a", "b"]}]);
    hub.apply(&profile);
    hub.run("wait profile/web --for=applied --timeout 0")
        .fails(1, "no cluster matches");

    hub.run("label cluster edge ring=b").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(
        hub.get("profile web")["status"],
        json!({"matched": 1, "applied": 1, "healthy": 1, "failed": 0, "unreachable": 0, "message": "", "revision": 1, "rolling": false})
    );
    let release = hub.get("release web --cluster edge --profile web -l ring=b");
    assert_eq!(
        [
            &release["metadata"]["namespace"],
            &release["spec"]["cluster"],
            &release["spec"]["profile"]
        ],
        [&site.namespace, "edge", "web"]
    );
    assert!(hub.items("releases -l ring=a").is_empty());

    let watcher =
        Daemon::start(towline(["get", "releases", "-w"]).env("TOWLINE_CONFIG", hub.config()));
    watcher.await_log("Healthy");
    site.cluster.simulate(&site.namespace, "app=web", "unready");
    let fault = format!("Deployment {}/web", site.namespace);
    watcher.await_log(&format!("{fault}: 0 of 2 replicas are ready"));
    assert_eq!(hub.get("cluster edge")["status"]["health"], "Degraded");
    for subject in ["cluster edge", "profile/web"] {
        assert_contains(
            hub.run(&format!("describe {subject}")).ok(),
            &format!("└─{fault}"),
        );
    }
    hub.run("wait profile/web --for=healthy --timeout 0")
        .fails(1, &fault);
    site.cluster.simulate(&site.namespace, "app=web", "ready");
    hub.wait("profile/web", "healthy");

    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    assert_contains(
        &hub.await_release("web", |status| status["health"] == "Missing")["message"],
        "ConfigMap",
    );

    hub.run("label cluster edge ring- --yes").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert!(site.get("deployments/web").is_null());
    // The identity, the status, and the assignment with its one chunk: no chart and no ledger is left.
    eventually(
        || site.cluster.names(&site.state_path()),
        |names| names.len() == 4,
    );
    agent.stop();
}

#[test]
fn health_is_never_that_of_the_version_before() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let agent = site.start(&hub.url());
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");

    agent.signal(rustix::process::Signal::STOP);
    hub.apply(&site.app("web", "1.0.0", &json!({"replicas": 5})));
    hub.run("wait profile/web --for=applied --timeout 0")
        .fails(1, "waiting for the agent to receive this change");
    agent.signal(rustix::process::Signal::CONT);
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("deployments/web")["status"]["readyReplicas"], 5);

    agent.stop();
    let status = hub.await_release("web", |status| status["health"] == "Unknown");
    assert_contains(
        &status["message"],
        "disconnected, and last reported Healthy",
    );
    assert_eq!(hub.get("profile web")["status"]["unreachable"], 1);
    hub.run("wait profile/web --for=healthy --timeout 0")
        .fails(1, "1 unreachable");
}
