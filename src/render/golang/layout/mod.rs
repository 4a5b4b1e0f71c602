//! Converts times to and from text by Go's layouts.
//!
//! A layout shows how one reference time, `Mon Jan 2 15:04:05 MST 2006`, would be written. For
//! example, `2006-01-02` means the year, the month and the day. `elements` splits a layout into
//! such elements, and `format` and `parse` each go through them in order.

mod elements;
mod format;
mod parse;

pub use elements::{MONTHS, WEEKDAYS};
pub use format::{WallClock, format};
pub use parse::{ParsedTime, parse};
