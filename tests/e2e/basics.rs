//! towline's main job: a labelled cluster gets its charts, and reports their health.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn kyverno_is_installed_monitored_added_to_a_second_cluster_upgraded_and_removed() {
    const UPSTREAM: &str = "https://kyverno.github.io/kyverno/";
    const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kyverno/deployments";
    const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    const REPORTS_PODS: &str = "app.kubernetes.io/component=reports-controller";
    let controllers = ["admission", "background", "cleanup", "reports"]
        .map(|name| format!("kyverno-{name}-controller"));

    // A local repository mirrors Kyverno's own, so that a public profile works unchanged.
    let repository = Repository::start();
    for version in ["3.2.5", "3.2.8"] {
        let archive = fs::read(corpus_path(&format!("charts/kyverno-{version}.tgz"))).unwrap();
        repository.publish_under(UPSTREAM, &archive);
    }
    let mirror = format!("{UPSTREAM}={}/", repository.url());
    let hub = Hub::start(&["--chart-mirror", &mirror]);
    let fv = Site::new(Cluster::first(), "fv", hub.create_token("--label env=fv"));
    let prod = Site::new(
        Cluster::second(),
        "prod",
        hub.create_token("--label env=prod"),
    );
    let _agents = [fv.start_agent(&hub.url()), prod.start_agent(&hub.url())];
    hub.wait("cluster/prod", "connected");

    // The profile selects `env=fv`, so only that cluster gets the release. Helm can see it there.
    let manifest = fs::read_to_string(corpus_path("profiles/first/kyverno.yaml")).unwrap();
    let apply = |text: &str| hub.run_with_input("apply -f -", text.as_bytes()).ok();
    let helm_release = || fv.cluster.helm("kyverno", &["list", "-o", "json"]).json()[0].clone();
    assert_eq!(apply(&manifest), "profile/kyverno created\n");
    hub.wait("profile/kyverno", "healthy");
    assert_eq!(fv.cluster.names(DEPLOYMENTS), controllers);
    assert!(prod.cluster.names(DEPLOYMENTS).is_empty());
    let release = helm_release();
    assert_eq!(release["name"], "kyverno-latest");
    assert_eq!(release["status"], "deployed");
    assert_eq!(release["chart"], "kyverno-3.2.5");

    // An unready pod degrades the release, and the message names its Deployment.
    fv.cluster.simulate_pods("kyverno", REPORTS_PODS, "unready");
    let status = hub.await_release("kyverno-latest", |status| status["health"] == "Degraded");
    assert_eq!(
        status["message"],
        "Deployment kyverno/kyverno-reports-controller: 0 of 1 replicas are ready"
    );
    fv.cluster.simulate_pods("kyverno", REPORTS_PODS, "ready");

    // Labelling the second cluster installs it there too, from the chart that the hub already has.
    hub.run("label cluster prod env=fv").ok();
    hub.wait("profile/kyverno", "healthy");
    assert_eq!(prod.cluster.names(DEPLOYMENTS), controllers);
    assert_eq!(repository.request_count("/kyverno-3.2.5.tgz"), 1);

    // A new chart version upgrades the release, and so do new values.
    let upgraded = manifest.replace("v3.2.5", "3.2.8");
    apply(&upgraded);
    hub.wait("profile/kyverno", "healthy");
    assert_eq!(helm_release()["chart"], "kyverno-3.2.8");
    let values = "      values: 'admissionController: {replicas: 3}'";
    apply(&format!("{}\n{values}", upgraded.trim_end()));
    hub.wait("profile/kyverno", "healthy");
    let admission = format!("{DEPLOYMENTS}/kyverno-admission-controller");
    assert_eq!(prod.cluster.get(&admission)["status"]["readyReplicas"], 3);
    assert_eq!(
        prod.cluster.helm_history("kyverno", "kyverno-latest"),
        ["2 superseded", "3 deployed"]
    );

    // Deleting the profile uninstalls it everywhere. The CRDs are kept, and an event says so.
    hub.run("delete profile kyverno").ok();
    hub.wait("profile/kyverno", "deleted");
    for cluster in [fv.cluster, prod.cluster] {
        assert!(cluster.names(DEPLOYMENTS).is_empty());
        assert_eq!(cluster.helm("kyverno", &["list", "--short"]).ok(), "");
        let crd = cluster.get(&format!("{CRDS}/clusterpolicies.kyverno.io"));
        assert!(crd.is_object());
    }
    assert_contains(
        hub.run("get events fv").ok(),
        "kept 16 objects: CustomResourceDefinition admissionreports.kyverno.io",
    );
}

