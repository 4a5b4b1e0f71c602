//! `connect`, with the real kubectl and helm on a real API server. `nodes` has what needs a kubelet.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn connect(config: &Path, line: &str) -> Command {
    let mut command = towline(["connect", "edge", "--"]);
    command.args(line.split(' ')).env("TOWLINE_CONFIG", config);
    command
}

fn open_site(hub: &Hub, url: &str) -> (Site, Daemon) {
    let site = Site::of(hub);
    let agent = Daemon::start(site.command(url).arg("--allow-tunnel"));
    hub.push(&app("1.0.0"));
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    let binding = json!({
        "metadata": {"name": "tunnel"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "towline:admins"}],
    });
    site.cluster.request(
        "POST",
        &format!(
            "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings",
            site.namespace
        ),
        &binding,
    );
    (site, agent)
}

fn whoami(config: &Path, flags: &str) -> Value {
    let answer = run(
        &mut connect(config, &format!("kubectl auth whoami -o json{flags}")),
        b"",
    )
    .ok();
    serde_json::from_str::<Value>(&answer).unwrap()["status"]["userInfo"].take()
}

#[test]
fn a_tunnel_needs_the_sites_consent_and_its_rbac_decides() {
    let hub = Hub::start(&[]);
    let (site, agent) = open_site(&hub, &hub.url());
    let admin = hub.config();
    let viewer = hub.folder.path().join("vera.yaml");
    let namespace = &site.namespace;
    std::fs::write(&viewer, hub.run("operator create vera --role viewer").ok()).unwrap();
    let through = |config: &Path, line: &str| {
        run(&mut connect(config, &format!("{line} -n {namespace}")), b"")
    };

    eventually(
        || through(&admin, "kubectl get deployments -o name").stdout,
        |names| names.contains("deployment.apps/web"),
    );
    assert_eq!(through(&admin, "helm list --short").ok(), "web\n");
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"text": "0123456789".repeat(90_000)}});
    run(
        &mut connect(&admin, &format!("kubectl create -n {namespace} -f -")),
        large.to_string().as_bytes(),
    )
    .ok();
    assert_eq!(
        through(
            &admin,
            "kubectl get configmap large -o jsonpath={.data.text}"
        )
        .ok()
        .len(),
        900_000
    );
    through(&viewer, "kubectl get secrets").fails(1, "User \"towline:vera\" cannot list");
    let expected =
        json!({"username": "towline:vera", "groups": ["towline:viewers", "system:authenticated"]});
    assert_eq!(
        whoami(
            &viewer,
            " --as=root --as-group=system:masters --token=stolen"
        ),
        expected
    );
    assert_eq!(
        run(connect(&admin, "sh -c").arg("exit 7"), b"").code,
        Some(7)
    );
    assert_eq!(
        hub.items("audit vera")[0]["spec"],
        json!({"operator": "vera", "action": "connect", "subject": "cluster/edge"})
    );

    // Another user of the machine has the port, and not the key.
    let stranger = "server=$(kubectl config view -o jsonpath={..server}); KUBECONFIG=/dev/null kubectl get --raw /version -s $server --insecure-skip-tls-verify --token=x";
    assert_eq!(
        run(connect(&admin, "sh -c").arg(stranger), b"").code,
        Some(1)
    );

    agent.stop();
    hub.await_cluster("edge", |status| status["connected"] == false);
    through(&admin, "kubectl get pods").fails(1, "the cluster edge is not connected");
    let _agent = site.start(&hub.url());
    hub.wait("cluster/edge", "connected");
    through(&admin, "kubectl get pods").fails(1, "its agent needs --allow-tunnel");
}

#[test]
fn a_watch_crosses_replicas_outlasts_a_stalled_tunnel_and_ends_with_its_operator() {
    let postgres = Postgres::start();
    let first = Hub::start(&["--database-url", &postgres.url()]);
    let second = first.replica();
    let (site, _agent) = open_site(&first, &second.url());
    let config = first.folder.path().join("ada.yaml");
    let namespace = &site.namespace;
    std::fs::write(&config, first.run("operator create ada --role admin").ok()).unwrap();
    let create = |name: &str, text: String| {
        site.cluster.request(
            "POST",
            &site.path("configmaps"),
            &json!({"metadata": {"name": name}, "data": {"text": text}}),
        )
    };
    let may_list = || {
        run(
            &mut connect(&config, &format!("kubectl get configmaps -n {namespace}")),
            b"",
        )
        .code
    };
    eventually(may_list, |code| *code == Some(0));

    let mut watch = Daemon::start(connect(&config, "sh -c").arg(format!(
        "exec kubectl get configmaps -n {namespace} -w -o name >&2"
    )));
    create("one", String::new());
    watch.await_log("configmap/one");
    // Nothing reads this one's output past the first line.
    let stall = format!(
        "kubectl get --raw '{}?watch=1' | (head -c 1 >&2; echo stalled >&2; while kill -0 $PPID; do sleep 1; done)",
        site.path("configmaps")
    );
    let stalled = Daemon::start(connect(&config, "sh -c").arg(stall));
    stalled.await_log("stalled");
    (0..20).for_each(|index| _ = create(&format!("large-{index}"), "x".repeat(1_000_000)));
    watch.await_log("configmap/large-19");
    first.apply(&site.app("web", "1.0.0", &json!({"replicas": 2})));
    first.wait("profile/web", "healthy");
    assert_eq!(first.count_events("Disconnected"), 0);

    first.run("operator revoke ada").ok();
    watch.await_exit();
}
