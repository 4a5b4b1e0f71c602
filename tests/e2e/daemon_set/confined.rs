//! An agent with the rights that agent-chart grants in its namespaced mode, and no more.

use kube::config::Kubeconfig;

use super::*;

#[test]
fn an_agent_without_cluster_wide_rights_works_in_its_namespaces_and_names_what_it_lacks() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let cluster = site.cluster;
    let home = &site.state_namespace;
    cluster.request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": site.namespace}}),
    );
    let values = format!(
        "hub.url=unused:1,clusterName=edge,token=unused,rbac.namespaces={{{}}}",
        site.namespace
    );
    cluster
        .helm(
            home,
            &[
                "install",
                "towline",
                "agent-chart",
                "--create-namespace",
                "--set",
                &values,
            ],
        )
        .ok();
    let token = run(
        cluster
            .command("kubectl", home)
            .args(["create", "token", "towline"]),
        b"",
    )
    .ok();
    let mut config =
        serde_json::to_value(Kubeconfig::read_from(&cluster.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"token": token.trim()});
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&kubeconfig, &config).unwrap();
    let _agent = Daemon::start(
        site.command_with(&hub.url(), kubeconfig.path())
            .env("TOWLINE_ONLY_NAMESPACE", &site.namespace),
    );

    let mut web = site.app(
        "web",
        "1.0.0",
        &json!({"hooks": [{"name": "prepare", "event": "pre-install"}]}),
    );
    web["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    hub.apply(&web);
    hub.wait("profile/web", "healthy");
    cluster.request("DELETE", &site.path("configmaps/web"), &Value::Null);
    eventually(|| site.get("configmaps/web"), Value::is_object);

    let mut elsewhere = site.app("elsewhere", "1.0.0", &json!({}));
    elsewhere["spec"]["helmCharts"][0]["releaseNamespace"] = "default".into();
    hub.apply(&elsewhere);
    assert_contains(
        hub.await_state("elsewhere", "Blocked"),
        "namespace default; add it to rbac.namespaces",
    );
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": unique("wide")}});
    hub.apply(&site.app("wide", "1.0.0", &json!({"extra": [role.to_string()]})));
    assert_contains(hub.await_state("wide", "Failed"), "is forbidden");
    assert!(site.get("configmaps/wide").is_null());

    hub.run("delete profile web elsewhere wide").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert!(site.get("deployments/web").is_null());
}
