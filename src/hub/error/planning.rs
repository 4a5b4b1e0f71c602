//! Errors of the reconciler.

/// Why a change could not be planned, or why the removal guard refused it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum PlanningError {
    /// A profile's template ran past its limit of time or memory. This holds the cause.
    #[error("cannot plan, so nothing was changed: {0}")]
    TemplateLimit(String),
    /// The planner's thread panicked or was cancelled. This holds the cause.
    #[error("{0}")]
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
