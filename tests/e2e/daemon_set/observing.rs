//! Probes, metrics, logs and `status`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use super::*;

/// The whole answer, or nothing if there is none.
fn fetch(address: SocketAddr, path: &str) -> String {
    let mut answer = String::new();
    _ = TcpStream::connect(address).and_then(|mut stream| {
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)
    });
    answer
}

#[test]
fn readiness_needs_the_api_server_and_not_the_hub() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let address = own_address();
    let socket = unique("towline-probe");
    let (proxy, kubeconfig) = site.cluster.behind_proxy();
    proxy.hang();
    let old_pod = TcpListener::bind(address).unwrap();
    let mut command = site.command_with(&own_address().to_string(), kubeconfig.path());
    let agent = Daemon::start(command.args([
        "--metrics-listen",
        &address.to_string(),
        "--probe-socket",
        &socket,
    ]));
    let probe = |endpoint| {
        run(
            towline(["probe", endpoint]).env("TOWLINE_PROBE_SOCKET", &socket),
            b"",
        )
    };
    agent.await_log("is in use");
    eventually(|| probe("healthz"), |outcome| outcome.code == Some(0));
    probe("readyz").fails(1, "it has not reached the API server");
    drop(old_pod);
    eventually(
        || fetch(address, "/readyz"),
        |answer| answer.contains(" 503 "),
    );

    proxy.reset();
    eventually(
        || fetch(address, "/readyz"),
        |answer| answer.contains(" 200 "),
    );
    probe("readyz").ok();
    let status = site.await_status(|status| {
        status["link"]["problem"]
            .as_str()
            .is_some_and(|problem| problem.contains("refused"))
    });
    assert_eq!(
        (&status["link"]["connected"], &status["agent"]["running"]),
        (&json!(false), &json!(true))
    );
    assert!(
        !status["link"]["since"].to_string().contains('.'),
        "times are in whole seconds: {status}"
    );
    assert_contains(fetch(address, "/other"), " 404 ");
}

#[test]
fn the_leader_exports_its_releases_and_logs_json() {
    let hub = Hub::start(&["--log-format=json"]);
    let site = Site::of(&hub);
    let addresses = [own_address(), own_address()];
    let start = |at: usize| {
        let flags = [
            format!("--instance=pod-{at}"),
            format!("--metrics-listen={}", addresses[at]),
        ];
        Daemon::start(
            site.command(&hub.url())
                .args(flags)
                .env("TOWLINE_LOG_FORMAT", "json"),
        )
    };
    let leader = start(0);
    hub.apply(&site.app(
        "web",
        "1.0.0",
        &json!({"settings": {"password": "hunter2hunter2"}}),
    ));
    hub.wait("profile/web", "healthy");
    let standby = start(1);
    standby.await_log("standing by");

    let metrics = fetch(addresses[0], "/metrics");
    let release = format!(r#"release_namespace="{}",release="web""#, site.namespace);
    for line in [
        &format!(r#"release_status{{{release},profile="web",state="Applied",health="Healthy"}} 1"#),
        &format!("release_drifted{{{release}}} 0"),
        "leader 1",
        "hub_connected 1",
        "api_server_up 1",
        "deployments_total 1",
        "failures_total 0",
    ] {
        assert_contains(&metrics, &format!("\ntowline_agent_{line}\n"));
    }
    let idle = eventually(
        || fetch(addresses[1], "/metrics"),
        |metrics| metrics.contains("\ntowline_agent_leader 0\n"),
    );
    assert!(!idle.contains("release_status") && !metrics.contains("hunter2"));

    let mut refused = Daemon::start(
        site.command(&hub.url())
            .args(["--log-format=json", "--metrics-listen=nonsense"]),
    );
    assert_eq!(refused.await_exit(), Some(1));
    let logs = [hub.log(), leader.log(), refused.log()].concat();
    let lines = Vec::from_iter(
        logs.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    let applied = lines
        .iter()
        .find(|line| line["message"] == "applied app 1.0.0")
        .unwrap();
    assert_eq!(
        (&applied["level"], &applied["span"]["release"]),
        (&json!("INFO"), &json!(format!("{}/web", site.namespace)))
    );
    assert_contains(
        &lines.last().unwrap()["message"],
        "cannot listen on nonsense",
    );
}

#[test]
fn status_shows_the_site_and_does_not_vouch_for_an_agent_that_is_gone() {
    let mut hub = Hub::start(&[]);
    let site = Site::of(&hub);
    site.run("status")
        .fails(1, "no agent is running in the namespace");
    let agent = Daemon::start(site.command(&hub.url()).arg("--lease-interval=2s"));
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    let status = site.await_status(|status| status["releases"][0]["health"] == "Healthy");
    let known = &hub.get("cluster edge")["status"];
    assert_eq!(
        (&status["keyFingerprint"], &status["assignment"]),
        (&known["keyFingerprint"], &known["assignment"])
    );
    let text = site.run("status").ok();
    assert_contains(&text, &format!("connected to {}", hub.url()));
    assert_contains(
        text.split_whitespace().collect::<Vec<_>>().join(" "),
        "web web 1.0.0 Applied Healthy",
    );

    hub.process = None;
    site.await_status(|status| {
        status["link"]["connected"] == false && status["releases"][0]["health"] == "Healthy"
    });
    drop(agent);
    let status = site.await_status(|status| status["agent"]["running"] == false);
    assert_eq!(status["releases"][0]["health"], "Unknown");
}
