//! What keeps one hub quick with many clusters. `scripts/bench fleet` has the figures.

use super::*;

#[test]
fn a_relabel_plans_one_cluster_and_a_restart_sends_nothing_again() {
    let mut hub = hub(&[]);
    let crowd = Crowd::of(&hub, &[hub.url()], 30);
    let site = Site::of(&hub);
    let _agent = site.start(&hub.url());
    hub.wait("cluster/edge", "connected");
    let series = hub.scrape("/metrics").lines().count();
    converge(&hub, &site.app("web", "1.0.0", &json!({})));
    let plans = hub.metric("plans_total");
    let sent = hub.metric("assignments_sent_total");
    hub.run("label cluster site-7 env=other --yes").ok();
    eventually(|| hub.items("releases --cluster site-7"), Vec::is_empty);
    // Once for the label, and once for the removal that it has reported.
    assert_eq!(
        (
            hub.metric("plans_total") - plans,
            hub.metric("releases{state=\"Applied\"}")
        ),
        (2, 30)
    );
    eventually(
        || hub.metric("assignments_sent_total") - sent,
        |sent| *sent == 2,
    );
    eventually(
        || hub.items("clusters"),
        |clusters| {
            clusters
                .iter()
                .all(|cluster| cluster["status"]["behind"] == false)
        },
    );

    hub.restart();
    hub.wait("profile/web", "healthy");
    crowd.await_connected();
    assert_eq!(
        [
            "plans_total",
            "assignments_sent_total",
            "chart_bytes_sent_total"
        ]
        .map(|name| hub.metric(name)),
        [0; 3]
    );
    assert_eq!(hub.scrape("/metrics").lines().count(), series);
}

#[test]
fn clusters_that_look_alike_keep_their_own_numbers_and_values() {
    let hub = hub(&[]);
    let crowd = Crowd::of(&hub, &[hub.url()], 3);
    hub.run("label cluster site-0 env=other").ok();
    (1..3).for_each(|round| converge(&hub, &web(round)));
    hub.run("label cluster site-0 env=fv").ok();
    let mut second = wanting("second", REPOSITORY, "app", "1.0.0");
    second["spec"]["helmCharts"][0]["releaseName"] = "{{ .ClusterName }}".into();
    hub.apply(&second);
    hub.wait("profile/second", "healthy");
    let held = |index: usize| {
        Vec::from_iter(
            crowd.members[index]
                .report
                .borrow()
                .releases
                .iter()
                .map(|(key, status)| format!("{} {}", key.name, status.generation)),
        )
    };
    assert_eq!(
        [held(1), held(2)],
        [["site-1 4", "web 3"], ["site-2 4", "web 3"]]
    );
    assert_eq!(held(0), ["site-0 3", "web 2"]);
}

#[test]
fn an_agent_that_floods_or_falls_silent_stops_no_other() {
    let hub = hub(&["--heartbeat=1s"]);
    let _crowd = Crowd::of(&hub, &[hub.url()], 3);
    let _silent = bare_link(&hub, "silent");
    let (sent, _flooding) = flood(&hub, "flood");
    eventually(|| sent.load(Relaxed), |sent| *sent > 100);
    hub.await_cluster("silent", |status| status["connected"] == false);
    hub.apply(&web(1));
    eventually(
        || hub.get("profile web")["status"]["healthy"].take(),
        |healthy| *healthy == 3,
    );
    assert_eq!(hub.get("cluster flood")["status"]["connected"], true);
}

#[test]
fn long_lists_come_whole_and_a_watch_follows_them_across_a_restart() {
    let mut hub = hub(&[]);
    let cluster = |index| json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": format!("c{index:04}"), "labels": {"env": "fv", "odd": (index % 2 == 1).to_string()}}});
    hub.apply(&(0..2_100).map(cluster).chain([web(1)]).collect());
    assert_eq!(
        names(&hub, "clusters"),
        Vec::from_iter((0..2_100).map(|index| format!("c{index:04}")))
    );
    assert_eq!(
        (
            hub.items("releases").len(),
            hub.items("releases -l odd=true").len()
        ),
        (2_100, 1_050)
    );

    let watch = |what: &str| {
        Daemon::start(
            towline(format!("get {what} -w").split(' ')).env("TOWLINE_CONFIG", hub.config()),
        )
    };
    let clusters = watch("clusters -l odd=maybe");
    let events = watch("events -o json");
    hub.run("label cluster c0001 odd=maybe").ok();
    clusters.await_log("c0001");
    hub.restart();
    hub.run("label cluster c0002 odd=maybe").ok();
    hub.run("pause cluster c0003").ok();
    clusters.await_log("c0002");
    events.await_log("\"reason\":\"Paused\"");
    assert_eq!(
        ["c0001", "c0003", "NAME"].map(|word| clusters.log().matches(word).count()),
        [1, 0, 1]
    );
}

#[test]
fn what_nothing_uses_is_collected() {
    let hub = hub(&["--retention=2s"]);
    let repository = Repository::start();
    hub.run("cluster create far --offline --label env=fv").ok();
    hub.token("--ttl 1s");
    for (name, version) in [("kept", "2.0.0"), ("dropped", "3.0.0")] {
        repository.publish(&app(version));
        hub.apply(&wanting(name, &repository.url(), "app", version));
        eventually(
            || hub.get(&format!("release {name}"))["spec"]["digest"].take(),
            |digest| digest != "",
        );
    }
    hub.run("delete profile dropped").ok();
    let versions = || {
        Vec::from_iter(
            hub.items("charts")
                .iter()
                .map(|chart| chart["spec"]["version"].to_string()),
        )
        .concat()
    };
    eventually(versions, |versions| versions == "\"2.0.0\"\"1.0.0\"");
    eventually(
        || (hub.items("tokens").len(), hub.count_events("Created")),
        |counts| *counts == (0, 0),
    );
    hub.run("images --cluster far").ok();
}

#[test]
fn the_example_alerts_name_only_metrics_that_exist() {
    let metrics = hub(&[]).scrape("/metrics");
    let alerts = std::fs::read_to_string("examples/prometheus/alerts.yaml").unwrap();
    let series = regex::Regex::new(r#"towline_hub_\w+(\{\w+="\w+"\})?"#).unwrap();
    assert!(
        series
            .find_iter(&alerts)
            .inspect(|name| assert_contains(&metrics, &format!("\n{}", name.as_str())))
            .count()
            > 5
    );
}

#[test]
fn releases_that_were_never_there_make_no_room_for_others() {
    use towline_link::wire::v1;
    let hub = hub(&[]);
    let (outbox, mut inbound) = bare_link(&hub, "greedy");
    let ended = block_on(async {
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
            let report = v1::Report {
                releases: (0..2_000).map(status).collect(),
                gone: (0..2_000).map(|index| key("never", index)).collect(),
                ..Default::default()
            };
            _ = outbox
                .send(v1::SyncRequest {
                    message: Some(v1::sync_request::Message::Report(report)),
                })
                .await;
        }
        loop {
            if let Err(status) = inbound.message().await {
                return status;
            }
        }
    });
    assert_contains(ended.message(), "more releases than the limit");
}
