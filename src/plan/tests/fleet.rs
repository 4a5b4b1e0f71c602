//! A hub and its sites in memory. It calls this crate in the order that the real hub does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;
use towline_model::{
    Actor, CatalogEntry, ChartLookup, ChartRef, ChartRequest, Digest, Document, Health, Labels,
    Namespace, Plan, Profile, ProfileName, ReleaseKey, ReleaseState, ReleaseStatuses,
    RevisionHistory, Rollout, Stamp, Window, WithholdReason, carrier,
};

use super::fixtures::{BROKEN_VERSION, UNREACHABLE_VERSION, chart_request, release_status};
use super::stored_fleet::{Renderer, StoredFleet};
use crate::expand::{NameOrigin, TargetCluster};
use crate::{
    Catalog, ClusterControls, ClusterSnapshot, ClusterToPlan, ClusterView, Edit, InputChange, Loss,
    MemberFacts, Planner, PlanningHorizon, ProfileState, RemovalTerms, RolloutClock, RolloutFleet,
    RolloutMember, RolloutPolicy, UndoOutcome,
};

/// A cluster with its agent, and what the hub stores about it.
pub struct Site {
    pub cluster: TargetCluster,
    pub plan: Arc<Plan>,
    /// The losses that the planner found when it last planned this site.
    pub losses: Vec<Loss>,
    pub reported: ReleaseStatuses,
    pub connected: bool,
    pub last_heard: i64,
    /// For how many seconds its last receipt has travelled.
    pub receipt_delay: i64,
    /// Whether it is served by bundles. A run of its agent then stands for a receipt.
    pub is_offline: bool,
    pub controls: ClusterControls,
    /// Whether its last plan moves something to another profile without that one's stages.
    pub has_unstaged_move: bool,
    /// Whether every release is degraded at this site, whatever its version.
    pub is_faulty: bool,
}

impl Site {
    /// Makes the agent carry out its whole assignment and report, if it can.
    pub fn run_agent(&mut self) {
        if !self.connected && !self.is_offline {
            return;
        }
        self.reported.clear();
        for release in &self.plan.assignment.releases {
            let health =
                if self.is_faulty || release.content.encoded_chart().version == BROKEN_VERSION {
                    Health::Degraded
                } else {
                    Health::Healthy
                };
            let state = ReleaseState::Applied;
            let status = release_status(&release.profile, release.generation, state, health);
            self.reported.insert(release.key.clone(), status);
        }
        for removal in &self.plan.assignment.removals {
            let state = ReleaseState::Removed;
            let status =
                release_status(&removal.profile, removal.generation, state, Health::Missing);
            self.reported.insert(removal.key.clone(), status);
        }
    }

    pub fn set_label(&mut self, key: &str, value: &str) {
        self.cluster.labels.insert(key.into(), value.into());
    }

    pub fn view(&self) -> ClusterView {
        self.with_snapshot(|snapshot| snapshot.view())
    }

    /// The revision of `profile` that the site is assigned, if the profile applies to it.
    pub fn revision(&self, profile: &ProfileName) -> Option<u64> {
        let placement = self.plan.placements.get(profile)?;
        placement.revision.filter(|_| placement.matched)
    }

    /// The site as the rollout of a profile sees it. `None` if the profile does not apply there.
    pub fn as_member(&self, state: &ProfileState, now: i64) -> Option<RolloutMember> {
        let facts = MemberFacts {
            name: self.cluster.name.clone(),
            labels: self.cluster.labels.clone(),
            last_heard: Some(self.last_heard),
            receipt_made: Some(self.last_heard - self.receipt_delay),
            is_paused: self.controls.is_paused,
        };
        self.with_snapshot(|snapshot| RolloutMember::of(state, snapshot, facts, now))
    }

