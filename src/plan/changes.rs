//! What one plan of a cluster does that another does not, for a dry run.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{Digest, Plan, ProfileName, Release, ReleaseKey};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeEffect {
    Gain,
    Change,
    Lose,
    /// It goes on running, and no profile has it.
    Leave,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanDifference {
    pub key: ReleaseKey,
    pub profile: ProfileName,
    pub effect: ChangeEffect,
    /// These two are a chart's name and version, or empty.
    pub from: String,
    pub to: String,
    /// Why it cannot be assigned; empty if it can.
    pub obstacle: String,
    /// The objects of plain manifests that would be deleted.
    pub removed_objects: Vec<String>,
}

#[derive(PartialEq, Eq)]
struct Line {
    chart: String,
    content: Option<Digest>,
    obstacle: String,
    objects: Vec<String>,
}

/// Enough of a plan to compare it, so that a whole fleet's fit in memory.
pub struct PlanOutline(BTreeMap<(ReleaseKey, ProfileName), Line>);

impl PlanOutline {
    pub fn of(plan: &Plan) -> Self {
        let mut lines = BTreeMap::new();
        for release in &plan.assignment.releases {
            let content = Digest::of(
                serde_json::json!(Release {
                    generation: 0,
                    ..release.clone()
                })
                .to_string()
                .as_bytes(),
            );
            let chart = format!("{} {}", release.chart.name, release.chart.version);
            let objects = release.resources().into_keys().collect();
            lines.insert(
                (release.key.clone(), release.profile.clone()),
                Line {
                    chart,
                    content: Some(content),
                    obstacle: String::new(),
                    objects,
                },
            );
        }
        for waiting in &plan.waiting {
            let id = (waiting.key.clone(), waiting.profile.clone());
            let chart = format!("{} {}", waiting.chart, waiting.version);
            let content = lines.get(&id).and_then(|line: &Line| line.content);
            let objects = lines
                .remove(&id)
                .map(|line| line.objects)
                .unwrap_or_default();
            lines.insert(
                id,
                Line {
                    chart,
                    content,
                    obstacle: waiting.reason.clone(),
                    objects,
                },
            );
        }
        Self(lines)
    }

    /// `new` is the outline of `after`.
    pub fn differences(&self, Self(new): &Self, after: &Plan) -> Vec<PlanDifference> {
        let Self(old) = self;
        let running = BTreeMap::from_iter(
            old.iter()
                .filter(|(_, line)| line.content.is_some())
                .map(|((key, _), line)| (key, line)),
        );
        let assigned = new.values().flat_map(|line| &line.objects);
        let remaining = BTreeSet::from_iter(assigned.chain(&after.assignment.reserved_objects));
        let removed_from = |line: &Line| {
            Vec::from_iter(
                line.objects
                    .iter()
                    .filter(|id| !remaining.contains(id))
                    .cloned(),
            )
        };
        let mut differences = Vec::new();
        for (id @ (key, profile), line) in
            new.iter().filter(|(id, line)| old.get(*id) != Some(line))
        {
            let before = old
                .get(id)
                .or(running.get(key).copied().filter(|_| line.content.is_some()));
            differences.push(PlanDifference {
                key: key.clone(),
                profile: profile.clone(),
                effect: if before.is_some_and(|before| before.content.is_some()) {
                    ChangeEffect::Change
                } else {
                    ChangeEffect::Gain
                },
                from: before
                    .filter(|before| before.content.is_some())
                    .map(|before| before.chart.clone())
                    .unwrap_or_default(),
                to: line.chart.clone(),
                obstacle: line.obstacle.clone(),
                removed_objects: before.map(removed_from).unwrap_or_default(),
            });
        }
        for ((key, profile), line) in old.iter().filter(|((key, _), line)| {
            line.content.is_some() && after.assignment.release(key).is_none()
        }) {
            let is_left = !after.standings.contains_key(profile)
                && after
                    .assignment
                    .removals
                    .iter()
                    .all(|removal| removal.key != *key);
            let effect = if is_left {
                ChangeEffect::Leave
            } else {
                ChangeEffect::Lose
            };
            differences.push(PlanDifference {
                key: key.clone(),
                profile: profile.clone(),
                effect,
                from: line.chart.clone(),
                to: String::new(),
                obstacle: String::new(),
                removed_objects: if is_left {
                    Vec::new()
                } else {
                    removed_from(line)
                },
            });
        }
        differences
    }
}
