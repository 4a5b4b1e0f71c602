//! Every reason why a release waits at the hub, with the state and the text that the plan stores.

use std::fmt;

use towline_model::{
    MAX_RELEASES_PER_CLUSTER, MAX_VALUES_BYTES_PER_CLUSTER, ProfileName, ReleaseKey, ReleaseState,
    Repository,
};

use super::claim::{FreezeReason, PINNED_TIER, StayReason};
use super::owners::Owner;
use crate::expand::ExpandError;
use crate::rollout::RolloutWait;

/// Why a release is not assigned as its profile now lists it.
#[derive(Clone)]
pub(super) enum Obstacle {
    /// Another profile has won the release.
    ReleaseTaken {
        key: ReleaseKey,
        owner: Owner,
    },
    /// Another profile has won one of the release's plain objects.
    ObjectTaken {
        id: String,
        owner: Owner,
    },
    /// A template or a reference has failed.
    Expansion(ExpandError),
    /// The chart is not in the catalog yet.
    ChartFetching(Repository),
    /// The hub could not fetch the chart, and has stored this message.
    ChartUnavailable(String),
    /// The release is in a revision that has not come to this cluster.
    Rollout(RolloutWait),
    /// Not everything of this prerequisite has been assigned.
    Prerequisite(ProfileName),
    /// This prerequisite does not exist.
    MissingPrerequisite(ProfileName),
    /// This release comes earlier in the profile, and waits too.
    EarlierRelease(ReleaseKey),
    TooManyReleases,
    ValuesTooLarge,
    /// The profile may change nothing, and would otherwise do this.
    Frozen(FreezeReason, FrozenChange),
    /// The profile is withdrawn, and its release cannot go yet.
    Withdrawn(StayReason),
    /// The profile is withdrawn, and another is about to take the release's objects.
    HandingOver,
}

/// What a frozen profile would do about one release.
#[derive(Clone)]
pub(super) enum FrozenChange {
    Install,
    Upgrade,
    Uninstall,
    /// It would compete with this profile, which has the release.
    Compete(ProfileName),
    /// It would wait, for this reason.
    Wait(Box<Obstacle>),
}

impl Obstacle {
    /// The state that the waiting release shows.
    pub fn state(&self) -> ReleaseState {
        match self {
            Self::Frozen(_, FrozenChange::Wait(obstacle)) => obstacle.state(),
            Self::ReleaseTaken { .. } | Self::ObjectTaken { .. } | Self::Expansion(_) => {
                ReleaseState::Blocked
            }
            Self::ChartUnavailable(_) | Self::TooManyReleases | Self::ValuesTooLarge => {
                ReleaseState::Failed
            }
            Self::ChartFetching(_)
            | Self::Rollout(_)
            | Self::Prerequisite(_)
            | Self::MissingPrerequisite(_)
            | Self::EarlierRelease(_)
            | Self::Frozen(..) => ReleaseState::Pending,
            Self::Withdrawn(_) | Self::HandingOver => ReleaseState::Removing,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReleaseTaken { key, owner } => {
                write_conflict(f, &format!("release {key}"), owner)
            }
            Self::ObjectTaken { id, owner } => write_conflict(f, id, owner),
            Self::Expansion(error) => error.fmt(f),
            Self::ChartFetching(repository) => {
                write!(f, "the hub is fetching the chart from {repository}")
            }
            Self::ChartUnavailable(message) => f.write_str(message),
            Self::Rollout(wait) => wait.fmt(f),
            Self::Prerequisite(name) => {
                write!(f, "waiting for profile {name}, which it depends on")
            }
            Self::MissingPrerequisite(name) => write!(
                f,
                "waiting for profile {name}, which it depends on and which does not exist; apply it"
            ),
            Self::EarlierRelease(key) => {
                write!(f, "waiting for {key}, which comes earlier in the profile")
            }
            Self::TooManyReleases => write!(
                f,
                "the cluster is at its limit of {MAX_RELEASES_PER_CLUSTER} releases"
            ),
            Self::ValuesTooLarge => write!(
                f,
                "the cluster's values would pass their limit of {} MiB in all",
                MAX_VALUES_BYTES_PER_CLUSTER >> 20
            ),
            Self::Frozen(reason, change) => write!(f, "{reason}; {change}"),
            Self::Withdrawn(reason) => write!(f, "it is withdrawn, and stays since {reason}"),
            Self::HandingOver => f.write_str(
                "it is withdrawn, and stays until the profile that now lists its objects has \
                 taken them",
            ),
        }
    }
}

impl fmt::Display for FrozenChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Install => f.write_str("the release would be installed"),
            Self::Upgrade => f.write_str("the release would be changed"),
            Self::Uninstall => f.write_str("the release would be uninstalled"),
            Self::Compete(profile) => write!(f, "profile {profile} has this release"),
            Self::Wait(obstacle) => obstacle.fmt(f),
        }
    }
}

fn write_conflict(f: &mut fmt::Formatter<'_>, what: &str, owner: &Owner) -> fmt::Result {
    let Owner { profile, tier } = owner;
    if *tier == PINNED_TIER {
        return write!(
            f,
            "profile {profile} has the {what}, and is pinned here; `towline unpin` ends that"
        );
    }
    write!(
        f,
        "profile {profile} also lists the {what}, and has it; \
         remove it from one of the two, or give this one a tier below {tier}"
    )
}
