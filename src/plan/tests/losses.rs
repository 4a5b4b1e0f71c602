//! What a change takes away, and what an undo or a withheld removal leaves running.

use super::*;

const ONE: &str = "1.0.0";

fn pods(names: &[&str]) -> String {
    String::from_iter(
        names.iter().map(|name| {
            format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}}}\n")
        }),
    )
}

/// With these releases, and the objects of the ConfigMap that has its name.
fn listing(name: &str, releases: &[&str]) -> Profile {
    let releases = Vec::from_iter(releases.iter().map(|release| (*release, ONE)));
    with(
        profile(name, &releases),
        &json!({"policyRefs": [{"kind": "ConfigMap", "name": name, "optional": true}]}),
    )
}

/// The short names of the releases and objects that a cluster is assigned.
fn running(edge: &Edge) -> String {
    let mut names = Vec::from_iter(
        items(&edge.plan)
            .iter()
            .map(|item| item.rsplit('/').next().unwrap().to_owned()),
    );
    names.sort();
    names.join(" ")
}

fn losses(edge: &Edge) -> Vec<String> {
    let describe = |loss: &Loss| {
        let later = if loss.is_deferred { " later" } else { "" };
        format!(
            "{} {:?} {:?}{later}",
            loss.key.name, loss.extent, loss.verdict
        )
    };
    edge.losses.iter().map(describe).collect()
}

