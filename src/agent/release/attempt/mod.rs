//! The two things that all steps of one attempt on a release share: the `deadline` that each of
//! their waits gets, and the `reporter` through which they tell the operator what they do.

mod deadline;
mod reporter;

pub use deadline::WaitDeadline;
pub use reporter::{ProgressNote, Reporter};
