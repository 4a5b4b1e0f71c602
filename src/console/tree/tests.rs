//! Tests of how trees are grouped and folded.

use towline_link::wire::v1::{self, Health};

use super::{Branch, of_cluster, of_profile};

fn applied_release(cluster: &str, profile: &str, health: Health, message: &str) -> v1::Release {
    v1::Release {
        key: Some(v1::ReleaseKey {
            namespace: "apps".to_owned(),
            name: profile.to_owned(),
        }),
        cluster: cluster.to_owned(),
        profile: profile.to_owned(),
        version: "1.0.0".to_owned(),
        state: v1::State::Applied.into(),
        health: health.into(),
        message: message.to_owned(),
        ..Default::default()
    }
}

fn connected_cluster() -> v1::Cluster {
    v1::Cluster {
        connected: true,
        ..Default::default()
    }
}

/// Returns the name, reason and message of each child.
fn child_lines(branch: &Branch) -> Vec<String> {
    branch
        .children
        .iter()
        .map(|child| format!("{} {} {}", child.name, child.reason, child.message))
        .collect()
}

#[test]
fn clusters_with_the_same_problem_share_a_line() {
    let degraded = |cluster, message| applied_release(cluster, "web", Health::Degraded, message);
    let cannot_pull = |cluster, message| v1::Release {
        findings: vec![v1::Finding {
            object: "Deployment apps/web".to_owned(),
            reason: "ImagePullBackOff".to_owned(),
            ..Default::default()
        }],
        ..degraded(cluster, message)
    };
    let releases = [
        applied_release("a", "web", Health::Healthy, ""),
        degraded("b", "pod web-7c5ddbdf54-x2v9k: exit code 1"),
        cannot_pull("c", "pod web-7c5ddbdf54-q8hnm: ImagePullBackOff for 5m"),
        cannot_pull("d", "pod web-6f8b9d7c4-zzt7p: ImagePullBackOff for 90s"),
        degraded("e", "pod web-7c5ddbdf54-x2v9k: exit code 2"),
    ];

    let tree = of_profile("web", &releases);

    let expected = [
        "2 clusters: c, d ImagePullBackOff pod web-7c5ddbdf54-q8hnm: ImagePullBackOff for 5m",
        "1 cluster: b Degraded pod web-7c5ddbdf54-x2v9k: exit code 1",
        "1 cluster: e Degraded pod web-7c5ddbdf54-x2v9k: exit code 2",
        "1 cluster: a Healthy version 1.0.0",
    ];
    assert_eq!(child_lines(&tree.children[0]), expected);
}

#[test]
fn many_healthy_profiles_fold_into_one_line() {
    let healthy = |profile| applied_release("shop", profile, Health::Healthy, "");
    let releases = [
        healthy("a"),
        healthy("b"),
        applied_release("shop", "c", Health::Missing, ""),
        healthy("d"),
        healthy("e"),
        healthy("f"),
        healthy("g"),
    ];

    let mut tree = of_cluster(&connected_cluster(), None, &releases);
    tree.fold();

    let expected = [
        "profile/c Missing ",
        "6 profiles Healthy a, b, d, e, f, ...",
    ];
    assert_eq!(child_lines(&tree), expected);
}

#[test]
fn a_message_that_repeats_the_objects_is_shown_only_if_the_release_drifted() {
    let summary = "Deployment apps/web: exit code 1";
    let with_drift = "Deployment apps/web: exit code 1; drifted: Service apps/web";
    for (case, message, drifted, expected) in [
        ("no drift", summary, false, ""),
        ("drift", with_drift, true, with_drift),
    ] {
        let mut release = applied_release("shop", "web", Health::Degraded, message);
        release.drifted = drifted;
        release.findings.push(v1::Finding {
            object: "Deployment apps/web".to_owned(),
            ..Default::default()
        });

        let tree = of_cluster(&connected_cluster(), None, &[release]);

        let profile = &tree.children[0];
        assert_eq!(profile.children[0].message, expected, "{case}");
    }
}

#[test]
fn without_a_reason_a_release_shows_its_health() {
    let release = applied_release("shop", "web", Health::Degraded, "ImagePullBackOff");

    let tree = of_cluster(&connected_cluster(), None, &[release]);

    assert_eq!(tree.reason, "Degraded");
}

#[test]
fn nodes_are_unknown_only_if_they_could_not_be_listed() {
    let gap = "cannot list nodes: forbidden";
    let other_gap = "cannot list releases: the namespace nodes is forbidden";
    for (case, node_count, gap, nodes_gap, expected) in [
        ("marked", 1, gap, gap, "Unknown"),
        ("from an older agent", 0, gap, "", "Unknown"),
        ("about something else", 1, other_gap, "", "Healthy"),
    ] {
        let census = v1::Census {
            node_count,
            gaps: vec![gap.to_owned()],
            nodes_gap: nodes_gap.to_owned(),
            ..Default::default()
        };

        let tree = of_cluster(&connected_cluster(), Some(&census), &[]);

        assert_eq!(tree.children[0].reason, expected, "{case}");
    }
}