    pub fn with_snapshot<T>(&self, read: impl FnOnce(&ClusterSnapshot) -> T) -> T {
        let generations = generations(&self.plan);
        let reported = self.reported.clone().into();
        read(&ClusterSnapshot {
            connected: self.connected,
            offline: self.is_offline,
            ..connected_snapshot(&self.plan, &generations, &reported)
        })
    }

    fn acknowledged_removals(&self) -> BTreeSet<ReleaseKey> {
        let mut keys = BTreeSet::new();
        for removal in &self.plan.assignment.removals {
            let status = self.reported.get(&removal.key);
            if status.is_some_and(|status| status.acknowledges_removal(removal.generation)) {
                keys.insert(removal.key.clone());
            }
        }
        keys
    }
}

fn members_of(sites: &[Site], state: &ProfileState, now: i64) -> Vec<RolloutMember> {
    let members = sites.iter().filter_map(|site| site.as_member(state, now));
    members.collect()
}

/// The generations of the plan's releases, and then of its removals.
pub fn generations(plan: &Plan) -> Vec<u64> {
    let releases = plan.assignment.releases.iter();
    let removals = plan.assignment.removals.iter();
    releases
        .map(|release| release.generation)
        .chain(removals.map(|removal| removal.generation))
        .collect()
}

/// The snapshot of a cluster that is connected, and has nothing wrong with it.
pub fn connected_snapshot<'a>(
    plan: &'a Plan,
    generations: &'a [u64],
    reported: &'a crate::SharedStatuses,
) -> ClusterSnapshot<'a> {
    ClusterSnapshot {
        plan,
        generations,
        rules_generation: 0,
        reported,
        reported_counter: 1,
        connected: true,
        offline: false,
        seconds_since_seen: Some(0),
        held: false,
        api_server_error: "",
        hub_enforces_windows_at: None,
    }
}

/// Every site's plan just before and just after one undo.
pub struct UndoRecord {
    pub before: Vec<Arc<Plan>>,
    pub after: Vec<Arc<Plan>>,
}

/// A hub with its sites.
pub struct Fleet {
    pub profiles: BTreeMap<ProfileName, ProfileState>,
    /// A profile takes its policy from these when it is stored.
    pub rollouts: Vec<Rollout>,
    pub windows: Vec<Window>,
    /// The ConfigMaps and Secrets that profiles name outright.
    pub documents: Vec<Document>,
    /// The sites' manifests, and the objects that templates name.
    pub site_documents: Vec<Document>,
    /// The versions of the chart `web` that are in the catalog.
    pub chart_versions: Vec<&'static str>,
    pub sites: Vec<Site>,
    pub clock: RolloutClock,
    /// The undos so far, for the simulation to check.
    pub undos: Vec<UndoRecord>,
    /// Without this, planning is not repeated incrementally.
    pub stored: Option<StoredFleet>,
    renderer: Renderer,
    /// The profiles that have been stored since the last revising, as they were before.
    edited: BTreeMap<ProfileName, ProfileState>,
    /// The `site_documents` at the last revising.
    revised_documents: Vec<Document>,
}

impl Fleet {
    /// Makes a fleet with one connected site for each of `rings`.
    pub fn new(rings: &[&str]) -> Self {
        let mut fleet = Self {
            profiles: BTreeMap::new(),
            rollouts: Vec::new(),
            documents: Vec::new(),
            chart_versions: vec!["1.0.0", "2.0.0", BROKEN_VERSION],
            sites: Vec::new(),
            clock: RolloutClock {
                now: 1_000,
                hub_started: 0,
            },
            undos: Vec::new(),
            site_documents: Vec::new(),
            stored: Some(StoredFleet::default()),
            renderer: Renderer::default(),
            windows: Vec::new(),
            edited: BTreeMap::new(),
            revised_documents: Vec::new(),
        };
        for ring in rings {
            fleet.add_site(ring);
        }
        fleet
    }

    /// Makes a fleet of one site, for tests in which rollouts play no part.
    pub fn of_one() -> Self {
        Self::new(&["a"])
    }

