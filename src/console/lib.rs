//! Shows the fleet to people: the web page of `towline ui`, and the summaries that it shares with
//! `towline describe`.
//!
//! Start with [`page`] for the web page. The other modules make text and no HTML, so the terminal
//! uses them too: [`display`] formats single values, [`facts`] lists what is known about a cluster
//! or a profile, and [`tree`] arranges its releases by their health.

pub mod display;
pub mod facts;
pub mod page;
pub mod tree;
