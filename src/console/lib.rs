//! Shows the fleet to people: the web page, and the summaries that it shares with the terminal.

pub mod display;
pub mod facts;
pub mod page;
pub mod tree;
