//! Turns each claim into the releases that are assigned, and those that wait with a reason.
//!
//! A release can be in both lists: while its new version waits, its old version stays assigned.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{
    ChartRequest, MAX_RELEASES_PER_CLUSTER, MAX_VALUES_BYTES_PER_CLUSTER, Plan, ProfileName,
    ProfilePlacement, Release, ReleaseContent, ReleaseKey, RevisionContent, WaitingRelease,
};

use super::claim::{Claim, ClaimMode, FreezeReason};
use super::obstacle::{FrozenChange, Obstacle};
use super::owners::Owners;
use super::wanted::{WantedReleases, cluster_requests};
use crate::catalog::Catalog;
use crate::expand::{ExpandedContent, ExpandedEntry};

/// The parts of a plan that follow from the claims alone.
#[derive(Default)]
pub(super) struct PlanParts {
    pub releases: Vec<Release>,
    pub waiting: Vec<WaitingRelease>,
    pub placements: BTreeMap<ProfileName, ProfilePlacement>,
    pub requests: BTreeSet<(ProfileName, ChartRequest)>,
}

/// Builds [`PlanParts`], one claim at a time.
pub(super) struct PlanBuilder<'a> {
    previous: &'a Plan,
    owners: &'a Owners,
    catalog: &'a Catalog,
    /// The releases of `previous` that some profile still claims.
    assigned: BTreeMap<&'a ReleaseKey, &'a Release>,
    /// The generation of every release that changes.
    generation: u64,
    usage: ClusterUsage,
    parts: PlanParts,
}

/// How much of a cluster's limits is used. It starts with everything that stays assigned, so that a
/// new release never pushes out a running one.
struct ClusterUsage {
    release_count: usize,
    bytes: usize,
}

impl ClusterUsage {
    /// Counts `release` in place of its `assigned` version, unless that would pass a limit.
    fn replace(&mut self, assigned: Option<&Release>, release: &Release) -> Result<(), Obstacle> {
        let release_count = self.release_count + usize::from(assigned.is_none());
        if release_count > MAX_RELEASES_PER_CLUSTER {
            return Err(Obstacle::TooManyReleases);
        }
        let bytes =
            self.bytes - assigned.map_or(0, Release::payload_bytes) + release.payload_bytes();
        if bytes > MAX_VALUES_BYTES_PER_CLUSTER {
            return Err(Obstacle::ValuesTooLarge);
        }
        *self = Self {
            release_count,
            bytes,
        };
        Ok(())
    }
}

/// How a waiting release is shown.
struct ReleaseLabel<'a> {
    key: &'a ReleaseKey,
    chart: &'a str,
    version: &'a str,
}

impl<'a> From<&'a ExpandedEntry> for ReleaseLabel<'a> {
    fn from(entry: &'a ExpandedEntry) -> Self {
        Self {
            key: &entry.key,
            chart: &entry.chart,
            version: &entry.version,
        }
    }
}

impl<'a> From<&'a Release> for ReleaseLabel<'a> {
    fn from(release: &'a Release) -> Self {
        Self {
            key: &release.key,
            chart: &release.content.encoded_chart().name,
            version: &release.content.encoded_chart().version,
        }
    }
}

impl<'a> PlanBuilder<'a> {
    /// `generation` is given to every release that differs from its version in `previous`.
    pub fn new(
        previous: &'a Plan,
        owners: &'a Owners,
        catalog: &'a Catalog,
        generation: u64,
    ) -> Self {
        let assigned: BTreeMap<_, _> = previous
            .assignment
            .releases
            .iter()
            .filter(|release| owners.is_claimed(&release.key))
            .map(|release| (&release.key, release))
            .collect();
        let usage = ClusterUsage {
            release_count: assigned.len(),
            bytes: assigned
                .values()
                .map(|release| release.payload_bytes())
                .sum(),
        };
        Self {
            previous,
            owners,
            catalog,
            assigned,
            generation,
            usage,
            parts: PlanParts::default(),
        }
    }

    /// Adds one profile. Its prerequisites must have been added before it.
    pub fn add(&mut self, claim: &Claim) {
        let mut placement = claim.placement.clone();
        match (&claim.mode, claim.content) {
            (ClaimMode::Syncing | ClaimMode::AwaitingFirstRevision, Some(content)) => {
                self.add_syncing(claim, content, &mut placement);
            }
            (ClaimMode::Frozen(reason), Some(content)) => {
                self.add_frozen(claim, content, *reason, &mut placement);
            }
            _ => self.add_unchanged(claim),
        }
        self.parts
            .placements
            .insert(claim.profile.clone(), placement);
    }

    pub fn finish(self) -> PlanParts {
        self.parts
    }

