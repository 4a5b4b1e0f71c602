//! The state and health of a cluster's releases, without any text. A summary only borrows, so it is
//! cheap enough to make for every cluster of a fleet at each poll.

use towline_model::{
    AwaitedWindow, Health, ImageProgress, ProfileName, ProfilePlacement, Release, ReleaseKey,
    ReleaseState, ReleaseStatus, WaitingRelease,
};

use crate::assign::DRY_RUN_REASON;

/// How one cluster is doing.
pub struct ClusterSummary<'a> {
    pub connected: bool,
    /// The worst health among the releases. It is unknown if the cluster is disconnected, or if its
    /// agent cannot use the API server.
    pub health: Health,
    /// The releases, sorted by profile and then by key.
    pub releases: Vec<ReleaseSummary<'a>>,
}

impl<'a> ClusterSummary<'a> {
    /// The first release that gives the cluster its health. `None` if the cluster is healthy.
    pub fn worst_release(&self) -> Option<&ReleaseSummary<'a>> {
        if self.health == Health::Healthy {
            return None;
        }
        self.releases
            .iter()
            .find(|release| release.health_for_cluster() == self.health)
    }

    /// Whether a pin keeps the cluster from what `profile` now says.
    pub fn is_behind_by_pin(&self, profile: &ProfileName, placement: &ProfilePlacement) -> bool {
        let has_stopped_change = || {
            let mut releases = self.releases_of(profile);
            releases.any(|release| release.awaited_window().is_some())
        };
        placement.is_pinned && (!placement.behind_reason.is_empty() || has_stopped_change())
    }

    /// The releases that `profile` answers for. It does not answer for its orphans.
    pub(super) fn releases_of(
        &self,
        profile: &ProfileName,
    ) -> impl Iterator<Item = &ReleaseSummary<'a>> + Clone {
        let start = self
            .releases
            .partition_point(|release| release.profile < profile);
        self.releases[start..]
            .iter()
            .take_while(move |release| release.profile == profile)
            .filter(|release| release.state != ReleaseState::Orphaned)
    }
}

/// How one release is doing on one cluster.
pub struct ReleaseSummary<'a> {
    pub key: &'a ReleaseKey,
    pub profile: &'a ProfileName,
    pub state: ReleaseState,
    /// The health as far as the hub can vouch for it.
    pub health: Health,
    /// What explains the state, apart from the cluster's own troubles and withheld removals.
    pub(super) message: &'a str,
    /// The last report about the release, whichever generation it is about.
    pub(super) report: Option<&'a ReleaseStatus>,
    pub(super) origin: Origin<'a>,
}

/// Why a cluster lists a release.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Waiting(&'a WaitingRelease),
    /// The release is in the assignment at this generation.
    Assigned(&'a Release, u64),
    /// Its removal is in the assignment at this generation.
    Removal(u64),
    Orphan,
}

impl Origin<'_> {
    /// The generation in the assignment. It is 0 for a waiting release or an orphan.
    pub fn generation(self) -> u64 {
        match self {
            Self::Assigned(_, generation) | Self::Removal(generation) => generation,
            Self::Waiting(_) | Self::Orphan => 0,
        }
    }
}

impl ReleaseSummary<'_> {
    /// Whether the release has failed or is blocked, at the hub or at the site.
    pub fn has_failed(&self) -> bool {
        matches!(self.state, ReleaseState::Failed | ReleaseState::Blocked)
    }

    /// Whether someone at the site has put a hold on the release.
    pub fn is_held(&self) -> bool {
        self.report.is_some_and(|report| report.held)
    }

    /// The window that the site says this very change waits for.
    pub fn awaited_window(&self) -> Option<&AwaitedWindow> {
        let report = self.report?;
        let is_current = report.generation == self.origin.generation();
        report.window.as_ref().filter(|_| is_current)
    }

    /// How far the images have come that the site says this very change waits for.
    pub fn awaited_images(&self) -> Option<ImageProgress> {
        let report = self.report?;
        let is_current = report.generation == self.origin.generation();
        report.images.filter(|_| is_current)
    }

    /// Whether the state only shows what a `DryRun` profile would do.
    pub(super) fn is_preview(&self) -> bool {
        match self.origin {
            // A stored plan marks a preview in no other way.
            Origin::Waiting(waiting) => waiting.reason.starts_with(DRY_RUN_REASON),
            _ => false,
        }
    }

    /// What the release contributes to its cluster's health. That goes by its state too: a cluster
    /// whose old version runs well while the new one fails is not healthy.
    pub(super) fn health_for_cluster(&self) -> Health {
        if self.is_preview() {
            let is_installed = self.report.is_some_and(|report| report.installed.is_some());
            return if is_installed {
                self.health
            } else {
                Health::Healthy
            };
        }
        match self.state {
            // No profile asks for an orphan, so the site is free to remove it.
            ReleaseState::Orphaned if self.health == Health::Missing && !self.is_held() => {
                Health::Healthy
            }
            ReleaseState::Applied | ReleaseState::Orphaned => self.health,
            ReleaseState::Failed | ReleaseState::Blocked => Health::Degraded,
            _ if self.awaited_window().is_some() => self.health,
            ReleaseState::Pending
            | ReleaseState::Applying
            | ReleaseState::Removing
            | ReleaseState::Removed => self.health.max(Health::Progressing),
        }
    }
}
