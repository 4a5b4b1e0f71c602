//! Rollouts over two real control planes.

use serde_json::{Value, json};

use crate::support::*;

struct Fleet {
    hub: Hub,
    /// The canary, then the other.
    sites: [Site; 2],
    agents: Vec<Daemon>,
}

impl Fleet {
    /// Healthy on its first revision, with a Rollout for the next.
    fn start(canary: &Value, rest: &Value, spec: &Value) -> Self {
        let hub = Hub::start(&[]);
        ["1.0.0", "2.0.0"]
            .iter()
            .for_each(|version| hub.push(&app(version)));
        let first = Site::new(
            Cluster::first(),
            "canary",
            hub.token("--label env=fv --label ring=canary"),
        );
        let second = Site {
            namespace: first.namespace.clone(),
            ..Site::new(Cluster::second(), "other", hub.token("--label env=fv"))
        };
        let fleet = Self {
            agents: vec![first.start(&hub.url()), second.start(&hub.url())],
            hub,
            sites: [first, second],
        };
        ["cluster/canary", "cluster/other"]
            .iter()
            .for_each(|cluster| fleet.hub.wait(cluster, "connected"));
        fleet.hub.run("cluster approve canary other").ok();
        fleet.hub.apply(&json!([
            source("ConfigMap", "shared", "settings: {colour: red}"),
            fleet.web("1.0.0", "ready")
        ]));
        fleet.hub.wait("profile/web", "healthy");
        let canary = with(
            &json!({"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}}),
            canary,
        );
        let spec = with(
            &json!({"profile": "web", "stages": [canary, with(&json!({"name": "rest"}), rest)]}),
            spec,
        );
        fleet.hub.apply(
            &json!({"apiVersion": "towline.dev/v1", "kind": "Rollout", "metadata": {"name": "web"}, "spec": spec}),
        );
        fleet
    }

    fn web(&self, version: &str, simulate: &str) -> Value {
        let sources = json!([{"kind": "ConfigMap", "name": "shared"}, {"kind": "Secret", "name": "{{ .ClusterName }}", "optional": true}]);
        profile(
            "web",
            &[with(
                &self.sites[0].entry("app", version, "web", &json!({"simulate": simulate})),
                &json!({"valuesFrom": sources}),
            )],
        )
    }

    fn settings(&self, key: &str) -> [String; 2] {
        self.sites.each_ref().map(|site| site.setting("web", key))
    }

    #[track_caller]
    fn await_phase(&self, phase: &str) -> Value {
        eventually(
            || {
                serde_json::from_str::<Value>(&self.hub.run("rollout status web -o json").ok())
                    .unwrap()
            },
            |status| status["phase"] == phase,
        )
    }
}

#[test]
fn a_broken_version_stops_at_the_canary_and_is_undone() {
    let fleet = Fleet::start(
        &json!({"timeout": "5s"}),
        &json!({}),
        &json!({"onFailure": "Rollback"}),
    );
    let hub = &fleet.hub;
    let broken = fleet.web("2.0.0", "unready");
    hub.apply(&broken);
    assert_contains(
        hub.run("rollout status web").fails(1, "").stdout,
        "revision 2 was undone",
    );
    hub.wait("profile/web", "healthy");
    assert_eq!(
        (fleet.settings("version"), fleet.sites[1].history("web")),
        (
            ["1.0.0"; 2].map(String::from),
            vec!["1 deployed".to_owned()]
        )
    );
    assert_eq!(
        hub.get("profile web")["spec"]["helmCharts"][0]["chartVersion"],
        "1.0.0"
    );
    assert_contains(
        hub.run("get events").ok(),
        "revision 2 failed on 1 cluster; canary: not healthy within 5s",
    );

    hub.run_with("apply -f -", broken.to_string().as_bytes())
        .fails(1, "towline rollout retry web");
    hub.run("rollout pause web").ok();
    hub.run("rollout retry web").ok();
    hub.apply(&broken);
    let history = hub.run("rollout history web").ok();
    ["Undone", "3 (current)", "revision 2 is tried again"]
        .iter()
        .for_each(|part| assert_contains(&history, part));
}

#[test]
fn a_shared_input_is_staged_across_a_restart_and_a_clusters_own_is_not() {
    let mut fleet = Fleet::start(
        &json!({"soak": "2s"}),
        &json!({"approval": "Manual"}),
        &json!({}),
    );
    let blue = source("ConfigMap", "shared", "settings: {colour: blue}");
    fleet.hub.apply(&blue);
    fleet.hub.restart();
    fleet.await_phase("AwaitingApproval");
    fleet
        .hub
        .apply(&source("Secret", "other", "settings: {password: own}"));
    eventually(
        || fleet.settings("password"),
        |passwords| passwords[1] == "own",
    );
    assert_eq!(fleet.settings("colour"), ["blue", "red"]);
    assert_eq!(fleet.hub.get("profile web")["status"]["applied"], 1);
    assert_contains(
        fleet.hub.run("describe cluster other").ok(),
        "waiting for its turn at revision 2, in the stage rest",
    );

    fleet.hub.run("rollout approve web").ok();
    assert_contains(
        fleet.hub.run("rollout status web").ok(),
        "revision 2: Complete",
    );
    assert_eq!(fleet.settings("colour"), ["blue", "blue"]);
    fleet.hub.run("rollout undo web").ok();
    fleet.hub.wait("profile/web", "healthy");
    assert_eq!(
        (fleet.settings("colour"), &*fleet.settings("password")[1]),
        (["red"; 2].map(String::from), "own")
    );
    fleet
        .hub
        .run_with("apply -f -", blue.to_string().as_bytes())
        .fails(1, "revision 2 of profile/web, which was undone");
}

#[test]
fn a_canary_that_goes_silent_pauses_the_rollout_until_it_is_promoted() {
    let mut fleet = Fleet::start(
        &json!({"soak": "1h", "timeout": "3s"}),
        &json!({}),
        &json!({}),
    );
    fleet.hub.apply(&fleet.web("2.0.0", "ready"));
    fleet.agents.remove(0);
    assert_contains(&fleet.await_phase("Failed")["message"], "went silent");
    fleet
        .hub
        .run("rollout resume web")
        .fails(1, "no operator has paused it");
    assert_eq!(fleet.settings("version")[1], "1.0.0");
    fleet.hub.run("rollout promote web").ok();
    eventually(
        || fleet.settings("version"),
        |versions| versions[1] == "2.0.0",
    );
}