    /// Assigns each entry of the claim that nothing stands in the way of.
    fn add_syncing(
        &mut self,
        claim: &Claim,
        content: &RevisionContent,
        placement: &mut ProfilePlacement,
    ) {
        let spec = &content.profile.spec;
        let waiting_before = self.parts.waiting.len();
        let prerequisite = self.unmet_prerequisite(claim);
        // The first chart that has to wait holds back the charts after it.
        let mut earlier_release = None;

        let wanted_releases = self.wanted_releases(claim, content);
        for (entry, wanted) in claim.expansion.entries.iter().zip(wanted_releases) {
            let is_owner = self.owners.owns_release(&claim.profile, &entry.key);
            let object_conflict = self.object_conflict(claim, entry);
            placement.has_conflict |= !is_owner || object_conflict.is_some();

            let held_back_by = if entry.key.is_resources() {
                prerequisite.as_ref()
            } else {
                prerequisite.as_ref().or(earlier_release.as_ref())
            };
            let outcome = self.check_due(claim, &entry.key).and(wanted);
            let outcome = outcome.and_then(|release| match &object_conflict {
                Some(conflict) if !spec.continue_on_conflict => Err(conflict.clone()),
                _ => self.admit(release, held_back_by),
            });

            match outcome {
                Ok(release) => {
                    if let Ok(expanded) = &entry.release
                        && let ExpandedContent::Objects { empty_sources, .. } = &expanded.content
                    {
                        placement.empty_sources.clone_from(empty_sources);
                    }
                    self.assign(release);
                    // The release goes ahead without the contested objects, and says so.
                    if let Some(conflict) = &object_conflict {
                        self.add_waiting(claim, entry.into(), conflict);
                    }
                }
                Err(obstacle) => {
                    self.keep_assigned_version(claim, &entry.key);
                    self.add_waiting(claim, entry.into(), &obstacle);
                    let continues = if is_owner {
                        spec.continue_on_error
                    } else {
                        spec.continue_on_conflict
                    };
                    if !continues && earlier_release.is_none() {
                        earlier_release = Some(Obstacle::EarlierRelease(entry.key.clone()));
                    }
                }
            }
        }
        self.keep_unlisted(claim);

        let nothing_waits = self.parts.waiting.len() == waiting_before;
        placement.fully_assigned = nothing_waits && claim.is_syncing() && prerequisite.is_none();
    }

    /// Keeps the releases that the claim has and does not list. If one of its entries has no name,
    /// that entry may mean any of them, so each shows the entry's error.
    fn keep_unlisted(&mut self, claim: &Claim) {
        let unlisted: Vec<&Release> = claim
            .kept_releases(self.previous)
            .filter(|release| self.owners.owns_release(&claim.profile, &release.key))
            .collect();
        for release in &unlisted {
            self.keep_assigned_version(claim, &release.key);
        }

        let Some(error) = &claim.expansion.unnamed_entry_error else {
            return;
        };
        let obstacle = Obstacle::Expansion(error.clone());
        for &release in &unlisted {
            self.add_waiting(claim, release.into(), &obstacle);
        }
        // The error needs a row to be shown in.
        if unlisted.is_empty()
            && let Ok(key) = ReleaseKey::parse("unknown", "unknown")
        {
            let placeholder = ReleaseLabel {
                key: &key,
                chart: "",
                version: "",
            };
            self.add_waiting(claim, placeholder, &obstacle);
        }
    }

    /// Keeps what the profile has, and lists each change that it would make as a waiting release.
    fn add_frozen(
        &mut self,
        claim: &Claim,
        content: &RevisionContent,
        reason: FreezeReason,
        placement: &mut ProfilePlacement,
    ) {
        let previous = self.previous;
        let waiting_before = self.parts.waiting.len();

        let wanted_releases = self.wanted_releases(claim, content);
        for (entry, wanted) in claim.expansion.entries.iter().zip(wanted_releases) {
            let change = match (wanted, previous.assignment.release(&entry.key)) {
                (Err(obstacle), _) => FrozenChange::Wait(Box::new(obstacle)),
                (Ok(_), None) => FrozenChange::Install,
                (Ok(wanted), Some(assigned)) if wanted == *assigned => continue,
                (Ok(_), Some(assigned)) if assigned.profile != claim.profile => {
                    FrozenChange::Compete(assigned.profile.clone())
                }
                (Ok(_), Some(_)) => FrozenChange::Upgrade,
            };
            self.add_waiting(claim, entry.into(), &Obstacle::Frozen(reason, change));
        }

        let last_placement = previous.placements.get(&claim.profile);
        for release in claim.assigned_releases(previous) {
            let is_withheld =
                last_placement.is_some_and(|last| last.withheld_message(&release.key).is_some());
            if !is_withheld && !claim.expansion.lists(&release.key) {
                let obstacle = Obstacle::Frozen(reason, FrozenChange::Uninstall);
                self.add_waiting(claim, release.into(), &obstacle);
            }
            self.keep_assigned_version(claim, &release.key);
        }

        if self.parts.waiting.len() > waiting_before {
            placement.behind_reason = reason.to_string();
        }
        // A pin may last for months, so its releases show how they run and not what they miss.
        if reason == FreezeReason::Pinned {
            self.parts.waiting.truncate(waiting_before);
        }
    }

