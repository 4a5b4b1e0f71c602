//! A hub and its fleet in memory, which calls `plan` in the order that the real hub does.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::expand::{Documents, Expander, NameOrigin, TargetCluster};

pub struct Edge {
    pub place: TargetCluster,
    pub plan: Plan,
    /// Of the last time that it was planned.
    pub losses: Vec<Loss>,
    pub reported: ReleaseStatuses,
    pub connected: bool,
    pub last_heard: i64,
    pub is_paused: bool,
    /// Nothing is healthy there.
    pub is_sick: bool,
}

pub struct World {
    pub courses: BTreeMap<ProfileName, ProfileState>,
    pub rollouts: Vec<Rollout>,
    pub documents: Vec<Document>,
    pub versions: Vec<&'static str>,
    pub edges: Vec<Edge>,
    pub clock: RolloutClock,
    /// For each undo, every cluster's plan before and after it.
    pub undos: Vec<Vec<(Plan, Plan)>>,
    expander: Expander,
}

pub fn request(version: &str) -> ChartRequest {
    ChartRequest {
        repository: Repository::unchecked(REPOSITORY),
        name: "web".into(),
        version: version.into(),
        ..ChartRequest::for_resources()
    }
}

pub fn generations(plan: &Plan) -> Vec<u64> {
    let removals = plan
        .assignment
        .removals
        .iter()
        .map(|removal| removal.generation);
    plan.assignment
        .releases
        .iter()
        .map(|release| release.generation)
        .chain(removals)
        .collect()
}

impl Edge {
    pub fn view(&self) -> ClusterView {
        let plan = &self.plan;
        let reported = &self.reported;
        let connected = self.connected;
        ClusterSnapshot {
            plan,
            generations: &generations(plan),
            rules_generation: 0,
            reported,
            reported_counter: u64::MAX,
            connected,
            offline: false,
            seconds_since_seen: Some(0),
            held: false,
            outage: "",
        }
        .view()
    }

    pub fn revision(&self, profile: &ProfileName) -> Option<u64> {
        self.plan
            .standings
            .get(profile)
            .filter(|standing| standing.matched)?
            .revision
    }

    /// Its agent carries out the whole assignment, and reports.
    pub fn work(&mut self) {
        let status = |profile: &ProfileName, generation, state, health| ReleaseStatus {
            profile: profile.clone(),
            generation,
            state,
            health,
            message: String::new(),
            findings: Vec::new(),
            installed: None,
            drifted: false,
            held: false,
            log: String::new(),
            past: Default::default(),
        };
        let health = |release: &Release| {
            if self.is_sick || release.chart.version == BROKEN {
                Health::Degraded
            } else {
                Health::Healthy
            }
        };
        let Assignment {
            releases, removals, ..
        } = &self.plan.assignment;
        let applied = releases.iter().map(|one| {
            (
                one.key.clone(),
                status(
                    &one.profile,
                    one.generation,
                    ReleaseState::Applied,
                    health(one),
                ),
            )
        });
        let removed = removals.iter().map(|one| {
            (
                one.key.clone(),
                status(
                    &one.profile,
                    one.generation,
                    ReleaseState::Removed,
                    Health::Missing,
                ),
            )
        });
        if self.connected {
            self.reported = applied.chain(removed).collect();
        }
    }
}

impl World {
    /// With a connected cluster for each ring.
    pub fn new(rings: &[&str]) -> Self {
        let mut world = Self {
            courses: BTreeMap::new(),
            rollouts: Vec::new(),
            documents: Vec::new(),
            versions: vec!["1.0.0", "2.0.0", BROKEN],
            edges: Vec::new(),
            clock: RolloutClock {
                now: 1_000,
                hub_started: 0,
            },
            undos: Vec::new(),
            expander: Expander::default(),
        };
        rings.iter().for_each(|ring| world.add(ring));
        world
    }

    pub fn add(&mut self, ring: &str) {
        let labels = Labels::from([("env".into(), "fv".into()), ("ring".into(), ring.into())]);
        let place = TargetCluster {
            name: format!("c{}", self.edges.len()).parse().unwrap(),
            namespace: Namespace::default(),
            labels,
            naming: NameOrigin::Approved,
        };
        self.edges.push(Edge {
            place,
            plan: Plan::default(),
            losses: Vec::new(),
            reported: ReleaseStatuses::new(),
            connected: true,
            last_heard: self.clock.now,
            is_paused: false,
            is_sick: false,
        });
    }

    /// Looking for 9.0.0 or ^1 has failed.
    pub fn catalog(&self) -> Catalog {
        let entry = |request: ChartRequest| CatalogEntry {
            repository: request.shelf(),
            chart: ChartRef {
                name: request.name,
                digest: Digest::of(request.version.as_bytes()),
                version: request.version,
                size: 1,
            },
            pushed: false,
        };
        let failed = |version| ChartLookup {
            request: request(version),
            error: Some("unreachable".into()),
        };
        let requests = self
            .versions
            .iter()
            .map(|version| request(version))
            .chain([ChartRequest::for_resources()]);
        Catalog::new(
            requests.map(entry).collect(),
            vec![failed("9.0.0"), failed("^1")],
        )
    }

    pub fn course(&mut self, name: &str) -> &mut ProfileState {
        self.courses.get_mut(&name.parse().unwrap()).unwrap()
    }

    /// One that was undone is refused.
    pub fn put(&mut self, profile: Profile) {
        let history = self.courses.get(&profile.name).map_or_else(
            || RevisionHistory::new(profile.name.clone()),
            |course| course.history.clone(),
        );
        let course = ProfileState {
            policy: RolloutPolicy::of(&profile, &self.rollouts),
            profile,
            history,
        };
        if course
            .repeats(&course.live(&self.documents), &BTreeSet::new())
            .is_none()
        {
            self.courses.insert(course.profile.name.clone(), course);
        }
    }

