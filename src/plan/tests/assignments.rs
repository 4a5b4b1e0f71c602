//! How profiles become one cluster's assignment: generations, charts, removals and limits.

use std::sync::Arc;

use towline_model::{
    AssignedRemedy, ChartEntry, LabelSelector, MAX_VALUES_BYTES_PER_CLUSTER, Plan, Profile,
    ReleaseState, ReleaseStatuses, Remedy, Values,
};

use super::fixtures::{UNREACHABLE_VERSION, chart_request, profile, report, summary};
use super::fleet::Fleet;
use crate::ChartResolution;

/// The plan of a new cluster.
fn first_plan(profiles: &[Profile]) -> Arc<Plan> {
    Fleet::of_one().apply(profiles)
}

/// The plan that follows `previous`, for a cluster that has reported nothing.
fn next_plan(previous: &Arc<Plan>, profiles: &[Profile]) -> Arc<Plan> {
    next_plan_after_report(previous, profiles, ReleaseStatuses::new())
}

fn next_plan_after_report(
    previous: &Arc<Plan>,
    profiles: &[Profile],
    reported: ReleaseStatuses,
) -> Arc<Plan> {
    let mut fleet = Fleet::of_one();
    fleet.sites[0].plan = previous.clone();
    fleet.sites[0].reported = reported;
    fleet.apply(profiles)
}

#[test]
fn only_what_changes_gets_a_new_generation() {
    let before = first_plan(&[profile("p", &[("a", "1.0.0"), ("b", "1.0.0")])]);

    let respelt = next_plan(&before, &[profile("p", &[("a", "v1.0.0"), ("b", "1.0.0")])]);
    assert_eq!(respelt, before);

    let upgraded = next_plan(&before, &[profile("p", &[("a", "1.0.0"), ("b", "2.0.0")])]);
    assert_eq!(summary(&upgraded), ["p a 1.0.0 g1", "p b 2.0.0 g2"]);
}

#[test]
fn a_remedy_lasts_until_its_own_release_changes() {
    let with_versions = |a, b| [profile("p", &[("a", a), ("b", b)])];
    let mut plan = Plan::clone(&first_plan(&with_versions("1.0.0", "1.0.0")));
    let order = AssignedRemedy {
        key: plan.assignment.releases[0].key.clone(),
        remedy: Remedy {
            skip_hooks: true,
            ..Remedy::default()
        },
    };
    plan.assignment.add_remedy(&order).unwrap();
    let before = Arc::new(plan);

    for (case, profiles, is_kept) in [
        (
            "nothing changes",
            &with_versions("1.0.0", "1.0.0")[..],
            true,
        ),
        ("another changes", &with_versions("1.0.0", "2.0.0"), true),
        ("it changes", &with_versions("2.0.0", "1.0.0"), false),
        ("it is removed", &[profile("p", &[("b", "1.0.0")])], false),
    ] {
        let after = next_plan(&before, profiles);
        assert_eq!(
            after.assignment.remedies.contains(&order),
            is_kept,
            "{case}"
        );
    }
}

#[test]
fn an_empty_selector_selects_nothing() {
    let mut without_selector = profile("p", &[("a", "1.0.0")]);
    without_selector.spec.cluster_selector = LabelSelector::default();
    assert!(summary(&first_plan(&[without_selector])).is_empty());
}

#[test]
fn an_unavailable_chart_changes_nothing_at_the_site() {
    let before = first_plan(&[profile("p", &[("a", "1.0.0")])]);
    for (case, version, state) in [
        ("lookup failed", UNREACHABLE_VERSION, ReleaseState::Failed),
        ("not looked up yet", "3.0.0", ReleaseState::Pending),
    ] {
        let after = next_plan(&before, &[profile("p", &[("a", version)])]);
        assert_eq!(after.assignment, before.assignment, "{case}");
        assert_eq!(after.waiting[0].state, state, "{case}");
    }
}

