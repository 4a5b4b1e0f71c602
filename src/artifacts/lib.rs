//! Fetches charts and container images, and packs them into bundles.
//!
//! - [`source`] fetches charts from repositories and OCI registries. The hub uses it.
//! - [`images`] finds the images that a release needs, pulls them, and delivers them at a site.
//! - Both reach registries through [`registry`], and every request goes through [`http`].
//! - [`blobs`] is the folder in which the hub and the sites store images. [`stored`] reads such an
//!   image and gets it from the hub, and [`delta`] makes one layer from another.
//! - [`workloads`] asks the hub what a cluster is to run, and finds the images of all of it.
//! - [`bundling`] uses [`workloads`] and [`images`] to make a bundle. Start there for
//!   `bundle create`. The file format itself is in [`towline_link::bundle`].
//!
//! Nothing here prints. A long workflow reports to a [`Progress`], and writes its result to an
//! [`OutputFile`].

pub mod blobs;
pub mod bundling;
pub mod delta;
pub mod http;
pub mod images;
mod output_file;
mod progress;
pub mod registry;
pub mod source;
pub mod stored;
pub mod workloads;

pub use output_file::{OutputError, OutputFile};
pub use progress::{Progress, Transfer};
