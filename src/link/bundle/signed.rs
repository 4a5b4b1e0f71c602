//! Checks a manifest's signature, and decides whether a site may take the bundle.

use towline_model::{ClusterName, Stamp};

use super::error::BundleError;
use super::format::check_format;
use super::manifest::BundleManifest;
use crate::trust::{BundleKey, Signature};

/// A manifest that has not changed since it was signed. Anyone could have signed it, so check it
/// with [`Self::check_site`] or [`Self::check_signer`] before acting on it.
pub struct SignedManifest {
    pub manifest: BundleManifest,
    /// The key that made the signature.
    pub signer: BundleKey,
    signature: Signature,
}

impl SignedManifest {
    /// Checks the signature, and only then decodes the manifest.
    pub fn open(manifest_bytes: &[u8], signature_bytes: &[u8]) -> Result<Self, BundleError> {
        let mismatch =
            || BundleError::Damaged("its signature does not match its list of contents".to_owned());
        let signature = parse_canonical(signature_bytes).ok_or_else(mismatch)?;
        let signer = signature.signer(manifest_bytes).ok_or_else(mismatch)?;

        check_format(manifest_bytes, "bundle")?;
        let manifest = serde_json::from_slice(manifest_bytes)
            .map_err(|_| BundleError::Unrecognised("bundle"))?;
        Ok(Self {
            manifest,
            signer,
            signature,
        })
    }

    /// Checks that the signer is `trusted`, or a successor of it.
    pub fn check_signer(&self, trusted: BundleKey) -> Result<(), BundleError> {
        if !self.signature.descends_from(trusted) {
            return Err(BundleError::Untrusted);
        }
        Ok(())
    }

    /// Checks that the site `cluster` may take the bundle, given the key that it trusts and the
    /// stamp of the assignment that it has stored. It may take that same assignment again.
    pub fn check_site(
        &self,
        trusted: BundleKey,
        cluster: &ClusterName,
        stored: &Stamp,
    ) -> Result<(), BundleError> {
        self.check_signer(trusted)?;
        if self.manifest.cluster != *cluster {
            return Err(BundleError::OtherCluster {
                made_for: self.manifest.cluster.to_string(),
                here: cluster.to_string(),
            });
        }
        self.check_follows(stored)
    }

    /// Checks that the bundle's assignment is the `stored` one, or a descendant of it.
    fn check_follows(&self, stored: &Stamp) -> Result<(), BundleError> {
        let offered = &self.manifest.stamp;
        if offered == stored {
            return Ok(());
        }
        if offered.counter < stored.counter {
            return Err(BundleError::Older {
                offered: offered.counter,
                stored: stored.counter,
            });
        }

        // A site whose counter is 0 has no assignment yet, so any may follow.
        let is_known = stored.counter == 0 || self.manifest.lineage.contains(&stored.id);
        if offered.counter == stored.counter || !is_known {
            return Err(BundleError::UnknownLineage(stored.counter));
        }
        Ok(())
    }
}

/// Parses a signature, but only if it is written exactly as towline writes it. Nothing signs the
/// signature's own bytes, so any other spelling would be a change that went unnoticed.
fn parse_canonical(bytes: &[u8]) -> Option<Signature> {
    let signature: Signature = serde_json::from_slice(bytes).ok()?;
    let canonical = serde_json::to_vec(&signature).ok()?;
    (canonical == bytes).then_some(signature)
}
