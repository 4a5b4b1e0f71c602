//! What the agent has to say about its releases and about itself.
//!
//! Start at `table`: workers write each release's `row` there, and reports are read from it.
//! `conditions` holds the state of the link and of the API server. `site_status` is the summary of
//! both that the leader stores for `towline status`.

mod clock;
mod conditions;
mod image_wait;
mod row;
pub mod site_status;
mod table;

pub use clock::ClockCheck;
pub use conditions::{Conditions, LinkState};
pub use image_wait::ImageWait;
pub use table::{NewOrder, StatusTable, StatusWriter};
