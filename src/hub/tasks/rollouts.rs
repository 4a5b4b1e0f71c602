//! Decides when the reconciler looks at the rollouts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::reconciler::{Reconciler, RolloutActivity};
use crate::store::Store;

const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The task rests this many times as long as a check took. A large fleet is thus checked less
/// often, and not with more of the processor.
const REST_FACTOR: u32 = 4;
/// A late cluster may be away for months, so waiting for it has to cost next to nothing.
const LATE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LATE_REST_FACTOR: u32 = 100;
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// How a check of the rollouts ended.
#[derive(Clone, Copy)]
enum CheckResult {
    RolloutsActive,
    OnlyLateClusters,
    NoRollouts,
    Failed,
}

#[derive(Debug, PartialEq, Eq)]
enum NextCheck {
    After(Duration),
    /// After this time, or sooner if the planner's inputs change.
    AtLatestAfter(Duration),
    /// Only a change to the planner's inputs can start or resume a rollout.
    WhenInputsChange,
}

/// Returns when to check again, after a check that took the time `cost`.
fn next_check(result: CheckResult, cost: Duration) -> NextCheck {
    match result {
        CheckResult::RolloutsActive => NextCheck::After(MIN_CHECK_INTERVAL.max(cost * REST_FACTOR)),
        CheckResult::OnlyLateClusters => {
            NextCheck::AtLatestAfter(LATE_CHECK_INTERVAL.max(cost * LATE_REST_FACTOR))
        }
        CheckResult::NoRollouts => NextCheck::WhenInputsChange,
        CheckResult::Failed => NextCheck::After(RETRY_DELAY),
    }
}

/// Keeps the rollouts moving.
pub async fn run(store: Store, reconciler: Arc<Reconciler>) {
    let mut changes = store.cache.subscribe();
    loop {
        let began = Instant::now();
        let seen_inputs = changes.borrow_and_update().planning_inputs;
        let result = match reconciler.check_rollouts().await {
            Ok(RolloutActivity::UnderWay) => CheckResult::RolloutsActive,
            Ok(RolloutActivity::LateClusters) => CheckResult::OnlyLateClusters,
            Ok(RolloutActivity::None) => CheckResult::NoRollouts,
            Err(error) => {
                tracing::error!("cannot move rollouts on: {error}");
                CheckResult::Failed
            }
        };

        let inputs_changed = changes.wait_for(|latest| latest.planning_inputs != seen_inputs);
        match next_check(result, began.elapsed()) {
            NextCheck::After(delay) => tokio::time::sleep(delay).await,
            NextCheck::AtLatestAfter(delay) => {
                _ = tokio::time::timeout(delay, inputs_changed).await
            }
            NextCheck::WhenInputsChange => _ = inputs_changed.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::CheckResult::{Failed, NoRollouts, OnlyLateClusters, RolloutsActive};
    use super::*;

    #[test]
    fn rollouts_are_polled_only_while_one_is_under_way() {
        let after = |millis| NextCheck::After(Duration::from_millis(millis));
        for (case, result, cost_millis, expected) in [
            ("a small fleet", RolloutsActive, 1, after(250)),
            ("a large fleet", RolloutsActive, 500, after(2_000)),
            (
                "many late clusters",
                OnlyLateClusters,
                50,
                NextCheck::AtLatestAfter(Duration::from_secs(5)),
            ),
            ("no rollout", NoRollouts, 1, NextCheck::WhenInputsChange),
            ("a failure", Failed, 30_000, after(5_000)),
        ] {
            let cost = Duration::from_millis(cost_millis);
            assert_eq!(next_check(result, cost), expected, "{case}");
        }
    }
}
