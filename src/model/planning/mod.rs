//! What the hub decides and remembers. The `towline-plan` crate computes these values.
//!
//! Each change to a profile becomes a [`Revision`]. From the revisions and the chart catalog the
//! hub computes a [`Plan`] for each cluster. The [`Assignment`] is the part of the plan that the
//! cluster's agent is sent, and is the place to start reading. Each of its releases has a
//! [`ReleaseContent`]: a chart, or plain objects.

mod assignment;
pub mod carrier;
mod catalog;
mod content;
mod payload;
mod plan;
mod remedy;
mod revision;
mod revision_history;
mod rollout_progress;
mod windows;

pub use assignment::*;
pub use catalog::*;
pub use content::*;
pub use payload::*;
pub use plan::*;
pub use remedy::*;
pub use revision::*;
pub use revision_history::*;
pub use rollout_progress::*;
pub use windows::*;
