//! One story for each rule of a rollout, from the edit of a profile to the sites' assignments.
//!
//! `rollout::tests` has the tables for single decisions.

use serde_json::{Value, json};

use super::fixtures::{
    BROKEN_VERSION, config_map, pods, profile, rollout, selector, summary, with_fields, with_spec,
};
use super::fleet::{Fleet, Site};

/// One second more than the default timeout of a stage.
pub const PAST_TIMEOUT: i64 = 601;
/// One second more than the soak of the canary stage.
pub const PAST_SOAK: i64 = 61;

/// Four sites that run version 1 of the profile `p`. The first is a canary that soaks for a minute,
/// and the others follow two at a time. `rollout_fields` are added to the Rollout's spec.
pub fn staged_fleet(rollout_fields: &Value) -> Fleet {
    let mut fleet = Fleet::new(&["canary", "rest", "rest", "rest"]);
    set_version(&mut fleet, "1.0.0");
    fleet.run_agents();

    let spec = json!({
        "profile": "p",
        "stages": [
            {"name": "canary", "clusterSelector": selector("ring", "canary"), "soak": "1m"},
            {"name": "rest", "maxUpdate": 2},
        ],
    });
    fleet.rollouts = vec![rollout(&with_fields(spec, rollout_fields))];
    fleet
}

pub fn set_version(fleet: &mut Fleet, version: &str) {
    fleet.apply(&[profile("p", &[("a", version)])]);
}

/// Why the rollout of `p` has halted, if it has.
pub fn halt_reason(fleet: &mut Fleet) -> Option<String> {
    let progress = fleet.profile_state("p").history.progress.as_ref()?;
    progress.halt_reason.clone()
}

#[test]
fn a_revision_soaks_then_spreads_in_batches_and_newcomers_get_their_stages() {
    let mut fleet = staged_fleet(&json!({}));
    set_version(&mut fleet, "2.0.0");
    fleet.run_agents();
    fleet.wait(60);

    fleet.add_site("canary");
    fleet.add_site("rest");
    fleet.replan();
    assert_eq!(fleet.major_versions(), "2 1 1 1 2 1");

    fleet.run_agents();
    assert_eq!(fleet.major_versions(), "2 1 1 1 2 1");
    fleet.wait(PAST_SOAK);
    assert_eq!(fleet.major_versions(), "2 2 2 1 2 1");
    fleet.run_agents();
    assert_eq!(fleet.major_versions(), "2 2 2 2 2 2");
}

#[test]
fn a_canary_that_goes_silent_fails_even_if_it_was_healthy() {
    let mut fleet = staged_fleet(&json!({}));
    set_version(&mut fleet, "2.0.0");
    fleet.run_agents();

    fleet.sites[0].connected = false;
    for _ in 0..3 {
        fleet.wait(400);
    }
    assert!(halt_reason(&mut fleet).unwrap().contains("went silent"));
    assert_eq!(fleet.major_versions(), "2 1 1 1");
}

#[test]
fn a_dark_site_holds_no_slot_but_proves_nothing() {
    let mut fleet = staged_fleet(&json!({}));
    fleet.sites[0].connected = false;
    fleet.sites[1].connected = false;
    set_version(&mut fleet, "2.0.0");
    fleet.wait(1_000);
    assert_eq!(fleet.major_versions(), "1 1 1 1");
    assert_eq!(halt_reason(&mut fleet), None);

    fleet.profile_state("p").approve().unwrap();
    fleet.wait(1);
    assert_eq!(fleet.major_versions(), "1 1 2 2");
    fleet.run_agents();
    assert_eq!(fleet.major_versions(), "2 2 2 2");
}

#[test]
fn a_restart_of_the_hub_fails_nobody_and_skips_nobody() {
    let mut fleet = staged_fleet(&json!({}));
    set_version(&mut fleet, "2.0.0");

    fleet.clock.now += 5_000;
    fleet.restart_hub();
    fleet.wait(10);
    fleet.sites[0].connected = true;
    fleet.run_agents();
    assert_eq!(fleet.major_versions(), "2 1 1 1");
    assert_eq!(halt_reason(&mut fleet), None);
}

#[test]
fn a_newer_revision_ends_a_halt_but_not_an_operators_pause() {
    let mut fleet = staged_fleet(&json!({}));
    set_version(&mut fleet, BROKEN_VERSION);
    fleet.run_agents();
    fleet.wait(PAST_TIMEOUT);
    assert!(halt_reason(&mut fleet).is_some());

    fleet.profile_state("p").history.paused = true;
    set_version(&mut fleet, "2.0.0");
    assert_eq!(fleet.major_versions(), "6 1 1 1");
    assert_eq!(halt_reason(&mut fleet), None);

    fleet.profile_state("p").history.paused = false;
    fleet.wait(1);
    assert_eq!(fleet.major_versions(), "2 1 1 1");
}

