//! Errors of the reconciler.

/// Why a change could not be planned, or why the removal guard refused it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum PlanningError {
    /// The attempt needs work that must not be done under the write lock. `Reconciler::plan` does
    /// that work and tries again, so no caller sees this.
    #[error("the plan is not ready, so nothing was changed; try again")]
    Unprepared,
    /// This holds the cause.
    #[error("cannot start a process to render profiles, so nothing was changed: {0}")]
    NoWorker(String),
    /// A task of the planner panicked, or met something impossible. This holds the cause.
    #[error("cannot plan, so nothing was changed: {0}")]
    PlannerCrashed(String),
    /// The carrier chart of plain objects could not be packed. This holds the cause.
    #[error("{0}")]
    CarrierChart(String),
    /// The change takes away enough to need `--yes`. `losses` has one line for each loss.
    #[error("{problem}; repeat it with --yes to go ahead:\n{losses}")]
    RemovalsUnconfirmed { problem: String, losses: String },
    #[error(
        "this would {effect}, and --max-removals is {limit}, so nothing was changed:\n{losses}"
    )]
    TooManyRemovals {
        effect: String,
        limit: u32,
        losses: String,
    },
}

impl PlanningError {
    /// Whether the hub is at fault, and not the change.
    pub fn is_failure_of_hub(&self) -> bool {
        matches!(self, Self::NoWorker(_) | Self::PlannerCrashed(_))
    }
}
