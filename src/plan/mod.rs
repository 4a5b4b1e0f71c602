//! Decides what each cluster should run, and what to tell operators about it. No I/O.

mod assign;
mod catalog;
mod view;

pub use assign::{Planner, reissue};
pub use catalog::{Catalog, Resolution};
pub use view::{ClusterView, ProfileCounts, ReleaseView, Site};

#[cfg(test)]
mod tests;
