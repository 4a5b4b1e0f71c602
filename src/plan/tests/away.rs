//! Stories of sites that are served by bundles, dark, paused or pinned while a revision spreads.

use serde_json::json;
use towline_model::{Health, ReleaseState};

use super::fixtures::{BROKEN_VERSION, profile, selector, with_spec};
use super::fleet::Fleet;
use super::rollouts::{PAST_SOAK, PAST_TIMEOUT, halt_reason, set_version, staged_fleet};
use crate::ProfileCounts;

const DAY: i64 = 86_400;

fn make_ship(fleet: &mut Fleet, site: usize) {
    fleet.sites[site].connected = false;
    fleet.sites[site].is_offline = true;
}

/// A fleet whose first site is a ship, and the canary of a stage with no soak and no timeout.
fn fleet_with_canary_ship() -> Fleet {
    let canary = json!({"name": "canary", "clusterSelector": selector("ring", "canary")});
    let mut fleet = staged_fleet(&json!({"stages": [canary]}));
    make_ship(&mut fleet, 0);
    fleet
}

/// Rolls `version` out to every site that is there for it.
fn roll_out(fleet: &mut Fleet, version: &str) {
    set_version(fleet, version);
    for _ in 0..3 {
        fleet.run_agents();
        fleet.wait(PAST_SOAK);
    }
    assert!(fleet.profile_state("p").history.progress.is_none());
}

#[test]
fn a_ships_receipt_opens_the_next_stage_weeks_later() {
    let mut fleet = fleet_with_canary_ship();
    set_version(&mut fleet, "2.0.0");
    fleet.wait(20 * DAY);
    assert_eq!(fleet.major_versions(), "2 1 1 1");
    fleet.visit(0);
    assert_eq!(fleet.major_versions(), "2 2 2 2");
}

#[test]
fn a_ships_soak_goes_by_when_its_receipts_were_made() {
    let canary = selector("ring", "canary");
    let stage = json!({"name": "canary", "clusterSelector": canary, "soak": "1d"});
    let mut fleet = staged_fleet(&json!({"stages": [stage]}));
    make_ship(&mut fleet, 0);
    set_version(&mut fleet, "2.0.0");
    fleet.visit(0);

    // This receipt was made a moment after the first, and took two days to arrive.
    fleet.wait(2 * DAY);
    fleet.sites[0].receipt_delay = 2 * DAY;
    fleet.visit(0);
    assert_eq!(fleet.major_versions(), "2 1 1 1");

    fleet.sites[0].receipt_delay = 0;
    fleet.visit(0);
    assert_eq!(fleet.major_versions(), "2 2 2 2");
}

#[test]
fn a_ship_fails_by_a_bad_receipt_at_once_and_by_silence_after_thirty_days() {
    let mut fleet = fleet_with_canary_ship();
    set_version(&mut fleet, BROKEN_VERSION);
    fleet.visit(0);
    assert!(
        halt_reason(&mut fleet)
            .unwrap()
            .contains("its receipt says")
    );

    // That receipt says nothing of the next revision.
    set_version(&mut fleet, "2.0.0");
    fleet.wait(30 * DAY);
    assert_eq!(halt_reason(&mut fleet), None);
    fleet.wait(1);
    assert!(halt_reason(&mut fleet).unwrap().contains("within 30d"));
}

#[test]
fn a_late_site_that_breaks_is_put_back_alone_until_a_retry() {
    type Absence = fn(&mut Fleet, bool);
    let absences: [(&str, Absence); 3] = [
        ("dark", |fleet, is_away| fleet.sites[3].connected = !is_away),
        ("paused", |fleet, is_away| {
            fleet.sites[3].controls.is_paused = is_away
        }),
        ("pinned", |fleet, is_away| {
            let pins = is_away.then(|| "p".parse().unwrap());
            fleet.sites[3].controls.pinned_profiles = pins.into_iter().collect();
        }),
    ];
    for (case, set_away) in absences {
        let mut fleet = staged_fleet(&json!({"onFailure": "Rollback"}));
        set_away(&mut fleet, true);
        roll_out(&mut fleet, "2.0.0");
        fleet.wait(100 * DAY);

        set_away(&mut fleet, false);
        fleet.sites[3].is_faulty = true;
        fleet.reconcile();
        fleet.run_agents();
        assert_eq!(fleet.major_versions(), "2 2 2 2", "{case}");
        fleet.wait(PAST_TIMEOUT);
        assert_eq!(fleet.major_versions(), "2 2 2 1", "{case}");

        fleet.sites[3].is_faulty = false;
        assert!(fleet.retry("p"));
        fleet.reconcile();
        fleet.run_agents();
        assert_eq!(fleet.major_versions(), "2 2 2 2", "{case}");
        assert!(fleet.profile_state("p").history.late.is_empty(), "{case}");
    }
}

#[test]
fn a_site_that_missed_many_revisions_goes_back_to_the_one_that_it_ran() {
    let mut fleet = staged_fleet(&json!({"onFailure": "Rollback"}));
    fleet
        .chart_versions
        .extend(["3.0.0", "4.0.0", "5.0.0", "7.0.0"]);
    fleet.sites[3].connected = false;
    for version in ["2.0.0", "3.0.0", "4.0.0", "5.0.0", "7.0.0"] {
        roll_out(&mut fleet, version);
    }
    fleet.sites[3].connected = true;
    fleet.sites[3].is_faulty = true;
    fleet.run_agents();
    fleet.wait(PAST_TIMEOUT);
    assert_eq!(fleet.major_versions(), "7 7 7 1");
}

#[test]
fn a_ship_that_a_promotion_passed_is_judged_by_its_receipt_and_not_by_time() {
    let mut fleet = staged_fleet(&json!({"onFailure": "Rollback"}));
    make_ship(&mut fleet, 3);
    set_version(&mut fleet, "2.0.0");
    fleet.promote_all();
    for _ in 0..2 {
        fleet.wait(100 * DAY);
    }
    assert_eq!(fleet.major_versions(), "2 2 2 2");

    fleet.sites[3].is_faulty = true;
    fleet.visit(3);
    assert_eq!(fleet.major_versions(), "2 2 2 1");
}

#[test]
fn a_pin_outlasts_an_upgrade_a_rival_and_a_deletion_and_counts_as_healthy() {
    let mut fleet = Fleet::of_one();
    set_version(&mut fleet, "1.0.0");
    fleet.run_agents();
    let name = "p".parse().unwrap();
    fleet.sites[0].controls.pinned_profiles = ["p".parse().unwrap()].into();
    let pinned = fleet.plans()[0].assignment.clone();

    set_version(&mut fleet, "2.0.0");
    let site = &fleet.sites[0];
    let view = site.view();
    assert_eq!(view.health, Health::Healthy);
    assert_eq!(view.releases[0].state, ReleaseState::Applied);
    let mut counts = ProfileCounts::default();
    site.with_snapshot(|snapshot| {
        let summary = snapshot.summary_of(|_| true);
        counts.add(&name, &site.plan.placements[&name], &summary);
    });
    assert_eq!((counts.healthy, counts.behind), (1, 1));

    let rival = with_spec(profile("rival", &[("a", "2.0.0")]), &json!({"tier": 1}));
    assert_eq!(fleet.apply(&[rival]).assignment, pinned);
    assert_eq!(fleet.apply(&[]).assignment, pinned);
    fleet.sites[0].controls.pinned_profiles.clear();
    assert_eq!(fleet.apply(&[]).assignment.removals.len(), 1);
}