#[test]
fn a_range_that_was_undone_stays_put_until_a_retry_or_a_newer_version() {
    fn canary_version(fleet: &Fleet) -> &str {
        &fleet.sites[0].plan.assignment.releases[0]
            .content
            .encoded_chart()
            .version
    }
    let mut fleet = staged_fleet(&json!({"onFailure": "Rollback"}));
    set_version(&mut fleet, "^1");
    fleet.promote_all();
    fleet.sites[0].is_faulty = true;

    fleet.chart_versions.push("1.1.0");
    for attempt in ["after the publication", "after a retry"] {
        fleet.reconcile();
        assert_eq!(canary_version(&fleet), "1.1.0", "{attempt}");

        fleet.run_agents();
        fleet.wait(PAST_TIMEOUT);
        fleet.reconcile();
        assert_eq!(canary_version(&fleet), "1.0.0", "{attempt}");

        assert!(fleet.retry("p"));
    }

    fleet.undo("p");
    fleet.chart_versions.push("1.2.0");
    fleet.reconcile();
    assert_eq!(canary_version(&fleet), "1.2.0");
}

#[test]
fn a_canary_that_is_done_and_then_silent_stops_the_rest() {
    let mut fleet = staged_fleet(&json!({}));
    set_version(&mut fleet, "2.0.0");
    fleet.run_agents();
    fleet.wait(PAST_SOAK);

    fleet.sites[0].connected = false;
    fleet.run_agents();
    fleet.wait(PAST_TIMEOUT);
    assert_eq!(fleet.major_versions(), "2 2 2 1");
    assert!(halt_reason(&mut fleet).is_some());

    // Deleting the Rollout does not spread the revision that failed under it.
    fleet.rollouts.clear();
    set_version(&mut fleet, "2.0.0");
    assert_eq!(fleet.major_versions(), "2 2 2 1");
}

#[test]
fn with_max_update_alone_no_slot_goes_to_a_cluster_that_cannot_take_the_revision() {
    let mut fleet = Fleet::new(&["a", "b", "c", "d"]);
    // On c0 another profile owns the release, and on c1 the new version does not render.
    let overriding = with_spec(
        profile("over", &[("a", "1.0.0")]),
        &json!({"tier": 1, "clusterSelector": selector("ring", "a")}),
    );
    let version = "{{ if eq .ClusterName `c1` }}{{ .absent }}{{ end }}2.0.0";
    let one_at_a_time = with_spec(profile("p", &[("a", version)]), &json!({"maxUpdate": 1}));
    fleet.apply(&[overriding.clone(), profile("p", &[("a", "1.0.0")])]);

    fleet.set_all_connected(false);
    fleet.apply(&[overriding, one_at_a_time]);
    fleet.wait(1_000);
    assert_eq!(fleet.major_versions(), "1 1 1 1");

    fleet.set_all_connected(true);
    fleet.wait(1);
    fleet.wait(1);
    assert_eq!(fleet.major_versions(), "1 1 2 1");
}

#[test]
fn a_release_that_moves_to_a_profile_in_mid_rollout_is_not_uninstalled() {
    let mut fleet = staged_fleet(&json!({}));
    fleet.apply(&[
        profile("p", &[("a", "1.0.0")]),
        profile("q", &[("b", "1.0.0")]),
    ]);

    fleet.apply(&[profile("p", &[("a", "1.0.0"), ("b", "2.0.0")])]);
    assert_eq!(
        summary(&fleet.sites[1].plan),
        ["p a 1.0.0 g1", "p b 1.0.0 g3", "p b Pending"]
    );
}

#[test]
fn an_object_that_moves_to_a_profile_in_mid_rollout_stays_with_the_first_until_then() {
    fn object_holder(site: &Site) -> &str {
        let mut releases = site.plan.assignment.releases.iter();
        let with_objects = releases.find(|release| release.content.object_ids().next().is_some());
        with_objects.unwrap().profile.as_str()
    }
    let mut fleet = staged_fleet(&json!({}));
    fleet.documents = vec![config_map("objects", &pods(&["x"]))];
    let policy_refs = json!({"policyRefs": [{"kind": "ConfigMap", "name": "objects"}]});
    let staged = profile("p", &[("a", "1.0.0")]);
    fleet.apply(&[staged.clone(), with_spec(profile("q", &[]), &policy_refs)]);

    fleet.apply(&[with_spec(staged, &policy_refs)]);
    assert_eq!(object_holder(&fleet.sites[0]), "p");
    assert_eq!(object_holder(&fleet.sites[1]), "q");
    assert!(summary(&fleet.sites[1].plan).contains(&"q q.resources Removing".to_owned()));

    fleet.promote_all();
    assert_eq!(object_holder(&fleet.sites[1]), "p");
    assert_eq!(fleet.sites[1].losses, []);
}
