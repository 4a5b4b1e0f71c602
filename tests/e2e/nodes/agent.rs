//! `agent-chart` on real nodes: installing it, and the agent upgrading itself.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use towline_model::health::Condition;

use super::rig::{CONTROL_PLANE_IP, NodeCluster, TOWLINE_NAMESPACE, image_of, on_nodes};
use super::{IMAGE_VALUES, agent_profile, busy_profile, chart_profile};
use crate::support::*;

/// Waits until the release's message contains all of `parts`, and returns its status.
#[track_caller]
fn await_message_parts(hub: &Hub, release: &str, parts: &[&str]) -> Value {
    hub.await_release(release, |status| {
        let message = status["message"].as_str().unwrap();
        parts.iter().all(|part| message.contains(part))
    })
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn two_nodes_run_a_profile_upgrade_their_agent_and_lose_the_leader() {
    let options = [("CONTROLLER_ARGS", "--node-monitor-grace-period=30s")];
    on_nodes(2, &options, |nodes| {
        let mut hub = nodes.start_hub(&["--advertise=hub.example:8443"]);
        install_agent_while_the_hub_is_down(nodes, &mut hub);
        real_failures_of_pods_are_explained_and_tunnels_work(nodes, &hub);
        the_agent_upgrades_itself_and_survives_the_loss_of_its_leader(nodes, &hub);
        removing_the_agent_leaves_its_releases(nodes, &hub);
    });
}

/// Runs the Helm command that `token create` suggests, in a namespace with the strictest pod
/// security. The pods must become ready without the hub.
fn install_agent_while_the_hub_is_down(nodes: &NodeCluster, hub: &mut Hub) {
    let hint = hub.run("token create --label env=fv --cluster edge").stderr;
    let namespace = json!({
        "metadata": {
            "name": TOWLINE_NAMESPACE,
            "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
        },
    });
    nodes
        .cluster
        .request("POST", "/api/v1/namespaces", &namespace);

    hub.kill();
    let suggested = hint.lines().last().unwrap();
    let install = format!("{suggested} --set {IMAGE_VALUES},allowTunnel=true --wait");
    run(Command::new("sh").args(["-c", &install]), b"").ok();
    nodes.await_agent_pods(&["v1", "v1"]);
    hub.restart();
    hub.wait("cluster/edge", "connected");
}

fn real_failures_of_pods_are_explained_and_tunnels_work(nodes: &NodeCluster, hub: &Hub) {
    // The message has the hook's exit code and its output. The `100` is not in the hook's script,
    // so it can only come from the log.
    let hook = "echo the disk is $((99 + 1))% full; exit 3";
    hub.apply(&busy_profile(&json!({"hook": hook})));
    await_message_parts(hub, "busy", &["exit code 3", "the disk is 100% full"]);

    // With the default values, the hook and the Deployment both run.
    hub.apply_until_healthy(&busy_profile(&json!({})));
    assert_contains(nodes.kubectl("apps", "logs job/busy-hook"), "prepared");
    assert_contains(nodes.kubectl("apps", "logs deployment/busy"), "+k3s1");
    logs_exec_and_port_forward_work_through_the_hub(nodes, hub);

    // An image that cannot be pulled degrades the release until the next change.
    hub.apply(&busy_profile(
        &json!({"image": "localhost/busybox:missing"}),
    ));
    let status = hub.await_message("busy", "ImagePullBackOff");
    assert_eq!(status["health"], "Degraded");
    hub.apply_until_healthy(&busy_profile(&json!({})));
}

fn logs_exec_and_port_forward_work_through_the_hub(nodes: &NodeCluster, hub: &Hub) {
    let bind = "create rolebinding tunnel --clusterrole=admin --group=towline:admins";
    nodes.kubectl("apps", bind);
    let kubectl = |line: &str| hub.command(&format!("connect edge -- kubectl -n apps {line}"));
    eventually_succeeds(|| run(&mut kubectl("get pods"), b""));
    Daemon::start(&mut kubectl("logs -f deployment/busy")).await_log("+k3s1");

    // Without WebSockets, kubectl uses the older protocol SPDY. Each is tried five times, because
    // the exit code comes last and races with the end of the connection.
    for uses_websockets in ["true", "false"].repeat(5) {
        let mut exec = kubectl("exec -i deployment/busy -- sh -c");
        exec.arg("tr a-z A-Z; exit 3")
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", uses_websockets);
        let outcome = run(&mut exec, b"hello").fails(3, "exit code 3");
        assert_eq!(outcome.stdout, "HELLO");
    }

    // A web server in the pod answers on a forwarded port.
    let serve = "mkdir -p /tmp/www && echo served >/tmp/www/page && httpd -p 8080 -h /tmp/www";
    run(kubectl("exec deployment/busy -- sh -c").arg(serve), b"").ok();
    let port_forward = "port-forward --address 127.0.0.1 deployment/busy 18080:8080";
    let forward = Daemon::start(&mut kubectl(port_forward));
    forward.await_log("Forwarding from");
    let mut socket = TcpStream::connect("127.0.0.1:18080").unwrap();
    socket.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    assert_contains(std::io::read_to_string(socket).unwrap(), "served");
    forward.signal(Signal::TERM);
}

fn the_agent_upgrades_itself_and_survives_the_loss_of_its_leader(nodes: &NodeCluster, hub: &Hub) {
    // The profile names neither the hub, the cluster nor the registry, so the upgrade works only if
    // the site's own values are kept.
    hub.apply_until_healthy(&agent_profile(&json!({"image": {"tag": "v2"}}), "2m"));
    let pod_names = nodes.await_agent_pods(&["v2", "v2"]);
    assert_eq!(
        nodes.cluster.helm_history(TOWLINE_NAMESPACE, "towline"),
        ["1 superseded", "2 deployed"]
    );

    // It is a new pod that has completed the upgrade.
    let cluster = hub.get("cluster edge");
    let leader = cluster["status"]["agent"]["instance"].as_str().unwrap();
    let leader_log = nodes.kubectl(TOWLINE_NAMESPACE, &format!("logs {leader}"));
    assert_contains(leader_log, "applied towline-agent");
    let status = nodes.kubectl(
        TOWLINE_NAMESPACE,
        "exec daemonset/towline -- towline status",
    );
    assert_contains(status, "connected to https://hub.example:8443");

    // When the leader's node dies, the other pod takes over.
    let pods = nodes.agent_pods();
    let leader_pod = pods.iter().find(|pod| name_of(pod) == leader).unwrap();
    nodes.kill_node(leader_pod["spec"]["nodeName"].as_str().unwrap());
    let successor = pod_names.iter().find(|name| *name != leader).unwrap();
    hub.await_cluster("edge", |status| {
        status["agent"]["instance"] == *successor && status["connected"] == true
    });

    // The dead node does not hold up an upgrade. The profile no longer sets the tag, which goes
    // back to the site's own value.
    hub.apply(&agent_profile(&json!({}), "2m"));
    hub.wait("profile/towline", "applied");
    let ready_images: Vec<_> = nodes
        .agent_pods()
        .iter()
        .filter(|pod| Condition::find_true(pod, "Ready").is_some())
        .map(image_of)
        .collect();
    assert_eq!(ready_images, ["localhost/towline:v1"]);
    assert_eq!(hub.count_events("Enrolled"), 1);
    assert_eq!(hub.count_events("CloneRefused"), 0);
}

fn removing_the_agent_leaves_its_releases(nodes: &NodeCluster, hub: &Hub) {
    // Deleting its profile does not uninstall the agent.
    hub.run("delete profile towline").ok();
    hub.wait("profile/towline", "deleted");
    assert_contains(
        hub.run("get events").ok(),
        "left running, since it is the agent itself",
    );

    // Helm does uninstall it, and what it had installed stays.
    nodes.helm("uninstall towline");
    hub.await_disconnected("edge");
    let history = nodes.cluster.helm_history("apps", "busy");
    assert_eq!(history.last().unwrap(), "3 deployed");
    let deployments = nodes.kubectl("apps", "get deployments -o name");
    assert_eq!(deployments, "deployment.apps/busy\n");
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn a_node_without_a_cni_gets_one_and_survives_bad_versions_of_its_agent() {
    let options = [("NO_CNI", "node1"), ("NO_KUBE_PROXY", "node1")];
    on_nodes(1, &options, |nodes| {
        // The agent connects although its node is not ready.
        let hub = nodes.start_hub(&[]);
        let k3s_manifest = k3s_example(&hub.create_token("--label env=fv"));
        nodes.apply(&k3s_manifest);
        hub.wait("cluster/edge", "connected");
        assert_contains(nodes.kubectl(TOWLINE_NAMESPACE, "get nodes"), "NotReady");

        // It installs the network plugin, after which ordinary pods can run.
        let config = fs::read_to_string(nodes.folder.join("node1/10-bridge.conflist")).unwrap();
        let values = json!({"config": config});
        hub.apply_until_healthy(&chart_profile(
            "cni",
            "1.0.0",
            "cni",
            "kube-system",
            &values,
        ));
        hub.apply_until_healthy(&busy_profile(&json!({})));

        bad_upgrades_leave_the_old_agent_running(nodes, &hub);
        installing_again_does_not_undo_an_upgrade(nodes, &hub, &k3s_manifest);

        // The site sets a value of its own with Helm, which outlasts the profile's next change.
        nodes.helm("upgrade towline agent-chart --reuse-values --set=podLabels.site=mine");
        hub.apply_until_healthy(&agent_profile(&json!({"log": {"format": "json"}}), "2m"));
        nodes.await_agent_pods(&["v1"]);
        assert_eq!(nodes.agent_pods()[0]["metadata"]["labels"]["site"], "mine");
    });
}

/// Returns the example manifest that installs the agent on k3s, filled in for this cluster.
fn k3s_example(token: &str) -> String {
    let released_image = concat!("image: towline:", env!("CARGO_PKG_VERSION"));
    let local_image_values = "{repository: localhost/towline, tag: v1}";
    let mut manifest = fs::read_to_string("examples/k3s/towline.yaml").unwrap();
    for (placeholder, value) in [
        ("hub.example.com", CONTROL_PLANE_IP),
        ("127.0.0.1", CONTROL_PLANE_IP),
        ("6444", "6443"),
        ("shop-17", "edge"),
        ("TOKEN", token),
        (released_image, "image: localhost/towline:v1"),
        ("{repository: towline}", local_image_values),
    ] {
        assert_contains(&manifest, placeholder);
        manifest = manifest.replace(placeholder, value);
    }
    manifest
}

fn bad_upgrades_leave_the_old_agent_running(nodes: &NodeCluster, hub: &Hub) {
    let original_pods = nodes.await_agent_pods(&["v1"]);

    // An upgrade that would leave no pod at all is refused.
    let on_no_node = json!({"nodeSelector": {"no": "such-node"}});
    hub.apply(&agent_profile(&on_no_node, "15s"));
    hub.await_message("towline", "no node fits");

    // A new pod that cannot be pulled, cannot start or cannot reach the hub is rolled back.
    let missing_image = json!({"image": {"tag": "missing"}});
    let invalid_flag = json!({"lease": {"interval": "2h"}});
    let closed_port = format!("{CONTROL_PLANE_IP}:9");
    let wrong_hub = json!({"image": {"tag": "v2"}, "hub": {"url": closed_port}});
    for (values, cause) in [
        (missing_image, "ImagePullBackOff"),
        (invalid_flag, "it must be at most 1h"),
        (wrong_hub, "Connection refused"),
    ] {
        hub.apply(&agent_profile(&values, "15s"));
        await_message_parts(hub, "towline", &["was rolled back", cause]);
        assert_eq!(nodes.await_agent_pods(&["v1"]), original_pods);
    }

    // Deleting the profile rolls back an upgrade that is still waiting.
    hub.apply(&agent_profile(&json!({"image": {"tag": "absent"}}), "1h"));
    let waiting = ["waiting for the new agent", "ImagePullBackOff"];
    await_message_parts(hub, "towline", &waiting);
    hub.run("delete profile towline").ok();
    hub.wait("profile/towline", "deleted");
    assert_eq!(nodes.await_agent_pods(&["v1"]), original_pods);
    assert_eq!(hub.count_events("Disconnected"), 0);
}

/// k3s applies its manifests at each start, which runs the install Job again if that has gone.
fn installing_again_does_not_undo_an_upgrade(nodes: &NodeCluster, hub: &Hub, k3s_manifest: &str) {
    let kubectl = |line| nodes.kubectl(TOWLINE_NAMESPACE, line);
    hub.apply_until_healthy(&agent_profile(&json!({"image": {"tag": "v2"}}), "2m"));
    let upgraded_pods = nodes.await_agent_pods(&["v2"]);

    kubectl("delete job towline-install --cascade=foreground");
    nodes.apply(k3s_manifest);
    kubectl("wait job/towline-install --for=condition=Complete --timeout=150s");
    assert_contains(kubectl("logs job/towline-install"), "was left alone");
    assert_eq!(nodes.await_agent_pods(&["v2"]), upgraded_pods);
}
