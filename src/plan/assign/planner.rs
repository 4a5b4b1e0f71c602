//! The planner: it holds what is the same for the whole fleet, and plans one cluster at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use towline_model::{
    ChartAction, ChartEntry, Classification, Classifier, Digest, HealthRuleBody, Plan, ProfileName,
    ReleaseKey, RevisionContent, StopMatchingBehavior, Window, WindowSubject,
};

use super::assemble::Assembler;
use super::claim::Claim;
use super::collect::collect_claims;
use super::handover::{explain_handovers, items_of_coming_profiles, objects_being_handed_over};
use super::inputs::{ClusterControls, ClusterToPlan, PlanningHorizon, RemovalTerms};
use super::losses::{self, Judgement, Loss, LossExtent, LossVerdict};
use super::moves::{PlanSequence, UnstagedMove, unstaged_moves};
use super::selection::{Applicability, Selection, explain_selection};
use super::targets::Targets;
use crate::catalog::Catalog;
use crate::expand::{Expansions, TargetCluster};
use crate::rollout::{ProfileState, ProfileStates};

/// The inputs that are the same for every cluster.
pub struct Planner {
    /// The charts that the hub holds.
    pub catalog: Catalog,
    pub(crate) profiles: ProfileStates,
    /// The HealthRules, which every assignment carries.
    pub(crate) rules: Vec<HealthRuleBody>,
    /// The Classifiers' questions, which every assignment carries.
    pub(crate) classifications: Vec<Classification>,
    /// The Windows for changes.
    pub(crate) windows: Vec<Window>,
}

/// A cluster's next plan, and what the hub's removal guard needs to know about it.
pub struct PlanResult {
    pub plan: Plan,
    /// What the plan takes away, now or when every rollout and pause has ended, and what it was not
    /// allowed to take.
    pub losses: Vec<Loss>,
    /// The releases that the plan takes to be new at the site, or to have objects that are new. An
    /// undo would take those away again.
    pub introduced_releases: BTreeSet<ReleaseKey>,
    pub unstaged_moves: Vec<UnstagedMove>,
}

/// A look ahead to the time when every rollout and pause has ended.
struct Forecast<'a> {
    claims: Vec<Claim<'a>>,
    plan: Plan,
    /// What the cluster will lose between its next plan and then.
    losses: Vec<Loss>,
}

impl Planner {
    /// Makes a planner from a snapshot of the hub.
    pub fn new(
        profiles: Vec<ProfileState>,
        rules: Vec<HealthRuleBody>,
        classifiers: &[Classifier],
        mut windows: Vec<Window>,
        catalog: Catalog,
    ) -> Self {
        windows.retain(|window| window.spec.subject == WindowSubject::Changes);
        Self {
            windows,
            catalog,
            profiles: profiles
                .into_iter()
                .map(|state| (state.profile.name.clone(), state))
                .collect(),
            rules,
            classifications: classifiers
                .iter()
                .filter_map(Classifier::classification)
                .collect(),
        }
    }

