//! Joins a cluster's plan with its agent's reports, into the status that operators see.
//!
//! Two rules keep that status honest. A report counts only for the generation that it names, and
//! the health of a disconnected cluster is unknown.
//!
//! Start at [`ClusterSnapshot::view`], in `snapshot`. `status` has the result, and `counts` sums it
//! up for one profile over the fleet.

mod counts;
mod snapshot;
mod status;

pub use counts::ProfileCounts;
pub use snapshot::ClusterSnapshot;
pub use status::{ClusterView, ReleaseView};
