//! Stories of undos, and of what the history says.

use serde_json::json;
use towline_model::{Actor, RevisionOutcome};

use super::bypasses::{fleet_with_prices, prices, set_price};
use super::fixtures::{profile, selector, with_spec};
use super::fleet::Fleet;
use super::incremental::with_chart_fields;
use super::rollouts::{set_version, staged_fleet};
use crate::UndoOutcome::{AlreadyDone, Undone};

#[test]
fn a_second_undo_changes_nothing_unless_it_names_a_revision() {
    let mut fleet = Fleet::of_one();
    fleet.chart_versions.extend(["3.0.0", "4.0.0"]);
    for version in ["1.0.0", "2.0.0", "3.0.0", "4.0.0"] {
        set_version(&mut fleet, version);
    }
    let state = fleet.profile_state("p");
    for (wanted, expected, target) in [
        (None, Some(Undone), 3),
        (None, Some(AlreadyDone), 3),
        (Some(4), None, 3),
        (Some(9), None, 3),
        (Some(1), Some(Undone), 1),
        (Some(1), Some(AlreadyDone), 1),
        (Some(2), None, 1),
    ] {
        assert_eq!(
            state.undo(wanted, Actor::hub(0)).ok(),
            expected,
            "{wanted:?}"
        );
        assert_eq!(state.history.target, target, "{wanted:?}");
    }
    let skipped = state.history.revision(2).unwrap();
    assert_eq!(skipped.outcome, RevisionOutcome::Undone);
}

#[test]
fn an_undone_input_stays_undone_while_others_change_and_until_a_retry() {
    let mut fleet = fleet_with_prices();
    fleet.sites[2].set_label("kind", "till");
    fleet.reconcile();
    set_price(&mut fleet, "kiosk", 2);
    fleet.promote_all();
    fleet.undo("p");
    assert_eq!(prices(&fleet), "1 1 1 1");

    set_price(&mut fleet, "till", 3);
    fleet.promote_all();
    assert_eq!(prices(&fleet), "1 1 3 3");

    assert!(fleet.retry("p"));
    fleet.reconcile();
    assert_eq!(prices(&fleet), "2 1 3 3");
}

#[test]
fn an_input_that_is_put_right_after_an_undo_makes_no_revision() {
    let mut fleet = fleet_with_prices();
    set_price(&mut fleet, "kiosk", 2);
    fleet.undo("p");
    let restored = fleet.profile_state("p").history.target;

    set_price(&mut fleet, "kiosk", 1);
    assert_eq!(fleet.profile_state("p").history.target, restored);
    assert!(!fleet.profile_state("p").has_bars());
}

#[test]
fn a_cause_names_what_changed_and_no_value() {
    let first = || profile("p", &[("a", "1.0.0")]);
    let by_ring = json!({"clusterSelector": selector("ring", "rest")});
    for (edited, expected) in [
        (profile("p", &[("a", "2.0.0")]), "ns/a 1.0.0 -> 2.0.0"),
        (
            profile("p", &[("b", "1.0.0")]),
            "ns/b added (web 1.0.0), ns/a removed",
        ),
        (
            with_chart_fields(first(), &json!({"values": "password: hunter2"})),
            "values of ns/a",
        ),
        (
            with_spec(first(), &json!({"continueOnError": true})),
            "continueOnError",
        ),
        (with_spec(first(), &by_ring), "clusterSelector"),
    ] {
        let mut fleet = staged_fleet(&json!({}));
        fleet.apply(&[edited]);
        let cause = &fleet.profile_state("p").history.revisions[1].cause;
        assert_eq!(*cause, format!("the profile changed: {expected}"));
    }
}
