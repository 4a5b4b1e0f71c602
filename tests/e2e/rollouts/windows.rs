//! Windows, with a real agent. A test opens one by moving the Window, or the agent's clock.

use serde_json::{Value, json};

use super::web;
use crate::support::*;

const HOUR: i64 = 3_600;

fn closed_window() -> Value {
    daily_window(6, "UTC")
}

fn open_window() -> Value {
    daily_window(-1, "UTC")
}

/// Waits until the release waits for the window `night`, and returns its status.
#[track_caller]
fn await_window(hub: &Hub, release: &str) -> Value {
    hub.await_release(release, |status| status["window"]["name"] == "night")
}

fn with_hook(site: &Site, version: &str, event: &str, behaviour: &str) -> Value {
    let hook = json!({"name": "hook", "event": event, "simulate": behaviour});
    site.app_profile("web", version, &json!({"hooks": [hook]}))
}

#[test]
fn an_upgrade_waits_for_the_sites_own_night_with_the_hub_gone_and_drift_is_repaired_meanwhile() {
    let (mut hub, site, agent) = start_hub_and_agent();
    hub.push(&app_chart("2.0.0"));
    hub.wait("cluster/edge", "connected");
    let mut cluster = labelled_cluster("edge", &json!({"env": "fv"}));
    cluster["spec"] = json!({"timeZone": "Asia/Kolkata"});
    hub.apply(&json!([cluster, daily_window(6, "Asia/Kolkata")]));
    let web = |version| with_drift_repair(site.app_profile("web", version, &json!({})));

    // A first install disturbs nothing, and goes ahead.
    hub.apply_until_healthy(&web("1.0.0"));
    hub.apply(&web("2.0.0"));
    let status = await_window(&hub, "web");
    assert_eq!(status["state"], "Pending");
    assert_contains(&status["message"], "+05:30 (Asia/Kolkata)");
    assert!(status["window"]["opens"].is_string());
    let cluster_health = || hub.get("cluster edge")["status"]["health"].clone();
    eventually_eq(cluster_health, "Healthy");

    let config_map = site.path("configmaps/web");
    site.cluster.request("DELETE", &config_map, &Value::Null);
    eventually_eq(|| site.setting("web", "version"), "1.0.0");

    // An hour too early, the agent says that its clock is wrong, and goes on waiting.
    agent.stop();
    let url = hub.url();
    let start_at =
        |hours: i64| Daemon::start(shift_clock(&mut site.agent_command(&url), hours * HOUR));
    let agent = start_at(5);
    hub.await_message("web", "ahead of the hub's, and the windows go by it");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);

    hub.kill();
    agent.stop();
    let _agent = start_at(7);
    eventually_eq(|| site.setting("web", "version"), "2.0.0");
}

#[test]
fn a_removal_waits_but_a_rollback_and_an_override_do_not() {
    let (hub, site, _agent) = start_hub_and_agent();
    hub.push(&app_chart("2.0.0"));
    hub.push(&app_chart("3.0.0"));
    let web = |version| site.app_profile("web", version, &json!({}));
    hub.apply(&closed_window());
    hub.apply_until_healthy(&web("1.0.0"));

    // The site never ran revision 3, so undoing that must not bring it revision 2 at noon.
    hub.apply(&web("2.0.0"));
    hub.apply(&web("3.0.0"));
    hub.run("rollout undo web").ok();
    await_window(&hub, "web");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);

    hub.run("rollout promote web --now").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.setting("web", "version"), "2.0.0");
    hub.run("rollout undo web --to-revision 1").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.setting("web", "version"), "1.0.0");

    hub.run("delete profile web").ok();
    assert_eq!(await_window(&hub, "web")["state"], "Removing");
    assert!(exists(&site, "configmaps/web"));
    hub.apply(&open_window());
    hub.wait("profile/web", "deleted");
    assert!(!exists(&site, "configmaps/web"));
}

