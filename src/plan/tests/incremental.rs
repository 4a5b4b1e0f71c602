//! How much work a change takes, on sites that all differ. `stored_fleet` checks the results.

use serde_json::{Value, json};
use towline_model::{Document, DocumentId, Profile, Sensitive};

use super::fixtures::{config_map, profile, with_spec};
use super::fleet::Fleet;
use super::stored_fleet::Work;

const SITES: usize = 12;

/// A profile with one chart, which has these fields.
pub fn with_chart_fields(profile: Profile, fields: &Value) -> Profile {
    let mut charts = json!(profile.spec.helm_charts);
    if let Some(first) = charts.get_mut(0) {
        *first = super::fixtures::with_fields(first.take(), fields);
    }
    with_spec(profile, &json!({"helmCharts": charts}))
}

/// The manifest of the site with this index, which has the variable `size`.
pub fn site_manifest(site: usize, size: u32) -> Document {
    Document {
        id: DocumentId::of_cluster(&format!("c{site}").parse().unwrap()),
        object: Sensitive::new(json!({"spec": {"variables": {"size": size}}})),
    }
}

pub fn own_values() -> Value {
    json!([{"kind": "ConfigMap", "name": "{{ .ClusterName }}", "optional": true}])
}

fn profiles(edit: u32) -> Vec<Profile> {
    let fields = [
        (
            "name",
            json!({"values": format!("{{site: {{{{ .ClusterName }}}}, edit: {edit}}}")}),
        ),
        (
            "label",
            json!({"values": "ring: {{ .Cluster.metadata.labels.ring }}"}),
        ),
        (
            "variable",
            json!({"values": "all: {{ toJson .Cluster.spec.variables }}"}),
        ),
        ("document", json!({"valuesFrom": own_values()})),
        ("plain", json!({"values": "a: 1"})),
    ];
    let make = |(name, fields): (&str, Value)| {
        with_chart_fields(profile(name, &[(name, "1.0.0")]), &fields)
    };
    fields.map(make).into()
}

fn work_of(fleet: &mut Fleet, change: impl FnOnce(&mut Fleet)) -> Work {
    fleet.stored.as_mut().unwrap().work = Work::default();
    change(fleet);
    fleet.reconcile();
    fleet.stored.as_ref().unwrap().work
}

#[test]
fn a_change_renders_only_what_read_it() {
    let mut fleet = Fleet::new(&["a"; SITES]);
    let first = work_of(&mut fleet, |fleet| _ = fleet.apply(&profiles(0)));
    assert_eq!(first.expansions, 4 * SITES + 1);
    assert_eq!(
        first.planner_runs, 2,
        "sites that differ only in values share the planner's runs"
    );

    type Change = fn(&mut Fleet);
    let cases: [(&str, Change, usize, usize); 6] = [
        (
            "the same profiles",
            |fleet| _ = fleet.apply(&profiles(0)),
            0,
            0,
        ),
        (
            "a document that nothing reads",
            |fleet| fleet.site_documents.push(config_map("other", "")),
            0,
            0,
        ),
        (
            "a document that was missing",
            |fleet| fleet.site_documents.push(config_map("c3", "b: 2")),
            1,
            1,
        ),
        (
            "one site's variables",
            |fleet| fleet.site_documents.push(site_manifest(4, 1)),
            1,
            2,
        ),
        (
            "one site's label",
            |fleet| fleet.sites[5].set_label("ring", "b"),
            1,
            1,
        ),
        (
            "one profile",
            |fleet| _ = fleet.apply(&profiles(1)),
            SITES,
            SITES,
        ),
    ];
    for (case, change, sites_planned, expansions) in cases {
        let work = work_of(&mut fleet, change);
        assert_eq!(
            (work.sites_planned, work.expansions),
            (sites_planned, expansions),
            "{case}"
        );
        assert!(work.planner_runs <= 2, "{case}: {work:?}");
        assert_eq!(work.payloads_opened, 0, "{case}");
    }
}

#[test]
fn the_last_chart_runs_its_checks_again_when_an_earlier_one_gets_other_values() {
    let check =
        json!({"name": "up", "featureID": "Helm", "group": "", "version": "v1", "kind": "Pod"});
    let two_charts = profile("p", &[("a", "1.0.0"), ("b", "1.0.0")]);
    let two_charts = with_chart_fields(two_charts, &json!({"valuesFrom": own_values()}));
    let mut fleet = Fleet::of_one();
    let first = fleet.apply(&[with_spec(two_charts, &json!({"validateHealths": [check]}))]);

    // A plan of an earlier format has another digest there, and must not change because of that.
    let mut earlier_format = (*first).clone();
    earlier_format.assignment.releases[1].options.checked_state = "0123".to_owned();
    crate::assign::renew_checked_states(&mut earlier_format.assignment.releases);
    assert_eq!(earlier_format, *first);

    fleet.site_documents.push(config_map("c0", "b: 2"));
    fleet.reconcile();
    assert_eq!(super::fleet::generations(&fleet.sites[0].plan), [2, 2]);
}

#[test]
fn payloads_count_with_their_real_size_near_the_limit() {
    let values = format!("a: {}", "x".repeat(17 << 20));
    let large = |name| {
        with_chart_fields(
            profile(name, &[(name, "1.0.0")]),
            &json!({"values": values}),
        )
    };
    let plan = Fleet::of_one().apply(&["p", "q", "r"].map(large));
    assert_eq!(plan.assignment.releases.len(), 2);
    assert!(plan.waiting[0].reason.contains("limit of 48 MiB"));
}