    /// Adds a site with the labels `env=fv` and `ring`. Sites are named `c0`, `c1` and so on.
    pub fn add_site(&mut self, ring: &str) {
        let cluster = TargetCluster {
            name: format!("c{}", self.sites.len()).parse().unwrap(),
            namespace: Namespace::default(),
            labels: Labels::from([("env".into(), "fv".into()), ("ring".into(), ring.into())]),
            name_origin: NameOrigin::Approved,
        };
        self.sites.push(Site {
            cluster,
            plan: Arc::default(),
            losses: Vec::new(),
            reported: ReleaseStatuses::new(),
            connected: true,
            last_heard: self.clock.now,
            receipt_delay: 0,
            is_offline: false,
            controls: ClusterControls::default(),
            has_unstaged_move: false,
            is_faulty: false,
        });
    }

    pub fn set_all_connected(&mut self, connected: bool) {
        for site in &mut self.sites {
            site.connected = connected;
        }
    }

    /// A catalog of `chart_versions`. The lookups of `UNREACHABLE_VERSION` and `^1` have failed.
    pub fn catalog(&self) -> Catalog {
        let entry = |request: ChartRequest| CatalogEntry {
            repository: request.catalog_key(),
            chart: ChartRef {
                name: request.name,
                digest: Digest::of(request.version.as_bytes()),
                version: request.version,
                size: 1,
            },
            pushed: false,
        };
        let entries = self
            .chart_versions
            .iter()
            .map(|version| chart_request(version))
            .chain([carrier::catalog_request()])
            .map(entry)
            .collect();
        let failed_lookups = [UNREACHABLE_VERSION, "^1"].map(|version| ChartLookup {
            request: chart_request(version),
            error: Some("unreachable".into()),
        });
        Catalog::new(entries, failed_lookups.into())
    }

    pub fn profile_state(&mut self, name: &str) -> &mut ProfileState {
        self.profiles.get_mut(&name.parse().unwrap()).unwrap()
    }

    pub fn plans(&self) -> Vec<Arc<Plan>> {
        self.sites.iter().map(|site| site.plan.clone()).collect()
    }

    /// Stores a profile without planning. Like the hub, it leaves out one that was undone.
    pub fn store_profile(&mut self, profile: Profile) {
        let history = match self.profiles.get(&profile.name) {
            Some(state) => state.history.clone(),
            None => RevisionHistory::new(profile.name.clone()),
        };
        let state = ProfileState {
            policy: RolloutPolicy::of(&profile, &self.rollouts),
            profile,
            history,
        };
        let name = state.profile.name.clone();
        if let Some(before) = self.profiles.get(&name) {
            let content = state.current_content(&self.documents);
            let undone = state.repeated_undone_revision(&content, &BTreeSet::new(), before);
            if undone.is_some() {
                return;
            }
            let edited = self.edited.entry(name.clone());
            edited.or_insert_with(|| before.clone());
        }
        self.profiles.insert(name, state);
    }

    /// Deletes a profile without planning.
    pub fn delete_profile(&mut self, name: &ProfileName) {
        self.profiles.remove(name);
    }

    /// Makes these the only profiles, and carries the change out. Returns the first site's plan.
    pub fn apply(&mut self, profiles: &[Profile]) -> Arc<Plan> {
        let stored_names: Vec<ProfileName> = self.profiles.keys().cloned().collect();
        for name in stored_names {
            if profiles.iter().all(|profile| profile.name != name) {
                self.delete_profile(&name);
            }
        }
        for profile in profiles {
            self.store_profile(profile.clone());
        }
        self.reconcile();
        self.sites[0].plan.clone()
    }

    /// Does all that the hub does after a change.
    pub fn reconcile(&mut self) {
        self.revise();
        self.replan();
        self.advance_rollouts();
    }

