//! A bundle's container images: finding, pulling and delivering them. It runs in the command line, never in the hub.

mod find;
mod gather;
mod layout;
mod name;
mod pull;
mod push;
mod registry;
mod render;

pub use find::{Certainty, Finder, Findings, Found, Place, Wording};
pub use gather::{Gathered, gather};
pub use layout::{is_whole, layout_files, write_archive};
pub use name::{as_chart_values, normalised};
pub use pull::{Pulls, Resolved};
pub use push::{Destination, Push};
pub use registry::Registries;
pub use render::needed_by;
