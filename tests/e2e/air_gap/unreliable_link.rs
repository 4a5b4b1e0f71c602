//! Tests of sites whose link to the hub is unreliable or down.

use super::*;

/// A chart with one ConfigMap, and a file of `padding_bytes` that does not compress.
fn padded_chart(name: &str, version: &str, padding_bytes: usize) -> Vec<u8> {
    const TEMPLATE: &[u8] = b"\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
data: {version: {{ .Chart.Version }} }";
    chart(
        name,
        version,
        &[
            ("templates/a.yaml", TEMPLATE),
            ("padding", &random_bytes(padding_bytes)),
        ],
    )
}

#[test]
fn a_disconnected_site_repairs_and_retries_by_itself_and_reports_that_afterwards() {
    let hub = Hub::start(&["--heartbeat=1s"]);
    let site = Site::for_hub(&hub);
    let link = TcpProxy::to(hub.address);
    let (api_server, kubeconfig) = site.cluster.behind_proxy();
    let start_agent =
        || Daemon::start(&mut site.agent_command_with_kubeconfig(&link.url(), kubeconfig.path()));
    let agent = start_agent();

    // The release `web` is healthy. The release `late` fails, since a ConfigMap is in its way.
    hub.apply(&with_drift_repair(web_at(&site, "1.0.0")));
    hub.wait("profile/web", "healthy");
    let obstacle = json!({"metadata": {"name": "late"}});
    site.cluster
        .request("POST", &site.path("configmaps"), &obstacle);
    hub.apply(&site.app_profile("late", "1.0.0", &json!({})));
    hub.await_state("late", "Failed");

    // With the link down, the agent repairs drift, and stores the event in its journal.
    link.hang();
    site.await_status(|status| status["link"]["connected"] == false);
    delete(&site, "configmaps/web");
    eventually(|| site.get("configmaps/web"), Value::is_object);
    let read_journal = || {
        let status: Value = serde_json::from_slice(&site.read_state("towline.status")).unwrap();
        status["journal"].to_string()
    };
    eventually(read_journal, |journal| journal.contains("DriftRepaired"));

    // The agent is killed and restarted, and its connections to the API server are cut. It still
    // reinstalls `web` after an uninstall, and installs `late` once the obstacle is gone.
    drop(agent);
    let _agent = start_agent();
    api_server.reset();
    site.helm("helm", "uninstall web");
    delete(&site, "configmaps/late");
    eventually(
        || ["deployments/web", "deployments/late"].map(|resource| exists(&site, resource)),
        |both_exist| *both_exist == [true; 2],
    );

    // When the link is back, the hub gets an event for the repair and for each install.
    link.reset();
    hub.wait("profile/web", "healthy");
    hub.wait("profile/late", "healthy");
    let events = hub.run("get events edge").ok();
    // `nstalled` matches the word whether or not it starts with a capital.
    for (release, word) in [
        ("/web", "ConfigMap"),
        ("/web", "nstalled"),
        ("/late", "nstalled"),
    ] {
        let is_reported = events.lines().any(|line| {
            line.contains("while away") && line.contains(release) && line.contains(word)
        });
        assert!(is_reported, "no {word:?} for {release} in {events}");
    }
}

#[test]
fn downloads_resume_over_a_link_that_keeps_breaking_and_a_stored_chart_is_not_sent_again() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let link = TcpProxy::to(hub.address);
    hub.push(&padded_chart("big", "1.0.0", 400_000));
    let entry = |release, values: Value| site.chart_entry("big", "1.0.0", release, &values);

    // Each connection is cut before it can carry the whole chart, so the download has to resume.
    link.close_after(250_000);
    let large_values = json!({"unused": hex::encode(random_bytes(150_000))});
    hub.apply(&profile("big", &[entry("one", large_values)]));
    let agent = site.start_agent(&link.url());
    hub.wait("profile/big", "healthy");

    // On a link with no limit, a restart and a second release of that chart cost few bytes.
    link.close_after(0);
    agent.stop();
    let bytes_before = link.bytes_down();
    let _agent = site.start_agent(&link.url());
    hub.apply(&profile(
        "big",
        &[entry("one", json!({})), entry("two", json!({}))],
    ));
    hub.wait("profile/big", "healthy");
    let bytes_sent = link.bytes_down() - bytes_before;
    assert!(bytes_sent < 50_000, "{bytes_sent} more bytes were sent");
}

#[test]
fn an_upgrade_starts_only_when_all_its_charts_are_stored() {
    const STALL_AT_BYTES: usize = 1_000_000;
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let link = TcpProxy::to(hub.address);
    hub.push(&app_chart("2.0.0"));
    hub.push(&padded_chart("big", "1.0.0", 10));
    hub.push(&padded_chart("big", "2.0.0", 4_000_000));
    let both_charts_at = |version| {
        let entries = [
            site.chart_entry("app", version, "web", &json!({})),
            site.chart_entry("big", version, "big", &json!({})),
        ];
        with_drift_repair(profile("both", &entries))
    };
    let _agent = site.start_agent(&link.url());
    hub.apply(&both_charts_at("1.0.0"));
    hub.wait("profile/both", "healthy");

    // The link stalls in the middle of the larger chart of an upgrade.
    link.stall_after(STALL_AT_BYTES);
    hub.apply(&both_charts_at("2.0.0"));
    eventually(|| link.bytes_down(), |bytes| *bytes >= STALL_AT_BYTES);

    // Meanwhile the other release stays at its old version, and its drift is still repaired.
    delete(&site, "configmaps/web");
    let repaired = eventually(|| site.get("configmaps/web"), Value::is_object);
    assert_eq!(repaired["data"]["version"], "1.0.0");

    // The upgrade happens once the download can finish.
    link.stall_after(usize::MAX);
    link.reset();
    hub.wait("profile/both", "healthy");
    assert_eq!(site.get("configmaps/web")["data"]["version"], "2.0.0");
}