    /// These become the only profiles. Gives the first cluster's plan.
    pub fn only(&mut self, profiles: &[Profile]) -> Plan {
        self.courses
            .retain(|name, _| profiles.iter().any(|profile| profile.name == *name));
        profiles
            .iter()
            .for_each(|profile| self.put(profile.clone()));
        // Revisions count from 1 again for a profile that comes back.
        self.expander = Expander::default();
        self.replan_all();
        self.edges[0].plan.clone()
    }

    pub fn delete(&mut self, name: &ProfileName) {
        self.courses.remove(name);
        self.expander = Expander::default();
    }

    pub fn revise(&mut self) {
        let catalog = self.catalog();
        for course in self.courses.values_mut() {
            course.revise(
                course.live(&self.documents),
                &BTreeSet::new(),
                &catalog,
                self.clock.now,
            );
        }
    }

    pub fn replan_all(&mut self) {
        self.revise();
        self.replan();
        self.steer();
    }

    /// It does nothing if the profile has no earlier revision.
    pub fn undo(&mut self, name: &str) {
        let course = self.courses.get_mut(&name.parse().unwrap()).unwrap();
        if course.undo().is_ok() {
            course.accept(&course.live(&self.documents));
            self.revise();
            self.replan_after_undo();
            self.steer();
        }
    }

    fn replan_after_undo(&mut self) {
        let before = Vec::from_iter(self.edges.iter().map(|edge| edge.plan.clone()));
        self.replan_on(&RemovalTerms {
            is_undo: true,
            ..RemovalTerms::default()
        });
        self.undos.push(
            before
                .into_iter()
                .zip(self.edges.iter().map(|edge| edge.plan.clone()))
                .collect(),
        );
    }

    pub fn replan(&mut self) {
        self.replan_on(&RemovalTerms::default());
    }

    pub fn replan_on(&mut self, terms: &RemovalTerms) {
        let planner = Planner::new(
            self.courses.values().cloned().collect(),
            Vec::new(),
            &[],
            self.catalog(),
        );
        self.expander.documents = Documents::default();
        for edge in &mut self.edges {
            let previous = std::mem::take(&mut edge.plan);
            let reported = &edge.reported;
            let next = Stamp {
                counter: previous.assignment.stamp.counter + 1,
                id: String::new(),
            };
            let is_done = |removal: &&Removal| {
                reported
                    .get(&removal.key)
                    .is_some_and(|status| status.acknowledges_removal(removal.generation))
            };
            let removed = previous
                .assignment
                .removals
                .iter()
                .filter(is_done)
                .map(|removal| removal.key.clone())
                .collect();
            let subject = ClusterToPlan {
                place: edge.place.clone(),
                is_paused: edge.is_paused,
                previous: previous.into(),
                removed,
                orphans: BTreeSet::new(),
                next,
                terms: terms.clone(),
            };
            let planned = planner.plan(&subject, &Horizon::Now, &mut self.expander);
            edge.plan = planned.plan;
            edge.losses = planned.losses;
        }
    }

    pub fn condition(edge: &Edge, profile: &ProfileName) -> Option<MemberCondition> {
        Some(MemberCondition::of(
            profile,
            edge.plan
                .standings
                .get(profile)
                .filter(|standing| standing.matched)?,
            &edge.view(),
        ))
    }

    pub fn steer(&mut self) {
        let mut is_due = false;
        let mut is_undo = false;
        for (name, course) in self
            .courses
            .iter_mut()
            .filter(|(_, course)| course.can_move())
        {
            let member = |edge: &Edge| {
                Some(RolloutMember {
                    condition: Self::condition(edge, name)?,
                    name: edge.place.name.clone(),
                    labels: edge.place.labels.clone(),
                    revision: edge.revision(name),
                    connected: edge.connected,
                    last_heard: Some(edge.last_heard),
                    is_exempt: edge.is_paused || edge.plan.standings[name].contested,
                })
            };
            let steps = course.advance(
                &Vec::from_iter(self.edges.iter().filter_map(member)),
                self.clock,
            );
            if steps.must_undo {
                course.undo().unwrap();
                is_undo = true;
                course.accept(&course.live(&self.documents));
            }
            is_due |= steps.is_complete || steps.has_halted || !steps.started.is_empty();
        }
        if is_undo {
            self.replan_after_undo();
        } else if is_due {
            self.replan();
        }
    }

    /// Time passes, and connected agents are heard.
    pub fn wait(&mut self, seconds: i64) {
        self.clock.now += seconds;
        self.edges
            .iter_mut()
            .filter(|edge| edge.connected)
            .for_each(|edge| edge.last_heard = self.clock.now);
        self.steer();
    }

    /// Every agent does its work, and a second passes.
    pub fn work(&mut self) {
        self.edges.iter_mut().for_each(Edge::work);
        self.wait(1);
    }

    /// Only what is stored survives.
    pub fn restart(&mut self) {
        for course in self.courses.values_mut() {
            course.history = serde_json::from_value(json!(course.history)).unwrap();
        }
        for edge in &mut self.edges {
            edge.plan = serde_json::from_value(json!(edge.plan)).unwrap();
            edge.connected = false;
        }
        self.clock.hub_started = self.clock.now;
    }

    /// The version of each cluster's first release, such as "2 1 1".
    pub fn majors(&self) -> String {
        let major = |edge: &Edge| {
            edge.plan
                .assignment
                .releases
                .first()
                .map_or("-".to_owned(), |release| {
                    release.chart.version[..1].to_owned()
                })
        };
        Vec::from_iter(self.edges.iter().map(major)).join(" ")
    }
}
