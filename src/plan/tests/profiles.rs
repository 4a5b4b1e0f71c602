//! Several profiles on one cluster, and the fields that decide whether a profile may change it.

use serde_json::{Value, json};
use towline_model::{PAUSED_ANNOTATION, Profile};

use super::fixtures::{
    UNREACHABLE_VERSION, config_map, document, profile, selector, summary, with_spec,
};
use super::fleet::Fleet;
use crate::expand::NameOrigin;

/// A profile that lists the release `a` at `version`, and has these further fields.
fn listing_a(name: &str, version: &str, fields: Value) -> Profile {
    with_spec(profile(name, &[("a", version)]), &fields)
}

/// A profile that selects no cluster, and so comes only as a prerequisite.
fn prerequisite(name: &str, releases: &[(&str, &str)]) -> Profile {
    with_spec(profile(name, releases), &json!({"clusterSelector": {}}))
}

fn paused(mut profile: Profile) -> Profile {
    profile
        .annotations
        .insert(PAUSED_ANNOTATION.to_owned(), String::new());
    profile
}

#[test]
fn only_a_strictly_lower_tier_displaces_a_holder() {
    let mut fleet = Fleet::of_one();
    fleet.apply(&[listing_a("z", "1.0.0", json!({"tier": 50}))]);

    for (step, tier_of_z, expected) in [
        ("z holds in a tie", 50, ["z a 1.0.0 g1", "p a Blocked"]),
        ("p is lower", 51, ["p a 2.0.0 g2", "z a Blocked"]),
        ("p holds in a tie", 50, ["p a 2.0.0 g2", "z a Blocked"]),
    ] {
        let plan = fleet.apply(&[
            listing_a("z", "1.0.0", json!({"tier": tier_of_z})),
            listing_a("p", "2.0.0", json!({"tier": 50})),
        ]);
        assert_eq!(summary(&plan), expected, "{step}");
    }
}

#[test]
fn prerequisites_come_whatever_their_selectors_say_and_go_last() {
    let mut fleet = Fleet::of_one();
    let elsewhere = json!({"clusterSelector": selector("env", "other")});
    let base = |version| with_spec(profile("z", &[("base", version)]), &elsewhere);
    let middle = with_spec(profile("m", &[]), &json!({"dependsOn": ["z"]}));
    let top = listing_a("p", "1.0.0", json!({"dependsOn": ["m"]}));

    let base_missing = fleet.apply(&[middle.clone(), top.clone()]);
    assert_eq!(summary(&base_missing), ["p a Pending"]);

    let base_failed = fleet.apply(&[base(UNREACHABLE_VERSION), middle.clone(), top.clone()]);
    assert_eq!(summary(&base_failed), ["z base Failed", "p a Pending"]);

    let ready = fleet.apply(&[base("1.0.0"), middle.clone(), top.clone()]);
    assert_eq!(summary(&ready), ["z base 1.0.0 g2", "p a 1.0.0 g2"]);
    assert_eq!(ready.assignment.releases[1].options.after, ["m", "z"]);

    let base_deleted = fleet.apply(&[middle, top]);
    assert_eq!(
        summary(&base_deleted),
        ["z base 1.0.0 g2", "p a 1.0.0 g2", "z base Removing"]
    );

    let all_deleted = fleet.apply(&[]);
    let removals = all_deleted.assignment.removals.iter();
    let awaited: Vec<String> = removals
        .map(|removal| removal.options.after.join(""))
        .collect();
    assert_eq!(awaited, ["", "p"]);
}

#[test]
fn a_deleted_prerequisite_keeps_its_own_prerequisites_through_every_later_plan() {
    let base = prerequisite("z", &[("base", "1.0.0")]);
    let top = listing_a("p", "1.0.0", json!({"dependsOn": ["m"]}));

    for (case, releases) in [
        ("it only names others", &[][..]),
        ("it has no chart", &[("middle", UNREACHABLE_VERSION)]),
    ] {
        let mut fleet = Fleet::of_one();
        let middle = with_spec(profile("m", releases), &json!({"dependsOn": ["z"]}));
        let before = fleet.apply(&[base.clone(), middle, top.clone()]);
        assert_eq!(summary(&before)[0], "z base 1.0.0 g1", "{case}");

        for _ in 0..3 {
            let without_middle = fleet.apply(&[base.clone(), top.clone()]);
            assert_eq!(without_middle.assignment, before.assignment, "{case}");
        }
        let without_top = fleet.apply(std::slice::from_ref(&base));
        assert_eq!(without_top.assignment.releases, [], "{case}");
    }
}

