//! A claim is what one profile wants on one cluster, before conflicts with others are settled.

use std::fmt;
use std::sync::Arc;

use towline_model::{
    DEFAULT_TIER, Plan, ProfileName, ProfilePlacement, Release, ReleaseKey, RevisionContent,
};

use crate::expand::Expansion;
use crate::rollout::RolloutWait;

/// The reason of every release that a `DryRun` profile only previews starts with this text.
pub(crate) const DRY_RUN_REASON: &str = "syncMode is DryRun";

/// The tier of a profile where it is pinned. A manifest's tier is at least 1, so no other profile
/// can take a release from it.
pub(super) const PINNED_TIER: u32 = 0;

/// How far a profile may change the cluster now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum ClaimMode {
    /// The cluster gets what the revision lists. This is the usual case.
    Syncing,
    /// The profile is new to the cluster, and its rollout has not come there yet.
    AwaitingFirstRevision,
    /// Nothing of the profile changes, and the plan shows what would.
    Frozen(FreezeReason),
    /// The sync mode is `OneTime`, and everything has been assigned once.
    OneTimeDone,
    /// The profile is deleted or no longer applies, but its releases cannot go yet.
    Withdrawn(StayReason),
}

/// Why a profile that applies to a cluster changes nothing there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FreezeReason {
    DryRun,
    ProfilePaused,
    ClusterPaused,
    Pinned,
}

impl fmt::Display for FreezeReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DryRun => DRY_RUN_REASON,
            Self::ProfilePaused => "the profile is paused",
            Self::ClusterPaused => "the cluster is paused",
            Self::Pinned => "the profile is pinned on this cluster",
        })
    }
}

/// Why the releases of a withdrawn profile stay.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum StayReason {
    ClusterPaused,
    Pinned,
    NeededBy(ProfileName),
}

impl fmt::Display for StayReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClusterPaused => f.write_str("the cluster is paused"),
            Self::Pinned => f.write_str("it is pinned here; `towline unpin` ends that"),
            Self::NeededBy(dependent) => write!(f, "profile {dependent} depends on it"),
        }
    }
}

/// What one profile wants on one cluster.
pub(super) struct Claim<'a> {
    pub profile: ProfileName,
    /// Of two claims to one release or object, the lower tier wins.
    pub tier: u32,
    /// The service account that deploys the releases, or empty for the agent's own. It is from the
    /// profile as it stands and not from a revision, so that no undo gives a tenant the agent's
    /// rights back.
    pub service_account: String,
    pub mode: ClaimMode,
    /// The revision that was expanded. `None` for a withdrawn profile.
    pub content: Option<&'a RevisionContent>,
    /// Whether `content` is the profile's target revision.
    pub is_target: bool,
    /// Why the rollout has not given the cluster the target revision. `None` if it has.
    pub rollout_wait: Option<RolloutWait>,
    pub expansion: Arc<Expansion>,
    /// The entries of `expansion` that are from the target revision and not from `content`. They
    /// only keep a release from being uninstalled until the rollout comes.
    pub reserved: Vec<ReleaseKey>,
    /// What the plan will record of the profile. The builder completes it.
    pub placement: ProfilePlacement,
}

/// The placement of a profile that no longer applies to the cluster, but still has releases
/// assigned there. It keeps the checks that their removal will need.
pub(super) fn withdrawn_placement(profile: &ProfileName, previous: &Plan) -> ProfilePlacement {
    let last = previous
        .placements
        .get(profile)
        .cloned()
        .unwrap_or_default();
    ProfilePlacement {
        matched: false,
        revision: None,
        behind_reason: String::new(),
        is_pinned: false,
        ..last
    }
}

impl Claim<'_> {
    /// Makes a claim that only keeps what the profile was last assigned.
    pub fn withdrawn(profile: &ProfileName, previous: &Plan, reason: StayReason) -> Self {
        Self {
            profile: profile.clone(),
            tier: if reason == StayReason::Pinned {
                PINNED_TIER
            } else {
                DEFAULT_TIER
            },
            service_account: String::new(),
            mode: ClaimMode::Withdrawn(reason),
            content: None,
            is_target: false,
            rollout_wait: None,
            expansion: Arc::default(),
            reserved: Vec::new(),
            placement: withdrawn_placement(profile, previous),
        }
    }

    pub fn is_syncing(&self) -> bool {
        self.mode == ClaimMode::Syncing
    }

    /// Whether the cluster follows an older revision until the rollout comes to it.
    pub fn is_on_old_revision(&self) -> bool {
        self.is_syncing() && !self.is_target
    }

    /// Whether the claim will change when the profile's rollout comes to the cluster.
    pub fn waits_for_rollout(&self) -> bool {
        self.mode == ClaimMode::AwaitingFirstRevision || self.is_on_old_revision()
    }

    /// Why the entry for `key` must wait for the rollout. `None` if it need not.
    pub fn rollout_wait_of(&self, key: &ReleaseKey) -> Option<&RolloutWait> {
        if self.mode == ClaimMode::AwaitingFirstRevision || self.reserved.contains(key) {
            self.rollout_wait.as_ref()
        } else {
            None
        }
    }

    /// Whether the profile lists this plain object, and is free to take it.
    pub fn lists_object(&self, id: &str) -> bool {
        self.is_syncing() && self.expansion.object_ids().any(|listed| listed == id)
    }

    /// The profile's releases in the `previous` plan.
    pub fn assigned_releases<'p>(&self, previous: &'p Plan) -> impl Iterator<Item = &'p Release> {
        previous
            .assignment
            .releases
            .iter()
            .filter(|release| release.profile == self.profile)
    }

    /// The releases that the profile bids for: those that it lists, then those that it keeps.
    pub fn release_keys<'k>(&'k self, previous: &'k Plan) -> Vec<&'k ReleaseKey> {
        let mut keys = Vec::new();
        if self.bids_for_entries() {
            keys.extend(self.expansion.entries.iter().map(|entry| &entry.key));
        }
        keys.extend(self.kept_releases(previous).map(|release| &release.key));
        keys
    }

    /// The assigned releases that the profile keeps without bidding for them through an entry.
    pub fn kept_releases<'k>(&'k self, previous: &'k Plan) -> impl Iterator<Item = &'k Release> {
        self.assigned_releases(previous)
            .filter(|release| self.keeps(&release.key))
    }

    /// The ids of the plain objects that the profile bids for. If it cannot take new ones, or its
    /// `policyRefs` fail to expand, those are the ones that it has.
    pub fn object_ids(&self, previous: &Plan) -> Vec<String> {
        let has_failed = self
            .expansion
            .entries
            .iter()
            .any(|entry| entry.key.is_resources() && entry.release.is_err());
        if self.is_syncing() && !has_failed {
            return self.expansion.object_ids().cloned().collect();
        }
        self.assigned_releases(previous)
            .flat_map(|release| release.content.object_ids().cloned())
            .collect()
    }

    /// The entries of a frozen profile are only shown, so they take nothing from other profiles.
    fn bids_for_entries(&self) -> bool {
        matches!(
            self.mode,
            ClaimMode::Syncing | ClaimMode::AwaitingFirstRevision
        )
    }

    fn keeps(&self, key: &ReleaseKey) -> bool {
        // An entry whose name could not be rendered may mean any of the profile's charts.
        let may_be_meant = self.expansion.unnamed_entry_error.is_some() && !key.is_resources();
        if self.is_syncing() && !may_be_meant {
            return false;
        }
        !(self.bids_for_entries() && self.expansion.lists(key))
    }
}
