//! Makes sure that only one of a cluster's agents writes at a time.
//!
//! Start at `rules`, which holds every decision as a function of a given time. `election` carries
//! those out against the Lease, and `fence` stops the writes of a leader that could not renew it.
//!
//! No clock is compared with another machine's. A holder counts as gone when its Lease has not
//! changed for as long as it promised to renew it.

mod election;
mod fence;
mod rules;

pub use election::{Election, Term};
pub use fence::Fence;
