//! Tests with an APIService that is down. Each has a cluster of its own, since no namespace can be
//! deleted there meanwhile.
//!
//! The APIServices name a Service that does not exist, so the API server dials nothing.

use super::*;

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const METRICS: &str = "metrics.k8s.io";

fn broken_api_service(group: &str) -> Value {
    json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": format!("v1.{group}")},
        "spec": {
            "group": group,
            "version": "v1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": true,
            "service": {"namespace": "default", "name": "missing"},
        },
    })
}

fn await_unavailable(cluster: &Cluster, group: &str) {
    eventually(
        || cluster.get(&format!("{API_SERVICES}/v1.{group}")),
        |service| service["status"]["conditions"][0]["status"] == "False",
    );
}

/// Hands the group of a CRD to a server that is down. The CRD's objects are then out of reach.
fn take_down(cluster: &Cluster, group: &str) {
    let mut change = broken_api_service(group);
    change["metadata"]["labels"] = json!({"kube-aggregator.kubernetes.io/automanaged": null});
    cluster.request("PATCH", &format!("{API_SERVICES}/v1.{group}"), &change);
    await_unavailable(cluster, group);
}

/// Undoes [`take_down`]. Kubernetes then registers the CRD's group again.
fn bring_back(cluster: &Cluster, group: &str) {
    cluster.request(
        "DELETE",
        &format!("{API_SERVICES}/v1.{group}"),
        &Value::Null,
    );
}

/// A ConfigMap with all that the chart sees in `.Capabilities.APIVersions`.
const CAPABILITIES_TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  apis: {{ .Capabilities.APIVersions | sortAlpha | join " " }}
"#;

/// Installs a chart with Helm 3 and with towline, and checks that both show it the same APIs.
fn compare_capabilities(hub: &Hub, site: &Site, proxy: &ApiProxy, name: &str) -> String {
    let profile = push_template(hub, site, name, "1.0.0", CAPABILITIES_TEMPLATE);
    apply_and_wait(hub, &profile);

    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("chart.tgz");
    let files = [("templates/all.yaml", CAPABILITIES_TEMPLATE.as_bytes())];
    std::fs::write(&archive, chart(name, "1.0.0", &files)).unwrap();
    let mut helm = site.cluster.command("helm3", &site.namespace);
    helm.args(["install", &format!("{name}-by-helm")])
        .arg(archive)
        .env("KUBECONFIG", proxy.kubeconfig.path())
        .env("KUBECACHEDIR", folder.path());
    run(&mut helm, b"").ok();

    let seen = data(site, &format!("configmaps/{name}"));
    assert_eq!(seen, data(site, &format!("configmaps/{name}-by-helm")));
    seen["apis"].as_str().unwrap().to_owned()
}

#[test]
fn an_unrelated_api_service_that_is_down_or_hangs_blocks_nothing() {
    let (cluster, _control_plane) = Cluster::start_private();
    cluster.request("POST", API_SERVICES, &broken_api_service(METRICS));
    await_unavailable(cluster, METRICS);
    let hub = Hub::start(&[]);
    let site = Site {
        cluster,
        ..Site::for_hub(&hub)
    };
    let proxy = ApiProxy::in_front_of(cluster);
    let mut command = site.agent_command_with_kubeconfig(&hub.url(), proxy.kubeconfig.path());
    let agent = Daemon::start(&mut command);

    // Charts see the APIs that Helm shows them, with aggregated discovery and without it.
    let apis = compare_capabilities(&hub, &site, &proxy, "new");
    assert_contains(apis, "apps/v1/Deployment");
    proxy.hide_aggregated_discovery();
    let apis = compare_capabilities(&hub, &site, &proxy, "old");
    assert_contains(&apis, "apps/v1/Deployment");
    assert_contains(&apis, " metrics.k8s.io/v1 ");

    // From here on the API hangs. A claim of someone else's has an owner of one of its kinds.
    proxy.hold_requests(Some("/apis/metrics.k8s.io/"));
    let mut claim: Value = serde_json::from_str(&volume_claim("theirs")).unwrap();
    claim["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "metrics.k8s.io/v1", "kind": "Store", "name": "a", "uid": "1"},
    ]);
    create(&site, "persistentvolumeclaims", &claim);

    // A release is installed, is upgraded and pruned, and has its drift repaired.
    let extra_namespace = format!("{}-extra", site.namespace);
    let profile_with = |extra: &[String]| {
        let mut profile = with_drift_repair(web_profile(&site, json!({"extra": extra})));
        profile["metadata"]["annotations"] = json!({"towline.dev/delete-data": "true"});
        profile
    };
    let extra = [
        namespace_manifest(&extra_namespace),
        config_map("dropped", &json!({})),
    ];
    apply_and_wait(&hub, &profile_with(&extra));
    apply_and_wait(&hub, &profile_with(&extra[..1]));
    assert!(!exists(&site, "configmaps/dropped"));
    let config_uid = uid(&site, "configmaps/web");
    delete(&site, "configmaps/web");
    await_recreated(&site, "configmaps/web", &config_uid);

    // The uninstall ends although Kubernetes cannot finish deleting the Namespace.
    delete_and_wait(&hub, "web");
    let namespace = cluster.get(&format!("/api/v1/namespaces/{extra_namespace}"));
    assert_eq!(namespace["status"]["phase"], "Terminating");
    assert!(is_alive(&site.get("persistentvolumeclaims/theirs")));
    assert_no_attempt_failed(&agent);
}

