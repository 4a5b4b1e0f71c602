//! Several profiles on one cluster, and the fields that say when a profile is followed.

use super::*;

fn at(name: &str, version: &str, spec: Value) -> Profile {
    with(profile(name, &[("a", version)]), &spec)
}

#[test]
fn only_a_strictly_lower_tier_displaces_a_holder() {
    let mut world = World::new(&["a"]);
    world.only(&[at("z", "1.0.0", json!({"tier": 50}))]);
    for (holder, expected) in [
        (50, ["z a 1.0.0 g1", "p a Blocked"]),
        (51, ["p a 2.0.0 g2", "z a Blocked"]),
        (50, ["p a 2.0.0 g2", "z a Blocked"]),
    ] {
        assert_eq!(
            summary(&world.only(&[
                at("z", "1.0.0", json!({"tier": holder})),
                at("p", "2.0.0", json!({"tier": 50}))
            ])),
            expected
        );
    }
}

#[test]
fn prerequisites_come_whatever_their_selectors_say_and_go_last() {
    let mut world = World::new(&["a"]);
    let base = |version| {
        with(
            profile("z", &[("base", version)]),
            &json!({"clusterSelector": {"matchLabels": {"env": "other"}}}),
        )
    };
    let middle = with(profile("m", &[]), &json!({"dependsOn": ["z"]}));
    let top = at("p", "1.0.0", json!({"dependsOn": ["m"]}));
    let missing = world.only(&[middle.clone(), top.clone()]);
    assert_eq!(summary(&missing), ["p a Pending"]);
    assert_eq!(
        summary(&world.only(&[base("9.0.0"), middle.clone(), top.clone()])),
        ["z base Failed", "p a Pending"]
    );
    let ready = world.only(&[base("1.0.0"), middle.clone(), top.clone()]);
    assert_eq!(summary(&ready), ["z base 1.0.0 g2", "p a 1.0.0 g2"]);
    assert_eq!(ready.assignment.releases[1].options.after, ["m", "z"]);
    assert_eq!(
        summary(&world.only(&[middle, top])),
        ["z base 1.0.0 g2", "p a 1.0.0 g2", "z base Removing"]
    );
    let withdrawn = world.only(&[]).assignment.removals;
    assert_eq!(
        Vec::from_iter(
            withdrawn
                .iter()
                .map(|removal| removal.options.after.join(""))
        ),
        ["", "p"]
    );
}

#[test]
fn a_deleted_prerequisite_holds_its_own_through_every_later_plan() {
    let base = with(
        profile("z", &[("base", "1.0.0")]),
        &json!({"clusterSelector": {}}),
    );
    let top = at("p", "1.0.0", json!({"dependsOn": ["m"]}));
    // One that only names others, and one whose chart cannot be had.
    for releases in [&[][..], &[("middle", "9.0.0")]] {
        let mut world = World::new(&["a"]);
        let before = world.only(&[
            base.clone(),
            with(profile("m", releases), &json!({"dependsOn": ["z"]})),
            top.clone(),
        ]);
        assert_eq!(summary(&before)[0], "z base 1.0.0 g1");
        for _ in 0..3 {
            assert_eq!(
                world.only(&[base.clone(), top.clone()]).assignment,
                before.assignment
            );
        }
        assert_eq!(
            world.only(std::slice::from_ref(&base)).assignment.releases,
            []
        );
    }
}

#[test]
fn some_profiles_keep_what_a_cluster_has() {
    let paused = |profile: Profile| Profile {
        annotations: [(PAUSED.to_owned(), String::new())].into(),
        ..profile
    };
    for (changed, expected, is_behind) in [
        (
            at("p", "2.0.0", json!({"syncMode": "OneTime"})),
            &["p a 1.0.0 g1"][..],
            false,
        ),
        (
            at("p", "2.0.0", json!({"syncMode": "DryRun"})),
            &["p a 1.0.0 g1", "p a Pending"],
            true,
        ),
        (
            paused(at("p", "2.0.0", json!({}))),
            &["p a 1.0.0 g1", "p a Pending"],
            true,
        ),
        (
            paused(at(
                "p",
                "1.0.0",
                json!({"clusterSelector": {"matchLabels": {"env": "x"}}}),
            )),
            &["p a 1.0.0 g1"],
            false,
        ),
    ] {
        let mut world = World::new(&["a"]);
        world.only(&[at("p", "1.0.0", json!({}))]);
        let plan = world.only(&[changed]);
        assert_eq!(
            (
                summary(&plan),
                plan.standings
                    .values()
                    .any(|standing| !standing.behind.is_empty())
            ),
            (
                expected.iter().map(ToString::to_string).collect(),
                is_behind
            )
        );
    }
}

