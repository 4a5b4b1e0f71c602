//! Random histories, each from a seed. The referee keeps its own record of what clusters were given and showed.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const NAMES: [&str; 3] = ["p", "q", "r"];
const RINGS: [&str; 3] = ["one", "two", "rest"];
const EVENTS: usize = 40;

fn random_rollout(random: &mut StdRng) -> Rollout {
    let mut stage = |name: &str| {
        let selector = if name == "rest" {
            json!({})
        } else {
            json!({"matchLabels": {"ring": name}})
        };
        let soak = ["0s", "30s"].choose(random);
        let limit = [json!(0), json!(1), json!("50%")].choose(random).cloned();
        json!({"name": name, "clusterSelector": selector, "soak": soak, "timeout": "2m", "maxUpdate": limit, "approval": if random.random_bool(0.2) { "Manual" } else { "Automatic" }})
    };
    let stages = RINGS.map(&mut stage);
    rollout(
        &json!({"profileSelector": {}, "stages": stages, "maxFailures": random.random_range(0..2), "onFailure": (["Pause", "Rollback"].choose(random))}),
    )
}

fn random_profile(random: &mut StdRng, index: usize) -> Profile {
    let mut releases = Vec::from_iter(["a", "b"].map(|name| {
        (
            name,
            *["1.0.0", "2.0.0", "2.0.0", BROKEN, "9.0.0"]
                .choose(random)
                .unwrap(),
        )
    }));
    releases.retain(|_| random.random_bool(0.6));
    let spec = json!({
        "clusterSelector": {"matchLabels": {"env": if random.random_bool(0.85) { "fv" } else { "other" }}},
        "tier": ([50, 100, 100].choose(random)),
        "continueOnConflict": random.random_bool(0.5),
        "dependsOn": Vec::from_iter(NAMES[..index].iter().filter(|_| random.random_bool(0.15))),
        "policyRefs": Vec::from_iter(random.random_bool(0.3).then(|| json!({"kind": "ConfigMap", "name": "objects"}))),
    });
    with(profile(NAMES[index], &releases), &spec)
}

/// What the referee has seen of one revision.
#[derive(Default)]
struct Record {
    /// Given it by a turn, and not yet seen healthy or failed.
    in_flight: BTreeSet<usize>,
    healthy_since: BTreeMap<usize, i64>,
    failed: BTreeSet<usize>,
    /// Those that joined, left, moved or were away at any time since it began.
    unsteady: BTreeSet<usize>,
    approvals: usize,
}

#[derive(Default)]
struct Referee {
    records: BTreeMap<(ProfileName, u64), Record>,
    /// For each revision and each cluster, the items that have been assigned without a break since before it was made.
    predating: BTreeMap<(ProfileName, u64), Vec<BTreeSet<String>>>,
    checked: Checked,
}

#[derive(Default)]
struct Checked {
    turns: usize,
    removals: usize,
    /// Items that no profile listed after an undo, and that stayed.
    survivors: usize,
}

/// The profiles that are for a cluster, worked out apart from the planner. Only the plan knows what a deleted one needed.
fn wanted<'a>(world: &'a World, edge: &Edge) -> Vec<&'a Profile> {
    let mut names = BTreeSet::from_iter(
        world
            .courses
            .values()
            .filter(|course| {
                course
                    .profile
                    .spec
                    .cluster_selector
                    .matches(&edge.place.labels)
            })
            .map(|course| course.profile.name.clone()),
    );
    for name in NAMES
        .iter()
        .rev()
        .map(|name| name.parse::<ProfileName>().unwrap())
    {
        match (world.courses.get(&name), edge.plan.standings.get(&name)) {
            _ if !names.contains(&name) => {}
            (Some(course), _) => names.extend(course.profile.prerequisites()),
            // Deleted, and kept for a dependent.
            (None, Some(standing))
                if edge
                    .plan
                    .assignment
                    .removals
                    .iter()
                    .all(|removal| removal.profile != name) =>
            {
                names.extend(standing.prerequisites.clone())
            }
            (None, _) => {}
        }
    }
    names
        .iter()
        .filter_map(|name| Some(&world.courses.get(name)?.profile))
        .collect()
}