#[test]
fn a_pin_outlasts_the_window_that_its_change_waited_for_and_an_undo_outruns_a_later_one() {
    let (hub, site, agent) = start_hub_and_agent();
    hub.push(&app_chart("2.0.0"));
    let web = |version| site.app_profile("web", version, &json!({}));
    hub.apply_until_healthy(&web("1.0.0"));
    hub.apply(&json!([closed_window(), web("2.0.0")]));
    await_window(&hub, "web");

    hub.run("pin cluster edge --profile web").ok();
    hub.run("delete window night").ok();
    hub.await_message("web", "has stopped it since");
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    hub.run("unpin cluster edge --profile web").ok();
    eventually_eq(|| site.setting("web", "version"), "2.0.0");
    hub.wait("profile/web", "healthy");

    agent.stop();
    hub.run("rollout undo web").ok();
    hub.apply(&closed_window());
    let _agent = site.start_agent(&hub.url());
    eventually_eq(|| site.setting("web", "version"), "1.0.0");
}

#[test]
fn a_rollout_or_a_window_that_governs_nothing_gets_a_warning() {
    let hub = Hub::start(&[]);
    let typo = json!({"matchLabels": {"env": "prdo"}});
    let nightly = json!({"schedule": "0 2 * * *", "duration": "1h"});
    let stages = json!([{"name": "all"}]);
    for (kind, spec, expected) in [
        (
            "Rollout",
            json!({"profile": "wbe", "stages": stages}),
            "there is no profile wbe",
        ),
        (
            "Rollout",
            json!({"profileSelector": typo, "stages": stages}),
            "matches no profile",
        ),
        (
            "Window",
            merged(&nightly, &json!({"clusterSelector": typo})),
            "matches no cluster",
        ),
        (
            "Window",
            merged(&nightly, &json!({"profileSelector": typo})),
            "matches no profile",
        ),
        (
            "Window",
            json!({"action": "Deny", "from": "2020-01-01", "to": "2020-01-02"}),
            "it ended on 2020-01-02",
        ),
    ] {
        let manifest = towline_manifest(kind, "idle", &spec).to_string();
        hub.run_with_input("apply -f -", manifest.as_bytes())
            .succeeds_saying(expected);
    }
    assert_contains(hub.run("get windows").ok(), "; ended");
}

#[test]
fn a_rollouts_timeout_does_not_run_while_the_site_waits_and_a_freeze_wins() {
    let (hub, site, _agent) = start_hub_and_agent();
    hub.push(&app_chart("2.0.0"));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    let rollout = |timeout: &str| {
        let spec = json!({"profile": "web", "stages": [{"name": "all", "timeout": timeout}]});
        towline_manifest("Rollout", "web", &spec)
    };
    let spec = json!({"action": "Deny", "from": "2020-01-01", "to": "2999-12-31"});
    let freeze = towline_manifest("Window", "holiday", &spec);
    let upgrade = site.app_profile("web", "2.0.0", &json!({}));
    hub.apply(&json!([open_window(), freeze, rollout("1h"), upgrade]));
    hub.await_message("web", "the window holiday denies changes now");
    let status = || hub.run("rollout status web -o json").json();
    eventually(status, |status| status["stages"][0]["waiting"] == 1);

    // A timeout that has long run out would fail the rollout in this very command.
    let applied = jiff::Timestamp::now();
    eventually(jiff::Timestamp::now, |now| {
        now.as_second() > applied.as_second() + 1
    });
    hub.apply(&rollout("1s"));
    assert_eq!(status()["phase"], "Progressing");
    assert_contains(&status()["troubles"][0], "3000-01-01");

    hub.apply(&rollout("1h"));
    hub.run("delete window holiday").ok();
    hub.run("rollout status web").ok();
    assert_eq!(site.setting("web", "version"), "2.0.0");
}

