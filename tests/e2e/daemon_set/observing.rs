//! Tests of what the agent shows about itself: probes, metrics, logs and `towline status`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use super::*;

/// Returns the whole response with its status line, or an empty string if nothing answers.
fn http_get(address: SocketAddr, path: &str) -> String {
    let mut response = String::new();
    _ = TcpStream::connect(address).and_then(|mut stream| {
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut response)
    });
    response
}

#[test]
fn readiness_needs_the_api_server_and_not_the_hub() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let metrics_address = unique_address();
    let probe_socket = unique_name("towline-probe");
    let probe = |endpoint| {
        let mut command = towline(["probe", endpoint]);
        run(command.env("TOWLINE_PROBE_SOCKET", &probe_socket), b"")
    };

    // The agent reaches neither the API server nor a hub. Its metrics port is taken, as it is by
    // the old pod during an update on the host's network.
    let (api_proxy, kubeconfig) = site.cluster.behind_proxy();
    api_proxy.hang();
    let old_pod = TcpListener::bind(metrics_address).unwrap();
    let unreachable_hub = unique_address().to_string();
    let mut command = site.agent_command_with_kubeconfig(&unreachable_hub, kubeconfig.path());
    command
        .args(["--metrics-listen", &metrics_address.to_string()])
        .args(["--probe-socket", &probe_socket]);
    let agent = Daemon::start(&mut command);

    // `towline probe` finds it alive but not ready. HTTP says the same once the port is free.
    agent.await_log("is in use");
    eventually(|| probe("healthz"), |outcome| outcome.code == Some(0));
    probe("readyz").fails(1, "it has not reached the API server");
    drop(old_pod);
    eventually(
        || http_get(metrics_address, "/readyz"),
        |response| response.contains(" 503 "),
    );

    // The API server alone makes it ready.
    api_proxy.reset();
    eventually(
        || http_get(metrics_address, "/readyz"),
        |response| response.contains(" 200 "),
    );
    probe("readyz").ok();

    // Its status says why it has no link.
    let status = site.await_status(|status| {
        status["link"]["problem"]
            .as_str()
            .is_some_and(|problem| problem.contains("refused"))
    });
    assert_eq!(status["link"]["connected"], false);
    assert_eq!(status["agent"]["running"], true);
    assert!(
        !status["link"]["since"].to_string().contains('.'),
        "times are in whole seconds: {status}"
    );

    assert_contains(http_get(metrics_address, "/other"), " 404 ");
}

#[test]
fn only_the_leader_exports_release_metrics_and_every_log_line_is_json() {
    let hub = Hub::start(&["--log-format=json"]);
    let site = Site::for_hub(&hub);
    let leader_address = unique_address();
    let standby_address = unique_address();
    let start_agent = |instance: &str, metrics_address: SocketAddr| {
        let mut command = site.agent_command(&hub.url());
        command
            .arg(format!("--instance={instance}"))
            .arg(format!("--metrics-listen={metrics_address}"))
            .env("TOWLINE_LOG_FORMAT", "json");
        Daemon::start(&mut command)
    };

    let leader = start_agent("pod-0", leader_address);
    let values = json!({"settings": {"password": "hunter2hunter2"}});
    hub.apply(&site.app_profile("web", "1.0.0", &values));
    hub.wait("profile/web", "healthy");
    let standby = start_agent("pod-1", standby_address);
    standby.await_log("standing by");

    // The leader exports the release and its own counters, and no values.
    let leader_metrics = http_get(leader_address, "/metrics");
    let release = format!(r#"release_namespace="{}",release="web""#, site.namespace);
    for sample in [
        &format!(r#"release_status{{{release},profile="web",state="Applied",health="Healthy"}} 1"#),
        &format!("release_drifted{{{release}}} 0"),
        "leader 1",
        "hub_connected 1",
        "api_server_up 1",
        "deployments_total 1",
        "failures_total 0",
    ] {
        assert_contains(&leader_metrics, &format!("\ntowline_agent_{sample}\n"));
    }
    assert!(!leader_metrics.contains("hunter2"));

    // The standby exports no release.
    let standby_metrics = eventually(
        || http_get(standby_address, "/metrics"),
        |metrics| metrics.contains("\ntowline_agent_leader 0\n"),
    );
    assert!(!standby_metrics.contains("release_status"));

    // A third agent has a bad flag, and exits.
    let mut command = site.agent_command(&hub.url());
    command.args(["--log-format=json", "--metrics-listen=nonsense"]);
    let mut misconfigured = Daemon::start(&mut command);
    assert_eq!(misconfigured.await_exit(), Some(1));

    // Every line that the three have logged is JSON, even that fatal error.
    let logs = [hub.log(), leader.log(), misconfigured.log()].concat();
    let lines: Vec<Value> = logs
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let applied = lines
        .iter()
        .find(|line| line["message"] == "applied app 1.0.0")
        .unwrap();
    assert_eq!(applied["level"], "INFO");
    assert_eq!(
        applied["span"]["release"],
        format!("{}/web", site.namespace)
    );
    assert_contains(
        &lines.last().unwrap()["message"],
        "cannot listen on nonsense",
    );
}

#[test]
fn status_shows_the_site_and_gives_health_as_unknown_once_the_agent_is_gone() {
    let mut hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    site.run("status")
        .fails(1, "no agent is running in the namespace");

    // With an agent, the status agrees with the hub.
    let agent = Daemon::start(site.agent_command(&hub.url()).arg("--lease-interval=2s"));
    hub.apply(&site.app_profile("web", "1.0.0", &json!({})));
    let status = site.await_status(|status| status["releases"][0]["health"] == "Healthy");
    let status_at_hub = &hub.get("cluster edge")["status"];
    assert_eq!(status["keyFingerprint"], status_at_hub["keyFingerprint"]);
    assert_eq!(status["assignment"], status_at_hub["assignment"]);

    // Its text form shows the link, and a row for the release.
    let text = site.run("status").ok();
    assert_contains(&text, &format!("connected to {}", hub.url()));
    let words: Vec<_> = text.split_whitespace().collect();
    assert_contains(words.join(" "), "web web 1.0.0 Applied Healthy");

    // Losing the hub does not change the release's health.
    hub.process = None;
    site.await_status(|status| {
        status["link"]["connected"] == false && status["releases"][0]["health"] == "Healthy"
    });

    // Losing the agent does, since nothing watches the release any more.
    drop(agent);
    let status = site.await_status(|status| status["agent"]["running"] == false);
    assert_eq!(status["releases"][0]["health"], "Unknown");
}
