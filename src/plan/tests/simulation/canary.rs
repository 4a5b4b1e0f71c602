//! Checks that no change passes the canary. Whatever an operator edits, no site outside the first
//! stage may run anything else before a rollout has come to it.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use towline_model::{Plan, ReleaseContent, ReleaseKey};

use super::events::{random_event, random_profile, random_rollout};
use super::{EVENTS_PER_HISTORY, PROFILE_NAMES, history_count};
use crate::tests::fixtures::{config_map, profile, selector, with_spec};
use crate::tests::fleet::Fleet;
use crate::tests::incremental::with_chart_fields;

/// Every site has one of these as its label `kind`, which chooses its prices.
const KINDS: [&str; 2] = ["kiosk", "till"];

/// Makes an edit that concerns several sites, and returns what it was.
fn random_edit(fleet: &mut Fleet, random: &mut StdRng) -> &'static str {
    let index = random.random_range(0..PROFILE_NAMES.len());
    let name = PROFILE_NAMES[index].parse().unwrap();
    let stored = fleet.profiles.get(&name).map(|state| state.profile.clone());
    let by_kind = json!({"valuesFrom": [{
        "kind": "ConfigMap",
        "name": "prices-{{ .Cluster.metadata.labels.kind }}",
        "optional": true,
    }]});

    let (edit, profile) = match (random.random_range(0..8), stored) {
        (0 | 1, _) => {
            let name = format!("prices-{}", KINDS.choose(random).unwrap());
            let price = random.random_range(0..3);
            fleet.site_documents.retain(|old| old.id.name != name);
            if price > 0 {
                let prices = config_map(&name, &format!("price: {price}"));
                fleet.site_documents.push(prices);
            }
            return "an input that a label chooses";
        }
        (2, Some(stored)) => {
            let selectors = [selector("env", "fv"), selector("kind", KINDS[0])];
            let fields = json!({"clusterSelector": selectors.choose(random)});
            ("a selector", with_spec(stored, &fields))
        }
        (3, Some(stored)) => {
            let tiers = [50, 100, 150];
            let fields = json!({"tier": tiers.choose(random)});
            ("a tier", with_spec(stored, &fields))
        }
        (4, Some(stored)) => {
            let prerequisite = PROFILE_NAMES[..index].choose(random);
            let fields = json!({"dependsOn": prerequisite.as_slice()});
            ("a prerequisite", with_spec(stored, &fields))
        }
        (5, Some(stored)) => ("the values", with_chart_fields(stored, &by_kind)),
        _ => {
            let profile = with_chart_fields(random_profile(random, index), &by_kind);
            ("a whole profile", profile)
        }
    };
    fleet.store_profile(profile);
    edit
}

fn contents(plan: &Plan) -> BTreeMap<&ReleaseKey, &ReleaseContent> {
    let releases = plan.assignment.releases.iter();
    releases.map(|one| (&one.key, &one.content)).collect()
}

/// Returns how many of the history's edits were checked.
fn simulate(seed: u64) -> u64 {
    let mut random = StdRng::seed_from_u64(seed);
    let mut fleet = Fleet::new(&["one", "one", "two", "two", "rest", "rest"]);
    if !seed.is_multiple_of(8) {
        // Planning everything twice is slow, so only an eighth of these histories do.
        fleet.stored = None;
    }
    for (site, kind) in fleet.sites.iter_mut().zip(KINDS.iter().cycle()) {
        site.set_label("kind", kind);
    }
    fleet.apply(&[profile("p", &[("a", "1.0.0")])]);
    fleet.rollouts = vec![random_rollout(&mut random)];
    fleet.apply(&[profile("p", &[("a", "1.0.0")])]);

    let mut checked = 0;
    for _ in 0..EVENTS_PER_HISTORY {
        if random.random_bool(0.2) {
            fleet.promote_all();
        } else if random.random_bool(0.6) {
            random_event(&mut fleet, &mut random);
            continue;
        }
        // What earlier events have set off is not this edit's doing.
        fleet.replan();
        fleet.replan();
        let before = fleet.plans();
        let edit = random_edit(&mut fleet, &mut random);
        fleet.revise();
        fleet.replan();

        let sites = fleet.sites.iter().zip(&before);
        let altered: Vec<_> = sites
            .filter(|(site, old)| contents(&site.plan) != contents(old))
            .map(|(site, _)| &site.cluster)
            .collect();
        // The hub refuses an edit that moves a release without stages.
        let is_refused = fleet.sites.iter().any(|site| site.has_unstaged_move);
        if altered.len() > 1 && !is_refused {
            for cluster in altered {
                let name = &cluster.name;
                assert_eq!(
                    cluster.labels["ring"], "one",
                    "{edit} reached {name} at once"
                );
            }
        }
        checked += u64::from(!is_refused);
        fleet.advance_rollouts();
    }
    checked
}

#[test]
fn no_edit_passes_the_canary() {
    let histories = history_count() / 8;
    let mut checked = 0;
    for seed in 0..histories {
        println!("seed {seed}");
        checked += simulate(seed);
    }
    assert!(
        checked > 10 * histories,
        "only {checked} edits were checked"
    );
}
