//! What the database knows of the blob store. These are rows of the table `objects`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_model::{BlobRef, Digest, LayerDelta, ProfileName};

use super::objects::StoredObject;

/// Identifies a revision for good. The numbers start again if a profile is deleted and made anew.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionId {
    pub profile: ProfileName,
    /// It is 0 for releases that have outlived their revision.
    pub number: u64,
    pub created: i64,
}

impl RevisionId {
    /// Returns the id of the revision's [`ImagePins`].
    pub fn row_id(&self) -> String {
        format!("{}/{}/{}", self.profile, self.number, self.created)
    }
}

/// What the names of one revision's images stand for. A name is added when the first site needs it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagePins {
    pub revision: RevisionId,
    pub images: BTreeMap<String, StoredImage>,
}

/// An image in the blob store.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredImage {
    /// Its manifest or index.
    pub root: BlobRef,
    /// The manifests that its source was seen to have, with all their blobs.
    pub manifests: BTreeSet<Digest>,
    /// Whether it came from `image push`.
    pub is_pushed: bool,
}

/// An image that an operator has pushed. The hub may have the only copy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushedImage {
    pub name: String,
    pub image: StoredImage,
    /// The size of all its blobs.
    pub size: u64,
}

/// The outcome of comparing two layers, which is kept so that it is done only once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerComparison {
    pub base: Digest,
    pub layer: Digest,
    /// `None` if a delta would save too little.
    pub delta: Option<LayerDelta>,
}

impl LayerComparison {
    /// Returns the id of the comparison of these two layers.
    pub fn row_id(base: Digest, layer: Digest) -> String {
        format!("{}/{}", base.hex(), layer.hex())
    }
}

impl StoredObject for ImagePins {
    const KIND: &str = "ImagePins";

    fn id(&self) -> String {
        self.revision.row_id()
    }
}

impl StoredObject for PushedImage {
    const KIND: &str = "PushedImage";

    fn id(&self) -> String {
        self.name.clone()
    }
}

impl StoredObject for LayerComparison {
    const KIND: &str = "LayerComparison";

    fn id(&self) -> String {
        Self::row_id(self.base, self.layer)
    }
}
