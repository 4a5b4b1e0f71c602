//! Joins a cluster's plan with its agent's reports, into the status that operators see.
//!
//! Two rules keep that status honest. A report counts only for the generation that it names, and
//! the health of a disconnected cluster is unknown.
//!
//! Start at [`ClusterSnapshot::summary_of`], in `snapshot`. `summary` has the result, and `counts`
//! sums it up for one profile over the fleet. `status` has the view, which adds the messages and
//! details to it. `statuses` holds a cluster's reports.

mod counts;
mod old_agents;
mod snapshot;
mod status;
mod statuses;
mod summary;

pub use counts::ProfileCounts;
pub use snapshot::ClusterSnapshot;
pub use status::{ClusterView, ReleaseView};
pub use statuses::SharedStatuses;
pub use summary::{ClusterSummary, ReleaseSummary};
