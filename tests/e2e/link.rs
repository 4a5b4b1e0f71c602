//! The link between agent and hub, through bad networks, wrong clocks and long absences.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use towline_link::trust::{certificate_from_pem, validity_of};
use towline_model::Digest;

use crate::support::*;

/// This name does not resolve, so the agent can reach it only through a CONNECT proxy.
const URL_BEHIND_PROXY: &str = "https://hub.invalid:8443";

#[test]
fn both_ends_notice_a_hung_or_reset_connection_and_the_agent_reconnects() {
    let mut hub = Hub::start(&["--heartbeat=2s"]);
    let site = Site::for_hub(&hub);
    let proxy = TcpProxy::to(hub.address);
    let agent = site.start_agent(&proxy.url());
    hub.wait("cluster/edge", "connected");

    // With the agent frozen, only the hub's own deadline can end the link.
    agent.signal(Signal::STOP);
    hub.await_disconnected("edge");
    agent.signal(Signal::CONT);
    eventually_contains(|| hub.run("get events").ok(), "no heartbeat for 5s");
    hub.wait("cluster/edge", "connected");

    // The connection stays open and carries nothing. The agent notices, and gets the next change.
    proxy.hang_open_connections();
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    agent.await_log("nothing was heard for 5s");

    // It also comes back after the connection is closed, and after the hub restarts.
    proxy.reset();
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({"replicas": 2})));
    hub.stop();
    hub.restart();
    hub.wait("profile/web", "healthy");

    // No reconnection was taken for a clone, or caused an upgrade.
    assert_eq!(hub.count_events("CloneRefused"), 0);
    assert_eq!(site.helm_history("web").len(), 2);
}

#[test]
fn changes_made_while_the_agent_is_away_arrive_as_one() {
    let mut hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    agent.stop();
    for replicas in [2, 3, 4] {
        hub.apply(&site.app_profile("web", "1.0.0", &json!({"replicas": replicas})));
    }

    // The token is spent by now, but the restarted agent has its identity. It gets only the last
    // change, and a restart of the hub does not send that again.
    let agent = site.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    hub.restart();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 4);
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
    assert_eq!(agent.log().matches("stored assignment").count(), 1);
}

#[test]
fn a_28_mb_chart_crosses_a_link_that_keeps_breaking() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let proxy = TcpProxy::to(hub.address);

    // The chart has seven random files, and writes the checksum of the last one to a ConfigMap.
    let template = br#"apiVersion: v1
kind: ConfigMap
metadata: {name: big}
data: {sum: {{ .Files.Get "files/6" | sha256sum | quote }} }"#;
    let random_files: Vec<_> = (0..7)
        .map(|index| (format!("files/{index}"), random_bytes(4_000_000)))
        .collect();
    let mut files = vec![("templates/a.yaml", &template[..])];
    for (path, content) in &random_files {
        files.push((path, content));
    }
    let archive = chart("big", "1.0.0", &files);
    hub.push(&archive);

    // No one connection can carry the chart, so it arrives only if transfers resume.
    proxy.close_after(10_000_000);
    let _agent = site.start_agent(&proxy.url());
    let entry = site.chart_entry("big", "1.0.0", "big", &json!({}));
    hub.apply_until_healthy(&profile("big", &[entry]));
    let (_, last_file) = &random_files[6];
    let checksum = Digest::of(last_file).hex();
    assert_eq!(site.get("configmaps/big")["data"]["sum"], checksum);
    assert_eq!(site.helm_history("big"), ["1 deployed"]);
    let sent = proxy.bytes_down();
    assert!(sent < archive.len() * 5 / 4, "{sent} bytes were sent");

    // Without the profile, the chart's chunks are dropped and only the assignment's is left.
    hub.run("delete profile big").ok();
    eventually(|| site.chunks(), |chunks| chunks.len() == 1);
}

#[test]
fn an_assignment_larger_than_a_grpc_message_or_a_secret_arrives() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let _agent = site.start_agent(&hub.url());
    let values = json!({"unused": "x".repeat(1_000_000)});
    let entries: Vec<_> = (0..6)
        .map(|index| site.chart_entry("app", "1.0.0", &format!("web{index}"), &values))
        .collect();

    hub.apply_until_healthy(&profile("web", &entries));
    assert!(site.chunks().len() > 11);
}

