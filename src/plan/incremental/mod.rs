//! Plans a cluster at a cost that follows what has changed.
//!
//! Two things are costly: rendering a profile's templates, and handling the values that come out.
//!
//! - An *expansion* is one revision of a profile, rendered for one cluster. A plan keeps the
//!   expansions that it was made from, each with the inputs that it read. One is rendered again
//!   only when such an input has changed.
//! - A *part* is the payload of one release. A plan refers to its parts by id, and the planner
//!   sees a short symbol in place of each. It can tell equal payloads from different ones by
//!   that, which is nearly all that it needs.
//!
//! What is left of a plan is its [`Shape`], which is the same for most clusters even if no two have
//! the same values. The [`Planner`](crate::Planner) runs once for all clusters that would give it
//! the same symbols, and each cluster puts in its own [`Particulars`].
//!
//! Start at [`IncrementalPlanner::plan`], in `planner`. `run` is one run of the planner on symbols,
//! and `fleet_change` finds the clusters that need to be planned at all. The simulation checks that
//! the result always equals that of planning every cluster from nothing.

mod fleet_change;
mod inputs;
mod outcome;
mod planner;
mod run;
mod shape;

pub use fleet_change::FleetChange;
pub use inputs::{ClusterState, FreshExpansion, Missing, Workbench};
pub use outcome::{Outcome, PlannedCluster};
pub use planner::IncrementalPlanner;
pub use shape::{ExpansionKey, Fingerprint, PartId, Particulars, Shape, payload_digest};
