//! What a change takes away, and what an undo or a withheld removal leaves running.

use serde_json::{Value, json};
use towline_model::{
    Document, Health, Profile, ReleaseKey, ReleaseState, TEMPLATE_ANNOTATION, WithholdReason,
};

use super::fixtures::{
    BROKEN_VERSION, assigned_items, config_map, document, pods, profile, rollout, selector,
    with_spec,
};
use super::fleet::{Fleet, Site};
use crate::{Loss, LossExtent, RemovalTerms};

const V1: &str = "1.0.0";

/// A profile that lists these releases, and the objects in the ConfigMap that has its name.
fn with_objects(name: &str, release_names: &[&str]) -> Profile {
    let releases: Vec<_> = release_names.iter().map(|name| (*name, V1)).collect();
    let fields = json!({"policyRefs": [{"kind": "ConfigMap", "name": name, "optional": true}]});
    with_spec(profile(name, &releases), &fields)
}

/// The names of the releases and objects that a site is assigned, sorted and without namespaces.
fn assigned_names(site: &Site) -> String {
    let items = assigned_items(&site.plan);
    let mut names: Vec<&str> = items
        .iter()
        .map(|item| item.rsplit('/').next().unwrap())
        .collect();
    names.sort();
    names.join(" ")
}

/// One line for each loss: `RELEASE EXTENT VERDICT`, and then `later` if it is deferred.
fn losses(site: &Site) -> Vec<String> {
    let describe = |loss: &Loss| {
        let later = if loss.is_deferred { " later" } else { "" };
        let name = &loss.key.name;
        format!("{name} {:?} {:?}{later}", loss.extent, loss.verdict)
    };
    site.losses.iter().map(describe).collect()
}

/// Gives each of these profiles a Rollout that goes to the ring `canary` first, and rolls back.
fn add_canary_stage(fleet: &mut Fleet, profile_names: &[&str]) {
    let stages = json!([
        {"name": "canary", "clusterSelector": selector("ring", "canary")},
        {"name": "rest"},
    ]);
    for name in profile_names {
        let spec = json!({"profile": name, "stages": stages, "onFailure": "Rollback"});
        fleet.rollouts.push(rollout(&spec));
    }
}

/// One way in which a move from the profile `base` to the profile `apps` is made and then undone.
#[derive(Debug)]
struct UndoneMove<'a> {
    /// The profiles that have a canary stage.
    staged: &'a [&'a str],
    /// Whether both profiles change together. Otherwise `apps` changes first.
    is_one_apply: bool,
    /// The profiles that are undone, in order.
    undone: &'a [&'a str],
}

#[test]
fn an_undo_keeps_what_moved_between_profiles_and_drops_what_it_introduced() {
    for staged in [&[][..], &["apps"], &["base"], &["apps", "base"]] {
        for is_one_apply in [true, false] {
            for undone in [&["apps"][..], &["base", "apps"], &["apps", "base"]] {
                check_undone_move(&UndoneMove {
                    staged,
                    is_one_apply,
                    undone,
                });
            }
        }
    }
}

fn check_undone_move(case: &UndoneMove) {
    let mut fleet = Fleet::new(&["canary", "rest", "rest"]);
    fleet.documents = vec![
        config_map("base", &pods(&["b", "pod"])),
        config_map("apps", &pods(&["a"])),
    ];
    fleet.apply(&[with_objects("base", &["moved"]), with_objects("apps", &[])]);
    fleet.run_agents();
    fleet.sites[2].controls.is_paused = true;
    add_canary_stage(&mut fleet, case.staged);

    // The release `moved` and the object `pod` pass to `apps`, which also gains one of each.
    let apps = with_spec(
        with_objects("apps", &["moved", "new"]),
        &json!({"continueOnConflict": true}),
    );
    fleet.documents[1] = config_map("apps", &pods(&["a", "pod", "new-pod"]));
    if !case.is_one_apply {
        fleet.apply(&[with_objects("base", &["moved"]), apps.clone()]);
    }
    fleet.documents[0] = config_map("base", &pods(&["b"]));
    fleet.apply(&[with_objects("base", &[]), apps]);
    let on_canary = assigned_names(&fleet.sites[0]);
    assert_eq!(on_canary, "a b moved new new-pod pod", "{case:?}");

    for name in case.undone {
        fleet.undo(name);
    }
    fleet.sites[2].controls.is_paused = false;
    for _ in 0..4 {
        fleet.reconcile();
        fleet.run_agents();
        for site in &fleet.sites {
            let name = &site.cluster.name;
            assert_eq!(assigned_names(site), "a b moved pod", "{case:?}, on {name}");
        }
    }
}

#[test]
fn a_release_that_a_rollback_kept_is_shown_delays_no_rollout_and_goes_when_confirmed() {
    let mut fleet = Fleet::new(&["canary", "rest"]);
    fleet.apply(&[
        profile("base", &[("moved", V1)]),
        profile("apps", &[("a", V1)]),
    ]);
    add_canary_stage(&mut fleet, &["apps"]);

    fleet.apply(&[profile("apps", &[("moved", V1), ("a", BROKEN_VERSION)])]);
    fleet.run_agents();
    fleet.wait(601);
    assert_eq!(fleet.profile_state("apps").history.target, 1);
    assert_eq!(losses(&fleet.sites[1]), ["moved Release Withheld(Undo)"]);

    fleet.apply(&[profile("apps", &[("a", "2.0.0")])]);
    for _ in 0..3 {
        fleet.run_agents();
    }
    assert!(fleet.profile_state("apps").history.progress.is_none());
    for site in &fleet.sites {
        let view = site.view();
        let mut releases = view.releases.iter();
        let kept = releases.find(|release| release.key.name.as_str() == "moved");
        let kept = kept.unwrap();
        assert_eq!(kept.state, ReleaseState::Applied);
        assert_eq!(view.health, Health::Healthy);
        let message = &kept.message;
        assert!(message.contains("cluster confirm-removals"), "{message}");
        assert!(site.losses.is_empty());
    }

    fleet.confirm_removals();
    assert_eq!(losses(&fleet.sites[1]), ["moved Release New"]);
}

