//! The file that an import of images alone leaves beside the bundle.
//!
//! Such an import has no cluster in which to record the delivery. The full import that follows
//! reads this note, and so knows that the images are in place.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_link::bundle::Bundle;
use towline_model::Digest;

const MAX_NOTE_BYTES: u64 = 1 << 10;

/// Says that the images of one bundle have been delivered.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeliveryNote {
    /// The digest of the bundle's list of contents. The next bundle often gets the same file name,
    /// and must not inherit the note.
    #[serde(rename = "bundle")]
    manifest_digest: Digest,
    /// Whether the images were pushed to a registry, and not only written to an archive.
    pub in_registry: bool,
}

impl DeliveryNote {
    pub fn path(bundle_path: &Path) -> PathBuf {
        bundle_path.with_added_extension("delivered")
    }

    /// Returns the bundle's note. One that is damaged, or is for another bundle, counts as none.
    pub fn read(bundle_path: &Path, bundle: &Bundle) -> Option<Self> {
        let file = File::open(Self::path(bundle_path)).ok()?;
        let text = io::read_to_string(file.take(MAX_NOTE_BYTES)).ok()?;
        let note: Self = serde_json::from_str(&text).ok()?;
        (note.manifest_digest == Digest::of(&bundle.manifest_bytes)).then_some(note)
    }

    /// Writes the note. If an earlier note says that the images are in a registry, that stays so.
    pub fn write(bundle_path: &Path, bundle: &Bundle, was_pushed: bool) -> io::Result<()> {
        let earlier = Self::read(bundle_path, bundle);
        let note = Self {
            manifest_digest: Digest::of(&bundle.manifest_bytes),
            in_registry: was_pushed || earlier.is_some_and(|note| note.in_registry),
        };
        std::fs::write(Self::path(bundle_path), serde_json::to_vec(&note)?)
    }
}
