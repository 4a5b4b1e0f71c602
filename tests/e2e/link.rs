//! The link through bad networks, wrong clocks and long absences.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use towline_model::Digest;

use crate::support::*;

#[test]
fn both_ends_notice_a_proxy_that_swallows_or_resets_and_the_agent_returns() {
    let mut hub = Hub::start(&["--heartbeat=2s"]);
    let site = Site::of(&hub);
    let proxy = Proxy::to(hub.address);
    let agent = site.start(&proxy.url());
    hub.wait("cluster/edge", "connected");

    // With the agent frozen, only the hub's own deadline can notice.
    agent.signal(rustix::process::Signal::STOP);
    hub.await_cluster("edge", |status| status["connected"] == false);
    agent.signal(rustix::process::Signal::CONT);
    eventually(
        || hub.run("get events").ok(),
        |events| events.contains("no heartbeat for 5s"),
    );
    hub.wait("cluster/edge", "connected");

    proxy.swallow();
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    agent.await_log("nothing was heard for 5s");

    proxy.reset();
    hub.apply(&site.app("web", "1.0.0", &json!({"replicas": 2})));
    hub.wait("profile/web", "healthy");

    hub.process.take().unwrap().stop();
    hub.restart();
    hub.wait("profile/web", "healthy");
    assert_eq!(
        (hub.count_events("CloneRefused"), site.history("web").len()),
        (0, 2)
    );
}

#[test]
fn a_change_made_while_the_agent_is_away_arrives_once() {
    let mut hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let agent = site.start(&hub.url());
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    agent.stop();
    for replicas in [2, 3, 4] {
        hub.apply(&site.app("web", "1.0.0", &json!({"replicas": replicas})));
    }

    // The token is spent by now, which a restart does not mind.
    let agent = site.start(&hub.url());
    hub.wait("profile/web", "healthy");
    hub.restart();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.get("deployments/web")["spec"]["replicas"], 4);
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
    assert_eq!(agent.log().matches("stored assignment").count(), 1);
}

#[test]
fn a_28_mb_chart_crosses_a_link_that_keeps_breaking() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let proxy = Proxy::to(hub.address);
    let ballast: Vec<_> = (0..7)
        .map(|index| (format!("files/{index}"), noise(4_000_000)))
        .collect();
    let template = b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: big}\ndata: {sum: {{ .Files.Get \"files/6\" | sha256sum | quote }} }";
    let files: Vec<_> = ballast
        .iter()
        .map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
        .chain([("templates/a.yaml", &template[..])])
        .collect();
    let archive = chart("big", "1.0.0", &files);
    hub.push(&archive);
    // No one connection could carry it, so it arrives only if transfers resume.
    proxy.cut_after(10_000_000);
    let _agent = site.start(&proxy.url());
    hub.apply(&profile(
        "big",
        &[site.entry("big", "1.0.0", "big", &json!({}))],
    ));
    hub.wait("profile/big", "healthy");
    assert_eq!(
        site.get("configmaps/big")["data"]["sum"],
        Digest::of(&ballast[6].1).hex()
    );
    assert_eq!(site.history("big"), ["1 deployed"]);
    assert!(
        proxy.bytes_down() < archive.len() * 5 / 4,
        "{} bytes were sent",
        proxy.bytes_down()
    );

    hub.run("delete profile big").ok();
    eventually(|| site.chunks(), |chunks| chunks.len() == 1);
}

#[test]
fn an_assignment_larger_than_a_message_or_a_secret_arrives() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let _agent = site.start(&hub.url());
    let entries: Vec<_> = (0..6)
        .map(|index| {
            site.entry(
                "app",
                "1.0.0",
                &format!("web{index}"),
                &json!({"unused": "x".repeat(1_000_000)}),
            )
        })
        .collect();
    hub.apply(&profile("web", &entries));
    hub.wait("profile/web", "healthy");
    assert!(site.chunks().len() > 11);
}

#[test]
fn the_agent_works_from_its_own_copy_while_the_hub_is_gone() {
    let mut hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let agent = site.start(&hub.url());
    hub.push(&app("2.0.0"));
    let first = site.entry("app", "1.0.0", "first", &json!({"hooks": [{"name": "gate", "event": "pre-install", "policy": "hook-succeeded", "simulate": "unready"}]}));
    hub.apply(&profile(
        "web",
        &[first, site.entry("app", "2.0.0", "second", &json!({}))],
    ));
    eventually(
        || (site.get("jobs/gate").is_object(), site.chunks().len()),
        |seen| *seen == (true, 3),
    );
    hub.process = None;
    drop(agent);

    let _agent = site.start(&hub.url());
    // The Job is resumed if it still runs, and replaced if it has ended.
    let let_through = || {
        site.cluster
            .try_simulate(&site.namespace, "job-name=gate", "success");
        site.get("configmaps/second")
    };
    eventually(let_through, |config| config["data"]["version"] == "2.0.0");
    hub.restart();
    hub.wait("profile/web", "healthy");
}

#[test]
fn https_proxy_is_honoured_with_its_credentials_and_no_proxy_exempts() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let proxy = Proxy::tunnelling_to(hub.address);
    let proxy_url = format!("http://shop:s3same@{}", proxy.address);
    // Only the proxy can find this name.
    let agent = Daemon::start(
        site.command("https://hub.invalid:8443")
            .env("HTTPS_PROXY", &proxy_url),
    );
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    for head in proxy.heads() {
        assert_contains(&head, "CONNECT hub.invalid:8443 ");
        assert_contains(&head, &BASE64_STANDARD.encode("shop:s3same"));
    }
    assert!(!agent.log().contains("s3same"));
    agent.stop();

    let seen = proxy.heads().len();
    let agent = Daemon::start(
        site.command(&hub.url())
            .env("HTTPS_PROXY", &proxy_url)
            .env("NO_PROXY", "127.0.0.0/8"),
    );
    agent.await_log("connected to the hub");
    assert_eq!(proxy.heads().len(), seen);
}

