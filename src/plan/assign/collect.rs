//! Makes a claim for each profile that applies to a cluster, or that must stay there.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_model::{ProfilePlacement, RevisionContent, StopMatchingBehavior, SyncMode};

use super::claim::{Claim, ClaimMode, FreezeReason, PINNED_TIER, StayReason};
use super::handover::reserve_releases;
use super::inputs::{ClusterToPlan, PlanningHorizon};
use super::targets::{TargetProfile, Targets, has_releases};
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
    let no_pins = BTreeSet::new();
    let context = ClaimContext {
        input,
        horizon,
        targets: Targets {
            profiles,
            cluster,
            previous,
            horizon,
            pinned: match horizon {
                PlanningHorizon::Now => &input.controls.pinned_profiles,
                _ => &no_pins,
            },
        },
    };
    let targets = match horizon {
        PlanningHorizon::Only(name) => vec![TargetProfile {
            name: name.clone(),
            needed_by: None,
        }],
        PlanningHorizon::Now | PlanningHorizon::Eventually => context.targets.list(),
    };
    let selected_by_name = context.targets.reached_by_chosen_name();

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
            None => context.claim_of_deleted_profile(target),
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
    targets: Targets<'a>,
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
        let choice = self.targets.choose_revision(state);
        let mode = self.mode(state, &choice);

        // A profile that changes nothing shows what its target revision would change.
        let revision = match choice.revision {
            Some(revision) if mode == ClaimMode::Syncing => revision,
            _ => target,
        };
        let sources = state.history.revision(revision)?.inputs_digest();
        let content = state.history.content(revision)?;
        let expansion = match mode {
            ClaimMode::OneTimeDone => Arc::default(),
            _ => expander.expansion(sources, content, cluster),
        };

        Some(Claim {
            profile: profile.name.clone(),
            tier: if self.is_pinned(state) {
                PINNED_TIER
            } else {
                self.targets.selection(state).tier
            },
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

    /// A deleted profile goes only after its pin and its dependents, and so do its own
    /// prerequisites. `None` if it has nothing on the cluster.
    fn claim_of_deleted_profile(&self, target: &TargetProfile) -> Option<Claim<'static>> {
        let name = &target.name;
        let reason = if self.targets.pinned.contains(name) {
            StayReason::Pinned
        } else {
            StayReason::NeededBy(target.needed_by.clone()?)
        };
        let is_in_use = self.targets.is_in_use(name);
        is_in_use.then(|| Claim::withdrawn(name, &self.input.previous, reason))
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
        } else if self.is_pinned(state) {
            ClaimMode::Frozen(FreezeReason::Pinned)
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
            self.targets.prerequisites(&profile.name)
        };

        ProfilePlacement {
            matched: true,
            is_pinned: self.is_pinned(state),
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

    fn is_pinned(&self, state: &ProfileState) -> bool {
        self.targets.pinned.contains(&state.profile.name)
    }

    fn is_cluster_paused(&self) -> bool {
        self.input.controls.is_paused && *self.horizon == PlanningHorizon::Now
    }

    fn plans_one_profile(&self) -> bool {
        matches!(self.horizon, PlanningHorizon::Only(_))
    }
}
