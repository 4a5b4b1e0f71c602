//! Finds, pulls and delivers the container images of a bundle. The hub uses only the search,
//! and the rest runs in the command line.
//!
//! When a bundle is made:
//!
//! 1. `render` renders each release, and `find` searches the objects for names of images. Some of
//!    those names are only guesses.
//! 2. `gather` looks each name up through `pull`, and decides what a failed look-up means.
//! 3. `pull` downloads the layers into the bundle. `layout` adds the two files that make the bundle
//!    an OCI image layout.
//!
//! At the site, `push` uploads the images to a registry, or `layout` writes them to an archive.
//! Both `pull` and `push` get their clients from `registry`.
//!
//! `archive` reads the images that another tool has saved.

mod archive;
mod error;
mod find;
mod gather;
mod layout;
mod name;
mod pull;
mod push;
mod registry;
mod render;

pub use archive::{ArchiveError, ArchivedImage, ImageArchive};
pub use error::ImageError;
pub use find::{Certainty, FoundImage, FoundImages, ImageFinder, NameCompleteness, ObjectLocation};
pub use gather::{GatheredImages, gather};
pub use layout::{is_complete, layout_files, write_archive};
pub use name::{InvalidImageName, agent_chart_values, normalised};
pub use pull::{ImageMirror, ImageResolver, InvalidImageMirror, ResolvedImages};
pub use push::{InvalidRegistryUrl, PushPlan, TargetRegistry};
pub use registry::{Registries, RegistryError, RegistryFailure};
pub use render::{RenderError, TestHooks, find_in_release};