#[test]
fn an_undo_keeps_a_release_that_its_revision_adopted() {
    let mut fleet = Fleet::of_one();
    fleet.apply(&[profile("p", &[("a", V1)])]);
    fleet.store_profile(profile("p", &[("a", V1), ("adopted", V1), ("new", V1)]));
    fleet.revise();
    fleet.replan_with(&RemovalTerms {
        preexisting: [ReleaseKey::parse("ns", "adopted").unwrap()].into(),
        ..RemovalTerms::default()
    });

    fleet.undo("p");
    assert_eq!(assigned_names(&fleet.sites[0]), "a adopted");
}

#[test]
fn a_deferred_loss_is_judged_once_with_the_change_that_causes_it() {
    let mut fleet = Fleet::of_one();
    fleet.apply(&[profile("p", &[("a", V1)])]);

    fleet.sites[0].controls.is_paused = true;
    fleet.sites[0].cluster.labels.remove("env");
    fleet.replan();
    assert_eq!(losses(&fleet.sites[0]), ["a Release New later"]);

    fleet.replan();
    assert_eq!(fleet.sites[0].losses, []);

    fleet.sites[0].controls.is_paused = false;
    fleet.replan_withholding(WithholdReason::TooManyUninstalls);
    assert_eq!(losses(&fleet.sites[0]), ["a Release AcceptedEarlier"]);
}

#[test]
fn a_withheld_release_stays_as_it_is_until_its_profile_comes_back() {
    let mut fleet = Fleet::of_one();
    let before = fleet.apply(&[profile("p", &[("a", V1)])]);
    fleet.sites[0].cluster.labels.remove("env");
    fleet.replan_withholding(WithholdReason::TooManyUninstalls);

    for is_paused in [false, true, false] {
        fleet.sites[0].controls.is_paused = is_paused;
        fleet.replan();
        assert_eq!(fleet.sites[0].plan.assignment, before.assignment);
        assert_eq!(fleet.sites[0].losses, []);
    }

    fleet.sites[0].set_label("env", "fv");
    fleet.replan();
    assert_eq!(fleet.sites[0].plan, before);
}

/// The hub's documents, if all that it has is a templated ConfigMap `p` with this `data`.
fn templated_source(data: Value) -> Vec<Document> {
    vec![document(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "p", "annotations": {TEMPLATE_ANNOTATION: ""}},
        "data": data,
    }))]
}

#[test]
fn a_source_that_comes_out_empty_is_told_apart_from_one_that_loses_some_objects() {
    let with_first_key =
        |text: &str| templated_source(json!({"first": text, "second": pods(&["c"]), "unused": ""}));
    let empty = |source: &str| Some(LossExtent::EmptySource(source.to_owned()));
    let first_key = "first in the ConfigMap default/p";
    let whole_source = "the ConfigMap default/p";

    for (case, documents, expected) in [
        ("an empty key", with_first_key(""), empty(first_key)),
        (
            "only comments",
            with_first_key("# none\n---\n"),
            empty(first_key),
        ),
        (
            "an empty list",
            with_first_key("{apiVersion: v1, kind: List, items: []}"),
            empty(first_key),
        ),
        (
            "a template that prints nothing",
            with_first_key("{{ if false }}a{{ end }}"),
            empty(first_key),
        ),
        ("no keys", templated_source(json!({})), empty(whole_source)),
        (
            "an optional source that is deleted",
            Vec::new(),
            empty(whole_source),
        ),
        (
            "one object less",
            with_first_key(&pods(&["a"])),
            Some(LossExtent::Objects),
        ),
        (
            "objects that move to another key",
            templated_source(json!({"first": "", "second": pods(&["a", "b", "c"])})),
            None,
        ),
    ] {
        let mut fleet = Fleet::of_one();
        fleet.documents = with_first_key(&pods(&["a", "b"]));
        fleet.apply(&[with_objects("p", &[])]);

        fleet.documents = documents;
        fleet.revise();
        fleet.replan_withholding(WithholdReason::EmptySource);

        let site = &fleet.sites[0];
        let extent = site.losses.first().map(|loss| loss.extent.clone());
        assert_eq!(extent, expected, "{case}");
        assert_eq!(assigned_names(site), "a b c", "{case}");
    }
}

#[test]
fn a_profile_that_leaves_its_objects_loses_none_when_one_passes_to_another() {
    let mut fleet = Fleet::new(&["canary", "rest"]);
    fleet.documents = vec![
        config_map("old", &pods(&["left", "moved"])),
        config_map("new", &pods(&["moved"])),
    ];
    let leave_policies = json!({"stopMatchingBehavior": "LeavePolicies"});
    let old = with_spec(with_objects("old", &[]), &leave_policies);
    fleet.apply(&[old, profile("new", &[])]);

    add_canary_stage(&mut fleet, &["new"]);
    fleet.apply(&[with_objects("new", &[])]);

    let assignment = &fleet.sites[1].plan.assignment;
    assert_eq!(assignment.releases, []);
    assert_eq!(assignment.removals, []);
    assert_eq!(assignment.reserved_objects, ["Pod default/moved"]);
}
