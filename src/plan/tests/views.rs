//! How a plan and an agent's reports become the status that operators see.

use serde_json::json;
use towline_model::{Health, ProfilePlacement, ReleaseState};

use super::fixtures::{profile, report, summary, with_spec};
use super::fleet::{Fleet, connected_snapshot, generations};
use crate::{ClusterSnapshot, ProfileCounts};

#[test]
fn only_a_connected_clusters_report_on_the_current_generation_counts_as_healthy() {
    struct Case {
        name: &'static str,
        reported_generation: u64,
        connected: bool,
        held: bool,
        expected: (ReleaseState, Health),
        healthy_count: u32,
    }
    let current = Case {
        name: "a current report",
        reported_generation: 2,
        connected: true,
        held: false,
        expected: (ReleaseState::Applied, Health::Healthy),
        healthy_count: 1,
    };
    let cases = [
        Case {
            name: "a report on the version before",
            reported_generation: 1,
            expected: (ReleaseState::Pending, Health::Progressing),
            healthy_count: 0,
            ..current
        },
        Case {
            name: "a disconnected cluster",
            connected: false,
            expected: (ReleaseState::Applied, Health::Unknown),
            healthy_count: 0,
            ..current
        },
        Case {
            name: "a report from another hub's history",
            held: true,
            expected: (ReleaseState::Blocked, Health::Healthy),
            healthy_count: 0,
            ..current
        },
        current,
    ];

    let mut fleet = Fleet::of_one();
    fleet.apply(&[profile("p", &[("a", "1.0.0")])]);
    let plan = fleet.apply(&[profile("p", &[("a", "2.0.0")])]);
    let generations = generations(&plan);
    for case in cases {
        let name = case.name;
        let reported = report("a", case.reported_generation, ReleaseState::Applied).into();
        let snapshot = ClusterSnapshot {
            connected: case.connected,
            held: case.held,
            seconds_since_seen: Some(300),
            ..connected_snapshot(&plan, &generations, &reported)
        };
        let view = snapshot.view();
        let mut counts = ProfileCounts::default();
        let summary = snapshot.summary_without_orphans(|_| true);
        counts.add(
            &"p".parse().unwrap(),
            &ProfilePlacement::default(),
            &summary,
        );

        let release = &view.releases[0];
        assert_eq!((release.state, release.health), case.expected, "{name}");
        assert_eq!(counts.healthy, case.healthy_count, "{name}");
        let tells_age = release.message.contains("last reported Healthy 5m ago");
        assert_eq!(tells_age, !case.connected, "{name}");
    }
}

#[test]
fn a_release_that_the_hub_never_assigned_is_an_orphan_and_is_not_removed() {
    let mut fleet = Fleet::of_one();
    fleet.sites[0].reported = report("a", 7, ReleaseState::Applied);

    assert!(summary(&fleet.apply(&[])).is_empty());
    let view = fleet.sites[0].view();
    assert_eq!(view.releases[0].state, ReleaseState::Orphaned);
}

#[test]
fn a_clusters_health_is_that_of_what_it_should_run() {
    let real = profile("p", &[("a", "1.0.0")]);
    let dry_run = with_spec(real.clone(), &json!({"syncMode": "DryRun"}));
    for (case, profiles, reported, expected) in [
        ("no report yet", vec![real.clone()], None, Health::Missing),
        ("only a dry run", vec![dry_run], None, Health::Healthy),
        (
            "a blocked release",
            vec![real],
            Some((ReleaseState::Blocked, Health::Unknown)),
            Health::Degraded,
        ),
        (
            "an orphan that the site has removed",
            vec![],
            Some((ReleaseState::Orphaned, Health::Missing)),
            Health::Healthy,
        ),
        (
            "a degraded orphan",
            vec![],
            Some((ReleaseState::Orphaned, Health::Degraded)),
            Health::Degraded,
        ),
    ] {
        let mut fleet = Fleet::of_one();
        fleet.apply(&profiles);
        let site = &mut fleet.sites[0];
        if let Some((state, health)) = reported {
            site.reported = report("a", 1, state);
            for status in site.reported.values_mut() {
                status.health = health;
            }
        }

        let view = site.view();
        assert_eq!(view.releases.len(), 1, "{case}");
        assert_eq!(view.health, expected, "{case}");
    }
}
