//! Compares two plans of one cluster, to show what a change would do in a dry run.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{Digest, Plan, ProfileName, Release, ReleaseKey};

/// What a change does to one release. The hub shows the variant's name, in lowercase.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeEffect {
    /// The release was not assigned before.
    Gain,
    /// The release was assigned before, and now differs.
    Change,
    /// The release is uninstalled.
    Lose,
    /// The release goes on running, but no profile has it any more.
    Leave,
}

/// How one release differs between two plans.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanDifference {
    pub key: ReleaseKey,
    pub profile: ProfileName,
    pub effect: ChangeEffect,
    /// The name and version of the chart that was assigned. Empty if none was.
    pub old_chart: String,
    /// The name and version of the chart that is wanted. Empty if none is.
    pub new_chart: String,
    /// Why the release cannot be assigned. Empty if it can.
    pub obstacle: String,
    /// The ids of the plain objects that would be deleted.
    pub removed_objects: Vec<String>,
}

/// Just enough of a plan to compare it, so that the outlines of a whole fleet fit in memory.
pub struct PlanOutline {
    /// Two profiles may list one release, so the profile is part of the key.
    releases: BTreeMap<(ReleaseKey, ProfileName), ReleaseOutline>,
}

/// What one profile has or wants of one release.
#[derive(Default, PartialEq, Eq)]
struct ReleaseOutline {
    /// The chart's name and version. If a change waits, these are the ones that it wants.
    chart: String,
    /// A digest of the assigned release, without its generation. `None` if it only waits.
    assigned: Option<Digest>,
    /// Why a change of the release waits. `None` if none does.
    obstacle: Option<String>,
    /// The ids of the plain objects that are assigned.
    objects: Vec<String>,
}

impl ReleaseOutline {
    fn of_assigned(release: &Release) -> Self {
        let mut without_generation = release.clone();
        without_generation.generation = 0;
        without_generation.options.timing = Default::default();
        let json = serde_json::json!(without_generation).to_string();
        Self {
            chart: format!(
                "{} {}",
                release.content.encoded_chart().name,
                release.content.encoded_chart().version
            ),
            assigned: Some(Digest::of(json.as_bytes())),
            obstacle: None,
            objects: release.content.object_ids().cloned().collect(),
        }
    }

    fn is_assigned(&self) -> bool {
        self.assigned.is_some()
    }

    /// Those of the release's objects that are not among the `remaining` ones.
    fn objects_not_in(&self, remaining: &BTreeSet<&String>) -> Vec<String> {
        let removed = self.objects.iter().filter(|id| !remaining.contains(id));
        removed.cloned().collect()
    }
}

impl PlanOutline {
    /// Outlines the assigned and the waiting releases of `plan`.
    pub fn of(plan: &Plan) -> Self {
        let mut releases = BTreeMap::new();
        for release in &plan.assignment.releases {
            let id = (release.key.clone(), release.profile.clone());
            releases.insert(id, ReleaseOutline::of_assigned(release));
        }
        for waiting in &plan.waiting {
            let id = (waiting.key.clone(), waiting.profile.clone());
            let outline = releases.entry(id).or_default();
            outline.chart = format!("{} {}", waiting.chart, waiting.version);
            outline.obstacle = Some(waiting.reason.clone());
        }
        Self { releases }
    }

    /// Lists what changes from this outline to `new`, which must be the outline of `new_plan`.
    pub fn differences(&self, new: &Self, new_plan: &Plan) -> Vec<PlanDifference> {
        let remaining_objects: BTreeSet<&String> = new
            .releases
            .values()
            .flat_map(|outline| &outline.objects)
            .chain(&new_plan.assignment.reserved_objects)
            .collect();

        let mut differences = self.gained_or_changed(new, &remaining_objects);
        differences.extend(self.lost_or_left(new_plan, &remaining_objects));
        differences
    }

    fn gained_or_changed(
        &self,
        new: &Self,
        remaining_objects: &BTreeSet<&String>,
    ) -> Vec<PlanDifference> {
        let assigned_by_key: BTreeMap<&ReleaseKey, &ReleaseOutline> = self
            .releases
            .iter()
            .filter(|(_, outline)| outline.is_assigned())
            .map(|((key, _), outline)| (key, outline))
            .collect();

        let mut differences = Vec::new();
        for (id, after) in &new.releases {
            let (key, profile) = id;
            let before = match self.releases.get(id) {
                Some(before) if before == after => continue,
                Some(before) => before.is_assigned().then_some(before),
                // A release that passes from another profile to this one changes, and is no gain.
                None if after.is_assigned() => assigned_by_key.get(key).copied(),
                None => None,
            };

            let mut difference = PlanDifference {
                key: key.clone(),
                profile: profile.clone(),
                effect: ChangeEffect::Gain,
                old_chart: String::new(),
                new_chart: after.chart.clone(),
                obstacle: after.obstacle.clone().unwrap_or_default(),
                removed_objects: Vec::new(),
            };
            if let Some(before) = before {
                difference.effect = ChangeEffect::Change;
                difference.old_chart = before.chart.clone();
                difference.removed_objects = before.objects_not_in(remaining_objects);
            }
            differences.push(difference);
        }
        differences
    }

    fn lost_or_left(
        &self,
        new_plan: &Plan,
        remaining_objects: &BTreeSet<&String>,
    ) -> Vec<PlanDifference> {
        let assignment = &new_plan.assignment;
        let mut differences = Vec::new();
        for ((key, profile), before) in &self.releases {
            if !before.is_assigned() || assignment.release(key).is_some() {
                continue;
            }
            let has_removal = assignment.keys().any(|listed| listed == key);
            let is_left_running = !has_removal && !new_plan.placements.contains_key(profile);
            let (effect, removed_objects) = if is_left_running {
                (ChangeEffect::Leave, Vec::new())
            } else {
                (ChangeEffect::Lose, before.objects_not_in(remaining_objects))
            };

            differences.push(PlanDifference {
                key: key.clone(),
                profile: profile.clone(),
                effect,
                old_chart: before.chart.clone(),
                new_chart: String::new(),
                obstacle: String::new(),
                removed_objects,
            });
        }
        differences
    }
}
