//! Stores new plans in a [`Change`]: their shapes, their parts, and each cluster's own row.

use std::sync::Arc;

use towline_link::trust::random_id;
use towline_model::Stamp;

use super::change::Change;
use super::planning::Planned;
use crate::error::Result;
use crate::store::{ClusterPlan, ClusterRow};

impl Change {
    /// Records the losses with the guard, and stores the plans that have changed. Returns whether
    /// any cluster needs other charts than before.
    pub(super) async fn save_plans(
        &mut self,
        mut plans: Vec<(Arc<ClusterRow>, Planned)>,
    ) -> Result<bool> {
        for (row, planned) in &plans {
            self.guard
                .record(&row.cluster.name, &planned.outcome.losses);
            self.moves.add(&planned.outcome.unstaged_moves);
        }
        plans.retain(|(row, planned)| !is_unchanged(&row.plan, planned));

        let mut new_shapes = Vec::new();
        let mut new_parts = Vec::new();
        for (row, planned) in &plans {
            if planned.shape.shared.digest != row.plan.shared.digest {
                new_shapes.push(&*planned.shape);
            }
            let parts = planned.particulars.parts.iter();
            new_parts.extend(parts.filter(|part| !row.plan.particulars.parts.contains(part)));
        }
        self.tx.save_shapes(&new_shapes).await?;
        self.planning.save_parts(&mut self.tx, new_parts).await?;

        let mut unplanned: Vec<_> = plans.iter().map(|(row, _)| row).collect();
        unplanned.retain(|row| row.plan.stamp.counter == 0);
        let names: Vec<_> = unplanned.iter().map(|row| &row.cluster.name).collect();
        let earlier_counters = self.tx.highest_counters(&names).await?;

        let mut needs_other_charts = false;
        for (row, planned) in plans {
            needs_other_charts |=
                planned.shape.shared.outline.requests != row.plan.shared.outline.requests;
            // A name that was deleted and is used again counts on from where it was.
            let earlier_counter = earlier_counters.get(row.cluster.name.as_str());
            let next_counter = earlier_counter.unwrap_or(&row.plan.stamp.counter) + 1;
            self.tx
                .save_cluster_plan(&row, with_numbers(planned, &row.plan, next_counter));
        }
        Ok(needs_other_charts)
    }
}

fn is_unchanged(stored: &ClusterPlan, planned: &Planned) -> bool {
    planned.shape.shared.digest == stored.shared.digest
        && planned.particulars == stored.particulars
        && !planned.outcome.changes.needs_new_stamp
        && stored.is_outdated != planned.outcome.is_settled
}

/// Gives a plan one cluster's own numbers. What has changed gets `next_counter`, and the rest keeps
/// the numbers of `previous`.
fn with_numbers(planned: Planned, previous: &ClusterPlan, next_counter: u64) -> ClusterPlan {
    let changes = &planned.outcome.changes;
    let stamp = if changes.needs_new_stamp {
        Stamp {
            counter: next_counter,
            id: random_id(),
        }
    } else {
        previous.stamp.clone()
    };
    let rules_generation = if changes.has_new_rules {
        next_counter
    } else {
        previous.rules_generation
    };
    ClusterPlan {
        shared: planned.shape.shared.clone(),
        particulars: planned.particulars,
        stamp,
        generations: changes.generations(&previous.generations, next_counter),
        rules_generation,
        is_outdated: !planned.outcome.is_settled,
    }
}
