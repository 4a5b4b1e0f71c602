//! Renders again, from time to time, the profiles that the hub has stopped or given up on. The
//! cause may have been a stall of the machine, or bad data on other clusters.

use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::reconciler::{Planning, Reconciler};

const MIN_DELAY: Duration = Duration::from_secs(30);
/// A template that really runs away takes a minute of a core at each try.
const MAX_DELAY: Duration = Duration::from_secs(3_600);

pub async fn run(reconciler: Arc<Reconciler>) {
    let mut delay = MIN_DELAY;
    loop {
        delay = match retry_if_any(&reconciler).await {
            Ok(false) => MIN_DELAY,
            Ok(true) => MAX_DELAY.min(2 * delay),
            Err(error) => {
                tracing::error!("cannot try the stopped templates again: {error}");
                delay
            }
        };
        tokio::time::sleep(delay).await;
    }
}

/// Returns whether there was anything to try.
async fn retry_if_any(reconciler: &Arc<Reconciler>) -> Result<bool> {
    let is_any_stopped = reconciler.has_stopped_templates().await?;
    if is_any_stopped {
        reconciler.plan(retry).await?;
    }
    Ok(is_any_stopped)
}

async fn retry(planning: Planning) -> Result<()> {
    let mut change = planning.begin().await?;
    change.retry_all_stopped_templates().await?;
    change.replan_affected().await?;
    change.commit().await
}