    /// Keeps what a withdrawn profile has, or a `OneTime` profile that is done.
    fn add_unchanged(&mut self, claim: &Claim) {
        for release in claim.assigned_releases(self.previous) {
            if !self.owners.owns_release(&claim.profile, &release.key) {
                continue;
            }
            self.keep_assigned_version(claim, &release.key);
            if let ClaimMode::Withdrawn(reason) = &claim.mode {
                self.add_waiting(claim, release.into(), &Obstacle::Withdrawn(reason.clone()));
            }
        }
    }

    /// Makes the release that each entry asks for, and notes the charts that the hub must fetch.
    fn wanted_releases(
        &mut self,
        claim: &Claim,
        content: &RevisionContent,
    ) -> Vec<Result<Release, Obstacle>> {
        for request in cluster_requests(claim, content) {
            self.parts
                .requests
                .insert((claim.profile.clone(), request.clone()));
        }
        let wanted = WantedReleases {
            claim,
            content,
            catalog: self.catalog,
            owners: self.owners,
            assigned: &self.assigned,
            prerequisites: self.all_prerequisites(claim),
        };
        wanted.build()
    }

    /// The names of the claim's prerequisites. Indirect ones count too, since a profile in between
    /// may have no release for the agent to wait for.
    fn all_prerequisites(&self, claim: &Claim) -> Vec<String> {
        let mut found = BTreeSet::new();
        let mut stack: Vec<&ProfileName> = claim.placement.prerequisites.iter().collect();
        while let Some(name) = stack.pop() {
            if found.insert(name.to_string())
                && let Some(placement) = self.parts.placements.get(name)
            {
                stack.extend(&placement.prerequisites);
            }
        }
        found.into_iter().collect()
    }

    /// The first prerequisite that is not completely assigned. It holds back all of the profile.
    fn unmet_prerequisite(&self, claim: &Claim) -> Option<Obstacle> {
        let obstacle_from = |name: &ProfileName| match self.parts.placements.get(name) {
            Some(placement) if placement.matched && placement.fully_assigned => None,
            Some(placement) if placement.matched => Some(Obstacle::Prerequisite(name.clone())),
            _ => Some(Obstacle::MissingPrerequisite(name.clone())),
        };
        claim.placement.prerequisites.iter().find_map(obstacle_from)
    }

    /// Checks that the profile has won the release, and that its rollout has come to the cluster.
    fn check_due(&self, claim: &Claim, key: &ReleaseKey) -> Result<(), Obstacle> {
        if let Some(owner) = self.owners.of_release(key)
            && owner.profile != claim.profile
        {
            return Err(Obstacle::ReleaseTaken {
                key: key.clone(),
                owner: owner.clone(),
            });
        }
        match claim.rollout_wait_of(key) {
            Some(wait) => Err(Obstacle::Rollout(wait.clone())),
            None => Ok(()),
        }
    }

    /// The first of the entry's plain objects that another profile has won.
    fn object_conflict(&self, claim: &Claim, entry: &ExpandedEntry) -> Option<Obstacle> {
        let expanded = entry.release.as_ref().ok()?;
        expanded.object_ids().find_map(|id| {
            let owner = self.owners.rival_for_object(&claim.profile, id)?;
            Some(Obstacle::ObjectTaken {
                id: id.clone(),
                owner: owner.clone(),
            })
        })
    }

    /// Lets `release` through if it fits within the cluster's limits. `held_back_by` stops only a
    /// release that would change.
    fn admit(
        &mut self,
        release: Release,
        held_back_by: Option<&Obstacle>,
    ) -> Result<Release, Obstacle> {
        let assigned = self.assigned.get(&release.key).copied();
        if let Some(obstacle) = held_back_by
            && assigned != Some(&release)
        {
            return Err(obstacle.clone());
        }
        self.usage.replace(assigned, &release)?;
        Ok(release)
    }

    /// Assigns the version that the cluster already has, if the claim owns the release. Plain
    /// objects that another profile has won are left out.
    fn keep_assigned_version(&mut self, claim: &Claim, key: &ReleaseKey) {
        let Some(&assigned) = self.assigned.get(key) else {
            return;
        };
        if !self.owners.owns_release(&claim.profile, key) {
            return;
        }

        let mut kept = assigned.clone();
        if let ReleaseContent::Objects(objects) = &mut kept.content {
            *objects = self.owners.uncontested(&claim.profile, objects);
        }
        if kept.profile != claim.profile {
            kept.profile = claim.profile.clone();
            // The prerequisites were those of the last owner, and could lead back to this profile.
            kept.options.after.clear();
        }
        self.assign(kept);
    }

    /// Adds a release to the assignment, with a new generation if it has changed.
    fn assign(&mut self, mut release: Release) {
        if self.assigned.get(&release.key).copied() != Some(&release) {
            release.generation = self.generation;
        }
        self.parts.releases.push(release);
    }

    fn add_waiting(&mut self, claim: &Claim, label: ReleaseLabel<'_>, obstacle: &Obstacle) {
        self.parts.waiting.push(WaitingRelease {
            key: label.key.clone(),
            profile: claim.profile.clone(),
            chart: label.chart.to_owned(),
            version: label.version.to_owned(),
            state: obstacle.state(),
            reason: obstacle.to_string(),
            is_owner: self.owners.owns_release(&claim.profile, label.key),
        });
    }
}