fn keys(profile: &Profile) -> impl Iterator<Item = ReleaseKey> {
    let resources =
        (!profile.spec.policy_refs.is_empty()).then(|| ReleaseKey::of_resources(&profile.name));
    profile
        .spec
        .helm_charts
        .iter()
        .filter_map(ChartEntry::plain)
        .map(HelmChart::key)
        .chain(resources)
}

impl Referee {
    fn check_owners_and_removals(&mut self, world: &World, before: &[Plan]) {
        for (edge, before) in world.edges.iter().zip(before) {
            let Assignment {
                releases, removals, ..
            } = &edge.plan.assignment;
            let listed = Vec::from_iter(
                releases
                    .iter()
                    .map(|release| &release.key)
                    .chain(removals.iter().map(|removal| &removal.key)),
            );
            let objects = Vec::from_iter(
                releases
                    .iter()
                    .flat_map(|release| release.resources().into_keys()),
            );
            assert_eq!(
                BTreeSet::from_iter(&listed).len(),
                listed.len(),
                "a release has two owners"
            );
            assert_eq!(
                BTreeSet::from_iter(&objects).len(),
                objects.len(),
                "an object has two owners"
            );
            for gone in before
                .assignment
                .releases
                .iter()
                .filter(|old| edge.plan.assignment.release(&old.key).is_none())
            {
                assert!(
                    !edge.is_paused
                        && wanted(world, edge)
                            .into_iter()
                            .flat_map(keys)
                            .all(|key| key != gone.key),
                    "{} went without cause",
                    gone.key
                );
                self.checked.removals += 1;
            }
        }
    }

    /// `targets` are the profiles' current revisions before the event, and `before` the plans.
    fn check_undos(
        &mut self,
        world: &mut World,
        targets: &BTreeMap<ProfileName, u64>,
        before: &[Plan],
    ) {
        let has_marked = |plan: &Plan, item: &str| {
            plan.standings
                .values()
                .any(|standing| standing.accepted.contains(item))
        };
        let mut undone = Vec::new();
        for (name, ProfileState { history, .. }) in &world.courses {
            self.predating
                .entry((name.clone(), history.target))
                .or_insert_with(|| before.iter().map(items).collect());
            if targets
                .get(name)
                .is_some_and(|target| *target > history.target)
            {
                undone.extend(
                    self.predating
                        .get(&(name.clone(), history.target + 1))
                        .cloned(),
                );
            }
        }
        for plans in std::mem::take(&mut world.undos)
            .iter()
            .filter(|_| !undone.is_empty())
        {
            for (index, (before, after)) in plans.iter().enumerate() {
                let ran_before = |item: &&String| {
                    undone.iter().all(|clusters| {
                        clusters
                            .get(index)
                            .is_some_and(|items| items.contains(*item))
                    })
                };
                let remaining = items(after);
                // An earlier change may have ordered a removal that only waited for its turn.
                for item in items(before)
                    .iter()
                    .filter(ran_before)
                    .filter(|item| !has_marked(before, item))
                {
                    assert!(
                        remaining.contains(item) && !has_marked(after, item),
                        "an undo takes away {item}"
                    );
                    let is_unlisted = after
                        .standings
                        .values()
                        .any(|standing| standing.withheld.contains_key(item));
                    self.checked.survivors += usize::from(is_unlisted);
                }
            }
        }
        let assigned = Vec::from_iter(world.edges.iter().map(|edge| items(&edge.plan)));
        for (predating, assigned) in self
            .predating
            .values_mut()
            .flat_map(|clusters| clusters.iter_mut().zip(&assigned))
        {
            predating.retain(|item| assigned.contains(item));
        }
    }

