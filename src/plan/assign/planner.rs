//! Profiles and one cluster to that cluster's next assignment.
//!
//! A release leaves an assignment in one way only: no profile that is for the cluster lists it any more.
//! Whatever else goes wrong, its last assigned version stays. It also stays if its loss is withheld.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use towline_model::{
    Assignment, Classification, Classifier, DEFAULT_TIER, Plan, Profile, ProfileName,
    ProfilePlacement, Release, ReleaseKey, RevisionHistory, Rule, Stamp, StopMatching, SyncMode,
};

use super::claims::{Claim, Mode, Owners, withdrawn_standing};
use super::draft::PlanBuilder;
use super::keep::{explain_handovers, keep_assigned, objects_on_their_way};
use super::losses::{self, Judgement, Loss, RemovalTerms};
use super::removals::removals;
use super::targets::{Target, is_for, is_for_by_chosen_name};
use super::{Catalog, RolloutPolicy};
use crate::expand::{Expander, Expansion, NameOrigin, TargetCluster};

/// A profile, with its revisions and the way that they spread.
#[derive(Clone)]
pub struct ProfileState {
    pub profile: Profile,
    pub history: RevisionHistory,
    pub policy: RolloutPolicy,
}

/// The fleet-wide inputs.
pub struct Planner {
    pub(super) courses: BTreeMap<ProfileName, ProfileState>,
    pub catalog: Catalog,
    rules: Vec<Rule>,
    classifications: Vec<Classification>,
}

/// The cluster to plan for.
pub struct ClusterToPlan {
    pub place: TargetCluster,
    pub is_paused: bool,
    pub previous: Arc<Plan>,
    /// The removals that its agent has acknowledged, and the releases that it runs without an order.
    pub removed: BTreeSet<ReleaseKey>,
    pub orphans: BTreeSet<ReleaseKey>,
    /// Used only if the assignment changes.
    pub next: Stamp,
    pub terms: RemovalTerms,
}

pub struct PlanResult {
    pub plan: Plan,
    /// What the plan takes away, now or when every rollout and pause has ended, and what it was not allowed to.
    pub losses: Vec<Loss>,
    /// The releases that it takes for new at the site, or that have such objects. An undo would take those away again.
    pub introduces: BTreeSet<ReleaseKey>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Horizon {
    Now,
    /// When every rollout and pause has ended.
    Eventually,
    /// The same, if only this profile were for the cluster.
    Only(ProfileName),
}

impl Planner {
    pub fn new(
        courses: Vec<ProfileState>,
        rules: Vec<Rule>,
        classifiers: &[Classifier],
        catalog: Catalog,
    ) -> Self {
        Self {
            courses: courses
                .into_iter()
                .map(|course| (course.profile.name.clone(), course))
                .collect(),
            catalog,
            rules,
            classifications: classifiers
                .iter()
                .filter_map(Classifier::classification)
                .collect(),
        }
    }

    pub fn plan(
        &self,
        subject: &ClusterToPlan,
        horizon: &Horizon,
        expander: &mut Expander,
    ) -> PlanResult {
        let is_paused = subject.is_paused && *horizon == Horizon::Now;
        let claims = self.claims(subject, horizon, is_paused, expander);
        let mut plan = self.assemble(subject, &claims, is_paused, &BTreeSet::new(), expander);
        let mut losses = losses::between(&subject.previous, &plan, false);

        let is_behind = |claim: &Claim| {
            claim.mode == Mode::Awaits || (claim.mode == Mode::Follows && !claim.is_target)
        };
        let mut final_claims = None;
        if is_paused || claims.iter().any(is_behind) {
            let later = ClusterToPlan {
                place: subject.place.clone(),
                is_paused: false,
                previous: Arc::new(plan.clone()),
                removed: BTreeSet::new(),
                orphans: subject.orphans.clone(),
                next: subject.next.clone(),
                terms: RemovalTerms::default(),
            };
            let claims =
                final_claims.insert(self.claims(&later, &Horizon::Eventually, false, expander));
            let final_plan = self.assemble(&later, claims, false, &BTreeSet::new(), expander);
            losses.extend(losses::between(&plan, &final_plan, true));
        }
        let final_claims = final_claims.as_ref().unwrap_or(&claims);
        let judgement = Judgement::new(subject, &losses, final_claims, &self.courses);

        let mut kept = judgement.withheld_items();
        kept.extend(objects_on_their_way(&subject.previous, &plan, final_claims));
        if !kept.is_empty() {
            plan = self.assemble(subject, &claims, is_paused, &kept, expander);
        }
        judgement.record(&mut plan);
        if !kept.is_empty() {
            explain_handovers(&claims, &mut plan);
        }
        let introduces = losses::record_introductions(subject, &self.courses, &mut plan);
        PlanResult {
            plan,
            losses: judgement.losses,
            introduces,
        }
    }

