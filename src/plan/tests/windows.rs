//! Stories of what an assignment tells an agent about its windows.

use serde_json::{Value, json};
use towline_model::{Actor, ChangeKind, Plan, ProfileName, Window};

use super::fixtures::{manifest, profile, selector};
use super::fleet::Fleet;
use super::rollouts::set_version;
use crate::ClusterSnapshot;

/// The fleet's clock starts at 00:16 UTC, when this window is closed in UTC.
fn night(fields: &Value) -> Window {
    let mut spec = fields.clone();
    spec["schedule"] = "0 2 * * *".into();
    spec["duration"] = "3h".into();
    manifest("night", &spec)
}

fn fleet_with_window() -> Fleet {
    let mut fleet = Fleet::of_one();
    fleet.windows = vec![night(&json!({}))];
    set_version(&mut fleet, "1.0.0");
    fleet.run_agents();
    fleet
}

fn name() -> ProfileName {
    "p".parse().unwrap()
}

fn is_overridden(plan: &Plan) -> bool {
    let timing = &plan.assignment.releases[0].options.timing;
    plan.assignment.windows.are_overridden(&name(), timing)
}

#[test]
fn a_window_changes_no_release_and_goes_by_the_clusters_zone() {
    let mut fleet = Fleet::new(&["a", "a", "b"]);
    set_version(&mut fleet, "1.0.0");
    let releases = fleet.plans()[0].assignment.releases.clone();
    let fields = json!({"clusterSelector": selector("ring", "a"), "timeZone": "Europe/Oslo"});
    fleet.windows = vec![night(&fields)];
    fleet.sites[0].controls.time_zone = "Asia/Kolkata".to_owned();
    fleet.reconcile();

    let plans = fleet.plans();
    let zones: Vec<_> = plans
        .iter()
        .map(|plan| Some(plan.assignment.windows.windows.first()?.time_zone.as_str()))
        .collect();
    assert_eq!(zones, [Some("Asia/Kolkata"), Some("Europe/Oslo"), None]);
    assert_eq!(plans[0].assignment.releases, releases);
}

#[test]
fn a_deleted_profile_keeps_the_window_that_selected_it() {
    let mut fleet = Fleet::of_one();
    fleet.windows = vec![night(
        &json!({"profileSelector": selector("team", "tills")}),
    )];
    let mut selected = profile("p", &[("a", "1.0.0")]);
    selected.labels.insert("team".into(), "tills".into());
    let other = profile("q", &[("b", "1.0.0")]);
    fleet.apply(&[selected, other.clone()]);
    fleet.apply(&[other]);
    fleet.replan();

    let rules = &fleet.sites[0].plan.assignment.windows;
    assert!(rules.govern(&name()));
    assert!(!rules.govern(&"q".parse().unwrap()));
}

#[test]
fn an_override_covers_the_changes_so_far_and_no_later_one() {
    let mut fleet = fleet_with_window();
    let promote_now = |fleet: &mut Fleet| {
        let state = fleet.profile_state("p");
        state.promote_now(&[], Actor::hub(0)).unwrap();
        fleet.reconcile();
    };
    set_version(&mut fleet, "2.0.0");
    assert!(!is_overridden(&fleet.sites[0].plan));
    promote_now(&mut fleet);
    assert!(is_overridden(&fleet.sites[0].plan));

    // This chart is still to be fetched when the operator overrides the window.
    set_version(&mut fleet, "3.0.0");
    promote_now(&mut fleet);
    fleet.chart_versions.push("3.0.0");
    fleet.reconcile();
    assert_eq!(fleet.major_versions(), "3");
    assert!(is_overridden(&fleet.sites[0].plan));

    set_version(&mut fleet, "1.0.0");
    assert!(!is_overridden(&fleet.sites[0].plan));
}

#[test]
fn a_pin_stops_a_change_that_waits_for_its_window() {
    let mut fleet = fleet_with_window();
    set_version(&mut fleet, "2.0.0");
    let waits_at_three = |fleet: &Fleet| {
        let rules = &fleet.sites[0].plan.assignment.windows;
        let wait = rules.wait(&name(), ChangeKind::UpgradeOrRemoval, 3 * 3_600);
        wait.is_some()
    };
    assert!(!waits_at_three(&fleet));
    fleet.sites[0].controls.pinned_profiles = [name()].into();
    fleet.reconcile();
    assert!(waits_at_three(&fleet));

    fleet.windows.clear();
    for _ in 0..2 {
        fleet.replan();
        assert!(waits_at_three(&fleet));
    }
    fleet.sites[0].controls.pinned_profiles.clear();
    fleet.reconcile();
    assert_eq!(fleet.sites[0].plan.assignment.windows, Default::default());
}

#[test]
fn an_undo_stays_a_rollback_when_a_window_comes_after_it() {
    let mut fleet = Fleet::of_one();
    set_version(&mut fleet, "1.0.0");
    set_version(&mut fleet, "2.0.0");
    fleet.undo("p");
    fleet.windows = vec![night(&json!({}))];
    fleet.reconcile();
    let timing = &fleet.sites[0].plan.assignment.releases[0].options.timing;
    assert_eq!((timing.is_rollback, timing.revision), (true, 1));
}

#[test]
fn the_hub_holds_an_upgrade_back_from_an_old_agent_but_not_a_rollback() {
    let is_held_back = |fleet: &Fleet, reported_counter: u64, hour: i64| {
        fleet.sites[0].with_snapshot(|snapshot| {
            let of_old_agent = ClusterSnapshot {
                reported_counter,
                hub_enforces_windows_at: Some(hour * 3_600),
                ..*snapshot
            };
            of_old_agent.wait_at_hub().is_some()
        })
    };
    let mut fleet = fleet_with_window();
    set_version(&mut fleet, "2.0.0");
    assert!(is_held_back(&fleet, 1, 12));
    assert!(!is_held_back(&fleet, 1, 3));

    fleet.run_agents();
    fleet.undo("p");
    assert!(!is_held_back(&fleet, 2, 12));
}