#[test]
fn an_upgrade_that_has_begun_ends_after_the_window_has_closed() {
    let (hub, site, agent) = start_hub_and_agent();
    hub.push(&app_chart("2.0.0"));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    hub.apply(&with_hook(&site, "2.0.0", "post-upgrade", "unready"));
    eventually_eq(|| exists(&site, "jobs/hook"), true);

    drop(agent);
    hub.apply(&closed_window());
    let _agent = Daemon::start(&mut site.agent_command(&hub.url()));
    hub.await_cluster("edge", |status| status["behind"] == false);
    eventually(
        || {
            site.cluster
                .try_simulate_pods(&site.namespace, "job-name=hook", "success");
            site.helm_history("web")
        },
        |history| history.last().is_some_and(|last| last == "2 deployed"),
    );
}

#[test]
fn an_upgrade_whose_first_hook_failed_is_tried_again_only_in_the_window() {
    let (hub, site, _agent) = start_hub_and_agent();
    hub.push(&app_chart("2.0.0"));
    hub.apply_until_healthy(&site.app_profile("web", "1.0.0", &json!({})));
    hub.apply(&with_hook(&site, "2.0.0", "pre-upgrade", "fail"));
    hub.await_state("web", "Failed");

    hub.apply(&closed_window());
    let status = await_window(&hub, "web");
    assert_eq!(status["state"], "Failed");
    assert_contains(&status["message"], "pre-upgrade hook");
    assert_eq!(site.setting("web", "version"), "1.0.0");
}

#[test]
fn an_old_agent_is_given_a_change_only_while_the_window_is_open() {
    let hub = &Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    hub.push(&app_chart("2.0.0"));
    let mut fleet = SimulatedFleet::default();
    fleet.predate_windows();
    fleet.add_with_token(&[hub.url()], &hub.create_token("--label env=fv"));
    hub.apply(&closed_window());
    hub.apply_until_healthy(&web("1.0.0"));
    let stamps = fleet.stamps();

    hub.apply(&web("2.0.0"));
    assert_contains(&await_window(hub, "web")["message"], "the agent is too old");
    // A report that comes after the change shows that the links have had time to deliver it.
    fleet.agents[0].degrade("web", "it is slow");
    hub.await_release("web", |status| status["health"] == "Degraded");
    assert_eq!(fleet.stamps(), stamps);

    hub.apply(&open_window());
    hub.wait("profile/web", "healthy");
}

#[test]
fn a_window_that_is_wrong_or_never_opens_is_refused_with_its_line() {
    let hub = Hub::start(&[]);
    let apply = |kind: &str, name: &str, spec: &str| {
        let text = format!(
            "apiVersion: towline.dev/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n{spec}"
        );
        hub.run_with_input("apply -f -", text.as_bytes())
    };
    apply(
        "Window",
        "audit",
        "  schedule: 0 1 * * 1\n  duration: 5h\n  action: Deny\n",
    )
    .ok();
    for (spec, expected) in [
        (
            "  duration: 1h\n  schedule: 0 25 * * *\n",
            ":6: spec.schedule",
        ),
        ("  duration: 1h\n  schedule: 0 0 2 * * *\n", "five fields"),
        ("  duration: 1h\n  schedule: 0 2 30 2 *\n", "never opens"),
        (
            "  schedule: 0 2 * * *\n  duration: 0s\n",
            ":6: spec.duration",
        ),
        ("  schedule: 0 2 * * *\n", "give either"),
        ("  from: 2999-01-02\n  to: 2999-01-01\n", ":6: spec.to"),
        ("  from: soon\n  to: 2999-01-01\n", ":5: spec.from"),
        (
            "  from: 2020-01-01\n  to: 2020-01-02\n",
            ":1: window/w never opens",
        ),
        (
            "  schedule: 0 2 * * MON\n  duration: 1h\n",
            "denied each time by audit",
        ),
        (
            "  timeZone: Europe/Berlim\n  from: 2999-01-01\n  to: 2999-01-01\n",
            ":5: spec.timeZone",
        ),
    ] {
        apply("Window", "w", spec).fails(1, expected);
    }
    apply("Cluster", "ship", "  timeZone: CEST\n").fails(1, ":5: spec.timeZone");

    assert_eq!(hub.names("windows"), ["audit"]);
    assert_contains(
        hub.apply(&hub.get("window audit")),
        "window/audit unchanged",
    );
}