    /// The plan that follows from `claims`. The releases and objects in `kept` stay even if no claim has them.
    fn assemble(
        &self,
        subject: &ClusterToPlan,
        claims: &[Claim],
        is_paused: bool,
        kept: &BTreeSet<String>,
        expander: &mut Expander,
    ) -> Plan {
        let ClusterToPlan { previous, next, .. } = subject;
        let owners = Owners::settle(claims, previous);
        let mut draft = PlanBuilder::new(previous, &owners, &self.catalog, next.counter);
        claims.iter().for_each(|claim| draft.add(claim));
        let PlanBuilder {
            mut releases,
            waiting,
            mut standings,
            requests,
            ..
        } = draft;
        keep_assigned(subject, kept, &mut releases);
        let unclaimed = Vec::from_iter(
            releases
                .iter()
                .filter(|release| !owners.releases.contains_key(&release.key)),
        );
        let withdrawn = Vec::from_iter(
            unclaimed
                .iter()
                .filter(|release| !standings.contains_key(&release.profile)),
        );
        let stays = |key: &ReleaseKey| {
            owners.releases.contains_key(key)
                || kept.contains(&key.to_string())
                || unclaimed.iter().any(|release| release.key == *key)
        };
        let removals = removals(subject, claims, stays, &mut standings);
        for release in withdrawn {
            // Its standing has the checks that its removal will need.
            standings.insert(
                release.profile.clone(),
                withdrawn_standing(&release.profile, previous),
            );
        }

        let old = &previous.assignment;
        let reserved_objects = self.reserved_objects(claims, subject, &releases, expander);
        let (rules, classifications) = if is_paused {
            (&old.rules, &old.classifications)
        } else {
            (&self.rules, &self.classifications)
        };
        let mut assignment = Assignment {
            stamp: old.stamp.clone(),
            releases,
            removals,
            rules_generation: if *rules == old.rules {
                old.rules_generation
            } else {
                next.counter
            },
            rules: rules.clone(),
            classifications: classifications.clone(),
            reserved_objects,
            undone_items: old.undone_items.clone(),
        };
        // Even a cluster with nothing to run gets a first assignment, so that every site has a stamp.
        if assignment != *old || old.stamp.counter == 0 {
            assignment.stamp = next.clone();
        }
        Plan {
            assignment,
            waiting,
            standings,
            requests,
        }
    }

