//! Collects the facts from which the hub derives the cluster's labels: the version of Kubernetes,
//! and whether each Classifier matches.

use std::time::Duration;

use tokio::time::Instant;
use towline_model::text::one_line;
use towline_model::{Assignment, ClusterFacts, MAX_UNHEALTHY_OBJECT_BYTES};

use crate::release::Site;
use crate::state::AssignmentStore;
use crate::status::StatusTable;

const INTERVAL: Duration = Duration::from_secs(10);
/// With no Classifier to evaluate, only the version of Kubernetes can change.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);
/// Slow Classifiers are evaluated less often: the pause is this many times as long as they took.
const PAUSE_PER_EFFORT: u32 = 20;

/// The task that puts the cluster's facts into the status table.
pub struct FactCollector<'a> {
    pub site: &'a Site,
    pub assignments: &'a AssignmentStore,
    pub statuses: &'a StatusTable,
}

impl FactCollector<'_> {
    /// Runs until it is cancelled.
    pub async fn run(&self) {
        let mut stored = self.assignments.subscribe();
        loop {
            let assignment = stored.borrow_and_update().assignment.clone();
            let started = Instant::now();
            self.statuses.set_facts(self.collect(&assignment).await);

            let interval = if assignment.classifications.is_empty() {
                IDLE_INTERVAL
            } else {
                INTERVAL.max(started.elapsed() * PAUSE_PER_EFFORT)
            };
            let classifiers_changed = stored
                .wait_for(|stored| stored.assignment.classifications != assignment.classifications);
            _ = tokio::time::timeout(interval, classifiers_changed).await;
        }
    }

    /// A fact that cannot be had is left out, and the hub then keeps the last answer.
    async fn collect(&self, assignment: &Assignment) -> ClusterFacts {
        let mut facts = ClusterFacts {
            kubernetes_version: self.site.api.version().await.unwrap_or_default(),
            ..ClusterFacts::default()
        };
        for classification in &assignment.classifications {
            let name = classification.name.clone();
            match Box::pin(self.site.classify(classification)).await {
                Ok(matches) => {
                    facts.matches.insert(name, matches);
                }
                Err(error) => {
                    let problem = one_line(&error.to_string(), MAX_UNHEALTHY_OBJECT_BYTES);
                    facts.problems.insert(name, problem);
                }
            }
        }
        facts
    }
}