    fn check_turns(&mut self, world: &World, before: &[Plan], moved: Option<usize>) {
        for (
            name,
            ProfileState {
                history, policy, ..
            },
        ) in &world.courses
        {
            let Some(progress) = &history.progress else {
                continue;
            };
            let is_new = !self.records.contains_key(&(name.clone(), history.target));
            let record = self
                .records
                .entry((name.clone(), history.target))
                .or_default();
            let mut started = Vec::new();
            for (index, edge) in world.edges.iter().enumerate() {
                let had = before
                    .get(index)
                    .and_then(|plan| plan.standings.get(name)?.revision);
                let condition = World::condition(edge, name);
                let has = edge.revision(name) == Some(history.target);
                if !edge.connected
                    || edge.is_paused
                    || edge
                        .plan
                        .standings
                        .get(name)
                        .is_some_and(|standing| standing.contested)
                    || condition.is_none()
                    || moved == Some(index)
                    || (had.is_none() && !is_new)
                {
                    record.unsteady.insert(index);
                }
                if has && had.is_some_and(|had| had != history.target) {
                    started.push(index);
                    record.in_flight.insert(index);
                }
                if has && condition == Some(MemberCondition::Healthy) {
                    record.healthy_since.entry(index).or_insert(world.clock.now);
                }
                record.failed.extend(
                    matches!(
                        progress.turns.get(&edge.place.name),
                        Some(ClusterProgress::Failed(_))
                    )
                    .then_some(index),
                );
                record.in_flight.retain(|other| {
                    *other != index
                        || (has
                            && !record.healthy_since.contains_key(other)
                            && !record.failed.contains(other))
                });
            }
            let stage_of = |index: usize| policy.stage_of(&world.edges[index].place.labels);
            let members = |stage| {
                (0..world.edges.len()).filter(move |index| {
                    stage_of(*index) == stage
                        && World::condition(&world.edges[*index], name).is_some()
                })
            };
            for index in started.into_iter().filter(|index| {
                !world.edges[*index].is_paused
                    && before[*index].standings[name].behind != "the cluster is paused"
            }) {
                let stage = stage_of(index);
                let step = &policy.stages[stage_of(index)];
                let limit = step
                    .max_update
                    .and_then(|share| share.limit(members(stage).count()))
                    .unwrap_or(usize::MAX);
                assert!(
                    members(stage)
                        .filter(|other| record.in_flight.contains(other))
                        .count()
                        <= limit,
                    "a batch limit was passed"
                );
                assert!(
                    !history.paused && (!step.is_manual || record.approvals > 0),
                    "a gate was passed"
                );
                for other in (0..stage).flat_map(members).filter(|other| {
                    !record.unsteady.contains(other) && !record.failed.contains(other)
                }) {
                    let soaked = record
                        .healthy_since
                        .get(&other)
                        .map(|since| since + policy.stages[stage_of(other)].soak_seconds);
                    assert!(
                        soaked.is_some_and(|time| time <= world.clock.now),
                        "a stage started early"
                    );
                }
                self.checked.turns += 1;
            }
        }
    }
}

/// Gives the cluster that it relabelled.
fn happen(world: &mut World, referee: &mut Referee, random: &mut StdRng) -> Option<usize> {
    let edge = random.random_range(0..world.edges.len());
    let index = random.random_range(0..NAMES.len());
    let name: ProfileName = NAMES[index].parse().unwrap();
    let now = world.clock.now;
    let choice = random.random_range(0..100);
    let mut moved = None;
    match (choice, world.courses.get_mut(&name)) {
        (0..12, _) => world.put(random_profile(random, index)),
        (12..14, _) => {
            world.delete(&name);
            referee.records.retain(|(profile, _), _| *profile != name);
            referee.predating.retain(|(profile, _), _| *profile != name);
        }
        (14..19, _) => {
            let (key, value) = *[
                ("env", "fv"),
                ("env", "other"),
                ("ring", "one"),
                ("ring", "two"),
                ("ring", "rest"),
            ]
            .choose(random)
            .unwrap();
            world.edges[edge]
                .place
                .labels
                .insert(key.into(), value.into());
            moved = Some(edge);
        }
        (19..21, _) => {
            world.documents = vec![config_map(
                "objects",
                &format!(
                    "{{apiVersion: v1, kind: Pod, metadata: {{name: p{}}}}}",
                    edge % 2
                ),
            )]
        }
        (21..22, _) => world.add(RINGS[index]),
        (22..24, _) => world.edges[edge].is_paused ^= true,
        (24..25, Some(course)) => course.history.paused ^= true,
        (25..30, Some(course)) => {
            let approved = usize::from(course.approve().is_ok());
            referee
                .records
                .entry((name, course.history.target))
                .and_modify(|record| record.approvals += approved);
        }
        (30 | 97..100, Some(_)) => world.undo(NAMES[index]),
        (31, Some(course)) => {
            if course.retry(now).is_ok() {
                course.accept(&course.live(&world.documents));
            }
        }
        (32..34, _) => world.restart(),
        (34..36, _) => world.edges[edge].is_sick ^= true,
        (36..40, _) => world.edges[edge].connected = false,
        (40..50, _) => world
            .edges
            .iter_mut()
            .for_each(|edge| edge.connected = true),
        (50..60, _) => world.edges[edge].work(),
        (60..80, _) => world.work(),
        _ => world.wait(*[5, 31, 130].choose(random).unwrap()),
    }
    if choice < 32 {
        world.replan_all()
    } else {
        world.steer()
    }
    moved
}

