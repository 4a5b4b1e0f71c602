//! The site's image store, which exists only if the agent is given a folder for it.
//!
//! The `catalog` is a Secret that says which images the site has. Only the `leader` writes it, once
//! it has got their blobs from the hub or from a bundle. Each agent, the leader too, runs a `node`.
//! That copies the blobs from its `peers`, serves them to the node's containerd, and says in its
//! `record` how far it has come. Every node has every blob, so the store outlasts any of them.
//!
//! `content` reads what a node's folder has of an image, and `settings` has the flags.

mod catalog;
mod content;
mod leader;
mod node;
pub mod peers;
mod record;
mod settings;

pub use catalog::ImageCatalog;
pub use leader::{ImageImportError, ImageKeeper, NodeWait, SiteImages};
pub use node::NodeStore;
pub use record::NodeRecord;
pub use settings::{ImageStoreSettings, RuntimeSettings};
