//! Checks that no rollout passes a batch limit or a gate, and that no stage starts early.
//!
//! Sites are named by their index in the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use towline_model::{ClusterProgress, Plan, ProfileName, RolloutProgress};

use super::events::RevisionId;
use crate::tests::fleet::Fleet;
use crate::{MemberCondition, ProfileState, RolloutMember};

/// Keeps its own record of each rollout.
#[derive(Default)]
pub struct StageChecker {
    records: BTreeMap<RevisionId, RolloutRecord>,
}

/// What has been seen of one revision's rollout.
#[derive(Default)]
struct RolloutRecord {
    /// The sites that were upgraded to the revision, and have been neither healthy nor failed.
    in_flight: BTreeSet<usize>,
    /// When each site was first healthy on the revision.
    healthy_since: BTreeMap<usize, i64>,
    failed: BTreeSet<usize>,
    /// The sites that joined, left, were relabelled or were away at any time since the rollout
    /// began. A later stage need not have waited for those.
    excused: BTreeSet<usize>,
    has_approval: bool,
}

/// One rollout, just after an event.
struct RolloutSnapshot<'a> {
    fleet: &'a Fleet,
    plans_before: &'a [Arc<Plan>],
    state: &'a ProfileState,
    progress: &'a RolloutProgress,
    /// Each site as a member, or `None` where the profile does not apply.
    members: Vec<Option<RolloutMember>>,
    /// Whether the event started the rollout.
    is_new: bool,
}

impl StageChecker {
    /// Forgets a deleted profile, whose revision numbers may be used again.
    pub fn forget(&mut self, deleted: &ProfileName) {
        self.records.retain(|(name, _), _| name != deleted);
    }

    pub fn note_approval(&mut self, revision: &RevisionId) {
        if let Some(record) = self.records.get_mut(revision) {
            record.has_approval = true;
        }
    }

    /// Checks every site that the last event upgraded, and returns how many there were.
    pub fn check(
        &mut self,
        fleet: &Fleet,
        plans_before: &[Arc<Plan>],
        relabelled_site: Option<usize>,
    ) -> u64 {
        let mut starts = 0;
        for (name, state) in &fleet.profiles {
            let Some(progress) = &state.history.progress else {
                continue;
            };
            let revision = (name.clone(), state.history.target);
            let rollout = RolloutSnapshot {
                fleet,
                plans_before,
                state,
                progress,
                members: fleet
                    .sites
                    .iter()
                    .map(|site| site.as_member(state, fleet.clock.now))
                    .collect(),
                is_new: !self.records.contains_key(&revision),
            };

            let record = self.records.entry(revision).or_default();
            if let Some(site) = relabelled_site {
                record.excused.insert(site);
            }
            for site in 0..fleet.sites.len() {
                record.observe(&rollout, site);
            }
            for site in 0..fleet.sites.len() {
                if rollout.has_just_upgraded(site) && !rollout.is_or_was_paused(site) {
                    record.check_start(&rollout, site);
                    starts += 1;
                }
            }
        }
        starts
    }
}

impl RolloutRecord {
    fn observe(&mut self, rollout: &RolloutSnapshot, index: usize) {
        let site = &rollout.fleet.sites[index];
        let member = rollout.members[index].as_ref();
        let condition = member.map(|member| &member.condition);
        let has_joined_late = rollout.revision_before(index).is_none() && !rollout.is_new;
        let is_away = member.is_none_or(|member| !member.takes_turn());
        if is_away || has_joined_late {
            self.excused.insert(index);
        }

        let has_target = rollout.has_target(index);
        if has_target && condition == Some(&MemberCondition::Healthy) {
            let now = rollout.fleet.clock.now;
            self.healthy_since.entry(index).or_insert(now);
        }
        if let Some(ClusterProgress::Failed(_)) = rollout.progress.clusters.get(&site.cluster.name)
        {
            self.failed.insert(index);
        }

        let has_settled = self.healthy_since.contains_key(&index) || self.failed.contains(&index);
        if has_settled || !has_target {
            self.in_flight.remove(&index);
        } else if rollout.has_just_upgraded(index) {
            self.in_flight.insert(index);
        }
    }

    /// Checks that the rollout was allowed to upgrade `site`.
    fn check_start(&self, rollout: &RolloutSnapshot, site: usize) {
        let stages = &rollout.state.policy.stages;
        let stage_index = rollout.stage_of(site);
        let stage = &stages[stage_index];

        let members = rollout.members_of(stage_index);
        if let Some(max_update) = stage.max_update
            && let Some(limit) = max_update.batch_size(members.len())
        {
            let in_flight = self.in_flight.intersection(&members).count();
            assert!(in_flight <= limit, "a batch limit was passed");
        }

        assert!(!rollout.state.history.paused, "a pause was ignored");
        assert!(!stage.is_manual || self.has_approval, "a gate was passed");

        let now = rollout.fleet.clock.now;
        for (earlier_index, earlier) in stages[..stage_index].iter().enumerate() {
            for member in rollout.members_of(earlier_index) {
                if self.excused.contains(&member) || self.failed.contains(&member) {
                    continue;
                }
                let healthy_since = self.healthy_since.get(&member);
                let has_soaked = healthy_since.is_some_and(|t| t + earlier.soak_seconds <= now);
                assert!(has_soaked, "a stage started early");
            }
        }
    }
}

impl RolloutSnapshot<'_> {
    fn profile_name(&self) -> &ProfileName {
        &self.state.profile.name
    }

    fn revision_before(&self, site: usize) -> Option<u64> {
        let plan = self.plans_before.get(site)?;
        plan.placements.get(self.profile_name())?.revision
    }

    fn has_target(&self, site: usize) -> bool {
        self.fleet.sites[site].revision(self.profile_name()) == Some(self.state.history.target)
    }

    /// Whether the event took the site from another revision to the target.
    fn has_just_upgraded(&self, site: usize) -> bool {
        let target = self.state.history.target;
        self.has_target(site) && self.revision_before(site).is_some_and(|old| old != target)
    }

    /// A paused or pinned site may have been started long before the revision reached its plan.
    fn is_or_was_paused(&self, site: usize) -> bool {
        let placement_before = &self.plans_before[site].placements[self.profile_name()];
        self.fleet.sites[site].controls.is_paused
            || placement_before.is_pinned
            || placement_before.behind_reason == "the cluster is paused"
    }

    fn stage_of(&self, site: usize) -> usize {
        let labels = &self.fleet.sites[site].cluster.labels;
        self.state.policy.stage_of(labels)
    }

    /// The sites of one stage to which the profile applies.
    fn members_of(&self, stage_index: usize) -> BTreeSet<usize> {
        (0..self.fleet.sites.len())
            .filter(|&site| self.members[site].is_some() && self.stage_of(site) == stage_index)
            .collect()
    }
}
