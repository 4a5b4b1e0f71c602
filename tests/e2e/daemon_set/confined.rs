//! Tests an agent that has only the rights that agent-chart grants with `rbac.namespaces`.

use kube::config::Kubeconfig;
use tempfile::NamedTempFile;

use super::*;

/// Installs agent-chart with rights in the namespace of the site's releases alone. Returns a
/// kubeconfig for the chart's service account. The chart's own pods never really run.
fn confined_kubeconfig(site: &Site) -> NamedTempFile {
    let cluster = site.cluster;
    let values = format!(
        "hub.url=unused:1,clusterName=edge,token=unused,rbac.namespaces={{{}}}",
        site.namespace
    );
    let install = [
        "install",
        "towline",
        "agent-chart",
        "--create-namespace",
        "--set",
        &values,
    ];
    cluster.helm(&site.state_namespace, &install).ok();

    let mut kubectl = cluster.command("kubectl", &site.state_namespace);
    let token = run(kubectl.args(["create", "token", "towline"]), b"").ok();

    let admin_config = Kubeconfig::read_from(&cluster.kubeconfig).unwrap();
    let mut config = serde_json::to_value(admin_config).unwrap();
    config["users"][0]["user"] = json!({"token": token.trim()});
    let file = NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &config).unwrap();
    file
}

#[test]
fn an_agent_without_cluster_wide_rights_works_in_its_namespaces_and_names_what_it_lacks() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let namespace = json!({"metadata": {"name": site.namespace}});
    site.cluster
        .request("POST", "/api/v1/namespaces", &namespace);
    let kubeconfig = confined_kubeconfig(&site);
    let mut command = site.agent_command_with_kubeconfig(&hub.url(), kubeconfig.path());
    let _agent = Daemon::start(command.env("TOWLINE_ONLY_NAMESPACE", &site.namespace));

    // It may not read this class, and must still learn that the claim only waits for a consumer.
    let class = json!({
        "metadata": {"name": site.namespace},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    site.cluster
        .request("POST", "/apis/storage.k8s.io/v1/storageclasses", &class);
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "late"},
        "spec": {
            "storageClassName": site.namespace,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    });

    // In its namespace the agent installs a release, runs its hook, and repairs its drift.
    let values = json!({
        "hooks": [{"name": "prepare", "event": "pre-install"}],
        "extra": [claim.to_string()],
    });
    let mut web = site.app_profile("web", "1.0.0", &values);
    web["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    hub.apply(&web);
    hub.wait("profile/web", "healthy");
    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    eventually(|| site.get("configmaps/web"), Value::is_object);

    // A release in another namespace is blocked, and its message names the value to change.
    let mut elsewhere = site.app_profile("elsewhere", "1.0.0", &json!({}));
    elsewhere["spec"]["helmCharts"][0]["releaseNamespace"] = "default".into();
    hub.apply(&elsewhere);
    assert_contains(
        hub.await_state("elsewhere", "Blocked"),
        "namespace default; add it to rbac.namespaces",
    );

    // A release with a cluster-scoped object fails before any of its objects is created.
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": unique_name("wide")},
    });
    hub.apply(&site.app_profile("wide", "1.0.0", &json!({"extra": [role.to_string()]})));
    assert_contains(hub.await_state("wide", "Failed"), "is forbidden");
    assert!(site.get("configmaps/wide").is_null());

    // All three can be removed.
    hub.run("delete profile web elsewhere wide").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert!(site.get("deployments/web").is_null());
}