fn stage(world: &mut World, profiles: &[&str]) {
    let stages = json!([{"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}}, {"name": "rest"}]);
    let for_profile =
        |name: &&str| rollout(&json!({"profile": name, "stages": stages, "onFailure": "Rollback"}));
    world.rollouts = profiles.iter().map(for_profile).collect();
}

#[test]
fn an_undo_keeps_what_moved_between_profiles_and_drops_what_it_introduced() {
    for staged in [&[][..], &["apps"], &["base"], &["apps", "base"]] {
        for is_one_apply in [true, false] {
            for undone in [&["apps"][..], &["base", "apps"], &["apps", "base"]] {
                let case =
                    format!("staged {staged:?}, in one apply {is_one_apply}, undone {undone:?}");
                let mut world = World::new(&["canary", "rest", "rest"]);
                world.documents = vec![
                    config_map("base", &pods(&["b", "pod"])),
                    config_map("apps", &pods(&["a"])),
                ];
                world.only(&[listing("base", &["moved"]), listing("apps", &[])]);
                world.work();
                world.edges[2].is_paused = true;
                stage(&mut world, staged);

                let apps = with(
                    listing("apps", &["moved", "new"]),
                    &json!({"continueOnConflict": true}),
                );
                world.documents[1] = config_map("apps", &pods(&["a", "pod", "new-pod"]));
                if !is_one_apply {
                    world.only(&[listing("base", &["moved"]), apps.clone()]);
                }
                world.documents[0] = config_map("base", &pods(&["b"]));
                world.only(&[listing("base", &[]), apps]);
                assert_eq!(
                    running(&world.edges[0]),
                    "a b moved new new-pod pod",
                    "{case}"
                );

                undone.iter().for_each(|name| world.undo(name));
                world.edges[2].is_paused = false;
                for _ in 0..4 {
                    world.replan_all();
                    world.work();
                    for edge in &world.edges {
                        assert_eq!(
                            running(edge),
                            "a b moved pod",
                            "{case}, on {}",
                            edge.place.name
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn a_release_that_a_rollback_kept_is_shown_holds_up_no_later_revision_and_goes_when_it_is_confirmed()
 {
    let mut world = World::new(&["canary", "rest"]);
    world.only(&[
        profile("base", &[("moved", ONE)]),
        profile("apps", &[("a", ONE)]),
    ]);
    stage(&mut world, &["apps"]);
    world.only(&[profile("apps", &[("moved", ONE), ("a", BROKEN)])]);
    world.work();
    world.wait(601);
    assert_eq!(world.course("apps").history.target, 1);
    assert_eq!(losses(&world.edges[1]), ["moved Release Withheld(Undo)"]);

    world.only(&[profile("apps", &[("a", "2.0.0")])]);
    (0..3).for_each(|_| world.work());
    assert!(world.course("apps").history.progress.is_none());
    for edge in &world.edges {
        let view = edge.view();
        let moved = view
            .releases
            .iter()
            .find(|release| release.key.name.as_str() == "moved")
            .unwrap();
        assert_eq!(
            (moved.state, view.health),
            (ReleaseState::Applied, Health::Healthy)
        );
        assert!(
            moved.message.contains("cluster confirm-removals"),
            "{}",
            moved.message
        );
        assert!(edge.losses.is_empty());
    }
    world.replan_on(&RemovalTerms {
        reopened: Reopened {
            all: true,
            ..Reopened::default()
        },
        ..RemovalTerms::default()
    });
    assert_eq!(losses(&world.edges[1]), ["moved Release New"]);
}

#[test]
fn an_undo_keeps_a_release_that_its_revision_adopted() {
    let mut world = World::new(&["a"]);
    world.only(&[profile("p", &[("a", ONE)])]);
    world.put(profile("p", &[("a", ONE), ("adopted", ONE), ("new", ONE)]));
    world.revise();
    world.replan_on(&RemovalTerms {
        preexisting: [ReleaseKey::parse("ns", "adopted").unwrap()].into(),
        ..RemovalTerms::default()
    });
    world.undo("p");
    assert_eq!(running(&world.edges[0]), "a adopted");
}

#[test]
fn a_loss_that_is_put_off_is_judged_once_by_the_change_that_causes_it() {
    let mut world = World::new(&["a"]);
    world.only(&[profile("p", &[("a", ONE)])]);
    world.edges[0].is_paused = true;
    world.edges[0].place.labels.remove("env");
    for expected in [&["a Release New later"][..], &[]] {
        world.replan();
        assert_eq!(losses(&world.edges[0]), expected);
    }
    world.edges[0].is_paused = false;
    world.replan_on(&RemovalTerms {
        withhold: Some(KeepReason::Count),
        ..RemovalTerms::default()
    });
    assert_eq!(losses(&world.edges[0]), ["a Release AcceptedEarlier"]);
}

#[test]
fn a_withheld_release_stays_as_it_is_until_its_profile_comes_back() {
    let mut world = World::new(&["a"]);
    let before = world.only(&[profile("p", &[("a", ONE)])]);
    world.edges[0].place.labels.remove("env");
    world.replan_on(&RemovalTerms {
        withhold: Some(KeepReason::Count),
        ..RemovalTerms::default()
    });
    for is_paused in [false, true, false] {
        world.edges[0].is_paused = is_paused;
        world.replan();
        assert_eq!(world.edges[0].plan.assignment, before.assignment);
        assert!(world.edges[0].losses.is_empty());
    }
    world.edges[0]
        .place
        .labels
        .insert("env".into(), "fv".into());
    world.replan();
    assert_eq!(world.edges[0].plan, before);
}

#[test]
fn a_source_that_comes_out_empty_is_told_apart_from_one_that_loses_some_objects() {
    let source = |data: Value| {
        let annotations = json!({TEMPLATE: ""});
        let metadata = json!({"name": "p", "annotations": annotations});
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        vec![Document {
            id: DocumentId::of(&object),
            object: Sensitive::new(object),
        }]
    };
    let second = pods(&["c"]);
    let with_first = |text: &str| source(json!({"first": text, "second": second, "unused": ""}));
    let first_is_empty = Some(LossExtent::EmptySource(
        "first in the ConfigMap default/p".into(),
    ));
    let all_is_empty = Some(LossExtent::EmptySource("the ConfigMap default/p".into()));
    for (case, documents, expected) in [
        ("an empty key", with_first(""), first_is_empty.clone()),
        (
            "only comments",
            with_first("# none\n---\n"),
            first_is_empty.clone(),
        ),
        (
            "an empty list",
            with_first("{apiVersion: v1, kind: List, items: []}"),
            first_is_empty.clone(),
        ),
        (
            "a template",
            with_first("{{ if false }}a{{ end }}"),
            first_is_empty,
        ),
        ("no keys", source(json!({})), all_is_empty.clone()),
        (
            "an optional source that is deleted",
            Vec::new(),
            all_is_empty,
        ),
        (
            "one object less",
            with_first(&pods(&["a"])),
            Some(LossExtent::Objects),
        ),
        (
            "objects that move to another key",
            source(json!({"first": "", "second": pods(&["a", "b", "c"])})),
            None,
        ),
    ] {
        let mut world = World::new(&["a"]);
        world.documents = with_first(&pods(&["a", "b"]));
        world.only(&[listing("p", &[])]);
        world.documents = documents;
        world.revise();
        world.replan_on(&RemovalTerms {
            withhold: Some(KeepReason::EmptySource),
            ..RemovalTerms::default()
        });
        assert_eq!(
            world.edges[0]
                .losses
                .first()
                .map(|loss| loss.extent.clone()),
            expected,
            "{case}"
        );
        assert_eq!(running(&world.edges[0]), "a b c", "{case}");
    }
}

#[test]
fn a_profile_that_leaves_its_objects_loses_none_when_one_passes_to_another() {
    let mut world = World::new(&["canary", "rest"]);
    world.documents = vec![
        config_map("old", &pods(&["left", "moved"])),
        config_map("new", &pods(&["moved"])),
    ];
    world.only(&[
        with(
            listing("old", &[]),
            &json!({"stopMatchingBehavior": "LeavePolicies"}),
        ),
        profile("new", &[]),
    ]);
    stage(&mut world, &["new"]);
    world.only(&[listing("new", &[])]);
    let assignment = &world.edges[1].plan.assignment;
    assert!(assignment.releases.is_empty() && assignment.removals.is_empty());
    assert_eq!(assignment.reserved_objects, ["Pod default/moved"]);
}
