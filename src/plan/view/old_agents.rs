//! Keeps to the windows on behalf of an agent that is too old to do so.
//!
//! An assignment is one document, so the hub holds all of it back while any change in it must wait.

use towline_model::{ChangeKind, ChangeTiming, ProfileName, ReleaseKey, WindowWait};

use super::snapshot::ClusterSnapshot;

/// A change that the site lacks, and that has to keep to the windows.
pub struct GovernedChange<'a> {
    pub key: &'a ReleaseKey,
    profile: &'a ProfileName,
    pub kind: ChangeKind,
}

impl<'a> ClusterSnapshot<'a> {
    /// Returns why the hub must not deliver the cluster's assignment now, if it must not.
    pub fn wait_at_hub(&self) -> Option<WindowWait> {
        let now = self.hub_enforces_windows_at?;
        let rules = &self.plan.assignment.windows;
        let mut changes = self.governed_changes().into_iter();
        let mut wait = changes.find_map(|change| rules.wait(change.profile, change.kind, now))?;
        wait.message += "; the agent is too old to keep to windows, so the hub holds back all of \
                         its assignment until then";
        Some(wait)
    }

    /// Lists the changes since the site's own assignment, other than rollbacks and overrides.
    pub fn governed_changes(&self) -> Vec<GovernedChange<'a>> {
        let assignment = &self.plan.assignment;
        let rules = &assignment.windows;
        let is_governed = |profile: &ProfileName, timing: &ChangeTiming, generation: &u64| {
            *generation > self.reported_counter
                && rules.govern(profile)
                && !timing.is_rollback
                && !rules.are_overridden(profile, timing)
        };

        let mut changes = Vec::new();
        let mut generations = self.generations.iter();
        for (release, generation) in assignment.releases.iter().zip(&mut generations) {
            if is_governed(&release.profile, &release.options.timing, generation) {
                let report = self.reported.get(&release.key);
                // A site that has never reported may still have imported bundles.
                let has_reported = self.connected || self.seconds_since_seen.is_some();
                let is_known_absent = report.is_none() && has_reported;
                let kind = if is_known_absent {
                    ChangeKind::FirstInstall
                } else {
                    ChangeKind::UpgradeOrRemoval
                };
                let (key, profile) = (&release.key, &release.profile);
                changes.push(GovernedChange { key, profile, kind });
            }
        }
        for (removal, generation) in assignment.removals.iter().zip(generations) {
            if is_governed(&removal.profile, &removal.options.timing, generation) {
                changes.push(GovernedChange {
                    key: &removal.key,
                    profile: &removal.profile,
                    kind: ChangeKind::UpgradeOrRemoval,
                });
            }
        }
        changes
    }
}