    /// Each after its prerequisites.
    fn claims(
        &self,
        subject: &ClusterToPlan,
        horizon: &Horizon,
        is_paused: bool,
        expander: &mut Expander,
    ) -> Vec<Claim<'_>> {
        let ClusterToPlan {
            place, previous, ..
        } = subject;
        let has = |name: &ProfileName| {
            previous
                .assignment
                .releases
                .iter()
                .any(|release| release.profile == *name)
        };
        let targets = match horizon {
            Horizon::Only(name) => vec![Target {
                name: name.clone(),
                reason: String::new(),
            }],
            _ => self.targets(place, previous),
        };
        let reached_by_name = self.reached_by_chosen_name(place, previous);
        let mut claims = Vec::new();
        for target in &targets {
            let place = if reached_by_name.contains(&target.name) {
                &TargetCluster {
                    naming: NameOrigin::ChosenAndSelects,
                    ..place.clone()
                }
            } else {
                place
            };
            claims.extend(self.claim(target, subject, place, horizon, is_paused, expander));
        }
        for name in previous
            .standings
            .keys()
            .filter(|name| is_paused && has(name))
        {
            if targets.iter().all(|target| target.name != *name) {
                claims.push(Claim::kept(name, previous, "the cluster is paused"));
            }
        }
        self.reserve(&mut claims, subject, expander);
        claims
    }

