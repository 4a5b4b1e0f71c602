//! Combines the profiles that apply to one cluster into that cluster's next plan.
//!
//! A release leaves an assignment in one way only: no profile that applies to the cluster lists it
//! any more. Whatever else goes wrong, the version that was last assigned stays. It also stays if
//! its removal is withheld.
//!
//! Start at [`Planner::plan`], in `planner`. It runs these steps:
//!
//! 1. `targets` finds the profiles that apply, with their prerequisites. `selection` has the rule.
//! 2. `collect` makes a *claim* for each: the revision that the cluster is due, expanded.
//! 3. `owners` decides who gets a release or an object that two claims list.
//! 4. `builder` turns each entry of a claim into a release (`wanted`), or makes it wait with a
//!    reason (`obstacle`).
//! 5. `removals` orders the uninstall of what no claim lists.
//! 6. `losses` judges what the plan takes away, and `keep` puts back what may not go.
//!
//! `assemble` joins steps 3 to 5 into a plan, with the cluster's `windows`. `handover` protects what
//! passes from one profile to another in the middle of a rollout, and `moves` finds what would pass
//! without one.

mod assemble;
mod builder;
mod checked_state;
mod claim;
mod collect;
mod handover;
mod inputs;
mod keep;
mod losses;
mod moves;
mod objects;
mod obstacle;
mod owners;
mod planner;
mod removals;
mod selection;
mod targets;
mod wanted;
mod windows;

pub(crate) use checked_state::{checked_values, renew_checked_states};
pub(crate) use claim::DRY_RUN_REASON;
pub use inputs::{ClusterControls, ClusterToPlan, PlanningHorizon, RemovalTerms, ReopenedProfiles};
pub use losses::{Loss, LossExtent, LossVerdict};
pub use moves::UnstagedMove;
pub use planner::{PlanResult, Planner};
pub use selection::Applicability;
pub(crate) use selection::Selection;