#[test]
fn the_agent_works_from_its_stored_copy_while_the_hub_is_gone() {
    let mut hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let agent = site.start_agent(&hub.url());
    hub.push(&app_chart("2.0.0"));

    // The first release waits for a hook that does not end, and the second waits for the first.
    let hook = json!({
        "name": "gate",
        "event": "pre-install",
        "policy": "hook-succeeded",
        "simulate": "unready",
    });
    let entries = [
        site.chart_entry("app", "1.0.0", "first", &json!({"hooks": [hook]})),
        site.chart_entry("app", "2.0.0", "second", &json!({})),
    ];
    hub.apply(&profile("web", &entries));

    // Once the hook runs and the assignment and both charts are stored, hub and agent are killed.
    eventually(
        || (site.get("jobs/gate").is_object(), site.chunks().len()),
        |(has_job, chunks)| *has_job && *chunks == 3,
    );
    hub.kill();
    drop(agent);

    // A new agent installs both releases. It resumes the Job if that still runs, and replaces it if
    // it has ended, so the test completes the Job's pod again at each look.
    let _agent = site.start_agent(&hub.url());
    let complete_hook_and_read_version = || {
        site.cluster
            .try_simulate_pods(&site.namespace, "job-name=gate", "success");
        site.get("configmaps/second")["data"]["version"].clone()
    };
    eventually_eq(complete_hook_and_read_version, "2.0.0");
    hub.restart();
    hub.wait("profile/web", "healthy");
}

#[test]
fn https_proxy_is_used_with_its_credentials_unless_no_proxy_matches() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let proxy = TcpProxy::tunnelling_to(hub.address);
    let proxy_url = format!("http://shop:s3same@{}", proxy.address);

    // The agent gives the proxy its password, and does not log it.
    let mut command = site.agent_command(URL_BEHIND_PROXY);
    let agent = Daemon::start(command.env("HTTPS_PROXY", &proxy_url));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    for request in proxy.connect_requests() {
        assert_contains(&request, "CONNECT hub.invalid:8443 ");
        assert_contains(&request, &BASE64_STANDARD.encode("shop:s3same"));
    }
    assert_not_contains(agent.log(), "s3same");
    agent.stop();

    // With the hub's address in `NO_PROXY`, the proxy gets no more requests.
    let requests_before = proxy.connect_requests().len();
    let agent = Daemon::start(
        site.agent_command(&hub.url())
            .env("HTTPS_PROXY", &proxy_url)
            .env("NO_PROXY", "127.0.0.0/8"),
    );
    agent.await_log("connected to the hub");
    assert_eq!(proxy.connect_requests().len(), requests_before);
}

#[test]
fn an_https_proxy_is_trusted_through_an_extra_ca() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let (proxy, ca) = TcpProxy::tunnelling_over_tls_to(hub.address);
    let trusted = tempfile::tempdir().unwrap();
    let agent = Daemon::start(
        site.agent_command(URL_BEHIND_PROXY)
            .env("HTTPS_PROXY", proxy.url())
            .env("SSL_CERT_DIR", trusted.path()),
    );
    agent.await_log("if its CA is private");

    // The agent picks the CA up without a restart.
    std::fs::write(trusted.path().join("ca.crt"), ca).unwrap();
    hub.wait("cluster/edge", "connected");
    assert_contains(&proxy.connect_requests()[0], "CONNECT hub.invalid:8443 ");
}

#[test]
fn the_agent_tries_each_hub_address_and_logs_the_issuer_of_a_foreign_certificate() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);

    // The first address intercepts TLS, the second is closed, and only the third is the hub.
    let (interceptor, _) = TcpProxy::terminating_for(hub.address);
    let agent = Daemon::start(
        site.agent_command(&interceptor.url())
            .args(["--hub", &unique_address().to_string()])
            .args(["--hub", &hub.url()]),
    );
    hub.wait("cluster/edge", "connected");
    assert_contains(agent.log(), "CN=Corporate CA");
    assert_contains(agent.log(), "Connection refused");
}

