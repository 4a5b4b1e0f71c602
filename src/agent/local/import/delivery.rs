//! Whether a bundle's images have been put anywhere, so that an import does not start pods that cannot be pulled.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_link::bundle::Bundle;
use towline_model::text::counted;
use towline_model::{Digest, Image};

use crate::cli::files::read_limited;

const MAX_NOTE_BYTES: usize = 1 << 10;
const MAX_NAMES_SHOWN: usize = 5;

/// What `--images-only` leaves beside a bundle. It has no cluster to tell, so the import that follows reads this.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryNote {
    /// Of the bundle's list of contents, since the next bundle often gets the same file name.
    bundle: Digest,
    pub in_registry: bool,
}

impl DeliveryNote {
    pub fn path(bundle_path: &Path) -> PathBuf {
        bundle_path.with_added_extension("delivered")
    }

    /// A note that is damaged, or is for another bundle, counts as none.
    pub fn read(bundle_path: &Path, bundle: &Bundle) -> Option<Self> {
        let bytes = read_limited(&Self::path(bundle_path), MAX_NOTE_BYTES).ok()?;
        let note: Self = serde_json::from_slice(&bytes).ok()?;
        (note.bundle == Digest::of(&bundle.manifest_bytes)).then_some(note)
    }

    pub fn write(bundle_path: &Path, bundle: &Bundle, in_registry: bool) -> std::io::Result<()> {
        let in_registry =
            in_registry || Self::read(bundle_path, bundle).is_some_and(|note| note.in_registry);
        let note = Self {
            bundle: Digest::of(&bundle.manifest_bytes),
            in_registry,
        };
        std::fs::write(Self::path(bundle_path), serde_json::to_vec(&note)?)
    }
}

/// Refuses unless earlier imports have delivered every one of `images`.
pub fn require_delivered(images: &[Image], delivered: &[Image]) -> anyhow::Result<()> {
    let missing = Vec::from_iter(images.iter().filter(|image| !delivered.contains(image)));
    if missing.is_empty() {
        return Ok(());
    }
    let mut list: String = missing
        .iter()
        .take(MAX_NAMES_SHOWN)
        .map(|image| format!("\n  {}", image.name))
        .collect();
    if missing.len() > MAX_NAMES_SHOWN {
        list += &format!("\n  and {} more", missing.len() - MAX_NAMES_SHOWN);
    }
    anyhow::bail!(
        "it brings {} that the site has not been given; pass --registry or --image-archive, \
         or --images-delivered if the nodes get them another way:{list}",
        counted(missing.len(), "image")
    )
}
