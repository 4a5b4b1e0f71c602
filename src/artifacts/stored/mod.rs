//! What the hub, the agent and the command line all need to know of an image that is in a store.
//!
//! `content` reads which blobs an image consists of, and `selection` which of them a site needs.
//! `transfer` is the caller's end of the call by which they are fetched from the hub.

mod content;
mod selection;
mod transfer;

pub use content::{Layer, PlatformImage, config_of, parse_manifest, platform_images};
pub use selection::{LackingLayers, PlatformMissing, for_platforms};
pub use transfer::{ImageList, ImageTransfer, ListOutcome, TransferError};
