//! What a site tells the hub, over its link or in a receipt.
//!
//! Start with [`Report`], which has a [`ReleaseStatus`] for each release. A site also sends a
//! [`Census`] of its nodes and other releases, a [`Journal`] of what happened while it was offline,
//! and in a receipt the [`SiteArtifacts`] that it already has.

mod census;
mod image;
mod journal;
mod report;
mod status;

pub use census::*;
pub use image::*;
pub use journal::*;
pub use report::*;
pub use status::*;
