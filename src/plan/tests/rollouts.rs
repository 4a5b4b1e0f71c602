//! One story for each rule of a rollout.

use super::*;

/// All at version 1, with a canary that soaks for a minute, and the rest two at a time.
fn fleet(extra: &Value) -> World {
    let mut world = World::new(&["canary", "rest", "rest", "rest"]);
    change(&mut world, "1.0.0");
    world.work();
    let stages = json!([{"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}, "soak": "1m"}, {"name": "rest", "maxUpdate": 2}]);
    world.rollouts = vec![rollout(&merged(
        json!({"profile": "p", "stages": stages}),
        extra,
    ))];
    world
}

fn change(world: &mut World, version: &str) {
    world.only(&[profile("p", &[("a", version)])]);
}

fn halted(world: &mut World) -> Option<String> {
    world.course("p").history.progress.as_ref()?.halted.clone()
}

#[test]
fn a_revision_soaks_then_spreads_in_batches_and_newcomers_get_their_stages() {
    let mut world = fleet(&json!({}));
    change(&mut world, "2.0.0");
    world.work();
    world.wait(60);
    ["canary", "rest"].iter().for_each(|ring| world.add(ring));
    world.replan();
    assert_eq!(world.majors(), "2 1 1 1 2 1");
    world.work();
    assert_eq!(world.majors(), "2 1 1 1 2 1");
    world.wait(61);
    assert_eq!(world.majors(), "2 2 2 1 2 1");
    world.work();
    assert_eq!(world.majors(), "2 2 2 2 2 2");
}

#[test]
fn a_canary_that_goes_silent_fails_even_if_it_was_healthy() {
    let mut world = fleet(&json!({}));
    change(&mut world, "2.0.0");
    world.work();
    world.edges[0].connected = false;
    (0..3).for_each(|_| world.wait(400));
    assert!(halted(&mut world).unwrap().contains("went silent"));
    assert_eq!(world.majors(), "2 1 1 1");
}

#[test]
fn an_offline_site_holds_no_slot_but_proves_nothing() {
    let mut world = fleet(&json!({}));
    world.edges[0].connected = false;
    world.edges[1].connected = false;
    change(&mut world, "2.0.0");
    world.wait(1_000);
    assert_eq!(
        (world.majors(), halted(&mut world)),
        ("1 1 1 1".to_owned(), None)
    );
    world.course("p").approve().unwrap();
    world.wait(1);
    assert_eq!(world.majors(), "1 1 2 2");
    world.work();
    assert_eq!(world.majors(), "2 2 2 2");
}

#[test]
fn a_restart_of_the_hub_fails_nobody_and_skips_nobody() {
    let mut world = fleet(&json!({}));
    change(&mut world, "2.0.0");
    world.clock.now += 5_000;
    world.restart();
    world.wait(10);
    world.edges[0].connected = true;
    world.work();
    assert_eq!(
        (world.majors(), halted(&mut world)),
        ("2 1 1 1".to_owned(), None)
    );
}

#[test]
fn a_failure_is_paused_until_a_newer_revision_and_an_operators_pause_outlasts_that() {
    let mut world = fleet(&json!({}));
    change(&mut world, BROKEN);
    world.work();
    world.wait(601);
    assert!(halted(&mut world).is_some());
    world.course("p").history.paused = true;
    change(&mut world, "2.0.0");
    assert_eq!(
        (world.majors(), halted(&mut world)),
        ("6 1 1 1".to_owned(), None)
    );
    world.course("p").history.paused = false;
    world.wait(1);
    assert_eq!(world.majors(), "2 1 1 1");
}

#[test]
fn a_range_that_was_undone_stays_put_until_a_retry_or_a_newer_version() {
    let mut world = fleet(&json!({"onFailure": "Rollback"}));
    change(&mut world, "^1");
    world.course("p").promote().unwrap();
    world.edges[0].is_sick = true;
    let version = |world: &World| {
        world.edges[0].plan.assignment.releases[0]
            .chart
            .version
            .clone()
    };
    world.versions.push("1.1.0");
    for _ in 0..2 {
        world.replan_all();
        assert_eq!(version(&world), "1.1.0");
        world.work();
        world.wait(601);
        world.replan_all();
        assert_eq!(version(&world), "1.0.0");
        let now = world.clock.now;
        world.course("p").retry(now).unwrap();
    }
    world.course("p").undo().unwrap();
    world.versions.push("1.2.0");
    world.replan_all();
    assert_eq!(version(&world), "1.2.0");
}

#[test]
fn a_release_that_moves_to_a_profile_in_mid_rollout_is_not_uninstalled() {
    let mut world = fleet(&json!({}));
    world.only(&[
        profile("p", &[("a", "1.0.0")]),
        profile("q", &[("b", "1.0.0")]),
    ]);
    world.only(&[profile("p", &[("a", "1.0.0"), ("b", "2.0.0")])]);
    assert_eq!(
        summary(&world.edges[1].plan),
        ["p a 1.0.0 g1", "p b 1.0.0 g3", "p b Pending"]
    );
}

#[test]
fn a_canary_that_is_done_and_then_silent_stops_the_rest() {
    let mut world = fleet(&json!({}));
    change(&mut world, "2.0.0");
    world.work();
    world.wait(61);
    world.edges[0].connected = false;
    world.work();
    world.wait(601);
    assert_eq!(
        (world.majors(), halted(&mut world).is_some()),
        ("2 2 2 1".to_owned(), true)
    );
    world.rollouts.clear();
    change(&mut world, "2.0.0");
    assert_eq!(world.majors(), "2 2 2 1");
}

#[test]
fn with_max_update_alone_no_slot_goes_to_a_cluster_that_cannot_take_the_revision() {
    let mut world = World::new(&["a", "b", "c", "d"]);
    let over = with(
        profile("over", &[("a", "1.0.0")]),
        &json!({"tier": 1, "clusterSelector": {"matchLabels": {"ring": "a"}}}),
    );
    let base = |version| with(profile("p", &[("a", version)]), &json!({"maxUpdate": 1}));
    world.only(&[over.clone(), profile("p", &[("a", "1.0.0")])]);
    world
        .edges
        .iter_mut()
        .for_each(|edge| edge.connected = false);
    world.only(&[
        over,
        base("{{ if eq .ClusterName `c1` }}{{ .absent }}{{ end }}2.0.0"),
    ]);
    world.wait(1_000);
    assert_eq!(world.majors(), "1 1 1 1");
    world
        .edges
        .iter_mut()
        .for_each(|edge| edge.connected = true);
    (0..2).for_each(|_| world.wait(1));
    assert_eq!(world.majors(), "1 1 2 1");
}

#[test]
fn an_object_that_moves_to_a_profile_in_mid_rollout_stays_with_the_first_until_its_turn() {
    let mut world = fleet(&json!({}));
    world.documents = vec![config_map(
        "objects",
        "{apiVersion: v1, kind: Pod, metadata: {name: x}}",
    )];
    let listing = |profile| {
        with(
            profile,
            &json!({"policyRefs": [{"kind": "ConfigMap", "name": "objects"}]}),
        )
    };
    world.only(&[profile("p", &[("a", "1.0.0")]), listing(profile("q", &[]))]);
    world.only(&[listing(profile("p", &[("a", "1.0.0")]))]);
    let holder = |edge: &Edge| {
        let mut releases = edge.plan.assignment.releases.iter();
        releases
            .find(|release| !release.resources().is_empty())
            .unwrap()
            .profile
            .to_string()
    };
    assert_eq!(
        Vec::from_iter(world.edges[..2].iter().map(holder)),
        ["p", "q"]
    );
    assert!(summary(&world.edges[1].plan).contains(&"q q.resources Removing".to_owned()));
    world.course("p").promote().unwrap();
    world.replan();
    assert_eq!(
        (holder(&world.edges[1]), world.edges[1].losses.len()),
        ("p".to_owned(), 0)
    );
}
