//! Fetches charts and container images from repositories and registries.

pub mod images;
pub mod source;
