//! What the hub signs: whom a bundle is for, and the digest of everything in it.

use serde::{Deserialize, Serialize};
use towline_model::{
    Assignment, ChartRef, ClusterName, Digest, Image, ProfileName, ReleaseKey, Stamp,
};

use super::{Error, check_format};
use crate::trust::{BundleKey, Signature, Signer};

/// Of bundles and of receipts.
pub const FORMAT: u64 = 1;
pub const MAX_MANIFEST_BYTES: usize = 16 << 20;
pub const ASSIGNMENT_PATH: &str = "towline/assignment";
/// A key to the assignment, under the passphrase.
pub const LOCKED_KEY_PATH: &str = "towline/key.age";

pub fn chart_path(digest: Digest) -> String {
    format!("towline/charts/{}.tgz", digest.hex())
}

pub fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundlePart {
    pub path: String,
    pub size: u64,
    pub digest: Digest,
}

impl BundlePart {
    pub fn of(path: impl Into<String>, content: &[u8]) -> Self {
        Self {
            path: path.into(),
            size: content.len() as u64,
            digest: Digest::of(content),
        }
    }
}

/// All that a bundle holds besides the assignment. The command line chooses it, and the hub vouches for it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundleContents {
    /// In the order in which they follow the assignment.
    pub parts: Vec<BundlePart>,
    /// All that the site needs, also those whose layers are left out.
    pub images: Vec<Image>,
    pub agent: Option<AgentInstaller>,
}

/// What installs the agent on a bare cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentInstaller {
    pub chart: Digest,
    pub image: String,
}

/// An entry of the assignment, without its values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseListing {
    #[serde(flatten)]
    pub key: ReleaseKey,
    pub profile: ProfileName,
    pub generation: u64,
    /// `None` for a removal.
    pub chart: Option<ChartRef>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BundleManifest {
    pub format: u64,
    pub cluster: ClusterName,
    pub stamp: Stamp,
    /// The ids of the assignments that it may follow. A hub that has lost history does not know the site's.
    pub lineage: Vec<String>,
    /// By the hub's clock, and for people alone.
    pub created: jiff::Timestamp,
    pub releases: Vec<ReleaseListing>,
    pub assignment: BundlePart,
    pub encrypted: bool,
    /// The site's key, if the assignment is encrypted for it.
    pub recipient: Option<String>,
    #[serde(flatten)]
    pub cargo: BundleContents,
}

pub fn listings(assignment: &Assignment) -> Vec<ReleaseListing> {
    let releases = assignment
        .releases
        .iter()
        .map(|one| (&one.key, &one.profile, one.generation, Some(&one.chart)));
    let removals = assignment
        .removals
        .iter()
        .map(|one| (&one.key, &one.profile, one.generation, None));
    let listing =
        |(key, profile, generation, chart): (&ReleaseKey, &ProfileName, _, Option<&ChartRef>)| {
            ReleaseListing {
                key: key.clone(),
                profile: profile.clone(),
                generation,
                chart: chart.cloned(),
            }
        };
    releases.chain(removals).map(listing).collect()
}

impl BundleManifest {
    pub fn parts(&self) -> impl Iterator<Item = &BundlePart> {
        [&self.assignment].into_iter().chain(&self.cargo.parts)
    }

    pub fn charts(&self) -> impl Iterator<Item = &ChartRef> {
        self.releases
            .iter()
            .filter_map(|listing| listing.chart.as_ref())
    }

    /// Gives its bytes, and those of the signature.
    pub fn sign(&self, signer: &Signer) -> serde_json::Result<(Vec<u8>, Vec<u8>)> {
        let bytes = serde_json::to_vec(self)?;
        let signature = serde_json::to_vec(&signer.sign(&bytes))?;
        Ok((bytes, signature))
    }
}

/// A manifest that is as its signer left it, whoever that is.
pub struct SignedManifest {
    pub manifest: BundleManifest,
    pub signer: BundleKey,
    signature: Signature,
}

impl SignedManifest {
    pub fn open(manifest: &[u8], signature: &[u8]) -> Result<Self, Error> {
        let is_canonical =
            |parsed: &Signature| serde_json::to_vec(parsed).is_ok_and(|bytes| bytes == signature);
        let signature = serde_json::from_slice(signature).ok().filter(is_canonical);
        let Some((signer, signature)) =
            signature.and_then(|signature| Some((signature.signer(manifest)?, signature)))
        else {
            return Err(Error::Damaged(
                "its signature does not match its list of contents".to_owned(),
            ));
        };
        check_format(manifest, "bundle")?;
        let manifest = serde_json::from_slice(manifest).map_err(|_| Error::Foreign("bundle"))?;
        Ok(Self {
            manifest,
            signer,
            signature,
        })
    }

    pub fn check_signer(&self, trusted: BundleKey) -> Result<(), Error> {
        if self.signature.descends_from(trusted) {
            Ok(())
        } else {
            Err(Error::Untrusted)
        }
    }

    /// Whether a site with this key, name and assignment may take it. The one that it has is fine again.
    pub fn check_site(
        &self,
        trusted: BundleKey,
        cluster: &ClusterName,
        stored: &Stamp,
    ) -> Result<(), Error> {
        self.check_signer(trusted)?;
        let BundleManifest {
            cluster: made_for,
            stamp,
            ..
        } = &self.manifest;
        if made_for != cluster {
            return Err(Error::OtherCluster {
                made_for: made_for.to_string(),
                here: cluster.to_string(),
            });
        }
        match stamp.counter.cmp(&stored.counter) {
            std::cmp::Ordering::Less => Err(Error::Older {
                offered: stamp.counter,
                stored: stored.counter,
            }),
            std::cmp::Ordering::Equal if stamp != stored => Err(Error::Forked(stamp.counter)),
            _ if stored.counter > 0
                && stamp != stored
                && !self.manifest.lineage.contains(&stored.id) =>
            {
                Err(Error::Forked(stored.counter))
            }
            _ => Ok(()),
        }
    }
}