#[test]
fn an_https_proxy_is_trusted_through_an_extra_ca() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let (proxy, ca) = Proxy::securely_tunnelling_to(hub.address);
    let folder = tempfile::tempdir().unwrap();
    let agent = Daemon::start(
        site.command("https://hub.invalid:8443")
            .env("HTTPS_PROXY", proxy.url())
            .env("SSL_CERT_DIR", folder.path()),
    );
    agent.await_log("if its CA is private");
    std::fs::write(folder.path().join("ca.crt"), ca).unwrap();
    hub.wait("cluster/edge", "connected");
    assert_contains(&proxy.heads()[0], "CONNECT hub.invalid:8443 ");
}

#[test]
fn the_agent_tries_each_hub_address_and_names_a_foreign_certificate() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let (inspector, _) = Proxy::terminating_for(hub.address);
    let agent = Daemon::start(site.command(&inspector.url()).args([
        "--hub",
        &own_address().to_string(),
        "--hub",
        &hub.url(),
    ]));
    hub.wait("cluster/edge", "connected");
    assert_contains(agent.log(), "CN=Corporate CA");
    assert_contains(agent.log(), "Connection refused");
}

#[test]
fn a_wrong_clock_is_a_warning_and_nothing_more() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let shifted = |seconds: i64| {
        Daemon::start(
            site.command(&hub.url())
                .env("LD_PRELOAD", rig("libshifted_clock.so"))
                .env("CLOCK_SHIFT_SECONDS", seconds.to_string()),
        )
    };
    for (replicas, (seconds, warning)) in [
        (-86_400, "24h behind"),
        (86_400, "24h ahead"),
        (-600, "10m behind"),
        (600, "10m ahead"),
    ]
    .into_iter()
    .enumerate()
    {
        let agent = shifted(seconds);
        hub.apply(&site.app("web", "1.0.0", &json!({"replicas": replicas})));
        hub.wait("profile/web", "healthy");
        let status = hub.get("cluster edge")["status"].clone();
        assert_contains(&status["warnings"], warning);
        let seen: jiff::Timestamp = status["lastSeen"].as_str().unwrap().parse().unwrap();
        assert!(
            seen.duration_until(jiff::Timestamp::now()).as_secs().abs() < 300,
            "{seen} is by the site's clock"
        );
        agent.stop();
    }
    shifted(-86_400 * 365).await_log("this machine's clock says");
}

#[test]
fn a_certificate_renews_itself_even_after_it_has_expired() {
    let hub = Hub::start(&["--certificate-lifetime=4s", "--heartbeat=1s"]);
    let site = Site::of(&hub);
    let identity = || {
        serde_json::from_slice::<serde_json::Value>(&site.read_state("towline.identity")).unwrap()["identity"].clone()
    };
    let agent = site.start(&hub.url());
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");
    let first = identity();
    eventually(
        || identity()["certificate"] != first["certificate"],
        |renewed| *renewed,
    );
    agent.stop();

    let certificate =
        towline_link::trust::certificate_from_pem(identity()["certificate"].as_str().unwrap())
            .unwrap();
    eventually(
        || jiff::Timestamp::now().as_second(),
        |now| {
            now > towline_link::trust::validity_of(&certificate)
                .unwrap()
                .end()
        },
    );
    let agent = site.start(&hub.url());
    agent.await_log("renewed a certificate that had expired");
    hub.wait("profile/web", "healthy");
    assert_eq!(
        (&identity()["key"], site.history("web").len()),
        (&first["key"], 1)
    );
}

#[test]
fn a_clone_gets_nothing_until_the_original_is_gone() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let original = site.start(&hub.url());
    original.await_log("stored assignment");
    let snapshot = site.clone_to(Cluster::second());
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");

    let clone = Daemon::start(snapshot.command(&hub.url()).arg("--instance=copy"));
    clone.await_log("is taken for a clone");
    assert_contains(hub.run("get clusters").ok(), "a clone (instance copy)");
    assert_eq!(hub.count_events("Disconnected"), 0);
    assert!(snapshot.get("deployments/web").is_null());

    // Frozen, the original keeps its socket open and answers no probe.
    original.signal(rustix::process::Signal::STOP);
    hub.await_cluster("edge", |status| status["agent"]["instance"] == "copy");
    hub.wait("profile/web", "healthy");
    assert!(snapshot.get("deployments/web").is_object());
    assert_eq!(hub.get("cluster edge")["status"]["held"], false);
}

#[test]
fn an_api_server_that_hangs_makes_health_unknown_and_the_hub_says_why() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let (proxy, kubeconfig) = site.cluster.behind_proxy();
    let _agent = Daemon::start(&mut site.command_with(&hub.url(), kubeconfig.path()));
    hub.apply(&site.app("web", "1.0.0", &json!({})));
    hub.wait("profile/web", "healthy");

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