#[test]
fn one_time_dry_run_and_paused_profiles_keep_what_a_cluster_has() {
    let unchanged = &["p a 1.0.0 g1"][..];
    let with_pending_change = &["p a 1.0.0 g1", "p a Pending"][..];
    let elsewhere = json!({"clusterSelector": selector("env", "x")});

    for (case, changed, expected, expects_behind) in [
        (
            "OneTime",
            listing_a("p", "2.0.0", json!({"syncMode": "OneTime"})),
            unchanged,
            false,
        ),
        (
            "DryRun",
            listing_a("p", "2.0.0", json!({"syncMode": "DryRun"})),
            with_pending_change,
            true,
        ),
        (
            "paused, with a new version",
            paused(listing_a("p", "2.0.0", json!({}))),
            with_pending_change,
            true,
        ),
        (
            "paused, with a selector that no longer matches",
            paused(listing_a("p", "1.0.0", elsewhere)),
            unchanged,
            false,
        ),
    ] {
        let mut fleet = Fleet::of_one();
        fleet.apply(&[profile("p", &[("a", "1.0.0")])]);

        let plan = fleet.apply(&[changed]);
        assert_eq!(summary(&plan), expected, "{case}");
        let mut placements = plan.placements.values();
        let is_behind = placements.any(|placement| !placement.behind_reason.is_empty());
        assert_eq!(is_behind, expects_behind, "{case}");
    }
}

#[test]
fn a_dry_run_takes_nothing_and_a_paused_cluster_loses_nothing() {
    let mut fleet = Fleet::of_one();
    let before = fleet.apply(&[
        listing_a("z", "1.0.0", json!({})),
        listing_a("p", "2.0.0", json!({"tier": 1, "syncMode": "DryRun"})),
    ]);
    assert_eq!(summary(&before), ["z a 1.0.0 g1", "p a Pending"]);

    fleet.sites[0].controls.is_paused = true;
    let while_paused = fleet.apply(&[listing_a("q", "2.0.0", json!({"tier": 1}))]);
    assert_eq!(while_paused.assignment, before.assignment);

    fleet.sites[0].controls.is_paused = false;
    fleet.replan();
    assert_eq!(summary(&fleet.sites[0].plan), ["q a 2.0.0 g2"]);
}

#[test]
fn a_dry_run_neither_brings_a_prerequisite_nor_lets_one_go() {
    let mut fleet = Fleet::of_one();
    let base = prerequisite("z", &[("base", "1.0.0")]);
    let dependent = listing_a("p", "1.0.0", json!({"dependsOn": ["z"]}));
    let dry_run = json!({"syncMode": "DryRun"});

    let previewed = fleet.apply(&[base.clone(), with_spec(dependent.clone(), &dry_run)]);
    assert_eq!(summary(&previewed), ["p a Pending"]);

    let installed = fleet.apply(&[base.clone(), dependent]);
    let without_dependency = fleet.apply(&[base, listing_a("p", "1.0.0", dry_run)]);
    assert_eq!(without_dependency.assignment, installed.assignment);
}

#[test]
fn leave_policies_spares_a_withdrawn_profile_but_not_a_dropped_entry() {
    let mut fleet = Fleet::of_one();
    let leave_policies = json!({"stopMatchingBehavior": "LeavePolicies"});
    let leaving = |releases| with_spec(profile("p", releases), &leave_policies);
    fleet.apply(&[leaving(&[("a", "1.0.0"), ("b", "1.0.0")])]);

    let entry_dropped = fleet.apply(&[leaving(&[("a", "1.0.0")])]);
    assert_eq!(summary(&entry_dropped), ["p a 1.0.0 g1", "remove b g2"]);
    assert_eq!(summary(&fleet.apply(&[])), ["remove b g2"]);
}