    /// Starts a revision of each profile that has changed.
    pub fn revise(&mut self) {
        let catalog = self.catalog();
        let (shared, other_inputs) = self.take_changed_inputs();
        let edited = std::mem::take(&mut self.edited);
        for (name, state) in &mut self.profiles {
            let read = shared.iter().filter(|(_, readers)| readers.contains(name));
            let edit = Edit {
                actor: Actor::hub(self.clock.now),
                before: edited.get(name),
                shared_inputs: read.map(|(input, _)| input).collect(),
                other_inputs: &other_inputs,
            };
            let content = state.current_content(&self.documents);
            state.revise(content, &BTreeSet::new(), &catalog, &edit);
        }
    }

    /// Returns the changed documents that several sites read, with the profiles through which they
    /// do, and the names of the others.
    fn take_changed_inputs(&mut self) -> (Vec<(InputChange, Vec<ProfileName>)>, BTreeSet<String>) {
        let old = std::mem::replace(&mut self.revised_documents, self.site_documents.clone());
        let new = &self.site_documents;
        let ids: BTreeSet<_> = old.iter().chain(new).map(|one| &one.id).collect();
        let mut shared = Vec::new();
        let mut others = BTreeSet::new();
        for id in ids {
            let version = |all: &[Document]| all.iter().find(|one| one.id == *id).cloned();
            let input = InputChange {
                name: id.to_string(),
                old: version(&old),
                new: version(new),
            };
            if input.old == input.new {
                continue;
            }
            let readers = self.renderer.readers.get(id).cloned().unwrap_or_default();
            let (sites, profiles): (BTreeSet<_>, Vec<_>) = readers.into_iter().unzip();
            if sites.len() > 1 {
                shared.push((input, profiles));
            } else {
                others.insert(input.name);
            }
        }
        (shared, others)
    }

    /// Undoes the profile's target revision, even if an undo has led to that. It does nothing if
    /// there is no earlier one.
    pub fn undo(&mut self, name: &str) {
        let state = self.profiles.get_mut(&name.parse().unwrap()).unwrap();
        let earlier = state.history.previous_completed();
        if state.undo(earlier, Actor::hub(self.clock.now)) == Ok(UndoOutcome::Undone) {
            state.mark_seen(&state.current_content(&self.documents));
            self.revise();
            self.replan_after_undo();
            self.advance_rollouts();
        }
    }

    /// Retries what has failed or was undone, without planning. Returns whether there was anything.
    pub fn retry(&mut self, name: &str) -> bool {
        let state = self.profiles.get_mut(&name.parse().unwrap()).unwrap();
        let is_retried = state.retry(Actor::hub(self.clock.now)).is_ok();
        state.mark_seen(&state.current_content(&self.documents));
        is_retried
    }

    /// Ends every rollout that is under way and not paused, and plans again.
    pub fn promote_all(&mut self) {
        let now = self.clock.now;
        for state in self.profiles.values_mut() {
            _ = state.promote(&members_of(&self.sites, state, now), Actor::hub(now));
        }
        self.replan();
    }

    /// Plans every site, and lets it lose anything that was not withheld before.
    pub fn replan(&mut self) {
        self.replan_with(&RemovalTerms::default());
    }

    /// Plans every site, and withholds every new loss.
    pub fn replan_withholding(&mut self, reason: WithholdReason) {
        self.replan_with(&RemovalTerms {
            withhold: Some(reason),
            ..RemovalTerms::default()
        });
    }

    /// Plans every site, and lets it lose what was withheld before.
    pub fn confirm_removals(&mut self) {
        let mut terms = RemovalTerms::default();
        terms.reopened.all = true;
        self.replan_with(&terms);
    }