#[test]
fn a_dry_run_takes_nothing_and_a_paused_cluster_loses_nothing() {
    let mut world = World::new(&["a"]);
    let both = [
        at("z", "1.0.0", json!({})),
        at("p", "2.0.0", json!({"tier": 1, "syncMode": "DryRun"})),
    ];
    let before = world.only(&both);
    assert_eq!(summary(&before), ["z a 1.0.0 g1", "p a Pending"]);
    world.edges[0].is_paused = true;
    assert_eq!(
        world
            .only(&[at("q", "2.0.0", json!({"tier": 1}))])
            .assignment,
        before.assignment
    );
    world.edges[0].is_paused = false;
    world.replan();
    assert_eq!(summary(&world.edges[0].plan), ["q a 2.0.0 g2"]);
}

#[test]
fn leave_policies_saves_a_withdrawn_profile_and_not_a_dropped_entry() {
    let mut world = World::new(&["a"]);
    let leaving = |releases| {
        with(
            profile("p", releases),
            &json!({"stopMatchingBehavior": "LeavePolicies"}),
        )
    };
    world.only(&[leaving(&[("a", "1.0.0"), ("b", "1.0.0")])]);
    assert_eq!(
        summary(&world.only(&[leaving(&[("a", "1.0.0")])])),
        ["p a 1.0.0 g1", "remove b g2"]
    );
    assert_eq!(summary(&world.only(&[])), ["remove b g2"]);
}

#[test]
fn an_entry_whose_name_cannot_be_rendered_removes_nothing() {
    let mut world = World::new(&["a"]);
    let named = profile("p", &[("{{ .Cluster.metadata.labels.ring }}", "1.0.0")]);
    assert_eq!(summary(&world.only(&[named])), ["p a 1.0.0 g1"]);
    world.edges[0].place.labels.remove("ring");
    world.replan();
    assert_eq!(
        summary(&world.edges[0].plan),
        ["p a 1.0.0 g1", "p a Blocked"]
    );
}

#[test]
fn an_object_has_one_profile() {
    let mut world = World::new(&["a"]);
    let object =
        |name| format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}\n");
    world.documents = vec![
        config_map("p", &(object("both") + &object("own"))),
        config_map("z", &object("both")),
    ];
    let listing = |name, spec: Value| {
        with(
            with(
                profile(name, &[]),
                &json!({"policyRefs": [{"kind": "ConfigMap", "name": name}]}),
            ),
            &spec,
        )
    };
    world.only(&[listing("z", json!({}))]);
    for (spec, counts, blocked) in [
        (json!({}), &[1][..], "p"),
        (json!({"continueOnConflict": true}), &[1, 1], "p"),
        (json!({"tier": 5}), &[2, 0], "z"),
    ] {
        let plan = world.only(&[listing("p", spec), listing("z", json!({}))]);
        assert_eq!(
            Vec::from_iter(
                plan.assignment
                    .releases
                    .iter()
                    .map(|release| release.resources().len())
            ),
            counts
        );
        assert_eq!(
            Vec::from_iter(plan.waiting.iter().map(|waiting| waiting.profile.as_str())),
            [blocked]
        );
    }
}

#[test]
fn classifiers_go_by_the_version_without_its_suffix() {
    let classifier = |name: &str, comparison: &str| -> Classifier {
        let spec = json!({"classifierLabels": [{"key": "age", "value": name}], "kubernetesVersionConstraints": [{"version": "1.32.0", "comparison": comparison}]});
        serde_json::from_value(json!({"name": name, "labels": {}, "annotations": {}, "spec": spec}))
            .unwrap()
    };
    let classifiers = [
        classifier("new", "GreaterThanOrEqualTo"),
        classifier("old", "LessThan"),
    ];
    for (version, expected) in [
        ("v1.32.4+k3s1", "new v1.32.4 present"),
        ("v1.31.9-eks-1", "old v1.31.9 present"),
        ("", "present"),
    ] {
        let facts = ClusterFacts {
            kubernetes_version: version.to_owned(),
            ..ClusterFacts::default()
        };
        assert_eq!(
            Vec::from_iter(derived_labels(&classifiers, &facts, &[].into()).into_values())
                .join(" "),
            expected
        );
    }
}

#[test]
fn a_renamed_classifier_keeps_its_label_until_the_site_answers() {
    let spec = json!({
        "classifierLabels": [{"key": "gpu", "value": "yes"}],
        "deployedResourceConstraint": {"resourceSelectors": [{"group": "", "version": "v1", "kind": "Node"}]},
    });
    let renamed: Classifier = serde_json::from_value(
        json!({"name": "new", "labels": {}, "annotations": {}, "spec": spec}),
    )
    .unwrap();
    for (had_label, answer, has_label) in [
        (true, None, true),
        (false, None, false),
        (true, Some(false), false),
        (false, Some(true), true),
    ] {
        let before = had_label
            .then(|| ("gpu".to_owned(), "yes".to_owned()))
            .into_iter()
            .collect();
        let matches = answer
            .map(|answer| ("new".to_owned(), answer))
            .into_iter()
            .collect();
        let labels = derived_labels(
            std::slice::from_ref(&renamed),
            &ClusterFacts {
                matches,
                ..ClusterFacts::default()
            },
            &before,
        );
        assert_eq!(
            labels.contains_key("gpu"),
            has_label,
            "{had_label} and {answer:?}"
        );
    }
}

