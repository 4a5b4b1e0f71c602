//! One story for each way round the canary that an everyday edit could take.

use serde_json::{Value, json};
use towline_model::{Profile, RolloutGate};

use super::fixtures::{config_map, profile, rollout, selector, with_spec};
use super::fleet::Fleet;
use super::incremental::with_chart_fields;
use super::rollouts::{PAST_SOAK, set_version, staged_fleet};

/// The profile `p`, whose values come from the ConfigMap that `name` renders to.
pub fn reading(name: &str) -> Profile {
    let values_from = json!({"valuesFrom": [{"kind": "ConfigMap", "name": name}]});
    with_chart_fields(profile("p", &[("a", "1.0.0")]), &values_from)
}

/// A staged fleet in which the label `kind` chooses the prices. Only the last site is a till.
pub fn fleet_with_prices() -> Fleet {
    let mut fleet = staged_fleet(&json!({}));
    for (site, kind) in fleet
        .sites
        .iter_mut()
        .zip(["kiosk", "kiosk", "kiosk", "till"])
    {
        site.set_label("kind", kind);
    }
    set_price(&mut fleet, "kiosk", 1);
    set_price(&mut fleet, "till", 1);
    fleet.apply(&[reading("prices-{{ .Cluster.metadata.labels.kind }}")]);
    fleet.promote_all();
    fleet.run_agents();
    fleet
}

pub fn set_price(fleet: &mut Fleet, kind: &str, price: u32) {
    let prices = config_map(&format!("prices-{kind}"), &format!("price: {price}"));
    fleet.site_documents.retain(|old| old.id != prices.id);
    fleet.site_documents.push(prices);
    fleet.reconcile();
}

/// The price at each site, such as "2 1 1 1".
pub fn prices(fleet: &Fleet) -> String {
    let price_at = |site: &super::fleet::Site| {
        let values = site.plan.assignment.releases[0].content.encoded_values();
        values.chars().filter(char::is_ascii_digit).collect()
    };
    let prices: Vec<String> = fleet.sites.iter().map(price_at).collect();
    prices.join(" ")
}

fn gate(fleet: &mut Fleet) -> Option<RolloutGate> {
    fleet
        .profile_state("p")
        .history
        .progress
        .as_ref()?
        .gate
        .clone()
}

fn finish_canary(fleet: &mut Fleet) {
    fleet.run_agents();
    fleet.wait(PAST_SOAK);
}

fn apply_fields(fleet: &mut Fleet, fields: &Value) {
    fleet.apply(&[with_spec(profile("p", &[("a", "1.0.0")]), fields)]);
}

#[test]
fn an_input_that_a_label_chooses_is_staged_unless_it_is_one_sites_own() {
    let mut fleet = fleet_with_prices();
    set_price(&mut fleet, "kiosk", 2);
    assert_eq!(prices(&fleet), "2 1 1 1");
    set_price(&mut fleet, "till", 5);
    assert_eq!(prices(&fleet), "2 1 1 5");

    // A second change in mid-rollout gives the others neither of the two.
    set_price(&mut fleet, "kiosk", 3);
    assert_eq!(prices(&fleet), "3 1 1 5");
    finish_canary(&mut fleet);
    assert_eq!(prices(&fleet), "3 3 3 5");
}

#[test]
fn an_input_in_the_namespace_of_several_sites_is_staged() {
    let mut fleet = staged_fleet(&json!({}));
    let set_price = |fleet: &mut Fleet, price: u32| {
        let mut prices = config_map("prices", &format!("price: {price}"));
        prices.id.namespace = "north".to_owned();
        fleet.site_documents = vec![prices];
        fleet.reconcile();
    };
    for site in &mut fleet.sites {
        site.cluster.namespace = "north".parse().unwrap();
    }
    set_price(&mut fleet, 1);
    fleet.apply(&[reading("prices")]);
    fleet.promote_all();

    set_price(&mut fleet, 2);
    assert_eq!(prices(&fleet), "2 1 1 1");
}

#[test]
fn a_stage_that_matches_no_cluster_waits_for_one_or_for_approval() {
    let stages = json!([
        {"name": "canary", "clusterSelector": selector("ring", "canery")},
        {"name": "rest"},
    ]);
    for is_approved in [false, true] {
        let mut fleet = staged_fleet(&json!({"stages": stages}));
        set_version(&mut fleet, "2.0.0");
        assert_eq!(fleet.major_versions(), "1 1 1 1");
        let expected = RolloutGate::NoClusters("canary".to_owned());
        assert_eq!(gate(&mut fleet), Some(expected));

        if is_approved {
            fleet.profile_state("p").approve().unwrap();
        } else {
            fleet.sites[1].set_label("ring", "canery");
        }
        fleet.reconcile();
        let expected = if is_approved { "2 2 2 2" } else { "1 2 1 1" };
        assert_eq!(fleet.major_versions(), expected);
    }
}