    fn claim(
        &self,
        target: &Target,
        subject: &ClusterToPlan,
        place: &TargetCluster,
        horizon: &Horizon,
        is_paused: bool,
        expander: &mut Expander,
    ) -> Option<Claim<'_>> {
        let name = &target.name;
        let before = subject.previous.standings.get(&target.name);
        let Some(
            course @ ProfileState {
                profile, history, ..
            },
        ) = self.courses.get(name)
        else {
            // A prerequisite goes only after its dependents, and so do its own.
            let has_releases = subject
                .previous
                .assignment
                .releases
                .iter()
                .any(|release| release.profile == *name);
            let stays = has_releases || !self.prerequisites(name, &subject.previous).is_empty();
            return stays.then(|| Claim::kept(name, &subject.previous, &target.reason));
        };
        let spec = &profile.spec;
        let had = before.and_then(|before| before.revision);
        let (revision, behind) = match horizon {
            Horizon::Now => course.revision_for(&subject.place, had),
            _ => (Some(history.target), String::new()),
        };
        let mode = match spec.sync_mode {
            _ if matches!(horizon, Horizon::Only(_)) => Mode::Follows,
            SyncMode::OneTime if before.is_some_and(|before| before.complete) => Mode::Once,
            SyncMode::DryRun => Mode::Frozen(super::claims::DRY_RUN),
            _ if profile.is_paused() => Mode::Frozen("the profile is paused"),
            _ if is_paused => Mode::Frozen("the cluster is paused"),
            _ if revision.is_none() => Mode::Awaits,
            _ => Mode::Follows,
        };
        let shown = revision
            .filter(|_| mode == Mode::Follows)
            .unwrap_or(history.target);
        let content = history.content(shown)?;
        let is_alone = matches!(horizon, Horizon::Only(_));
        let standing = ProfilePlacement {
            matched: true,
            contested: false,
            revision: if mode == Mode::Follows { revision } else { had },
            behind: if matches!(mode, Mode::Follows | Mode::Awaits) {
                behind
            } else {
                String::new()
            },
            complete: before.is_some_and(|before| before.complete),
            leaves: spec.stop_matching_behavior == StopMatching::LeavePolicies,
            prerequisites: if is_alone {
                Vec::new()
            } else {
                self.prerequisites(name, &subject.previous)
            },
            pre_delete_checks: content.profile.spec.pre_delete_checks.clone(),
            post_delete_checks: content.profile.spec.post_delete_checks.clone(),
            empty_sources: before
                .map(|before| before.empty_sources.clone())
                .unwrap_or_default(),
            ..ProfilePlacement::default()
        };
        let expansion = if mode == Mode::Once {
            Rc::default()
        } else {
            expander.expand(shown, content, place)
        };
        Some(Claim {
            name: name.clone(),
            tier: spec.tier.unwrap_or(DEFAULT_TIER),
            service_account: profile.service_account(),
            mode,
            content: Some(content),
            is_target: shown == history.target,
            expansion,
            reserved: Vec::new(),
            standing,
        })
    }

    /// A release that moves to a profile whose rollout has not come yet must not be uninstalled in between.
    fn reserve(
        &self,
        claims: &mut [Claim],
        ClusterToPlan {
            place, previous, ..
        }: &ClusterToPlan,
        expander: &mut Expander,
    ) {
        let is_claimed = |key| {
            claims
                .iter()
                .any(|claim| claim.keys(previous).contains(&key))
        };
        let is_late = |claim: &Claim| claim.mode == Mode::Follows && !claim.is_target;
        if !claims.iter().any(is_late) {
            return;
        }
        let loose = Vec::from_iter(
            previous
                .assignment
                .releases
                .iter()
                .map(|release| &release.key)
                .filter(|key| !is_claimed(*key)),
        );
        for claim in claims
            .iter_mut()
            .filter(|claim| !loose.is_empty() && is_late(claim))
        {
            let history = &self.courses[&claim.name].history;
            let Some(coming) = history
                .content(history.target)
                .map(|content| expander.expand(history.target, content, place))
            else {
                continue;
            };
            let mut expansion = Expansion::clone(&claim.expansion);
            claim.reserved = coming
                .entries
                .iter()
                .map(|entry| entry.key.clone())
                .filter(|key| loose.contains(&key))
                .collect();
            expansion.entries.extend(
                coming
                    .entries
                    .iter()
                    .filter(|entry| claim.reserved.contains(&entry.key))
                    .cloned(),
            );
            claim.expansion = Rc::new(expansion);
        }
    }

    /// The objects that have left their release, and that a profile's newest revision lists.
    fn reserved_objects(
        &self,
        claims: &[Claim],
        ClusterToPlan {
            place, previous, ..
        }: &ClusterToPlan,
        releases: &[Release],
        expander: &mut Expander,
    ) -> Vec<String> {
        let objects = |releases: &[Release]| {
            BTreeSet::from_iter(
                releases
                    .iter()
                    .flat_map(|release| release.resources().into_keys()),
            )
        };
        let mut loose = objects(&previous.assignment.releases);
        loose.extend(previous.assignment.reserved_objects.iter().cloned());
        let loose = &loose - &objects(releases);
        let mut reserved = BTreeSet::new();
        for ProfileState { history, .. } in claims
            .iter()
            .filter(|_| !loose.is_empty())
            .filter_map(|claim| self.courses.get(&claim.name))
        {
            let Some(coming) = history
                .content(history.target)
                .map(|content| expander.expand(history.target, content, place))
            else {
                continue;
            };
            let listed = coming
                .entries
                .iter()
                .flat_map(|entry| &entry.draft)
                .flat_map(|draft| draft.objects.keys());
            reserved.extend(listed.filter(|id| loose.contains(*id)).cloned());
        }
        reserved.into_iter().collect()
    }

    /// Whether a plan can depend on a cluster's orphans.
    pub fn has_uninstalls(&self) -> bool {
        let entries = self
            .courses
            .values()
            .flat_map(|course| &course.profile.spec.helm_charts);
        entries.into_iter().any(|entry| {
            entry.plain().is_none_or(|chart| {
                chart.helm_chart_action == towline_model::ChartAction::Uninstall
            })
        })
    }

    /// Clusters with the same likeness, previous plan and reports get the same plan, unless a template looks at them.
    pub fn likeness(&self, place: &TargetCluster) -> Vec<usize> {
        let mut marks = Vec::with_capacity(self.courses.len());
        for ProfileState {
            profile,
            history,
            policy,
        } in self.courses.values()
        {
            marks.push(usize::from(is_for(profile, place)));
            marks.push(usize::from(is_for_by_chosen_name(profile, place)));
            if let Some(progress) = &history.progress {
                marks.extend([
                    policy.stage_of(&place.labels),
                    usize::from(progress.turns.contains_key(&place.name)),
                ]);
            }
        }
        marks
    }

    pub fn courses(&self) -> impl Iterator<Item = &ProfileState> {
        self.courses.values()
    }
}
