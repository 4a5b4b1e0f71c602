//! A cluster or a profile as a tree of health, for the terminal and the web page.
//!
//! A tree is made of [`Branch`]es, and puts what is wrong first. [`of_cluster`] builds one from a
//! cluster's nodes, profiles, releases and unhealthy objects. [`of_profile`] builds one from a
//! profile's releases, with a line for each group of clusters on which a release is in the same
//! state. Both describe a release in the same way, which is in `release`.

mod branch;
mod cluster;
mod messages;
mod profile;
mod release;

pub use branch::{Branch, BranchSubject};
pub use cluster::of_cluster;
pub(crate) use messages::without_site_details;
pub use profile::of_profile;

#[cfg(test)]
mod tests;
