//! Staged rollouts over two real control planes, of which one is the canary.

use serde_json::{Value, json};

use crate::support::*;

/// What a test adds to the Rollout, which has the two stages `canary` and `rest`.
struct RolloutFields {
    canary_stage: Value,
    rest_stage: Value,
    spec: Value,
}

/// A hub with the clusters `canary` and `other`, which both run the profile `web`.
struct Fleet {
    hub: Hub,
    canary: Site,
    other: Site,
    canary_agent: Option<Daemon>,
    _other_agent: Daemon,
}

impl Fleet {
    /// Makes the profile's first revision healthy, and then adds a Rollout for later revisions.
    fn start(fields: &RolloutFields) -> Self {
        let hub = Hub::start(&[]);
        hub.push(&app_chart("1.0.0"));
        hub.push(&app_chart("2.0.0"));
        let canary_token = hub.create_token("--label env=fv --label ring=canary");
        let canary = Site::new(Cluster::first(), "canary", canary_token);
        let other = Site {
            namespace: canary.namespace.clone(),
            ..Site::new(
                Cluster::second(),
                "other",
                hub.create_token("--label env=fv"),
            )
        };
        let fleet = Self {
            canary_agent: Some(canary.start_agent(&hub.url())),
            _other_agent: other.start_agent(&hub.url()),
            hub,
            canary,
            other,
        };

        let hub = &fleet.hub;
        hub.wait("cluster/canary", "connected");
        hub.wait("cluster/other", "connected");
        hub.run("cluster approve canary other").ok();
        let shared = referenced_object("ConfigMap", "shared", "settings: {colour: red}");
        hub.apply(&json!([shared, fleet.web_profile("1.0.0", "ready")]));
        hub.wait("profile/web", "healthy");
        hub.apply(&rollout(fields));
        fleet
    }

    /// Returns the profile, whose pods the simulated kubelet makes `ready` or `unready`. It takes
    /// values from a shared ConfigMap, and from a Secret that is named after each cluster.
    fn web_profile(&self, version: &str, pod_state: &str) -> Value {
        let values = json!({"simulate": pod_state});
        let mut entry = self.canary.chart_entry("app", version, "web", &values);
        entry["valuesFrom"] = json!([
            {"kind": "ConfigMap", "name": "shared"},
            {"kind": "Secret", "name": "{{ .ClusterName }}", "optional": true},
        ]);
        profile("web", &[entry])
    }

    /// Returns a setting of the release at the canary, and then at the other cluster.
    fn setting_at_both(&self, key: &str) -> [String; 2] {
        [&self.canary, &self.other].map(|site| site.setting("web", key))
    }

    /// Waits until the rollout has `phase`, and returns its status.
    #[track_caller]
    fn await_phase(&self, phase: &str) -> Value {
        eventually(
            || self.hub.run("rollout status web -o json").json(),
            |status| status["phase"] == phase,
        )
    }
}

fn rollout(fields: &RolloutFields) -> Value {
    let canary = json!({"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}});
    let stages = [
        merged(&canary, &fields.canary_stage),
        merged(&json!({"name": "rest"}), &fields.rest_stage),
    ];
    let spec = merged(&json!({"profile": "web", "stages": stages}), &fields.spec);
    towline_manifest("Rollout", "web", &spec)
}

#[test]
fn a_broken_version_stops_at_the_canary_and_is_undone() {
    let fleet = Fleet::start(&RolloutFields {
        canary_stage: json!({"timeout": "5s"}),
        rest_stage: json!({}),
        spec: json!({"onFailure": "Rollback"}),
    });
    let hub = &fleet.hub;

    // Version 2.0.0 never becomes ready, so the rollout fails and is undone.
    let broken = fleet.web_profile("2.0.0", "unready");
    hub.apply(&broken);
    let status = hub.run("rollout status web").fails(1, "");
    assert_contains(status.stdout, "revision 2 was undone");

    // The canary is back on 1.0.0, and the other cluster was never touched.
    hub.wait("profile/web", "healthy");
    assert_eq!(fleet.setting_at_both("version"), ["1.0.0", "1.0.0"]);
    assert_eq!(fleet.other.helm_history("web"), ["1 deployed"]);
    let stored = hub.get("profile web");
    assert_eq!(stored["spec"]["helmCharts"][0]["chartVersion"], "1.0.0");
    assert_contains(
        hub.run("get events").ok(),
        "revision 2 failed on 1 cluster; canary: not healthy within 5s",
    );

    // The same manifest is refused until an operator asks for a retry, which makes a new revision.
    hub.try_apply(&broken).fails(1, "towline rollout retry web");
    hub.run("rollout pause web").ok();
    hub.run("rollout retry web").ok();
    hub.apply(&broken);
    let history = hub.run("rollout history web").ok();
    assert_contains(&history, "Undone");
    assert_contains(&history, "3 (current)");
    assert_contains(&history, "revision 2 is tried again");
}

#[test]
fn a_shared_config_map_is_rolled_out_in_stages_and_a_per_cluster_secret_at_once() {
    let mut fleet = Fleet::start(&RolloutFields {
        canary_stage: json!({"soak": "2s"}),
        rest_stage: json!({"approval": "Manual"}),
        spec: json!({}),
    });

    // A change to the shared ConfigMap starts a rollout, which survives a restart of the hub.
    let blue = referenced_object("ConfigMap", "shared", "settings: {colour: blue}");
    fleet.hub.apply(&blue);
    fleet.hub.restart();
    fleet.await_phase("AwaitingApproval");

    // The other cluster gets its own Secret at once, while it still waits for the shared change.
    let hub = &fleet.hub;
    hub.apply(&referenced_object(
        "Secret",
        "other",
        "settings: {password: own}",
    ));
    eventually_eq(|| fleet.other.setting("web", "password"), "own");
    assert_eq!(fleet.setting_at_both("colour"), ["blue", "red"]);
    assert_eq!(hub.get("profile web")["status"]["applied"], 1);
    assert_contains(
        hub.run("describe cluster other").ok(),
        "waiting for its turn at revision 2, in the stage rest",
    );

    // Approval completes the rollout.
    hub.run("rollout approve web").ok();
    assert_contains(hub.run("rollout status web").ok(), "revision 2: Complete");
    assert_eq!(fleet.setting_at_both("colour"), ["blue", "blue"]);

    // An undo takes back only the shared change, which cannot then be applied again by accident.
    hub.run("rollout undo web").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(fleet.setting_at_both("colour"), ["red", "red"]);
    assert_eq!(fleet.other.setting("web", "password"), "own");
    hub.try_apply(&blue)
        .fails(1, "revision 2 of profile/web, which was undone");
}

#[test]
fn a_canary_that_goes_silent_pauses_the_rollout_until_it_is_promoted() {
    let mut fleet = Fleet::start(&RolloutFields {
        canary_stage: json!({"soak": "1h", "timeout": "3s"}),
        rest_stage: json!({}),
        spec: json!({}),
    });

    // The canary's agent dies during its stage, which fails the rollout.
    fleet.hub.apply(&fleet.web_profile("2.0.0", "ready"));
    drop(fleet.canary_agent.take());
    assert_contains(&fleet.await_phase("Failed")["message"], "went silent");

    // `resume` does not get past a failure, but `promote` does.
    let hub = &fleet.hub;
    hub.run("rollout resume web")
        .fails(1, "no operator has paused it");
    assert_eq!(fleet.other.setting("web", "version"), "1.0.0");
    hub.run("rollout promote web").ok();
    eventually_eq(|| fleet.other.setting("web", "version"), "2.0.0");
}
