//! agent-chart.

use std::process::Command;

use super::*;

fn reach_a_pod_through_the_hub(nodes: &rig::Nodes, hub: &Hub) {
    nodes.kubectl(
        "apps",
        "create rolebinding tunnel --clusterrole=admin --group=towline:admins",
    );
    let kubectl = |line: &str| {
        let mut command = towline(["connect", "edge", "--", "kubectl", "-n", "apps"]);
        command
            .args(line.split(' '))
            .env("TOWLINE_CONFIG", hub.config());
        command
    };
    eventually(
        || run(&mut kubectl("get pods"), b"").code,
        |code| *code == Some(0),
    );
    Daemon::start(&mut kubectl("logs -f deployment/busy")).await_log("+k3s1");
    // The second is the older protocol, SPDY. The exit code comes last, and races with the end of the connection.
    for websockets in ["true", "false"].repeat(5) {
        let mut exec = kubectl("exec -i deployment/busy -- sh -c");
        exec.arg("tr a-z A-Z; exit 3")
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets);
        assert_eq!(
            run(&mut exec, b"hello").fails(3, "exit code 3").stdout,
            "HELLO"
        );
    }
    let serve = "mkdir -p /tmp/www && echo served >/tmp/www/page && httpd -p 8080 -h /tmp/www";
    run(kubectl("exec deployment/busy -- sh -c").arg(serve), b"").ok();
    let forward = Daemon::start(&mut kubectl(
        "port-forward --address 127.0.0.1 deployment/busy 18080:8080",
    ));
    forward.await_log("Forwarding from");
    let mut socket = std::net::TcpStream::connect("127.0.0.1:18080").unwrap();
    std::io::Write::write_all(&mut socket, b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    assert_contains(std::io::read_to_string(socket).unwrap(), "served");
    forward.signal(rustix::process::Signal::TERM);
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn two_nodes_run_a_profile_upgrade_their_agent_and_lose_the_leader() {
    on_nodes(
        2,
        &[("CONTROLLER_ARGS", "--node-monitor-grace-period=30s")],
        |nodes| {
            let mut hub = nodes.hub(&["--advertise=hub.example:8443"]);
            let hint = hub.run("token create --label env=fv --cluster edge").stderr;
            let restricted = json!({"metadata": {"name": HOME, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
            nodes
                .cluster
                .request("POST", "/api/v1/namespaces", &restricted);
            hub.process = None;
            let install = format!(
                "{} --set {IMAGE},allowTunnel=true --wait",
                hint.lines().last().unwrap()
            );
            run(Command::new("sh").args(["-c", &install]), b"").ok();
            nodes.await_agents(&["v1", "v1"]);
            hub.restart();
            hub.wait("cluster/edge", "connected");

            hub.apply(&busy(
                &json!({"hook": "echo the disk is $((99 + 1))% full; exit 3"}),
            ));
            await_message(&hub, "busy", &["exit code 3", "the disk is 100% full"]);
            converge(&hub, &busy(&json!({})));
            assert_contains(nodes.kubectl("apps", "logs job/busy-hook"), "prepared");
            assert_contains(nodes.kubectl("apps", "logs deployment/busy"), "+k3s1");
            reach_a_pod_through_the_hub(nodes, &hub);
            hub.apply(&busy(&json!({"image": "localhost/busybox:missing"})));
            assert_eq!(
                await_message(&hub, "busy", &["ImagePullBackOff"])["health"],
                "Degraded"
            );
            converge(&hub, &busy(&json!({})));

            // It names neither the hub nor the cluster nor the registry.
            converge(&hub, &agent_profile(&json!({"image": {"tag": "v2"}}), "2m"));
            let pods = nodes.await_agents(&["v2", "v2"]);
            assert_eq!(
                nodes.cluster.helm_history(HOME, "towline"),
                ["1 superseded", "2 deployed"]
            );
            let leader = hub.get("cluster edge")["status"]["agent"]["instance"].clone();
            assert_contains(
                nodes.kubectl(HOME, &format!("logs {}", leader.as_str().unwrap())),
                "applied towline-agent",
            );
            assert_contains(
                nodes.kubectl(HOME, "exec daemonset/towline -- towline status"),
                "connected to https://hub.example:8443",
            );

            let lost = nodes
                .agents()
                .into_iter()
                .find(|pod| pod["metadata"]["name"] == leader)
                .unwrap();
            nodes.kill(lost["spec"]["nodeName"].as_str().unwrap());
            let successor = pods.iter().find(|pod| leader != **pod).unwrap();
            hub.await_cluster("edge", |status| {
                status["agent"]["instance"] == *successor && status["connected"] == true
            });
            // A node that is off does not hold up an upgrade, and what the profile no longer sets goes back to the site's value.
            hub.apply(&agent_profile(&json!({}), "2m"));
            hub.wait("profile/towline", "applied");
            let is_ready =
                |pod: &&Value| towline_model::health::Condition::holding(pod, "Ready").is_some();
            let ready = Vec::from_iter(
                nodes
                    .agents()
                    .iter()
                    .filter(is_ready)
                    .map(|pod| pod["spec"]["containers"][0]["image"].clone()),
            );
            assert_eq!(ready, ["localhost/towline:v1"]);
            assert_eq!(
                (
                    hub.count_events("Enrolled"),
                    hub.count_events("CloneRefused")
                ),
                (1, 0)
            );

            hub.run("delete profile towline").ok();
            hub.wait("profile/towline", "deleted");
            assert_contains(
                hub.run("get events").ok(),
                "left running, since it is the agent itself",
            );
            nodes.cluster.helm(HOME, &["uninstall", "towline"]).ok();
            hub.await_cluster("edge", |status| status["connected"] == false);
            assert_eq!(
                nodes.cluster.helm_history("apps", "busy").last().unwrap(),
                "3 deployed"
            );
            assert_eq!(
                nodes.kubectl("apps", "get deployments -o name"),
                "deployment.apps/busy\n"
            );
        },
    );
}

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn a_bare_node_gets_its_network_and_survives_bad_versions_of_its_agent() {
    on_nodes(
        1,
        &[("NO_CNI", "node1"), ("NO_KUBE_PROXY", "node1")],
        |nodes| {
            let hub = nodes.hub(&[]);
            let mut example = std::fs::read_to_string("examples/k3s/towline.yaml").unwrap();
            for (placeholder, value) in [
                ("hub.example.com", PLANE),
                ("127.0.0.1", PLANE),
                ("6444", "6443"),
                ("shop-17", "edge"),
                ("TOKEN", &hub.token("--label env=fv")),
                (
                    concat!("image: towline:", env!("CARGO_PKG_VERSION")),
                    "image: localhost/towline:v1",
                ),
                (
                    "{repository: towline}",
                    "{repository: localhost/towline, tag: v1}",
                ),
            ] {
                assert_contains(&example, placeholder);
                example = example.replace(placeholder, value);
            }
            nodes.apply(&example);
            hub.wait("cluster/edge", "connected");
            assert_contains(nodes.kubectl(HOME, "get nodes"), "NotReady");
            let config =
                std::fs::read_to_string(nodes.folder.join("node1/10-bridge.conflist")).unwrap();
            converge(
                &hub,
                &release(
                    "cni",
                    "1.0.0",
                    "cni",
                    "kube-system",
                    &json!({"config": config}),
                ),
            );
            converge(&hub, &busy(&json!({})));

            let original = nodes.await_agents(&["v1"]);
            hub.apply(&agent_profile(
                &json!({"nodeSelector": {"no": "such-node"}}),
                "15s",
            ));
            await_message(&hub, "towline", &["no node fits"]);
            for (values, cause) in [
                (json!({"image": {"tag": "missing"}}), "ImagePullBackOff"),
                (
                    json!({"lease": {"interval": "2h"}}),
                    "it must be at most 1h",
                ),
                (
                    json!({"image": {"tag": "v2"}, "hub": {"url": format!("{PLANE}:9")}}),
                    "Connection refused",
                ),
            ] {
                hub.apply(&agent_profile(&values, "15s"));
                await_message(&hub, "towline", &["was rolled back", cause]);
                assert_eq!(nodes.await_agents(&["v1"]), original);
            }
            hub.apply(&agent_profile(&json!({"image": {"tag": "absent"}}), "1h"));
            await_message(
                &hub,
                "towline",
                &["waiting for the new agent", "ImagePullBackOff"],
            );
            hub.run("delete profile towline").ok();
            hub.wait("profile/towline", "deleted");
            assert_eq!(nodes.await_agents(&["v1"]), original);
            assert_eq!(hub.count_events("Disconnected"), 0);

            converge(&hub, &agent_profile(&json!({"image": {"tag": "v2"}}), "2m"));
            let upgraded = nodes.await_agents(&["v2"]);
            // What k3s does at each start, if the Job has gone meanwhile.
            nodes.kubectl(HOME, "delete job towline-install --cascade=foreground");
            nodes.apply(&example);
            nodes.kubectl(
                HOME,
                "wait job/towline-install --for=condition=Complete --timeout=150s",
            );
            assert_contains(
                nodes.kubectl(HOME, "logs job/towline-install"),
                "was left alone",
            );
            assert_eq!(nodes.await_agents(&["v2"]), upgraded);

            // The site changes a value of its own, and that outlasts the profile's next change.
            nodes
                .cluster
                .helm(
                    HOME,
                    &[
                        "upgrade",
                        "towline",
                        "agent-chart",
                        "--reuse-values",
                        "--set=podLabels.site=mine",
                    ],
                )
                .ok();
            converge(
                &hub,
                &agent_profile(&json!({"log": {"format": "json"}}), "2m"),
            );
            nodes.await_agents(&["v1"]);
            assert_eq!(nodes.agents()[0]["metadata"]["labels"]["site"], "mine");
        },
    );
}
