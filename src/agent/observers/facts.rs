//! Keeps the facts from which the hub derives the cluster's labels. An answer that cannot be had stays as it was.

use std::time::Duration;

use towline_model::text::one_line;
use towline_model::{ClusterFacts, MAX_FINDING_BYTES};

use super::Agent;

const INTERVAL: Duration = Duration::from_secs(10);
/// With no Classifier to answer, only the version of Kubernetes can change.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);

pub async fn run(agent: &Agent) {
    let mut stocks = agent.stock.subscribe();
    loop {
        let assignment = stocks.borrow_and_update().assignment.clone();
        let began = tokio::time::Instant::now();
        let mut facts = ClusterFacts {
            kubernetes_version: agent.site.api.version().await.unwrap_or_default(),
            ..ClusterFacts::default()
        };
        for classification in &assignment.classifications {
            let name = classification.name.clone();
            match Box::pin(agent.site.classify(classification)).await {
                Ok(matches) => _ = facts.matches.insert(name, matches),
                Err(error) => {
                    _ = facts
                        .problems
                        .insert(name, one_line(&error.to_string(), MAX_FINDING_BYTES))
                }
            }
        }
        agent.board.set_facts(facts);
        let interval = if assignment.classifications.is_empty() {
            IDLE_INTERVAL
        } else {
            INTERVAL.max(began.elapsed() * 20)
        };
        let changed =
            stocks.wait_for(|stock| stock.assignment.classifications != assignment.classifications);
        _ = tokio::time::timeout(interval, changed).await;
    }
}