#[test]
fn an_entry_whose_name_cannot_be_rendered_removes_nothing() {
    let mut fleet = Fleet::of_one();
    let named_by_label = profile("p", &[("{{ .Cluster.metadata.labels.ring }}", "1.0.0")]);
    assert_eq!(summary(&fleet.apply(&[named_by_label])), ["p a 1.0.0 g1"]);

    fleet.sites[0].cluster.labels.remove("ring");
    fleet.replan();
    assert_eq!(
        summary(&fleet.sites[0].plan),
        ["p a 1.0.0 g1", "p a Blocked"]
    );
}

#[test]
fn a_release_that_moves_to_an_entry_with_a_broken_template_stays() {
    let mut fleet = Fleet::of_one();
    fleet.apply(&[profile("z", &[("a", "1.0.0")])]);

    let moved = fleet.apply(&[profile("p", &[("a", "{{ .absent }}")])]);
    assert_eq!(summary(&moved), ["p a 1.0.0 g2", "p a Blocked"]);
}

#[test]
fn an_object_belongs_to_one_profile() {
    let object =
        |name| format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}\n");
    let listing_objects = |name| {
        let fields = json!({"policyRefs": [{"kind": "ConfigMap", "name": name}]});
        with_spec(profile(name, &[]), &fields)
    };
    let mut fleet = Fleet::of_one();
    fleet.documents = vec![
        config_map("p", &(object("both") + &object("own"))),
        config_map("z", &object("both")),
    ];
    fleet.apply(&[listing_objects("z")]);

    for (step, fields_of_p, expected_counts, expected_waiting) in [
        ("p waits", json!({}), &[1][..], "p"),
        (
            "p goes ahead with its own object",
            json!({"continueOnConflict": true}),
            &[1, 1],
            "p",
        ),
        ("p wins by its tier", json!({"tier": 5}), &[2, 0], "z"),
    ] {
        let rival = with_spec(listing_objects("p"), &fields_of_p);
        let plan = fleet.apply(&[rival, listing_objects("z")]);

        let releases = plan.assignment.releases.iter();
        let counts: Vec<usize> = releases
            .map(|release| release.content.object_ids().count())
            .collect();
        assert_eq!(counts, expected_counts, "{step}");
        let waiting: Vec<&str> = plan.waiting.iter().map(|w| w.profile.as_str()).collect();
        assert_eq!(waiting, [expected_waiting], "{step}");
    }
}

#[test]
fn cluster_refs_give_no_secret_to_a_site_that_chose_the_name() {
    let secret = document(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "login"},
        "data": {},
    }));
    let reference = json!({"identifier": "s", "resource": {"kind": "Secret", "name": "login"}});
    let with_secret = |profile: &Profile| {
        let fields = json!({"templateResourceRefs": [reference]});
        with_spec(profile.clone(), &fields)
    };

    let base = prerequisite("base", &[("b", "1.0.0")]);
    let by_name = listing_a(
        "p",
        "1.0.0",
        json!({"clusterSelector": {}, "clusterRefs": [{"name": "c0"}], "dependsOn": ["base"]}),
    );
    let matching = json!({"clusterSelector": selector("env", "fv")});
    let by_name_and_labels = with_spec(by_name.clone(), &matching);

    for (case, profiles, expected_blocked) in [
        ("no Secret", [by_name.clone(), base.clone()], None),
        (
            "its own Secret",
            [with_secret(&by_name), base.clone()],
            Some("p"),
        ),
        (
            "a prerequisite's Secret",
            [by_name.clone(), with_secret(&base)],
            Some("base"),
        ),
        (
            "labels select it too",
            [with_secret(&by_name_and_labels), with_secret(&base)],
            None,
        ),
    ] {
        let mut fleet = Fleet::of_one();
        fleet.documents = vec![secret.clone()];

        fleet.sites[0].cluster.name_origin = NameOrigin::Chosen;
        let plan = fleet.apply(&profiles);
        let blocked = plan
            .waiting
            .iter()
            .find(|waiting| waiting.reason.contains("towline cluster approve c0"))
            .map(|waiting| waiting.profile.as_str());
        assert_eq!(blocked, expected_blocked, "{case}");

        fleet.sites[0].cluster.name_origin = NameOrigin::Approved;
        let plan = fleet.apply(&profiles);
        assert_eq!(plan.assignment.releases.len(), 2, "{case}");
    }
}