#[test]
fn a_later_stage_whose_clusters_only_lack_the_profile_is_passed() {
    let stages = json!([
        {"name": "canary", "clusterSelector": selector("ring", "canary")},
        {"name": "abroad", "clusterSelector": selector("env", "other")},
    ]);
    let mut fleet = staged_fleet(&json!({"stages": stages}));
    fleet.sites[3].set_label("env", "other");
    set_version(&mut fleet, "2.0.0");
    fleet.run_agents();
    assert_eq!(fleet.major_versions(), "2 2 2 -");
}

#[test]
fn a_wider_selector_is_staged() {
    let mut fleet = staged_fleet(&json!({}));
    apply_fields(
        &mut fleet,
        &json!({"clusterSelector": selector("ring", "canary")}),
    );
    fleet.promote_all();
    fleet.run_agents();
    fleet.replan();
    assert_eq!(fleet.major_versions(), "1 - - -");

    apply_fields(&mut fleet, &json!({}));
    assert_eq!(fleet.major_versions(), "1 - - -");
    finish_canary(&mut fleet);
    assert_eq!(fleet.major_versions(), "1 1 1 -");
}

#[test]
fn a_mistyped_selector_uninstalls_only_at_the_canary_and_can_be_undone() {
    let mut fleet = staged_fleet(&json!({}));
    let mistyped = json!({"clusterSelector": selector("env", "vf")});
    apply_fields(&mut fleet, &mistyped);
    finish_canary(&mut fleet);
    assert_eq!(fleet.major_versions(), "- 1 1 1");

    fleet.undo("p");
    apply_fields(&mut fleet, &mistyped);
    assert_eq!(fleet.major_versions(), "1 1 1 1");
}

#[test]
fn a_new_prerequisite_comes_with_the_rollout() {
    let mut fleet = staged_fleet(&json!({}));
    let base = with_spec(
        profile("base", &[("b", "2.0.0")]),
        &json!({"clusterSelector": {}}),
    );
    let dependent = with_spec(
        profile("p", &[("a", "1.0.0")]),
        &json!({"dependsOn": ["base"]}),
    );
    fleet.apply(&[base, dependent]);
    assert_eq!(fleet.major_versions(), "2 1 1 1");
}

#[test]
fn a_lower_tier_takes_a_release_stage_by_stage() {
    let mut fleet = Fleet::new(&["canary", "rest"]);
    let holder = profile("holder", &[("a", "1.0.0")]);
    fleet.apply(std::slice::from_ref(&holder));
    fleet.apply(&[holder.clone(), profile("p", &[("a", "2.0.0")])]);
    fleet.rollouts = staged_fleet(&json!({})).rollouts;

    let taker = with_spec(profile("p", &[("a", "2.0.0")]), &json!({"tier": 1}));
    fleet.apply(&[holder, taker]);
    assert_eq!(fleet.major_versions(), "2 1");
    finish_canary(&mut fleet);
    assert_eq!(fleet.major_versions(), "2 2");
}

#[test]
fn a_rename_is_staged_under_a_rollout_and_reported_without_one() {
    for has_rollout in [true, false] {
        let mut fleet = staged_fleet(&json!({}));
        set_version(&mut fleet, "1.0.0");
        if has_rollout {
            let mut spec = json!(fleet.rollouts[0].spec);
            spec["profile"] = "renamed".into();
            fleet.rollouts = vec![rollout(&spec)];
        }
        fleet.apply(&[profile("renamed", &[("a", "2.0.0")])]);
        assert_eq!(fleet.sites[1].has_unstaged_move, !has_rollout);
        if has_rollout {
            assert_eq!(fleet.major_versions(), "2 1 1 1");
        }
    }
}

#[test]
fn a_rollout_that_goes_with_the_same_change_spreads_nothing() {
    let mut fleet = staged_fleet(&json!({}));
    set_version(&mut fleet, "1.0.0");
    fleet.rollouts.clear();
    set_version(&mut fleet, "2.0.0");
    assert_eq!(fleet.major_versions(), "1 1 1 1");
    let expected = RolloutGate::RolloutLost("all".to_owned());
    assert_eq!(gate(&mut fleet), Some(expected));

    fleet.chart_versions.push("3.0.0");
    set_version(&mut fleet, "3.0.0");
    assert_eq!(fleet.major_versions(), "1 1 1 1");

    fleet.profile_state("p").approve().unwrap();
    fleet.reconcile();
    assert_eq!(fleet.major_versions(), "3 3 3 3");
}

#[test]
fn a_canary_that_one_time_has_finished_with_is_not_waited_for() {
    let mut fleet = staged_fleet(&json!({}));
    apply_fields(&mut fleet, &json!({"syncMode": "OneTime"}));
    assert_eq!(gate(&mut fleet), None);
}