/// With nothing in the way any more, and every removal confirmed, every cluster has exactly what its profiles list.
fn converge(world: &mut World) {
    for course in world.courses.values_mut() {
        course.history.paused = false;
        _ = course.promote();
    }
    world
        .edges
        .iter_mut()
        .for_each(|edge| (edge.connected, edge.is_paused) = (true, false));
    for _ in 0..2 {
        world.replan_on(&RemovalTerms {
            reopened: Reopened {
                all: true,
                ..Reopened::default()
            },
            ..RemovalTerms::default()
        });
        world.work();
    }
    for edge in &world.edges {
        let kept = |profile: &ProfileName| !world.courses.contains_key(profile);
        let assigned = edge
            .plan
            .assignment
            .releases
            .iter()
            .filter(|release| !kept(&release.profile))
            .map(|release| release.key.clone());
        let waiting = edge
            .plan
            .waiting
            .iter()
            .filter(|waiting| !kept(&waiting.profile))
            .map(|waiting| waiting.key.clone());
        let mut present = BTreeSet::from_iter(assigned.chain(waiting));
        let listed = BTreeSet::from_iter(wanted(world, edge).into_iter().flat_map(keys));
        // Objects stay in their old release while the profile that now lists them is held up.
        if edge
            .plan
            .waiting
            .iter()
            .any(|waiting| waiting.key.is_resources() && listed.contains(&waiting.key))
        {
            present.retain(|key| !key.is_resources() || listed.contains(key));
        }
        assert_eq!(present, listed);
        assert!(edge.plan.assignment.removals.is_empty());
    }
}

fn simulate(seed: u64) -> Checked {
    let mut random = StdRng::seed_from_u64(seed);
    let mut referee = Referee::default();
    let mut world = World::new(&["one", "two", "two", "rest", "rest"]);
    world.only(&[profile("p", &[("a", "1.0.0")])]);
    world.rollouts = vec![random_rollout(&mut random)];
    world.put(profile("p", &[("a", "2.0.0")]));
    for event in 0..EVENTS {
        let before = Vec::from_iter(world.edges.iter().map(|edge| edge.plan.clone()));
        let targets = world
            .courses
            .iter()
            .map(|(name, course)| (name.clone(), course.history.target))
            .collect();
        if event == 0 {
            world.replan_all();
        }
        let moved = if event > 0 {
            happen(&mut world, &mut referee, &mut random)
        } else {
            None
        };
        referee.check_owners_and_removals(&world, &before);
        referee.check_undos(&mut world, &targets, &before);
        referee.check_turns(&world, &before, moved);
    }
    converge(&mut world);
    referee.checked
}

/// Every second seed, so that two tests share the work.
fn simulate_from(first: u64) {
    // A history costs far more than a property's case.
    let seeds = std::env::var("PROPTEST_CASES")
        .map_or(0, |cases| cases.parse::<u64>().unwrap() / 5)
        .max(2_000);
    // Only a failure shows what was printed, and then the last line is its seed.
    let checked = (first..seeds)
        .step_by(2)
        .inspect(|seed| println!("seed {seed}"))
        .map(simulate);
    let Checked {
        turns,
        removals,
        survivors,
    } = checked.fold(Checked::default(), |sum, one| Checked {
        turns: sum.turns + one.turns,
        removals: sum.removals + one.removals,
        survivors: sum.survivors + one.survivors,
    });
    assert!(
        survivors as u64 > seeds / 500,
        "only {survivors} items were seen to outlast an undo"
    );
    assert!(
        turns as u64 > seeds && 2 * removals as u64 > seeds,
        "only {turns} turns and {removals} removals were checked"
    );
}

#[test]
fn a_prerequisite_that_takes_the_release_of_its_deleted_dependent_stays() {
    simulate(24_950);
}

#[test]
fn no_even_history_breaks_a_rule() {
    simulate_from(0);
}

#[test]
fn no_odd_history_breaks_a_rule() {
    simulate_from(1);
}
