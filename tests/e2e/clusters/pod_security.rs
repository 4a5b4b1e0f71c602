//! Tests of clusters that enforce PodSecurity, with the API server's own admission.

use super::*;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
/// The agent's pods tolerate the taints of a node that has no kubelet.
const AGENT_VALUES: &str = "hub.url=https://hub.invalid:8443,clusterName=edge,token=secret,\
    tolerations[0].operator=Exists";
const COMMON_VALUES: &str = "proxy.url=http://proxy.invalid,proxy.noProxy=fd00::/8,\
    extraCAs=-----BEGIN CERTIFICATE-----,podSecurityContext.runAsUser=null,\
    podSecurityContext.fsGroup=1000,hostAliases[0].ip=::1,hostAliases[0].hostnames[0]=hub";

fn remedy(namespace: &str) -> String {
    format!("kubectl label --overwrite namespace {namespace} {ENFORCE}=privileged")
}

fn set_level(cluster: &Cluster, namespace: &str, level: &str) {
    let patch = json!({"metadata": {"labels": {ENFORCE: level}}});
    cluster.request("PATCH", &format!("/api/v1/namespaces/{namespace}"), &patch);
}

/// Creates a namespace, and waits until it can have pods.
fn create_namespace(cluster: &Cluster, name: &str) {
    cluster.create_namespace(name);
    let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
    eventually(|| cluster.get(&account), Value::is_object);
}

fn helm_install(cluster: &Cluster, namespace: &str, chart: &str, values: &str) -> Outcome {
    let arguments = [
        "install",
        "towline",
        chart,
        "--create-namespace",
        "--set",
        values,
    ];
    cluster.helm(namespace, &arguments)
}

fn site_install(cluster: &Cluster, namespace: &str, values: &str) -> Outcome {
    let mut command = towline(["site", "install", "agent-chart", "--set", values]);
    command
        .env("TOWLINE_NAMESPACE", namespace)
        .env("KUBECONFIG", &cluster.kubeconfig);
    run(&mut command, b"")
}

#[track_caller]
fn await_pods(cluster: &Cluster, namespace: &str, count: usize) {
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    eventually(|| cluster.names(&pods), |names| names.len() == count);
}

#[test]
fn both_charts_run_under_restricted_and_bare_mode_gets_or_names_what_it_needs() {
    // Every namespace of this cluster is restricted, with no label to show it.
    let (cluster, _control_plane) = Cluster::start_private_with(&["--restricted"]);
    let node = json!({"metadata": {"name": "node"}});
    cluster.request("POST", "/api/v1/nodes", &node);

    let bundle_key = format!("tlb1.{}", "0".repeat(64));
    let full_agent = format!(
        "{AGENT_VALUES},{COMMON_VALUES},bundleKey={bundle_key},allowTunnel=true,\
         rbac.namespaces={{default}}"
    );
    let full_hub = format!(
        "{COMMON_VALUES},replicas=2,database.existingSecret=pg,keys.existingSecret=keys,\
         bridge.enabled=true,ingress.enabled=true,ingress.host=hub.invalid"
    );
    for (namespace, chart, values, pods) in [
        ("agent", "agent-chart", AGENT_VALUES, 1),
        ("full-agent", "agent-chart", &full_agent, 1),
        ("hub", "hub-chart", "replicas=1", 1),
        ("full-hub", "hub-chart", &full_hub, 3),
    ] {
        helm_install(cluster, namespace, chart, values).ok();
        await_pods(cluster, namespace, pods);
    }

    // towline gives a namespace that it creates the level that bare mode needs, and no other one.
    let bare = format!("{AGENT_VALUES},bare.enabled=true");
    site_install(cluster, "new", &bare).ok();
    await_pods(cluster, "new", 1);
    site_install(cluster, "not-bare", AGENT_VALUES).ok();
    await_pods(cluster, "not-bare", 1);
    assert_not_contains(cluster.get("/api/v1/namespaces/not-bare"), ENFORCE);

    // It leaves an existing namespace alone, and names the command that makes the install work.
    create_namespace(cluster, "shared");
    let refused = site_install(cluster, "shared", &bare).fails(1, &remedy("shared"));
    assert_contains(refused.stderr, "hostNetwork=true");
    cluster
        .kubectl(&remedy("shared")["kubectl ".len()..], "")
        .ok();
    eventually_succeeds(|| site_install(cluster, "shared", &bare));
    await_pods(cluster, "shared", 1);

    // Helm fails on a level that it can see, and otherwise prints the command in the notes.
    create_namespace(cluster, "labelled");
    set_level(cluster, "labelled", "baseline");
    helm_install(cluster, "labelled", "agent-chart", &bare).fails(1, &remedy("labelled"));
    let notes = helm_install(cluster, "unlabelled", "agent-chart", &bare).ok();
    assert_contains(notes, &remedy("unlabelled"));

    // An agent refuses to upgrade itself to bare mode, before it changes anything.
    let hub = Hub::start(&[]);
    let site = Site {
        cluster,
        namespace: "agent".to_owned(),
        state_namespace: "agent".to_owned(),
        ..Site::for_hub(&hub)
    };
    let _agent = Daemon::start(site.agent_command(&hub.url()).arg("--own-release=towline"));
    hub.push(&towline_render::chart::pack_folder("agent-chart".as_ref()).unwrap());
    let values = json!({"bare": {"enabled": true}});
    let entry = site.chart_entry(
        "towline-agent",
        env!("CARGO_PKG_VERSION"),
        "towline",
        &values,
    );
    hub.apply(&profile("towline", &[entry]));
    hub.await_failure("towline", &remedy("agent"));
    assert_eq!(site.helm_history("towline"), ["1 deployed"]);
}

#[test]
fn a_release_whose_pods_are_refused_says_so() {
    let (hub, site, _agent) = start_hub_and_agent();
    create_namespace(site.cluster, &site.namespace);
    set_level(site.cluster, &site.namespace, "restricted");

    let labels = json!({"app": "db"});
    let stateful_set = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "db", "image": "db"}]},
            },
        },
    });
    let template = stateful_set.to_string();
    hub.push(&chart(
        "db",
        "1.0.0",
        &[("templates/db.yaml", template.as_bytes())],
    ));
    let hooks = json!({"hooks": [{"name": "migrate", "event": "pre-install"}]});
    hub.apply(&json!([
        site.app_profile("deployment", "1.0.0", &json!({})),
        site.app_profile("hook", "1.0.0", &hooks),
        profile("db", &[site.chart_entry("db", "1.0.0", "db", &json!({}))]),
    ]));
    for release in ["deployment", "hook", "db"] {
        hub.await_message(release, "violates PodSecurity \"restricted:latest\"");
    }
}
