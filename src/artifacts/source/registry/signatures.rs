//! Finds the cosign signatures on a chart, in each of the places where cosign stores them.

use towline_model::Digest;

use super::cosign::{PublicKey, is_signature_layer, looks_like_signature};
use super::read_blob;
use crate::registry::{self, Descriptor, Manifest, RegistryClient};
use crate::source::error::Error;

const MAX_REFERRERS: usize = 50;
const MAX_SIGNATURES_PER_MANIFEST: usize = 50;

/// Fails unless the registry has a signature by `key` on a manifest with one of these digests.
pub async fn require_signature(
    client: &RegistryClient,
    key: &PublicKey,
    signable: &[Digest],
) -> Result<(), Error> {
    let mut has_any_signature = false;
    let mut outage = None;
    for &signed in signable {
        // Registries that lack the API fail in many ways, so a failure does not end the search.
        let referrers = client.referrers(signed).await.unwrap_or_else(|error| {
            if error.is_outage() {
                outage = Some(error);
            }
            Vec::new()
        });
        for name in possible_signature_manifests(client, signed, referrers).await? {
            let Some(manifest) = usable_manifest(client, &name).await? else {
                continue;
            };
            let mut layers = manifest.layers;
            layers.retain(is_signature_layer);
            layers.truncate(MAX_SIGNATURES_PER_MANIFEST);

            for layer in &layers {
                has_any_signature = true;
                let blob = read_blob(client, layer).await?;
                if key.has_signed_manifest(signed, layer, &blob) {
                    return Ok(());
                }
            }
        }
    }

    if let Some(error) = outage {
        Err(error.into())
    } else if has_any_signature {
        Err(Error::SignedByOtherKey)
    } else {
        Err(Error::Unsigned)
    }
}

/// Returns the tags and digests of the manifests that may hold a signature on `signed`.
///
/// cosign 2 stores its signatures under the tag `sha256-HEX.sig`. cosign 3 stores them as
/// referrers, which a registry without the referrers API lists under the tag `sha256-HEX`.
async fn possible_signature_manifests(
    client: &RegistryClient,
    signed: Digest,
    mut referrers: Vec<Descriptor>,
) -> Result<Vec<String>, Error> {
    let fallback_tag = format!("sha256-{}", signed.hex());
    if let Some(index) = usable_manifest(client, &fallback_tag).await? {
        referrers.extend(index.children);
    }
    // A scanner may attach a report every day, and those must not crowd the signature out.
    referrers.sort_by_key(|referrer| !looks_like_signature(referrer));
    referrers.truncate(MAX_REFERRERS);

    let mut names = vec![format!("{fallback_tag}.sig")];
    names.extend(referrers.iter().map(|referrer| referrer.digest.to_string()));
    Ok(names)
}

/// Returns `None` also for a manifest that cannot be read, since another may have the signature.
async fn usable_manifest(client: &RegistryClient, name: &str) -> Result<Option<Manifest>, Error> {
    match client.find_manifest(name).await {
        Err(registry::Error::NotAManifest | registry::Error::MalformedManifest) => Ok(None),
        result => Ok(result?),
    }
}
