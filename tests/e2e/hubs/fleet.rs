//! What keeps one hub quick with many clusters. These tests count work and do not time it, which
//! `scripts/bench fleet` does.

use regex::Regex;
use serde_json::{Value, json};
use towline_link::wire::v1;

use super::{hub_with_chart, web_in_round};
use crate::support::*;

#[test]
fn a_relabel_plans_one_cluster_and_a_restart_sends_nothing_again() {
    // The fleet has 30 simulated agents and a real one, which also fetches the chart.
    let mut hub = hub_with_chart(&[]);
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], 30);
    let site = Site::for_hub(&hub);
    let _agent = site.start_agent(&hub.url());
    hub.wait("cluster/edge", "connected");
    let metric_lines = hub.scrape("/metrics").lines().count();
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));

    // One cluster leaves the profile. It is planned and sent an assignment twice: once for the
    // label, and once when it has reported the removal.
    let plans_before = hub.metric("plans_total");
    let sent_before = hub.metric("assignments_sent_total");
    hub.run("label cluster site-7 env=other --yes").ok();
    eventually(|| hub.items("releases --cluster site-7"), Vec::is_empty);
    assert_eq!(hub.metric("plans_total") - plans_before, 2);
    assert_eq!(hub.metric("releases{state=\"Applied\"}"), 30);
    eventually_eq(|| hub.metric("assignments_sent_total") - sent_before, 2);
    let is_up_to_date = |cluster: &Value| cluster["status"]["behind"] == false;
    eventually(
        || hub.items("clusters"),
        |clusters| clusters.iter().all(is_up_to_date),
    );

    // Every agent reconnects to the restarted hub, which plans and sends nothing. It has as many
    // metrics as it had before there were any releases.
    hub.restart();
    hub.wait("profile/web", "healthy");
    fleet.await_connected();
    assert!(fleet.connections_made() >= 2 * 30);
    assert_eq!(hub.metric("plans_total"), 0);
    assert_eq!(hub.metric("assignments_sent_total"), 0);
    assert_eq!(hub.metric("chart_bytes_sent_total"), 0);
    assert_eq!(hub.scrape("/metrics").lines().count(), metric_lines);
}

#[test]
fn clusters_with_the_same_labels_keep_their_own_generations_and_templated_names() {
    let hub = hub_with_chart(&[]);
    let fleet = SimulatedFleet::start(&hub, &[hub.url()], 3);

    // site-0 misses two changes, and then has the same labels as the others again.
    hub.run("label cluster site-0 env=other").ok();
    hub.apply_until_healthy(&web_in_round(1));
    hub.apply_until_healthy(&web_in_round(2));
    hub.run("label cluster site-0 env=fv").ok();

    // A second profile names its release after each cluster.
    let mut templated = profile_for_chart("second", REPOSITORY, "app", "1.0.0");
    templated["spec"]["helmCharts"][0]["releaseName"] = "{{ .ClusterName }}".into();
    hub.apply_until_healthy(&templated);

    let names_and_generations = |index: usize| -> Vec<_> {
        let report = fleet.agents[index].report.borrow();
        let releases = report.releases.iter();
        releases
            .map(|(key, status)| format!("{} {}", key.name, status.generation))
            .collect()
    };
    assert_eq!(names_and_generations(1), ["site-1 4", "web 3"]);
    assert_eq!(names_and_generations(2), ["site-2 4", "web 3"]);
    assert_eq!(names_and_generations(0), ["site-0 3", "web 2"]);
}

#[test]
fn an_agent_that_floods_or_falls_silent_stops_no_other() {
    let hub = hub_with_chart(&["--heartbeat=1s"]);
    let _fleet = SimulatedFleet::start(&hub, &[hub.url()], 3);
    let _silent = RawLink::enrol(&hub, "silent");
    let flood = ReportFlood::start(&hub, "flood");
    eventually(|| flood.sent(), |sent| *sent > 100);

    // During the flood, the hub notices the silent agent and brings a change to the other three.
    hub.await_disconnected("silent");
    hub.apply(&web_in_round(1));
    eventually_eq(|| hub.get("profile web")["status"]["healthy"].take(), 3);
    assert_eq!(hub.get("cluster flood")["status"]["connected"], true);
}

