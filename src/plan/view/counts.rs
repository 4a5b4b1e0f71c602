//! Sums up how one profile is doing over the fleet.

use towline_model::{Health, ProfileName, ProfilePlacement, ReleaseState};

use super::summary::{ClusterSummary, ReleaseSummary};

/// Numbers of clusters, for one profile. A cluster can count in several of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProfileCounts {
    /// The clusters to which the profile applies.
    pub matched: u32,
    /// Those that have applied everything that the profile now says.
    pub applied: u32,
    /// Those that have applied it, are connected, and report every release as healthy.
    pub healthy: u32,
    /// Those on which a release has failed or is blocked.
    pub failed: u32,
    /// Those that have not failed, but on which an applied release is degraded or missing.
    pub degraded: u32,
    /// Those that are not connected.
    pub unreachable: u32,
    /// Those on which the profile is pinned. They count as applied and healthy by what they run.
    pub pinned: u32,
    /// Those that their pin keeps from what the profile now says.
    pub behind: u32,
}

impl ProfileCounts {
    /// Counts one cluster to which `profile` applies.
    pub fn add(
        &mut self,
        profile: &ProfileName,
        placement: &ProfilePlacement,
        cluster: &ClusterSummary,
    ) {
        let of_profile = cluster.releases_of(profile);
        let releases = || of_profile.clone();
        // A pin also keeps a release whose change was waiting for its window.
        let is_kept =
            |release: &ReleaseSummary| placement.is_pinned && release.awaited_window().is_some();
        let is_applied = (placement.is_pinned || placement.behind_reason.is_empty())
            && releases().all(|release| release.state == ReleaseState::Applied || is_kept(release));
        let runs_well = |release: &ReleaseSummary| release.health == Health::Healthy;
        let is_healthy = is_applied && cluster.connected && releases().all(runs_well);
        let has_failed = releases().any(ReleaseSummary::has_failed);
        let is_degraded = !has_failed && releases().any(is_applied_but_degraded);

        self.matched += 1;
        self.applied += u32::from(is_applied);
        self.healthy += u32::from(is_healthy);
        self.failed += u32::from(has_failed);
        self.degraded += u32::from(is_degraded);
        self.unreachable += u32::from(!cluster.connected);
        self.pinned += u32::from(placement.is_pinned);
        self.behind += u32::from(cluster.is_behind_by_pin(profile, placement));
    }
}

fn is_applied_but_degraded(release: &ReleaseSummary) -> bool {
    release.state == ReleaseState::Applied
        && matches!(release.health, Health::Degraded | Health::Missing)
}