    /// Makes the next plan of one cluster.
    pub fn plan(
        &self,
        input: &ClusterToPlan,
        horizon: &PlanningHorizon,
        expander: &mut dyn Expansions,
    ) -> PlanResult {
        let is_paused = input.controls.is_paused && *horizon == PlanningHorizon::Now;
        let claims = collect_claims(&self.profiles, input, horizon, expander);
        let assembler = self.assembler(input, &claims, is_paused);
        let mut plan = assembler.assemble(&BTreeSet::new(), expander);
        let mut losses = losses::immediate(&input.previous, &plan);

        // A loss is judged with the change that causes it, even if a rollout or a pause delays it.
        let is_put_off = is_paused
            || (*horizon == PlanningHorizon::Now && !input.controls.pinned_profiles.is_empty())
            || claims.iter().any(Claim::waits_for_rollout);
        let mut forecast = is_put_off.then(|| self.forecast(input, &plan, expander));
        let mut awaited_items = BTreeSet::new();
        if let Some(forecast) = &mut forecast {
            awaited_items = items_of_coming_profiles(&losses, &claims, &forecast.claims);
            if !awaited_items.is_empty() {
                plan = assembler.assemble(&awaited_items, expander);
                losses = losses::immediate(&input.previous, &plan);
                *forecast = self.forecast(input, &plan, expander);
            }
            losses.append(&mut forecast.losses);
        }
        let final_claims = forecast.as_ref().map_or(&claims, |later| &later.claims);
        let plans = PlanSequence {
            previous: &input.previous,
            next: &plan,
            last: forecast.as_ref().map_or(&plan, |later| &later.plan),
        };
        let unstaged_moves = unstaged_moves(&plans, &claims, &self.profiles);
        let judgement = Judgement::new(input, &losses, final_claims, &self.profiles);

        let mut kept_items = judgement.withheld_items();
        kept_items.extend(awaited_items);
        kept_items.extend(objects_being_handed_over(
            &input.previous,
            &plan,
            final_claims,
        ));
        if !kept_items.is_empty() {
            plan = assembler.assemble(&kept_items, expander);
        }
        judgement.record_in(&mut plan);
        if !kept_items.is_empty() {
            explain_handovers(&claims, &mut plan);
        }

        let introduces = losses::record_introductions(input, &self.profiles, &mut plan);
        PlanResult {
            plan,
            losses: judgement.into_losses(),
            introduced_releases: introduces,
            unstaged_moves,
        }
    }