#[test]
fn long_lists_are_complete_and_a_watch_continues_across_a_restart() {
    let mut hub = hub_with_chart(&[]);
    let names: Vec<_> = (0..2_100).map(|index| format!("c{index:04}")).collect();
    let clusters = names.iter().enumerate().map(|(index, name)| {
        let odd = (index % 2 == 1).to_string();
        labelled_cluster(name, &json!({"env": "fv", "odd": odd}))
    });
    hub.apply(&clusters.chain([web_in_round(1)]).collect());
    assert_eq!(hub.names("clusters"), names);
    assert_eq!(hub.items("releases").len(), 2_100);
    assert_eq!(hub.items("releases -l odd=true").len(), 1_050);

    // Two watches see changes from before and after a restart of the hub.
    let cluster_watch = Daemon::start(&mut hub.command("get clusters -l odd=maybe -w"));
    let event_watch = Daemon::start(&mut hub.command("get events -o json -w"));
    hub.run("label cluster c0001 odd=maybe").ok();
    cluster_watch.await_log("c0001");
    hub.restart();
    hub.run("label cluster c0002 odd=maybe").ok();
    hub.run("pause cluster c0003").ok();
    cluster_watch.await_log("c0002");
    event_watch.await_log("\"reason\":\"Paused\"");

    // The watch repeats neither a row nor its heading, and keeps to its selector.
    let output = cluster_watch.log();
    assert_eq!(output.matches("c0001").count(), 1, "{output}");
    assert_eq!(output.matches("NAME").count(), 1, "{output}");
    assert_not_contains(output, "c0003");
}

#[test]
fn unused_charts_expired_tokens_and_old_events_are_deleted() {
    let hub = hub_with_chart(&["--retention=2s"]);
    let repository = Repository::start();
    hub.run("cluster create far --offline --label env=fv").ok();
    hub.create_token("--ttl 1s");

    // The hub fetches two more versions of the chart, and then one loses its profile.
    for (name, version) in [("kept", "2.0.0"), ("dropped", "3.0.0")] {
        repository.publish(&app_chart(version));
        hub.apply(&profile_for_chart(name, &repository.url(), "app", version));
        eventually(
            || hub.get(&format!("release {name}"))["spec"]["digest"].take(),
            |digest| digest != "",
        );
    }
    hub.run("delete profile dropped").ok();

    // The version in use stays and can still be read. The pushed one stays too.
    let stored_versions = || -> Vec<_> {
        hub.items("charts")
            .iter()
            .map(|chart| chart["spec"]["version"].clone())
            .collect()
    };
    eventually_eq(stored_versions, ["2.0.0", "1.0.0"]);
    eventually(|| hub.items("tokens"), Vec::is_empty);
    eventually_eq(|| hub.count_events("Created"), 0);
    hub.run("images --cluster far").ok();
}

#[test]
fn the_example_alerts_name_only_metrics_that_exist() {
    let metrics = hub_with_chart(&[]).scrape("/metrics");
    let alerts = std::fs::read_to_string("examples/prometheus/alerts.yaml").unwrap();
    let series = Regex::new(r#"towline_hub_\w+(\{\w+="\w+"\})?"#).unwrap();

    let named: Vec<_> = series.find_iter(&alerts).collect();
    assert!(named.len() > 5);
    for name in named {
        assert_contains(&metrics, &format!("\n{}", name.as_str()));
    }
}

#[test]
fn reporting_unknown_releases_as_gone_does_not_raise_the_limit_on_releases() {
    let hub = hub_with_chart(&[]);
    let mut link = RawLink::enrol(&hub, "greedy");

    // Each report adds 2,000 releases, and says that 2,000 which never existed are gone.
    for round in 0..5 {
        let key = |prefix, index| v1::ReleaseKey {
            namespace: format!("{prefix}-{round}"),
            name: format!("r{index}"),
        };
        let status = |index| v1::ReleaseStatus {
            key: Some(key("new", index)),
            profile: "p".to_owned(),
            ..Default::default()
        };
        // The hub may already have ended the link.
        link.try_send(v1::sync_request::Message::Report(v1::Report {
            releases: (0..2_000).map(status).collect(),
            gone: (0..2_000).map(|index| key("never", index)).collect(),
            ..Default::default()
        }));
    }
    assert_contains(link.await_error().message(), "more releases than the limit");
}
