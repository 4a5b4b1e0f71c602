//! Puts an operator's remedy into a cluster's assignment.
//!
//! A remedy is no input of planning. It is written into the stored plan, and the planner carries it
//! along for as long as its release or removal stays unchanged.

use std::sync::Arc;

use towline_link::trust::random_id;
use towline_model::{AssignedRemedy, Stamp};
use towline_plan::incremental::Shape;

use super::change::Change;
use crate::error::Result;
use crate::store::{ClusterPlan, ClusterRow};

impl Change {
    /// Adds `order` to what the cluster's agent may do about a release. The release gets a new
    /// generation, which starts another attempt and makes the earlier reports out of date.
    pub async fn give_remedy(&mut self, row: &ClusterRow, order: &AssignedRemedy) -> Result<()> {
        let mut shape = Shape::clone(&*self.tx.shape(&row.plan.shared).await?);
        let plan = Arc::make_mut(&mut shape.plan);
        let status = row.statuses.get(&order.key);
        let counter = row.plan.stamp.counter + 1;
        let mut generations = row.plan.generations.clone();
        let mut is_spent = false;
        for (key, generation) in plan.assignment.keys().zip(&mut generations) {
            if *key == order.key {
                is_spent = status.is_some_and(|status| {
                    status.generation == *generation && status.history.was_applied
                });
                *generation = counter;
            }
        }

        // The new generation would put in force again what the release was once applied with.
        if is_spent {
            let remedies = &mut plan.assignment.remedies;
            remedies.retain(|assigned| assigned.key != order.key);
        }
        plan.assignment.add_remedy(order)?;

        let shape = self.reconciler.store.new_shape(shape)?;
        self.tx.save_shapes(&[&shape]).await?;
        let cluster_plan = ClusterPlan {
            shared: shape.shared,
            stamp: Stamp {
                counter,
                id: random_id(),
            },
            generations,
            ..ClusterPlan::clone(&row.plan)
        };
        self.tx.save_cluster_plan(row, cluster_plan);
        Ok(())
    }
}
