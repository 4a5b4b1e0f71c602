//! The two things that all steps of one attempt on a release share: the `deadline` of the operation
//! that is under way, and the `reporter` through which they tell the operator what they do.

mod deadline;
mod reporter;

pub use deadline::OperationDeadline;
pub use reporter::{ProgressNote, Reporter};