#[test]
fn a_release_follows_the_clusters_labels_and_every_command_shows_its_health() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let agent = site.start_agent(&hub.url());
    hub.wait("cluster/edge", "connected");

    // The profile needs a label that the cluster lacks, so it matches nothing.
    let mut profile = site.app_profile("web", "1.0.0", &json!({"replicas": 2}));
    profile["spec"]["clusterSelector"]["matchExpressions"] =
        json!([{"key": "ring", "operator": "In", "values": ["a", "b"]}]);
    hub.apply(&profile);
    hub.run("wait profile/web --for=applied --timeout 0")
        .fails(1, "no cluster matches");

    // Adding the label installs the release, which the list filters then find.
    hub.run("label cluster edge ring=b").ok();
    hub.wait("profile/web", "healthy");
    let expected_status = json!({
        "matched": 1,
        "applied": 1,
        "healthy": 1,
        "failed": 0,
        "unreachable": 0,
        "message": "",
        "revision": 1,
        "rolling": false,
        "pinned": 0,
        "behind": 0,
    });
    assert_eq!(hub.get("profile web")["status"], expected_status);
    let release = hub.get("release web --cluster edge --profile web -l ring=b");
    assert_eq!(release["metadata"]["namespace"], site.namespace);
    assert_eq!(release["spec"]["cluster"], "edge");
    assert_eq!(release["spec"]["profile"], "web");
    assert!(hub.items("releases -l ring=a").is_empty());

    // When the pods turn unready, `get -w`, `describe` and `wait` all name the Deployment.
    let watch = Daemon::start(&mut hub.command("get releases -w"));
    watch.await_log("Healthy");
    site.cluster
        .simulate_pods(&site.namespace, "app=web", "unready");
    let deployment = format!("Deployment {}/web", site.namespace);
    watch.await_log(&format!("{deployment}: 0 of 2 replicas are ready"));
    assert_eq!(hub.get("cluster edge")["status"]["health"], "Degraded");
    for line in ["describe cluster edge", "describe profile/web"] {
        assert_contains(hub.run(line).ok(), &format!("└─{deployment}"));
    }
    hub.run("wait profile/web --for=healthy --timeout 0")
        .fails(1, &deployment);
    site.cluster
        .simulate_pods(&site.namespace, "app=web", "ready");
    hub.wait("profile/web", "healthy");

    // An object that someone deletes is reported as missing.
    let config_map = site.path("configmaps/web");
    site.cluster.request("DELETE", &config_map, &Value::Null);
    let status = hub.await_release("web", |status| status["health"] == "Missing");
    assert_contains(&status["message"], "ConfigMap");

    // Removing the label uninstalls the release. The agent drops the chart and the ledger, and
    // keeps four Secrets: its identity, its status, and the assignment with its one chunk.
    hub.run("label cluster edge ring- --yes").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert!(site.get("deployments/web").is_null());
    eventually(
        || site.cluster.names(&site.state_path()),
        |secrets| secrets.len() == 4,
    );
    agent.stop();
}

#[test]
fn an_outdated_report_never_counts_as_healthy() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));

    // A frozen agent cannot receive a change, and its last report does not count for that change.
    agent.signal(Signal::STOP);
    hub.apply(&site.app_profile("web", "1.0.0", &json!({"replicas": 5})));
    hub.run("wait profile/web --for=applied --timeout 0")
        .fails(1, "waiting for the agent to receive this change");
    agent.signal(Signal::CONT);
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("deployments/web")["status"]["readyReplicas"], 5);

    // Once the agent is gone, the release's health is unknown.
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
