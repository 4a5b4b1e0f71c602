//! `towline connect`, with the real kubectl and Helm on a real API server. The cases that need a
//! kubelet, such as `kubectl exec`, are in `nodes`.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::*;

/// Prepares `towline connect edge -- LINE` for the operator whose config is at `config`.
fn connect(config: &Path, line: &str) -> Command {
    let mut command = towline(["connect", "edge", "--"]);
    command.args(line.split(' ')).env("TOWLINE_CONFIG", config);
    command
}

/// Starts an agent that allows tunnels and dials `url`. The release `web` runs in the site's
/// namespace, where the hub's admins have all rights.
fn site_allowing_tunnels(hub: &Hub, url: &str) -> (Site, Daemon) {
    let site = Site::for_hub(hub);
    let agent = Daemon::start(site.agent_command(url).arg("--allow-tunnel"));
    hub.push(&app_chart("1.0.0"));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));

    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "metadata": {"name": "tunnel"},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": rbac, "kind": "Group", "name": "towline:admins"}],
    });
    let path = format!("/apis/{rbac}/v1/namespaces/{}/rolebindings", site.namespace);
    site.cluster.request("POST", &path, &binding);
    (site, agent)
}

#[test]
fn a_tunnel_needs_allow_tunnel_at_the_site_and_obeys_its_rbac() {
    let hub = Hub::start(&[]);
    let (site, agent) = site_allowing_tunnels(&hub, &hub.url());
    let admin = hub.config();
    let viewer = hub.create_operator("vera", "viewer");
    let namespace = &site.namespace;
    let run_as = |config: &Path, line: &str| {
        run(&mut connect(config, &format!("{line} -n {namespace}")), b"")
    };

    // Once the RoleBinding has taken effect, kubectl and Helm work for the admin.
    eventually_contains(
        || run_as(&admin, "kubectl get deployments -o name").stdout,
        "deployment.apps/web",
    );
    assert_eq!(run_as(&admin, "helm list --short").ok(), "web\n");

    // A large object crosses the tunnel in both directions.
    let large = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "large"},
        "data": {"text": "0123456789".repeat(90_000)},
    });
    let mut create = connect(&admin, &format!("kubectl create -n {namespace} -f -"));
    run(&mut create, large.to_string().as_bytes()).ok();
    let read_back = "kubectl get configmap large -o jsonpath={.data.text}";
    assert_eq!(run_as(&admin, read_back).ok().len(), 900_000);

    // The viewer has no rights at the site, and cannot claim another identity there.
    run_as(&viewer, "kubectl get secrets").fails(1, "User \"towline:vera\" cannot list");
    let whoami = "kubectl auth whoami -o json --as=root --as-group=system:masters --token=stolen";
    assert_eq!(
        run(&mut connect(&viewer, whoami), b"").json()["status"]["userInfo"],
        json!({"username": "towline:vera", "groups": ["towline:viewers", "system:authenticated"]})
    );

    // `connect` passes on its command's exit code, and is audited.
    let exited = run(connect(&admin, "sh -c").arg("exit 7"), b"");
    assert_eq!(exited.code, Some(7));
    assert_eq!(
        hub.items("audit vera")[0]["spec"],
        json!({"operator": "vera", "action": "connect", "subject": "cluster/edge"})
    );

    // Another user of the operator's machine can find the local port, but lacks the key for it.
    let without_key = "server=$(kubectl config view -o jsonpath={..server}); \
        KUBECONFIG=/dev/null kubectl get --raw /version -s $server \
        --insecure-skip-tls-verify --token=x";
    let refused = run(connect(&admin, "sh -c").arg(without_key), b"");
    assert_eq!(refused.code, Some(1));

    // There is no tunnel without an agent, or with one that lacks the flag.
    agent.stop();
    hub.await_disconnected("edge");
    run_as(&admin, "kubectl get pods").fails(1, "the cluster edge is not connected");
    let _agent = site.start_agent(&hub.url());
    hub.wait("cluster/edge", "connected");
    run_as(&admin, "kubectl get pods").fails(1, "its agent needs --allow-tunnel");
}

#[test]
fn a_watch_works_across_replicas_and_beside_a_stalled_tunnel_until_its_operator_is_revoked() {
    // The operator uses the first replica, and the agent uses the second.
    let postgres = Postgres::start();
    let first = Hub::start(&["--database-url", &postgres.url()]);
    let second = first.replica();
    let (site, _agent) = site_allowing_tunnels(&first, &second.url());
    let ada = first.create_operator("ada", "admin");
    let list = format!("kubectl get configmaps -n {}", site.namespace);
    eventually_succeeds(|| run(&mut connect(&ada, &list), b""));

    // A watch through the tunnel sees a new ConfigMap.
    let config_maps = site.path("configmaps");
    let create_config_map = |name: &str, text: &str| {
        let config_map = json!({"metadata": {"name": name}, "data": {"text": text}});
        site.cluster.request("POST", &config_maps, &config_map);
    };
    let watch_script = format!("exec {list} -w -o name >&2");
    let mut watch = Daemon::start(connect(&ada, "sh -c").arg(watch_script));
    create_config_map("one", "");
    watch.await_log("configmap/one");

    // A second watch stops reading after its first byte, and 20 MB of changes pile up behind it.
    let stall_script = format!(
        "kubectl get --raw '{config_maps}?watch=1' | \
         (head -c 1 >&2; echo stalled >&2; while kill -0 $PPID; do sleep 1; done)"
    );
    let stalled = Daemon::start(connect(&ada, "sh -c").arg(stall_script));
    stalled.await_log("stalled");
    for index in 0..20 {
        create_config_map(&format!("large-{index}"), &"x".repeat(1_000_000));
    }

    // That holds up neither the first watch nor the agent's link.
    watch.await_log("configmap/large-19");
    first.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({"replicas": 2})));
    assert_eq!(first.count_events("Disconnected"), 0);

    // Revoking the operator ends its open tunnel.
    first.run("operator revoke ada").ok();
    watch.await_exit();
}
