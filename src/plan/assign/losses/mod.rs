//! Finds what a plan takes away from a cluster, and decides which of that may go.
//!
//! A loss is judged once, with the change that causes it, even if a rollout or a pause puts it off.
//! The verdict is kept in the profile's placement. A later change is therefore neither asked about
//! that loss again, nor able to carry out one that was withheld.
//!
//! Verdicts are kept by *item*. An item is a chart's release, named by its key, or one object of
//! `policyRefs`, named by its id.
//!
//! `compare` finds the losses between two plans, `judge` gives each item its verdict, and
//! `introductions` records what an undo may take away later.

mod compare;
mod introductions;
mod items;
mod judge;
mod loss;

pub(super) use compare::{deferred, immediate};
pub(super) use introductions::record_introductions;
pub(super) use items::items_of;
pub(super) use judge::Judgement;
pub use loss::{Loss, LossExtent, LossVerdict};