#[test]
fn objects_behind_an_api_service_that_is_down_are_never_taken_as_deleted() {
    let (cluster, _control_plane) = Cluster::start_private();
    let (hub, site, agent) = start_hub_and_agent_on(cluster);
    let group = api_group(&site);
    cluster.create_crd(&format!("{group}/v1"), "Widget");
    let widget = custom_resource(&site, "Widget", json!({"name": "one"}));
    let widget_path = custom_resource_path(&site, "widgets/one");
    let profile = web_profile(&site, json!({"extra": [widget]}));
    let short_timeout = json!({"timeout": "3s"});
    apply_and_wait(
        &hub,
        &with_drift_repair(with_options(profile, &short_timeout)),
    );

    // An agent that starts during the outage does not know the object's health, and still repairs
    // the release's other objects.
    agent.stop();
    take_down(cluster, &group);
    let agent = site.start_agent(&hub.url());
    let outage = format!("until the APIService v1.{group} works again");
    assert_eq!(hub.await_message("web", &outage)["health"], "Unknown");
    let config_uid = uid(&site, "configmaps/web");
    delete(&site, "configmaps/web");
    await_recreated(&site, "configmaps/web", &config_uid);

    // It watches the object again once the API is back.
    bring_back(cluster, &group);
    hub.wait("profile/web", "healthy");

    // An uninstall fails for as long as the API is down, and then deletes the object.
    agent.stop();
    take_down(cluster, &group);
    let _agent = site.start_agent(&hub.url());
    hub.run("delete profile web").ok();
    assert_contains(hub.await_state("web", "Failed"), &outage);
    bring_back(cluster, &group);
    hub.wait("profile/web", "deleted");
    assert!(cluster.get(&widget_path).is_null());

    // A release brings an APIService of its own that never comes up, and an object of its kind.
    let own_group = format!("own.{group}");
    let gadget = json!({
        "apiVersion": format!("{own_group}/v1"),
        "kind": "Gadget",
        "metadata": {"name": "a"},
    });
    let profile_with = |replicas| {
        let extra = [
            broken_api_service(&own_group).to_string(),
            gadget.to_string(),
        ];
        let profile = web_profile(&site, json!({"extra": extra, "replicas": replicas}));
        with_options(profile, &short_timeout)
    };
    hub.apply(&profile_with(1));
    hub.await_message("web", "waiting for an APIService: Gadget a cannot use");

    // An upgrade still reaches its workload, and an uninstall says what it could not delete.
    hub.apply(&profile_with(2));
    eventually_eq(|| web_replicas(&site), 2);
    delete_and_wait(&hub, "web");
    assert!(
        cluster
            .get(&format!("{API_SERVICES}/v1.{own_group}"))
            .is_null()
    );
    eventually_contains(
        || hub.run("get events").ok(),
        "Gadget a (its APIService was down)",
    );
}
