//! The random events of a history: edits, operators' commands, failures, and time that passes.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use towline_model::{Profile, ProfileName, Rollout};

use super::PROFILE_NAMES;
use crate::tests::fixtures::{
    BROKEN_VERSION, UNREACHABLE_VERSION, config_map, pods, profile, rollout, selector, with_spec,
};
use crate::tests::fleet::Fleet;

/// Each ring is a stage. The last one takes every site that is left.
const RINGS: [&str; 3] = ["one", "two", "rest"];

/// The labels that a site may be given.
const LABELS: [(&str, &str); 5] = [
    ("env", "fv"),
    ("env", "other"),
    ("ring", "one"),
    ("ring", "two"),
    ("ring", "rest"),
];

/// A roll below this is a change at the hub, after which the hub plans every site.
const FIRST_ROLL_WITHOUT_CHANGE: i32 = 32;

/// A profile's name, and the number of one of its revisions.
pub type RevisionId = (ProfileName, u64);

/// What the checks must be told of an event, since they cannot see it in the fleet.
pub enum Consequence {
    ProfileDeleted(ProfileName),
    /// An operator approved a stage of this revision.
    Approved(RevisionId),
    /// The site with this index got another label.
    Relabelled(usize),
}

/// Makes one random event happen, and lets the hub react to it.
pub fn random_event(fleet: &mut Fleet, random: &mut StdRng) -> Option<Consequence> {
    let site = random.random_range(0..fleet.sites.len());
    let profile_index = random.random_range(0..PROFILE_NAMES.len());
    let name: ProfileName = PROFILE_NAMES[profile_index].parse().unwrap();
    // The width of each range below is that event's chance, in percent.
    let roll = random.random_range(0..100);

    let mut consequence = None;
    match (roll, fleet.profiles.get_mut(&name)) {
        (0..12, _) => fleet.store_profile(random_profile(random, profile_index)),
        (12..14, _) => {
            fleet.delete_profile(&name);
            consequence = Some(Consequence::ProfileDeleted(name));
        }
        (14..19, _) => {
            let (key, value) = LABELS.choose(random).unwrap();
            fleet.sites[site].set_label(key, value);
            consequence = Some(Consequence::Relabelled(site));
        }
        (19..21, _) => {
            let pod_name = ["p0", "p1"][site % 2];
            fleet.documents = vec![config_map("objects", &pods(&[pod_name]))];
        }
        (21, _) => fleet.add_site(RINGS[profile_index]),
        (22, _) => fleet.sites[site].controls.is_paused ^= true,
        (23, _) => {
            let pinned = &mut fleet.sites[site].controls.pinned_profiles;
            if !pinned.remove(&name) {
                pinned.insert(name);
            }
        }
        (24, Some(state)) => state.history.paused ^= true,
        (25..30, Some(state)) => {
            if state.approve().is_ok() {
                consequence = Some(Consequence::Approved((name, state.history.target)));
            }
        }
        (30 | 97..100, Some(_)) => fleet.undo(name.as_str()),
        (31, Some(_)) => _ = fleet.retry(name.as_str()),
        (32..34, _) => fleet.restart_hub(),
        (34..36, _) => fleet.sites[site].is_faulty ^= true,
        (36..40, _) => fleet.sites[site].connected = false,
        (40..50, _) => fleet.set_all_connected(true),
        (50..60, _) => fleet.sites[site].run_agent(),
        (60..80, _) => fleet.run_agents(),
        // These are a moment, just over the longest soak, and just over the timeout.
        _ => fleet.wait(*[5, 31, 130].choose(random).unwrap()),
    }

    if roll < FIRST_ROLL_WITHOUT_CHANGE {
        fleet.reconcile();
    } else {
        fleet.advance_rollouts();
    }
    consequence
}

/// A Rollout for every profile, with a stage for each ring.
pub fn random_rollout(random: &mut StdRng) -> Rollout {
    let stages = RINGS.map(|ring| random_stage(random, ring));
    let max_failures = random.random_range(0..2);
    let on_failure = ["Pause", "Rollback"].choose(random);
    rollout(&json!({
        "profileSelector": {},
        "stages": stages,
        "maxFailures": max_failures,
        "onFailure": on_failure,
    }))
}

fn random_stage(random: &mut StdRng, ring: &str) -> Value {
    let cluster_selector = match ring {
        "rest" => json!({}),
        _ => selector("ring", ring),
    };
    let soak = ["0s", "30s"].choose(random);
    let max_update = [json!(0), json!(1), json!("50%")].choose(random).cloned();
    let is_manual = random.random_bool(0.2);
    json!({
        "name": ring,
        "clusterSelector": cluster_selector,
        "soak": soak,
        "timeout": "2m",
        "maxUpdate": max_update,
        "approval": if is_manual { "Manual" } else { "Automatic" },
    })
}

/// All profiles draw from the same two releases and the same objects, so they often conflict.
pub fn random_profile(random: &mut StdRng, index: usize) -> Profile {
    let versions = [
        "1.0.0",
        "2.0.0",
        "2.0.0",
        BROKEN_VERSION,
        UNREACHABLE_VERSION,
    ];
    let mut releases = Vec::new();
    for release_name in ["a", "b"] {
        releases.push((release_name, *versions.choose(random).unwrap()));
    }
    releases.retain(|_| random.random_bool(0.6));

    let is_for_most_sites = random.random_bool(0.85);
    let tier = [50, 100, 100].choose(random);
    let continue_on_conflict = random.random_bool(0.5);
    let mut depends_on = PROFILE_NAMES[..index].to_vec();
    depends_on.retain(|_| random.random_bool(0.15));
    let mut policy_refs = Vec::new();
    if random.random_bool(0.3) {
        policy_refs.push(json!({"kind": "ConfigMap", "name": "objects"}));
    }

    let fields = json!({
        "clusterSelector": selector("env", if is_for_most_sites { "fv" } else { "other" }),
        "tier": tier,
        "continueOnConflict": continue_on_conflict,
        "dependsOn": depends_on,
        "policyRefs": policy_refs,
    });
    with_spec(profile(PROFILE_NAMES[index], &releases), &fields)
}
