//! From one profile to one cluster's assignment, and from reports to a view.

use super::*;

fn catalog() -> Catalog {
    World::new(&[]).catalog()
}

fn plan_with(previous: &Plan, profiles: &[Profile], reported: &ReleaseStatuses) -> Plan {
    let mut world = World::new(&["a"]);
    world.edges[0].plan = previous.clone();
    world.edges[0].reported = reported.clone();
    world.only(profiles)
}

fn plan(previous: &Plan, profiles: &[Profile]) -> Plan {
    plan_with(previous, profiles, &ReleaseStatuses::new())
}

fn first(profiles: &[Profile]) -> Plan {
    plan(&Plan::default(), profiles)
}

fn reported(name: &str, generation: u64, state: ReleaseState) -> ReleaseStatuses {
    let installed = (state != ReleaseState::Removed).then(|| InstalledRevision {
        chart: "web".into(),
        version: "1.0.0".into(),
        revision: 1,
    });
    let profile = "p".parse().unwrap();
    let health = Health::Healthy;
    let status = ReleaseStatus {
        drifted: false,
        held: false,
        log: String::new(),
        past: Default::default(),
        profile,
        generation,
        state,
        health,
        message: String::new(),
        findings: vec![],
        installed,
    };
    ReleaseStatuses::from([(ReleaseKey::parse("ns", name).unwrap(), status)])
}

#[test]
fn only_what_changes_gets_a_new_generation() {
    let before = first(&[profile("p", &[("a", "1.0.0"), ("b", "1.0.0")])]);
    assert_eq!(
        plan(&before, &[profile("p", &[("a", "v1.0.0"), ("b", "1.0.0")])]),
        before
    );
    let after = plan(&before, &[profile("p", &[("a", "1.0.0"), ("b", "2.0.0")])]);
    assert_eq!(summary(&after), ["p a 1.0.0 g1", "p b 2.0.0 g2"]);
}

#[test]
fn an_empty_selector_selects_nothing() {
    let mut everything = profile("p", &[("a", "1.0.0")]);
    everything.spec.cluster_selector = Selector::default();
    assert!(summary(&first(&[everything])).is_empty());
}

#[test]
fn a_chart_that_cannot_be_had_changes_nothing_at_the_site() {
    let before = first(&[profile("p", &[("a", "1.0.0")])]);
    for (version, state) in [
        ("9.0.0", ReleaseState::Failed),
        ("3.0.0", ReleaseState::Pending),
    ] {
        let after = plan(&before, &[profile("p", &[("a", version)])]);
        assert_eq!(after.assignment, before.assignment);
        assert_eq!(after.waiting[0].state, state);
    }
}

#[test]
fn a_range_waits_for_its_repository_once_and_then_does_without() {
    assert_eq!(catalog().resolve(&request("^2")), ChartResolution::Fetching);
    assert!(
        matches!(catalog().resolve(&request("^1")), ChartResolution::Ready(chart) if chart.version == "1.0.0")
    );
}

#[test]
fn a_stuck_chart_holds_back_only_later_charts_of_its_profile() {
    let mut stuck = profile("p", &[("a", "1.0.0"), ("b", "9.0.0"), ("c", "1.0.0")]);
    let other = profile("q", &[("d", "1.0.0")]);
    assert_eq!(
        summary(&first(&[stuck.clone(), other])),
        ["p a 1.0.0 g1", "q d 1.0.0 g1", "p b Failed", "p c Pending"]
    );
    stuck.spec.continue_on_error = true;
    assert_eq!(
        summary(&first(&[stuck])),
        ["p a 1.0.0 g1", "p c 1.0.0 g1", "p b Failed"]
    );
}

#[test]
fn removals_go_in_reverse_and_stay_until_acknowledged() {
    let withdrawn = plan(
        &first(&[profile("p", &[("a", "1.0.0"), ("b", "1.0.0")])]),
        &[],
    );
    assert_eq!(summary(&withdrawn), ["remove b g2", "remove a g2"]);
    assert_eq!(
        plan_with(&withdrawn, &[], &reported("b", 1, ReleaseState::Removed)),
        withdrawn
    );
    assert_eq!(
        summary(&plan_with(
            &withdrawn,
            &[],
            &reported("b", 2, ReleaseState::Removed)
        )),
        ["remove a g2"]
    );
    assert_eq!(
        summary(&plan(&withdrawn, &[profile("p", &[("a", "1.0.0")])])),
        ["p a 1.0.0 g3", "remove b g2"]
    );
}