    /// Plans what will follow `next_plan` once every rollout and pause has ended.
    fn forecast(
        &self,
        input: &ClusterToPlan,
        next_plan: &Plan,
        expander: &mut dyn Expansions,
    ) -> Forecast<'_> {
        let later = ClusterToPlan {
            cluster: input.cluster.clone(),
            controls: ClusterControls::default(),
            previous: Arc::new(next_plan.clone()),
            acknowledged_removals: BTreeSet::new(),
            orphans: input.orphans.clone(),
            next_stamp: input.next_stamp.clone(),
            removal_terms: RemovalTerms::default(),
        };
        let claims = collect_claims(
            &self.profiles,
            &later,
            &PlanningHorizon::Eventually,
            expander,
        );
        let final_plan = self
            .assembler(&later, &claims, later.controls.is_paused)
            .assemble(&BTreeSet::new(), expander);
        Forecast {
            claims,
            losses: losses::deferred(next_plan, &final_plan),
            plan: final_plan,
        }
    }

    /// A paused cluster keeps the HealthRules and Classifiers' questions that it has.
    fn assembler<'a>(
        &'a self,
        input: &'a ClusterToPlan,
        claims: &'a [Claim<'a>],
        is_paused: bool,
    ) -> Assembler<'a> {
        let mut assembler = Assembler {
            input,
            claims,
            profiles: &self.profiles,
            catalog: &self.catalog,
            windows: &self.windows,
            rules: &self.rules,
            classifications: &self.classifications,
        };
        if is_paused {
            assembler.rules = &input.previous.assignment.rules;
            assembler.classifications = &input.previous.assignment.classifications;
        }
        assembler
    }

    /// Every profile, in the order of their names.
    pub fn profiles(&self) -> impl Iterator<Item = &ProfileState> {
        self.profiles.values()
    }

    /// Finds a profile by its name.
    pub fn profile(&self, name: &ProfileName) -> Option<&ProfileState> {
        self.profiles.get(name)
    }

    /// Returns the content of a revision of `profile` whose inputs have this digest.
    pub fn revision_content(
        &self,
        profile: &ProfileName,
        sources: Digest,
    ) -> Option<&RevisionContent> {
        let revisions = self.profiles.get(profile)?.history.revisions.iter();
        let mut matching = revisions.filter(|revision| revision.inputs_digest() == sources);
        matching.find_map(|revision| revision.content.as_ref())
    }

    /// Whether a profile may have an entry whose action is `Uninstall`. Only then does a plan
    /// depend on [`ClusterToPlan::orphans`].
    pub fn has_uninstall_entries(&self) -> bool {
        let may_uninstall = |entry: &ChartEntry| match entry.as_plain() {
            Some(chart) => chart.helm_chart_action == ChartAction::Uninstall,
            // The action of a templated entry is not known until it is rendered.
            None => true,
        };
        self.profiles
            .values()
            .flat_map(|state| &state.profile.spec.helm_charts)
            .any(may_uninstall)
    }

    /// An opaque key for how selectors and rollouts treat `cluster`. Two clusters of
    /// one namespace with the same key, previous plan and reports get the same plan, unless their
    /// expansions differ.
    pub fn selection_key(&self, cluster: &TargetCluster) -> Vec<usize> {
        let mut key = Vec::with_capacity(self.profiles.len());
        for state in self.profiles.values() {
            let history = &state.history;
            let mut push_selection = |selection: Selection| {
                key.push(usize::from(selection.selects(cluster)));
                key.push(usize::from(selection.selects_by_chosen_name(cluster)));
            };
            push_selection(Selection::of(&state.profile));
            for revision in history
                .revisions
                .iter()
                .filter(|one| one.targeting.is_some())
            {
                push_selection(state.selection_at(Some(revision.number)));
            }
            if let Some(progress) = &history.progress {
                key.push(state.policy.stage_of(&cluster.labels));
                key.push(usize::from(progress.clusters.contains_key(&cluster.name)));
            }
            if !history.late.is_empty() {
                key.push(history.put_back_revision(&cluster.name).unwrap_or(0) as usize);
            }
        }
        for (index, window) in self.windows.iter().enumerate() {
            if window.spec.cluster_selector.matches(&cluster.labels) {
                key.push(index);
            }
        }
        key
    }

    /// Tells an operator, for every profile, why it applies to `cluster` or why it does not. A
    /// prerequisite that does not exist is listed too.
    pub fn explain(&self, cluster: &TargetCluster) -> BTreeMap<ProfileName, Applicability> {
        let mut explanations = BTreeMap::new();
        for (name, state) in &self.profiles {
            explanations.insert(name.clone(), explain_selection(&state.profile, cluster));
        }

        let targets = Targets {
            profiles: &self.profiles,
            cluster,
            previous: &Plan::default(),
            horizon: &PlanningHorizon::Eventually,
            pinned: &BTreeSet::new(),
        };
        for target in targets.list() {
            let Some(dependent) = target.needed_by else {
                continue;
            };
            let reason = format!("profile {dependent} depends on it");
            let explanation = if self.profiles.contains_key(&target.name) {
                Applicability::Applies(reason)
            } else {
                Applicability::DoesNotApply(format!("{reason}, and it does not exist"))
            };
            explanations.insert(target.name, explanation);
        }
        explanations
    }

    /// What a cluster that changes from `before` to `after` will lose once its paused and `DryRun`
    /// profiles go on. [`Self::plan`] does not report that, since such a profile stays regardless
    /// of its selector.
    pub fn losses_after_pauses(
        &self,
        before: &TargetCluster,
        after: &TargetCluster,
        plan: &Plan,
    ) -> Vec<Loss> {
        let mut losses = Vec::new();
        for release in &plan.assignment.releases {
            let Some(ProfileState { profile, .. }) = self.profiles.get(&release.profile) else {
                continue;
            };
            let will_be_uninstalled = profile.is_paused_or_dry_run()
                && profile.spec.stop_matching_behavior != StopMatchingBehavior::LeavePolicies
                && Selection::of(profile).selects(before)
                && !Selection::of(profile).selects(after);
            if will_be_uninstalled {
                losses.push(Loss {
                    profile: release.profile.clone(),
                    key: release.key.clone(),
                    extent: LossExtent::Release,
                    objects: release.content.object_ids().cloned().collect(),
                    is_deferred: true,
                    verdict: LossVerdict::New,
                });
            }
        }
        losses
    }
}
