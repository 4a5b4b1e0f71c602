//! Makes a claim for each profile that applies to a cluster, or that must stay there.

use std::sync::Arc;

use towline_model::{
    DEFAULT_TIER, ProfilePlacement, RevisionContent, StopMatchingBehavior, SyncMode,
};

use super::claim::{Claim, ClaimMode, FreezeReason, StayReason};
use super::handover::reserve_releases;
use super::inputs::{ClusterToPlan, PlanningHorizon};
use super::targets::{
    TargetProfile, has_releases, is_in_use, prerequisites, reached_by_chosen_name, target_profiles,
};
use crate::expand::{Expansions, NameOrigin, TargetCluster};
use crate::rollout::{ProfileState, ProfileStates, RevisionChoice};

/// Returns the claims on one cluster. Each comes after those of its prerequisites.
pub(super) fn collect_claims<'a>(
    profiles: &'a ProfileStates,
    input: &ClusterToPlan,
    horizon: &PlanningHorizon,
    expander: &mut dyn Expansions,
) -> Vec<Claim<'a>> {
    let cluster = &input.cluster;
    let previous = &input.previous;
    let context = ClaimContext {
        profiles,
        input,
        horizon,
    };
    let targets = match horizon {
        PlanningHorizon::Only(name) => vec![TargetProfile {
            name: name.clone(),
            needed_by: None,
        }],
        PlanningHorizon::Now | PlanningHorizon::Eventually => {
            target_profiles(profiles, cluster, previous)
        }
    };
    let selected_by_name = reached_by_chosen_name(profiles, cluster, previous);

    let mut claims = Vec::new();
    for target in &targets {
        let claim = match profiles.get(&target.name) {
            Some(state) if selected_by_name.contains(&target.name) => {
                let without_secrets = TargetCluster {
                    name_origin: NameOrigin::ChosenAndSelects,
                    ..cluster.clone()
                };
                context.claim(state, &without_secrets, expander)
            }
            Some(state) => context.claim(state, cluster, expander),
            None => context.claim_of_deleted_prerequisite(target),
        };
        if let Some(claim) = claim {
            claims.push(claim);
        }
    }

    if context.is_cluster_paused() {
        for name in previous.placements.keys() {
            let applies = targets.iter().any(|target| target.name == *name);
            if !applies && has_releases(name, previous) {
                claims.push(Claim::withdrawn(name, previous, StayReason::ClusterPaused));
            }
        }
    }

    reserve_releases(&mut claims, profiles, input, expander);
    claims
}

/// What all the claims on one cluster are made from.
struct ClaimContext<'a> {
    profiles: &'a ProfileStates,
    input: &'a ClusterToPlan,
    horizon: &'a PlanningHorizon,
}

impl ClaimContext<'_> {
    /// Makes the claim of a profile that exists. `None` if it has no revision yet.
    fn claim<'s>(
        &self,
        state: &'s ProfileState,
        cluster: &TargetCluster,
        expander: &mut dyn Expansions,
    ) -> Option<Claim<'s>> {
        let profile = &state.profile;
        let target = state.history.target;
        let choice = self.choose_revision(state);
        let mode = self.mode(state, &choice);

        // A profile that changes nothing shows what its target revision would change.
        let revision = match choice.revision {
            Some(revision) if mode == ClaimMode::Syncing => revision,
            _ => target,
        };
        let sources = state.history.revision(revision)?.sources_digest;
        let content = state.history.content(revision)?;
        let expansion = match mode {
            ClaimMode::OneTimeDone => Arc::default(),
            _ => expander.expansion(sources, content, cluster),
        };

        Some(Claim {
            profile: profile.name.clone(),
            tier: profile.spec.tier.unwrap_or(DEFAULT_TIER),
            service_account: profile.service_account(),
            placement: self.placement(state, content, &mode, &choice),
            mode,
            content: Some(content),
            is_target: revision == target,
            rollout_wait: choice.wait,
            expansion,
            reserved: Vec::new(),
        })
    }

    /// A deleted profile goes only after its dependents, and so do its own prerequisites. `None` if
    /// it has nothing on the cluster.
    fn claim_of_deleted_prerequisite(&self, target: &TargetProfile) -> Option<Claim<'static>> {
        let previous = &self.input.previous;
        let reason = StayReason::NeededBy(target.needed_by.clone()?);
        is_in_use(self.profiles, &target.name, previous)
            .then(|| Claim::withdrawn(&target.name, previous, reason))
    }

    fn choose_revision(&self, state: &ProfileState) -> RevisionChoice {
        if *self.horizon != PlanningHorizon::Now {
            return RevisionChoice::target(&state.history);
        }
        let last_revision = self.last_placement(state).and_then(|last| last.revision);
        state.revision_for(&self.input.cluster, last_revision)
    }

    fn mode(&self, state: &ProfileState, choice: &RevisionChoice) -> ClaimMode {
        let sync_mode = state.profile.spec.sync_mode;
        let was_complete = self
            .last_placement(state)
            .is_some_and(|last| last.fully_assigned);

        if self.plans_one_profile() {
            ClaimMode::Syncing
        } else if sync_mode == SyncMode::OneTime && was_complete {
            ClaimMode::OneTimeDone
        } else if sync_mode == SyncMode::DryRun {
            ClaimMode::Frozen(FreezeReason::DryRun)
        } else if state.profile.is_paused() {
            ClaimMode::Frozen(FreezeReason::ProfilePaused)
        } else if self.is_cluster_paused() {
            ClaimMode::Frozen(FreezeReason::ClusterPaused)
        } else if choice.revision.is_none() {
            ClaimMode::AwaitingFirstRevision
        } else {
            ClaimMode::Syncing
        }
    }

    /// The profile's placement, as far as it is known before any release is built.
    fn placement(
        &self,
        state: &ProfileState,
        content: &RevisionContent,
        mode: &ClaimMode,
        choice: &RevisionChoice,
    ) -> ProfilePlacement {
        let profile = &state.profile;
        let last = self.last_placement(state);
        let revision = match mode {
            ClaimMode::Syncing => choice.revision,
            _ => last.and_then(|last| last.revision),
        };
        let behind = match (mode, &choice.wait) {
            (ClaimMode::Syncing | ClaimMode::AwaitingFirstRevision, Some(wait)) => wait.to_string(),
            _ => String::new(),
        };
        let prerequisites = if self.plans_one_profile() {
            Vec::new()
        } else {
            prerequisites(self.profiles, &profile.name, &self.input.previous)
        };

        ProfilePlacement {
            matched: true,
            revision,
            behind_reason: behind,
            fully_assigned: last.is_some_and(|last| last.fully_assigned),
            leaves_releases: profile.spec.stop_matching_behavior
                == StopMatchingBehavior::LeavePolicies,
            prerequisites,
            pre_delete_checks: content.profile.spec.pre_delete_checks.clone(),
            post_delete_checks: content.profile.spec.post_delete_checks.clone(),
            empty_sources: last
                .map(|last| last.empty_sources.clone())
                .unwrap_or_default(),
            ..ProfilePlacement::default()
        }
    }

    fn last_placement(&self, state: &ProfileState) -> Option<&ProfilePlacement> {
        self.input.previous.placements.get(&state.profile.name)
    }

    fn is_cluster_paused(&self) -> bool {
        self.input.is_paused && *self.horizon == PlanningHorizon::Now
    }

    fn plans_one_profile(&self) -> bool {
        matches!(self.horizon, PlanningHorizon::Only(_))
    }
}
