//! The files that serve a site without a link. A bundle carries an assignment to the site, with its
//! charts and images, and a receipt carries the site's status back.
//!
//! `docs/bundle-format.md` describes both formats. Start at [`BundleManifest`], the signed list of
//! everything in a bundle. [`BundleWriter`] writes the file, [`Bundle`] reads and verifies it, and
//! [`SignedManifest`] decides whether a site may take it.

mod error;
mod format;
mod gaps;
mod images;
mod layout;
mod manifest;
mod reader;
mod receipt;
mod signed;
mod writer;

pub use error::BundleError;
pub use format::FORMAT;
pub use gaps::ImageGaps;
pub use images::{BundledImages, pinned};
pub use layout::{
    ASSIGNMENT_PATH, GAPS_PATH, IMAGES_PATH, LOCKED_KEY_PATH, MAX_MANIFEST_BYTES, blob_path,
    chart_path, delta_path,
};
pub use manifest::{
    AgentInstaller, BundleContents, BundleManifest, BundlePart, ReleaseListing, release_listings,
};
pub use reader::{Bundle, read_range};
pub use receipt::{MAX_RECEIPT_BYTES, Receipt, ReceiptSigningError};
pub use signed::SignedManifest;
pub use writer::BundleWriter;

#[cfg(test)]
mod tests;