#[test]
fn a_dry_run_neither_brings_a_prerequisite_nor_lets_one_go() {
    let mut world = World::new(&["a"]);
    let base = with(
        profile("z", &[("base", "1.0.0")]),
        &json!({"clusterSelector": {}}),
    );
    assert_eq!(
        summary(&world.only(&[
            base.clone(),
            at(
                "p",
                "1.0.0",
                json!({"syncMode": "DryRun", "dependsOn": ["z"]})
            )
        ])),
        ["p a Pending"]
    );
    let before = world.only(&[base.clone(), at("p", "1.0.0", json!({"dependsOn": ["z"]}))]);
    assert_eq!(
        world
            .only(&[base, at("p", "1.0.0", json!({"syncMode": "DryRun"}))])
            .assignment,
        before.assignment
    );
}

#[test]
fn a_release_that_moves_to_an_entry_with_a_fault_stays() {
    let mut world = World::new(&["a"]);
    world.only(&[at("z", "1.0.0", json!({}))]);
    assert_eq!(
        summary(&world.only(&[at("p", "{{ .absent }}", json!({}))])),
        ["p a 1.0.0 g2", "p a Blocked"]
    );
}

#[test]
fn cluster_refs_give_no_secret_to_a_site_that_chose_the_name() {
    let object =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {}});
    let secret = json!({"templateResourceRefs": [{"identifier": "s", "resource": {"kind": "Secret", "name": "login"}}]});
    let named =
        json!({"clusterSelector": {}, "clusterRefs": [{"name": "c0"}], "dependsOn": ["base"]});
    let base = with(
        profile("base", &[("b", "1.0.0")]),
        &json!({"clusterSelector": {}}),
    );
    let top = at("p", "1.0.0", named);
    let also_selected = with(
        top.clone(),
        &json!({"clusterSelector": {"matchLabels": {"env": "fv"}}}),
    );
    for (case, profiles, blocked) in [
        ("no Secret", [top.clone(), base.clone()], None),
        (
            "its own Secret",
            [with(top.clone(), &secret), base.clone()],
            Some("p"),
        ),
        (
            "a prerequisite's Secret",
            [top, with(base.clone(), &secret)],
            Some("base"),
        ),
        (
            "labels select it too",
            [with(also_selected, &secret), with(base, &secret)],
            None,
        ),
    ] {
        let mut world = World::new(&["a"]);
        world.documents = vec![Document {
            id: DocumentId::of(&object),
            object: Sensitive::new(object.clone()),
        }];
        world.edges[0].place.naming = crate::expand::NameOrigin::Chosen;
        let plan = world.only(&profiles);
        let waiting = plan
            .waiting
            .iter()
            .find(|waiting| waiting.reason.contains("towline cluster approve c0"));
        assert_eq!(
            waiting.map(|waiting| waiting.profile.as_str()),
            blocked,
            "{case}"
        );
        world.edges[0].place.naming = crate::expand::NameOrigin::Approved;
        assert_eq!(world.only(&profiles).assignment.releases.len(), 2, "{case}");
    }
}

#[test]
fn classifier_labels_that_decide_who_gets_a_secret_are_found() {
    let spec = json!({"classifierLabels": [{"key": "gpu", "value": "yes"}]});
    let classifier: Classifier = serde_json::from_value(
        json!({"name": "gpu", "labels": {}, "annotations": {}, "spec": spec}),
    )
    .unwrap();
    let not_lab = json!([{"key": "env", "operator": "NotIn", "values": ["lab"]}]);
    let operators = json!({"matchLabels": {"env": "fv"}});
    for (selector, kind, name, expected) in [
        (
            json!({"matchLabels": {"gpu": "yes"}}),
            "Secret",
            "login",
            Some("gpu"),
        ),
        (
            json!({"matchLabels": {"sveltos-agent": "present"}}),
            "Secret",
            "login",
            Some("sveltos-agent"),
        ),
        (
            json!({"matchLabels": {"gpu": "yes"}, "matchExpressions": not_lab}),
            "Secret",
            "login",
            Some("gpu"),
        ),
        (
            json!({"matchLabels": {"gpu": "yes", "env": "fv"}}),
            "Secret",
            "login",
            None,
        ),
        (
            json!({"matchLabels": {"gpu": "yes"}}),
            "ConfigMap",
            "login",
            None,
        ),
        (
            operators.clone(),
            "Secret",
            "{{ .Cluster.metadata.labels.gpu }}",
            Some("gpu"),
        ),
        (
            operators.clone(),
            "Secret",
            "{{ index .Cluster.metadata.labels `gpu` }}",
            Some("gpu"),
        ),
        (
            operators,
            "Secret",
            "{{ .Cluster.metadata.labels.gpus }}",
            None,
        ),
    ] {
        let spec =
            json!({"clusterSelector": selector, "policyRefs": [{"kind": kind, "name": name}]});
        let found = exposures(
            &[&with(profile("p", &[]), &spec)],
            std::slice::from_ref(&classifier),
        );
        assert_eq!(
            found
                .first()
                .and_then(|found| found.labels.first())
                .map(String::as_str),
            expected,
            "{spec}"
        );
    }
}