    pub fn replan_with(&mut self, terms: &RemovalTerms) {
        let profiles = self.profiles.values().cloned().collect();
        let planner = Arc::new(Planner::new(
            profiles,
            Vec::new(),
            &[],
            self.windows.clone(),
            self.catalog(),
        ));
        self.renderer.readers.clear();
        self.renderer.documents = self.site_documents.clone();

        let mut results = Vec::new();
        for site in &self.sites {
            let input = ClusterToPlan {
                cluster: site.cluster.clone(),
                controls: site.controls.clone(),
                previous: site.plan.clone(),
                acknowledged_removals: site.acknowledged_removals(),
                orphans: BTreeSet::new(),
                next_stamp: Stamp {
                    counter: site.plan.assignment.stamp.counter + 1,
                    id: String::new(),
                },
                removal_terms: terms.clone(),
            };
            let result = planner.plan(&input, &PlanningHorizon::Now, &mut self.renderer);
            results.push((input, result));
        }
        if let Some(stored) = &mut self.stored {
            stored.follow(&planner, terms, &mut self.renderer, &results);
        }

        for (site, (_, result)) in self.sites.iter_mut().zip(results) {
            site.plan = Arc::new(result.plan);
            site.losses = result.losses;
            site.has_unstaged_move = !result.unstaged_moves.is_empty();
        }
    }

    fn replan_after_undo(&mut self) {
        let before = self.plans();
        self.replan_with(&RemovalTerms {
            is_undo: true,
            ..RemovalTerms::default()
        });
        let after = self.plans();
        self.undos.push(UndoRecord { before, after });
    }

    /// Takes every rollout as far as it can go now, and plans again if one has moved.
    pub fn advance_rollouts(&mut self) {
        let mut has_moved = false;
        let mut has_undone = false;
        for state in self.profiles.values_mut() {
            if !state.can_advance() {
                continue;
            }
            let labels = self.sites.iter().map(|site| &site.cluster.labels);
            let fleet = RolloutFleet {
                members: &members_of(&self.sites, state, self.clock.now),
                has_match: &|selector| labels.clone().any(|labels| selector.matches(labels)),
            };
            let actions = state.advance(&fleet, self.clock);
            has_undone |= actions.has_put_back;
            if actions.must_undo {
                state.undo(None, Actor::hub(self.clock.now)).unwrap();
                state.mark_seen(&state.current_content(&self.documents));
                has_undone = true;
            }
            has_moved |= actions.is_complete || actions.has_halted || !actions.started.is_empty();
        }

        if has_undone {
            self.replan_after_undo();
        } else if has_moved {
            self.replan();
        }
    }

    /// Lets time pass. The hub hears from every connected agent, and then advances the rollouts.
    pub fn wait(&mut self, seconds: i64) {
        self.clock.now += seconds;
        for site in &mut self.sites {
            if site.connected {
                site.last_heard = self.clock.now;
            }
        }
        self.advance_rollouts();
    }

    /// Makes every connected agent carry out its assignment, which takes one second.
    pub fn run_agents(&mut self) {
        for site in self.sites.iter_mut().filter(|site| !site.is_offline) {
            site.run_agent();
        }
        self.wait(1);
    }

    /// Takes a bundle to an offline site, and its receipt back.
    pub fn visit(&mut self, site: usize) {
        self.sites[site].run_agent();
        self.sites[site].last_heard = self.clock.now;
        self.wait(1);
    }

    /// Restarts the hub. Only what is stored survives, and every agent is disconnected.
    pub fn restart_hub(&mut self) {
        for state in self.profiles.values_mut() {
            state.history = serde_json::from_value(json!(state.history)).unwrap();
        }
        for site in &mut self.sites {
            site.plan = serde_json::from_value(json!(site.plan)).unwrap();
            site.connected = false;
        }
        self.clock.hub_started = self.clock.now;
    }

    /// The major version of each site's first release, such as "2 1 1". It is "-" without one.
    pub fn major_versions(&self) -> String {
        let mut majors = Vec::new();
        for site in &self.sites {
            let first_release = site.plan.assignment.releases.first();
            majors.push(
                first_release.map_or("-", |release| &release.content.encoded_chart().version[..1]),
            );
        }
        majors.join(" ")
    }
}
