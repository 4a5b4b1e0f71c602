//! What a rollout knows of one cluster.

use towline_model::{ClusterName, Health, Labels, ProfileName, ReleaseState, SyncMode};

use super::state::ProfileState;
use crate::view::{ClusterSnapshot, ClusterView, ReleaseView};

/// A cluster to which the profile applies.
#[derive(Debug, Clone)]
pub struct RolloutMember {
    pub name: ClusterName,
    /// The labels that decide its stage.
    pub labels: Labels,
    /// The revision that it is assigned. `None` if it waits for its first.
    pub revision: Option<u64>,
    pub connected: bool,
    /// Whether it is served by bundles, and not connected now. Its receipts then stand for reports.
    pub is_offline: bool,
    /// When the hub last had a report or a receipt from it, in Unix seconds. `None` if it never has.
    pub last_heard: Option<i64>,
    /// When its last receipt was made, by the site's clock. `None` unless it `is_offline`.
    pub receipt_made: Option<i64>,
    /// Whether it would take no change now, so that the rollout passes it over. That is so if it is
    /// paused, pinned or held, or if another profile owns one of this profile's releases there.
    pub is_exempt: bool,
    /// When its windows next allow a change, in Unix seconds. It is 0 if they do now.
    pub window_opens: i64,
    pub condition: MemberCondition,
}

/// What a rollout needs to know of a cluster besides its plan and its reports.
pub struct MemberFacts {
    pub name: ClusterName,
    pub labels: Labels,
    pub last_heard: Option<i64>,
    pub receipt_made: Option<i64>,
    pub is_paused: bool,
}

impl RolloutMember {
    /// Returns the cluster as a member at `now`, with `window_opens` at 0. It is none if the
    /// profile does not apply to it, or if `OneTime` has left it at another revision for good.
    pub fn of(
        state: &ProfileState,
        snapshot: &ClusterSnapshot,
        facts: MemberFacts,
        now: i64,
    ) -> Option<Self> {
        let profile = &state.profile;
        let placement = snapshot.plan.placements.get(&profile.name)?;
        let is_final = profile.spec.sync_mode == SyncMode::OneTime
            && placement.fully_assigned
            && placement.revision != Some(state.history.target);
        if !placement.matched || is_final {
            return None;
        }

        let is_offline = snapshot.offline && !snapshot.connected;
        let as_reported = ClusterSnapshot {
            connected: snapshot.connected || is_offline,
            ..*snapshot
        };
        let prerequisites = &placement.prerequisites;
        let view =
            as_reported.view_of(|name| *name == profile.name || prerequisites.contains(name));

        // The target's tier may be what ends the conflict.
        let loses_conflict =
            placement.has_conflict && !state.has_lower_tier_than(placement.revision);
        let mut own = view
            .releases
            .iter()
            .filter(|one| one.profile == profile.name);
        let is_exempt = facts.is_paused
            || snapshot.held
            || placement.is_pinned
            || loses_conflict
            || own.any(|release| release.held);

        // A site that is not connected cannot say that its window has opened.
        let is_waiting = |release: &&ReleaseView| {
            let awaits_window = release.window.as_ref().is_some_and(|window| {
                snapshot.connected || window.opens.is_none_or(|opens| now < opens)
            });
            awaits_window || (snapshot.connected && release.images.is_some())
        };
        let mut condition = MemberCondition::of(&profile.name, &placement.behind_reason, &view);
        if matches!(condition, MemberCondition::Unsettled(_))
            && let Some(release) = view.releases.iter().find(is_waiting)
        {
            let message = format!("{}: {}", release.key, release.message);
            condition = MemberCondition::AwaitingWindow(message);
        }

        Some(Self {
            name: facts.name,
            labels: facts.labels,
            revision: placement.revision,
            connected: snapshot.connected,
            is_offline,
            last_heard: facts.last_heard,
            receipt_made: facts.receipt_made.filter(|_| is_offline),
            is_exempt,
            window_opens: 0,
            condition,
        })
    }

    /// Whether the rollout gives it the revision when its turn comes.
    pub fn takes_turn(&self) -> bool {
        (self.connected || self.is_offline) && !self.is_exempt
    }

    /// Whether it has a link as a rule, and none now.
    pub(super) fn is_silent(&self) -> bool {
        !self.connected && !self.is_offline
    }
}

/// How one profile's releases are doing on one cluster. Each text explains that to an operator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MemberCondition {
    /// Every release is applied and healthy.
    Healthy,
    /// The same goes for what the cluster is assigned, but that is not the target revision.
    Behind(String),
    /// A change waits for the site's window, or for its images to cross the link.
    AwaitingWindow(String),
    /// Something is still under way, or the cluster is disconnected.
    Unsettled(String),
    /// A release has failed, or is degraded.
    Broken(String),
    /// The hub could not assign a release, so the cluster is not working on it.
    Unassigned(String),
}

impl MemberCondition {
    /// Judges the releases of `profile` in a cluster's `view`.
    fn of(profile: &ProfileName, behind_reason: &str, view: &ClusterView) -> Self {
        if !view.connected {
            return Self::Unsettled("it went silent after it was given the change".to_owned());
        }

        // The health of a pending release is that of the version before.
        let broken = view.releases_of(profile).find(|release| {
            release.has_failed()
                || (release.health == Health::Degraded && release.state != ReleaseState::Pending)
        });
        if let Some(release) = broken {
            // Only a release that waits at the hub has no generation.
            let is_unassigned = release.state == ReleaseState::Blocked && release.generation == 0;
            return if is_unassigned {
                Self::Unassigned(describe(release))
            } else {
                Self::Broken(describe(release))
            };
        }

        let unsettled = view.releases_of(profile).find(|release| {
            release.state != ReleaseState::Applied || release.health != Health::Healthy
        });
        match unsettled {
            Some(release) => Self::Unsettled(describe(release)),
            None if !behind_reason.is_empty() => Self::Behind(behind_reason.to_owned()),
            None => Self::Healthy,
        }
    }

    /// Why the cluster is not healthy on the target revision. `None` if it is.
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Behind(problem)
            | Self::AwaitingWindow(problem)
            | Self::Unsettled(problem)
            | Self::Broken(problem)
            | Self::Unassigned(problem) => Some(problem),
        }
    }

    /// Whether all that the cluster is assigned is applied and healthy.
    pub(super) fn is_running_well(&self) -> bool {
        matches!(self, Self::Healthy | Self::Behind(_))
    }

    /// Whether the revision has failed there, at the hub or at the site.
    pub fn is_broken(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Unassigned(_))
    }
}

fn describe(release: &ReleaseView) -> String {
    format!(
        "{} is {}, {}: {}",
        release.key, release.state, release.health, release.message
    )
}