#[test]
fn a_wrong_clock_at_the_site_causes_only_a_warning() {
    const MINUTE: i64 = 60;
    const DAY: i64 = 24 * 60 * MINUTE;
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let start_with_shift =
        |seconds| Daemon::start(shift_clock(&mut site.agent_command(&hub.url()), seconds));

    // With each clock a change still arrives, and `lastSeen` goes by the hub's clock.
    let cases = [
        (-DAY, "24h behind"),
        (DAY, "24h ahead"),
        (-10 * MINUTE, "10m behind"),
        (10 * MINUTE, "10m ahead"),
    ];
    for (replicas, (shift, warning)) in cases.into_iter().enumerate() {
        let agent = start_with_shift(shift);
        hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({"replicas": replicas})));
        let status = hub.get("cluster edge")["status"].take();
        assert_contains(&status["warnings"], warning);
        let last_seen: Timestamp = status["lastSeen"].as_str().unwrap().parse().unwrap();
        let age = last_seen.duration_until(Timestamp::now()).as_secs();
        assert!(age.abs() < 5 * MINUTE, "{last_seen} is by the site's clock");
        agent.stop();
    }

    // A year behind, TLS cannot work, and the agent points to its clock.
    start_with_shift(-365 * DAY).await_log("this machine's clock says");
}

#[test]
fn an_agent_renews_its_certificate_even_after_it_has_expired() {
    let hub = Hub::start(&["--certificate-lifetime=4s", "--heartbeat=1s"]);
    let site = Site::for_hub(&hub);
    let stored_identity = || {
        let state = site.read_state("towline.identity");
        serde_json::from_slice::<Value>(&state).unwrap()["identity"].take()
    };

    // A running agent renews its certificate by itself.
    let agent = site.start_agent(&hub.url());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    let original = stored_identity();
    eventually(
        || stored_identity()["certificate"].take(),
        |certificate| *certificate != original["certificate"],
    );

    // The agent then stays off until the new certificate has expired.
    agent.stop();
    let pem = stored_identity()["certificate"].take();
    let certificate = certificate_from_pem(pem.as_str().unwrap()).unwrap();
    let expiry = *validity_of(&certificate).unwrap().end();
    eventually(|| Timestamp::now().as_second(), |now| *now > expiry);

    // It comes back with the same key, and leaves its release as it is.
    let agent = site.start_agent(&hub.url());
    agent.await_log("renewed a certificate that had expired");
    hub.wait("profile/web", "healthy");
    assert_eq!(stored_identity()["key"], original["key"]);
    assert_eq!(site.helm_history("web").len(), 1);
}

#[test]
fn a_clone_gets_nothing_until_the_original_is_gone() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let original = site.start_agent(&hub.url());
    original.await_log("stored assignment");
    let cloned_site = site.clone_to(Cluster::second());
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));

    // A second agent with the same identity is refused and reported. The first stays connected.
    let clone = Daemon::start(cloned_site.agent_command(&hub.url()).arg("--instance=copy"));
    clone.await_log("is taken for a clone");
    assert_contains(hub.run("get clusters").ok(), "a clone (instance copy)");
    assert_eq!(hub.count_events("Disconnected"), 0);
    assert!(cloned_site.get("deployments/web").is_null());

    // The frozen original keeps its socket open but answers no probe, so the clone replaces it.
    original.signal(Signal::STOP);
    hub.await_cluster("edge", |status| status["agent"]["instance"] == "copy");
    hub.wait("profile/web", "healthy");
    assert!(cloned_site.get("deployments/web").is_object());
    assert_eq!(hub.get("cluster edge")["status"]["held"], false);
}

#[test]
fn an_api_server_that_hangs_makes_health_unknown_and_the_hub_says_why() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let (proxy, kubeconfig) = site.cluster.behind_proxy();
    let _agent =
        Daemon::start(&mut site.agent_command_with_kubeconfig(&hub.url(), kubeconfig.path()));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));

    proxy.hang();
    let status = hub.await_release("web", |status| status["health"] == "Unknown");
    assert_contains(&status["message"], "the agent cannot use its API server");
    assert_contains(
        hub.run("describe cluster edge").ok(),
        "cannot use its API server",
    );

    proxy.reset();
    hub.wait("profile/web", "healthy");
}
