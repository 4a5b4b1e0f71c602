//! Takes a fleet through random histories, each made from a seed, and checks the planner's
//! invariants after every event.
//!
//! `events` makes the histories. The checks keep their own records, and do not trust the planner's:
//! `ownership` checks owners and removals, `undos` what an undo takes away, and `stages` the order
//! in which sites get a revision. `templates` has histories of sites that all differ, and
//! `canary` has those in which operators try every way round the first stage.

mod canary;
mod events;
mod ownership;
mod stages;
mod templates;
mod undos;

use std::collections::BTreeMap;

use events::{Consequence, random_event, random_rollout};
use rand::SeedableRng;
use rand::rngs::StdRng;
use stages::StageChecker;
use towline_model::ProfileName;
use undos::UndoChecker;

use super::fixtures::profile;
use super::fleet::Fleet;

/// A profile may depend only on those before it in this list, so there are no cycles.
const PROFILE_NAMES: [&str; 3] = ["p", "q", "r"];
const EVENTS_PER_HISTORY: usize = 40;
const DEFAULT_HISTORIES: u64 = 2_000;

/// How often each rule was put to the test, which shows that the histories reach it.
#[derive(Default)]
struct Coverage {
    /// The times that a rollout gave a site its revision.
    starts: u64,
    /// The releases that left an assignment.
    removals: u64,
    /// The items that no profile listed after an undo, and that stayed.
    undo_survivors: u64,
}

/// Runs the history of `seed`, and panics if it breaks a rule.
fn simulate(seed: u64, coverage: &mut Coverage) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut stage_checker = StageChecker::default();
    let mut undo_checker = UndoChecker::default();

    let mut fleet = Fleet::new(&["one", "two", "two", "rest", "rest"]);
    if seed % 16 > 1 {
        // Planning everything twice is slow, so only an eighth of these histories do.
        fleet.stored = None;
    }
    fleet.apply(&[profile("p", &[("a", "1.0.0")])]);
    if seed % 6 > 2 {
        // A profile with a completed revision can take over from another, and be undone.
        fleet.apply(&[profile("q", &[("b", "1.0.0")])]);
    }
    fleet.rollouts = vec![random_rollout(&mut random)];
    fleet.store_profile(profile("p", &[("a", "2.0.0")]));

    for event in 0..EVENTS_PER_HISTORY {
        let plans_before = fleet.plans();
        let targets_before = target_revisions(&fleet);
        // Every history starts with the rollout of the upgrade that was stored above.
        let consequence = if event == 0 {
            fleet.reconcile();
            None
        } else {
            random_event(&mut fleet, &mut random)
        };

        let mut relabelled_site = None;
        match consequence {
            Some(Consequence::ProfileDeleted(name)) => {
                stage_checker.forget(&name);
                undo_checker.forget(&name);
            }
            Some(Consequence::Approved(revision)) => stage_checker.note_approval(&revision),
            Some(Consequence::Relabelled(site)) => relabelled_site = Some(site),
            None => {}
        }

        coverage.removals += ownership::check(&fleet, &plans_before);
        coverage.undo_survivors += undo_checker.check(&mut fleet, &targets_before, &plans_before);
        coverage.starts += stage_checker.check(&fleet, &plans_before, relabelled_site);
    }

    clear_every_obstacle(&mut fleet);
    ownership::check_converged(&fleet);
}

fn target_revisions(fleet: &Fleet) -> BTreeMap<ProfileName, u64> {
    let profiles = fleet.profiles.iter();
    profiles
        .map(|(name, state)| (name.clone(), state.history.target))
        .collect()
}

/// Ends every rollout, pause and pin, connects every site, and confirms every removal.
fn clear_every_obstacle(fleet: &mut Fleet) {
    for state in fleet.profiles.values_mut() {
        state.history.paused = false;
        state.history.late.clear();
    }
    for site in &mut fleet.sites {
        site.connected = true;
        site.controls = Default::default();
    }
    fleet.promote_all();
    // The second round drops the removals that the agents acknowledged in the first.
    for _ in 0..2 {
        fleet.confirm_removals();
        fleet.run_agents();
    }
}

/// `PROPTEST_CASES` can raise the number. A history costs far more than a property test's case, so
/// it counts as five.
fn history_count() -> u64 {
    let Ok(cases) = std::env::var("PROPTEST_CASES") else {
        return DEFAULT_HISTORIES;
    };
    DEFAULT_HISTORIES.max(cases.parse::<u64>().unwrap() / 5)
}

/// Runs every second seed from `first_seed`, so that two tests can share the work.
fn simulate_every_second_seed(first_seed: u64) {
    let histories = history_count();
    let mut coverage = Coverage::default();
    for seed in (first_seed..histories).step_by(2) {
        // Only a test that fails shows what it printed, and then the last line has the seed.
        println!("seed {seed}");
        simulate(seed, &mut coverage);
    }

    let Coverage {
        starts,
        removals,
        undo_survivors,
    } = coverage;
    assert!(
        undo_survivors > histories / 500,
        "only {undo_survivors} items were seen to outlast an undo"
    );
    assert!(starts > histories, "only {starts} starts were checked");
    assert!(
        2 * removals > histories,
        "only {removals} removals were checked"
    );
}

#[test]
fn no_even_history_breaks_a_rule() {
    simulate_every_second_seed(0);
}

#[test]
fn no_odd_history_breaks_a_rule() {
    simulate_every_second_seed(1);
}
