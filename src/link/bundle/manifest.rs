//! The manifest that the hub signs: which cluster a bundle is for, and the digest of every part.

use serde::{Deserialize, Serialize};
use towline_model::{
    Assignment, ChartRef, ClusterName, Digest, Image, ProfileName, ReleaseKey, Stamp,
};

use crate::trust::BundleSigner;

/// The contents of `towline/bundle.json`. It is never encrypted, so it holds no values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BundleManifest {
    /// The version of the format, which is [`super::FORMAT`] in a new bundle.
    pub format: u64,
    /// The only cluster that accepts the bundle.
    pub cluster: ClusterName,
    /// The stamp of the assignment in the bundle.
    pub stamp: Stamp,
    /// The ids of the assignments that this one may follow. If the site's is not among them, the
    /// hub has lost history.
    pub lineage: Vec<String>,
    /// When the bundle was made, by the hub's clock. It is only shown, and decides nothing.
    pub created: jiff::Timestamp,
    /// The assignment's releases, and then its removals.
    pub releases: Vec<ReleaseListing>,
    /// The part that holds the encoded assignment.
    pub assignment: BundlePart,
    /// Whether that part is encrypted.
    pub encrypted: bool,
    /// The site's public key, if the assignment is encrypted for it.
    pub recipient: Option<String>,
    /// Everything else in the bundle. Its fields stand directly in the manifest's JSON.
    #[serde(flatten)]
    pub contents: BundleContents,
}

impl BundleManifest {
    /// Every part, in the order in which they follow the signature in the file.
    pub fn parts(&self) -> impl Iterator<Item = &BundlePart> {
        std::iter::once(&self.assignment).chain(&self.contents.parts)
    }

    /// The chart of each release, whether or not the bundle holds it.
    pub fn charts(&self) -> impl Iterator<Item = &ChartRef> {
        self.releases
            .iter()
            .filter_map(|listing| listing.chart.as_ref())
    }

    /// Returns the bytes of the manifest, and then those of its signature.
    pub fn sign(&self, signer: &BundleSigner) -> serde_json::Result<(Vec<u8>, Vec<u8>)> {
        let manifest_bytes = serde_json::to_vec(self)?;
        let signature_bytes = serde_json::to_vec(&signer.sign(&manifest_bytes))?;
        Ok((manifest_bytes, signature_bytes))
    }
}

/// One file in a bundle.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundlePart {
    /// The path within the archive.
    pub path: String,
    /// The size in bytes.
    pub size: u64,
    pub digest: Digest,
}

impl BundlePart {
    /// Describes a file with this content.
    pub fn of(path: impl Into<String>, content: &[u8]) -> Self {
        Self {
            path: path.into(),
            size: content.len() as u64,
            digest: Digest::of(content),
        }
    }
}

/// Everything that a bundle holds besides the assignment. The command line chooses it, and the hub
/// signs it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundleContents {
    /// The files, in the order in which they follow the assignment.
    pub parts: Vec<BundlePart>,
    /// Every image that the site needs, including those whose layers are left out.
    pub images: Vec<Image>,
    /// `None` if the bundle cannot install the agent.
    pub agent: Option<AgentInstaller>,
}

/// What installs the agent on a cluster that does not have it yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentInstaller {
    /// The digest of the agent's chart, which is one of the parts.
    pub chart: Digest,
    /// The name of the agent's image.
    pub image: String,
}

/// A release or a removal of the assignment, without its values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseListing {
    #[serde(flatten)]
    pub key: ReleaseKey,
    pub profile: ProfileName,
    pub generation: u64,
    /// `None` for a removal.
    pub chart: Option<ChartRef>,
}

/// Lists the assignment's releases, and then its removals.
pub fn release_listings(assignment: &Assignment) -> Vec<ReleaseListing> {
    let releases = assignment.releases.iter().map(|release| ReleaseListing {
        key: release.key.clone(),
        profile: release.profile.clone(),
        generation: release.generation,
        chart: Some(release.content.encoded_chart().clone()),
    });
    let removals = assignment.removals.iter().map(|removal| ReleaseListing {
        key: removal.key.clone(),
        profile: removal.profile.clone(),
        generation: removal.generation,
        chart: None,
    });
    releases.chain(removals).collect()
}
