//! Finds the cosign signatures on a chart, in each of the places where cosign stores them.

use towline_model::Digest;

use super::client::RegistryClient;
use super::cosign::{PublicKey, is_signature_layer};
use crate::source::error::Error;

const MAX_REFERRERS: usize = 50;
const MAX_SIGNATURES_PER_MANIFEST: usize = 50;

/// Fails unless the registry has a signature by `key` on the manifest that has the digest `signed`.
pub async fn require_signature(
    client: &RegistryClient,
    key: &PublicKey,
    signed: Digest,
) -> Result<(), Error> {
    let mut has_any_signature = false;
    for name in possible_signature_manifests(client, signed).await? {
        let manifest = client.manifest_json(&name).await?;
        let Some(layers) = manifest["layers"].as_array() else {
            continue;
        };
        let signature_layers: Vec<_> = layers
            .iter()
            .filter(|layer| is_signature_layer(layer))
            .take(MAX_SIGNATURES_PER_MANIFEST)
            .collect();

        for layer in signature_layers {
            has_any_signature = true;
            let blob_digest = layer["digest"].as_str().unwrap_or_default();
            let blob = client.blob(blob_digest).await?;
            if key.has_signed_manifest(signed, layer, &blob) {
                return Ok(());
            }
        }
    }

    if has_any_signature {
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
) -> Result<Vec<String>, Error> {
    let fallback_tag = format!("sha256-{}", signed.hex());
    let indexes = [
        client.referrers_json(signed).await,
        client.manifest_json(&fallback_tag).await?,
    ];
    let referrer_digests = indexes
        .iter()
        .filter_map(|index| index["manifests"].as_array())
        .flatten()
        .filter_map(|descriptor| descriptor["digest"].as_str());

    let mut names = vec![format!("{fallback_tag}.sig")];
    names.extend(referrer_digests.take(MAX_REFERRERS).map(str::to_owned));
    Ok(names)
}