#[test]
fn the_holder_keeps_a_release_and_a_rival_takes_over_without_a_removal() {
    let holder = profile("z", &[("a", "1.0.0")]);
    let mut rival = profile("p", &[("a", "2.0.0"), ("b", "1.0.0")]);
    let before = first(std::slice::from_ref(&holder));
    let contested = plan(&before, &[holder.clone(), rival.clone()]);
    assert_eq!(
        summary(&contested),
        ["z a 1.0.0 g1", "p a Blocked", "p b Pending"]
    );
    assert_eq!(
        summary(&plan(&contested, &[rival.clone()])),
        ["p a 2.0.0 g2", "p b 1.0.0 g2"]
    );
    assert_eq!(
        summary(&plan(&contested, &[profile("p", &[("a", "9.0.0")])])),
        ["p a 1.0.0 g2", "p a Failed"]
    );
    rival.spec.continue_on_conflict = true;
    assert_eq!(
        summary(&plan(&before, &[holder, rival])),
        ["p b 1.0.0 g2", "z a 1.0.0 g1", "p a Blocked"]
    );
}

#[test]
fn a_release_over_a_limit_fails_alone() {
    let heavy = |name: &str, bytes: usize| {
        let mut profile = profile(name, &[(name, "1.0.0")]);
        let ChartEntry::Plain(chart) = &mut profile.spec.helm_charts[0] else {
            unreachable!()
        };
        chart.values = Values::new("#".repeat(bytes));
        profile
    };
    let before = first(&[heavy("z", MAX_VALUES_PER_CLUSTER - 1)]);
    let after = plan(
        &before,
        &[
            heavy("a", 2),
            heavy("b", 1),
            heavy("z", MAX_VALUES_PER_CLUSTER - 1),
        ],
    );
    assert_eq!(
        summary(&after),
        ["b b 1.0.0 g2", "z z 1.0.0 g1", "a a Failed"]
    );
}

#[test]
fn status_is_honest() {
    let old = first(&[profile("p", &[("a", "1.0.0")])]);
    let current = plan(&old, &[profile("p", &[("a", "2.0.0")])]);
    for (case, generation, connected, held, state, health, healthy) in [
        (
            "current report",
            2,
            true,
            false,
            ReleaseState::Applied,
            Health::Healthy,
            1,
        ),
        (
            "report on the version before",
            1,
            true,
            false,
            ReleaseState::Pending,
            Health::Progressing,
            0,
        ),
        (
            "silent cluster",
            2,
            false,
            false,
            ReleaseState::Applied,
            Health::Unknown,
            0,
        ),
        (
            "report from another history",
            2,
            true,
            true,
            ReleaseState::Blocked,
            Health::Healthy,
            0,
        ),
    ] {
        let reported = reported("a", generation, ReleaseState::Applied);
        let view = ClusterSnapshot {
            offline: false,
            reported_counter: 1,
            plan: &current,
            generations: &generations(&current),
            rules_generation: 0,
            reported: &reported,
            connected,
            seconds_since_seen: Some(300),
            held,
            outage: "",
        }
        .view();
        let mut counts = ProfileCounts::default();
        counts.add(&"p".parse().unwrap(), &ProfilePlacement::default(), &view);
        assert_eq!(
            (
                view.releases[0].state,
                view.releases[0].health,
                counts.healthy
            ),
            (state, health, healthy),
            "{case}"
        );
        assert_eq!(
            view.releases[0]
                .message
                .contains("last reported Healthy 5m ago"),
            !connected,
            "{case}"
        );
    }
}

#[test]
fn a_release_that_the_hub_never_assigned_is_an_orphan_and_is_not_removed() {
    let reported = reported("a", 7, ReleaseState::Applied);
    let plan = plan_with(&Plan::default(), &[], &reported);
    assert!(summary(&plan).is_empty());
    let view = ClusterSnapshot {
        offline: false,
        reported_counter: 1,
        plan: &plan,
        generations: &[],
        rules_generation: 0,
        reported: &reported,
        connected: true,
        seconds_since_seen: Some(0),
        held: false,
        outage: "",
    }
    .view();
    assert_eq!(view.releases[0].state, ReleaseState::Orphaned);
}

#[test]
fn a_clusters_health_is_that_of_what_it_should_run() {
    let real = || profile("p", &[("a", "1.0.0")]);
    let preview = with(real(), &json!({"syncMode": "DryRun"}));
    for (profiles, report, expected) in [
        (vec![real()], None, Health::Missing),
        (vec![preview], None, Health::Healthy),
        (
            vec![real()],
            Some((ReleaseState::Blocked, Health::Unknown)),
            Health::Degraded,
        ),
        (
            vec![],
            Some((ReleaseState::Orphaned, Health::Missing)),
            Health::Healthy,
        ),
        (
            vec![],
            Some((ReleaseState::Orphaned, Health::Degraded)),
            Health::Degraded,
        ),
    ] {
        let mut world = World::new(&["a"]);
        world.only(&profiles);
        let edge = &mut world.edges[0];
        if let Some((state, health)) = report {
            edge.reported = reported("a", 1, state);
            edge.reported
                .values_mut()
                .for_each(|status| status.health = health);
        }
        let view = edge.view();
        assert_eq!(
            (view.releases.len(), view.health),
            (1, expected),
            "{report:?}"
        );
    }
}