#[test]
fn a_range_waits_for_one_lookup_and_then_resolves_even_if_that_failed() {
    let catalog = Fleet::of_one().catalog();

    let never_looked_up = catalog.resolve(&chart_request("^2"));
    assert_eq!(never_looked_up, ChartResolution::Fetching);

    let ChartResolution::Ready(chart) = catalog.resolve(&chart_request("^1")) else {
        panic!("a range whose lookup failed should resolve to a chart that the hub holds");
    };
    assert_eq!(chart.version, "1.0.0");
}

#[test]
fn an_unavailable_chart_holds_back_only_later_charts_of_its_profile() {
    let releases = [("a", "1.0.0"), ("b", UNREACHABLE_VERSION), ("c", "1.0.0")];
    let mut stuck = profile("p", &releases);
    let other = profile("q", &[("d", "1.0.0")]);
    assert_eq!(
        summary(&first_plan(&[stuck.clone(), other])),
        ["p a 1.0.0 g1", "q d 1.0.0 g1", "p b Failed", "p c Pending"]
    );

    stuck.spec.continue_on_error = true;
    assert_eq!(
        summary(&first_plan(&[stuck])),
        ["p a 1.0.0 g1", "p c 1.0.0 g1", "p b Failed"]
    );
}

#[test]
fn removals_go_in_reverse_and_stay_until_acknowledged() {
    let installed = first_plan(&[profile("p", &[("a", "1.0.0"), ("b", "1.0.0")])]);
    let withdrawn = next_plan(&installed, &[]);
    assert_eq!(summary(&withdrawn), ["remove b g2", "remove a g2"]);

    let old_report = report("b", 1, ReleaseState::Removed);
    let unacknowledged = next_plan_after_report(&withdrawn, &[], old_report);
    assert_eq!(unacknowledged, withdrawn);

    let current_report = report("b", 2, ReleaseState::Removed);
    let acknowledged = next_plan_after_report(&withdrawn, &[], current_report);
    assert_eq!(summary(&acknowledged), ["remove a g2"]);

    let listed_again = next_plan(&withdrawn, &[profile("p", &[("a", "1.0.0")])]);
    assert_eq!(summary(&listed_again), ["p a 1.0.0 g3", "remove b g2"]);
}

#[test]
fn the_holder_keeps_a_release_and_a_rival_takes_over_without_a_removal() {
    let holder = profile("z", &[("a", "1.0.0")]);
    let mut rival = profile("p", &[("a", "2.0.0"), ("b", "1.0.0")]);
    let before = first_plan(std::slice::from_ref(&holder));

    let contested = next_plan(&before, &[holder.clone(), rival.clone()]);
    assert_eq!(
        summary(&contested),
        ["z a 1.0.0 g1", "p a Blocked", "p b Pending"]
    );

    let taken_over = next_plan(&contested, &[rival.clone()]);
    assert_eq!(summary(&taken_over), ["p a 2.0.0 g2", "p b 1.0.0 g2"]);

    let without_chart = next_plan(&contested, &[profile("p", &[("a", UNREACHABLE_VERSION)])]);
    assert_eq!(summary(&without_chart), ["p a 1.0.0 g2", "p a Failed"]);

    rival.spec.continue_on_conflict = true;
    assert_eq!(
        summary(&next_plan(&before, &[holder, rival])),
        ["p b 1.0.0 g2", "z a 1.0.0 g1", "p a Blocked"]
    );
}

#[test]
fn a_release_over_a_limit_fails_alone() {
    let with_values = |name: &str, bytes: usize| {
        let mut profile = profile(name, &[(name, "1.0.0")]);
        let ChartEntry::Plain(chart) = &mut profile.spec.helm_charts[0] else {
            panic!("the entry has no template");
        };
        chart.values = Values::new("#".repeat(bytes));
        profile
    };
    let almost_full = with_values("z", MAX_VALUES_BYTES_PER_CLUSTER - 1);
    let before = first_plan(std::slice::from_ref(&almost_full));

    let profiles = [with_values("a", 2), with_values("b", 1), almost_full];
    assert_eq!(
        summary(&next_plan(&before, &profiles)),
        ["b b 1.0.0 g2", "z z 1.0.0 g1", "a a Failed"]
    );
}
