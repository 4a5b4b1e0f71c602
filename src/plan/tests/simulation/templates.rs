//! Histories in which every site has values and objects of its own. They put the incremental
//! planning to the test, which `stored_fleet` compares with planning from nothing at every step.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use towline_model::{Document, WithholdReason};

use super::events::{random_event, random_rollout};
use super::{EVENTS_PER_HISTORY, PROFILE_NAMES, history_count};
use crate::expand::NameOrigin;
use crate::tests::fixtures::{config_map, profile, with_spec};
use crate::tests::fleet::Fleet;
use crate::tests::incremental::{own_values, site_manifest, with_chart_fields};
use crate::tests::stored_fleet::Work;

const VALUES: [&str; 6] = [
    "a: 1",
    "site: {{ .ClusterName }}",
    "ring: {{ .Cluster.metadata.labels.ring }}",
    // This fails on a site that has no manifest.
    "size: {{ .Cluster.spec.variables.size }}",
    "all: {{ toJson . }}",
    "namespace: {{ .ClusterNamespace }}",
];

/// Gives a profile other templates, or a site other inputs.
fn random_edit(fleet: &mut Fleet, random: &mut StdRng) {
    let site = random.random_range(0..fleet.sites.len());
    let number = random.random_range(0..3);
    match random.random_range(0..8) {
        0 => replace_document(fleet, site_manifest(site, number)),
        1 => replace_document(
            fleet,
            config_map(&format!("c{site}"), &format!("own: {number}")),
        ),
        2 => {
            // Other profiles list these Pods too, and one of the three choices is an empty source.
            let pod = |n| {
                format!(
                    "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: p{n}}}, spec: {{site: {site}}}}}\n"
                )
            };
            let pods: String = (0..number).map(pod).collect();
            replace_document(fleet, config_map(&format!("pods-c{site}"), &pods));
        }
        3 => _ = fleet.site_documents.pop(),
        4 => {
            let origins = [NameOrigin::Approved, NameOrigin::Chosen];
            fleet.sites[site].cluster.name_origin = *origins.choose(random).unwrap();
        }
        _ => edit_profile(fleet, random),
    }
    if random.random_bool(0.2) {
        fleet.revise();
        fleet.replan_withholding(WithholdReason::TooManyUninstalls);
    }
    fleet.reconcile();
}

fn replace_document(fleet: &mut Fleet, document: Document) {
    fleet.site_documents.retain(|old| old.id != document.id);
    fleet.site_documents.push(document);
}

fn edit_profile(fleet: &mut Fleet, random: &mut StdRng) {
    let name = PROFILE_NAMES.choose(random).unwrap().parse().unwrap();
    let Some(state) = fleet.profiles.get(&name) else {
        return;
    };
    let mut chart_fields = json!({"values": VALUES.choose(random)});
    if random.random_bool(0.4) {
        chart_fields["valuesFrom"] = own_values();
    }
    let sync_mode = [
        "Continuous",
        "Continuous",
        "Continuous",
        "OneTime",
        "DryRun",
    ]
    .choose(random);
    let mut fields = json!({"continueOnError": random.random_bool(0.5), "syncMode": sync_mode});
    if random.random_bool(0.5) {
        fields["policyRefs"] =
            json!([{"kind": "ConfigMap", "name": "pods-{{ .ClusterName }}", "optional": true}]);
    }
    if random.random_bool(0.3) {
        fields["validateHealths"] = json!([{"name": "up", "featureID": "Helm", "group": "", "version": "v1", "kind": "Pod"}]);
    }
    let edited = with_chart_fields(state.profile.clone(), &chart_fields);
    fleet.store_profile(with_spec(edited, &fields));
}

fn simulate(seed: u64) -> Work {
    let mut random = StdRng::seed_from_u64(seed);
    let mut fleet = Fleet::new(&["one", "two", "two", "rest"]);
    if random.random_bool(0.5) {
        fleet.rollouts = vec![random_rollout(&mut random)];
    }
    fleet.apply(&[profile("p", &[("a", "1.0.0"), ("b", "1.0.0")])]);
    for _ in 0..EVENTS_PER_HISTORY {
        if random.random_bool(0.4) {
            random_edit(&mut fleet, &mut random);
        } else {
            random_event(&mut fleet, &mut random);
        }
    }
    fleet.stored.unwrap().work
}

#[test]
fn planning_what_changed_equals_planning_from_nothing() {
    let histories = history_count() / 8;
    let mut payloads_opened = 0;
    for seed in 0..histories {
        println!("seed {seed}");
        payloads_opened += simulate(seed).payloads_opened;
    }
    assert!(
        payloads_opened as u64 > histories,
        "only {payloads_opened} payloads were opened"
    );
}
