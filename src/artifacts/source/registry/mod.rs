//! Downloads charts from OCI registries.
//!
//! `client` makes the requests, and `errors` interprets their failures. `signatures` finds a
//! chart's signatures, and `cosign` verifies each.

mod client;
mod cosign;
mod errors;
mod signatures;

use oci_client::manifest::OciImageManifest;
use towline_model::Digest;
use towline_render::version;

use super::archive::PublishedArchive;
use super::error::Error;
use super::request::ChartFetch;
use client::RegistryClient;
pub use client::{Authentication, Transport};
use cosign::PublicKey;
pub use errors::{describe_registry_error, is_denied, is_not_found};
use signatures::require_signature;

/// The media types of the layer that holds a chart. Early versions of Helm used the second.
const CHART_MEDIA_TYPES: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];

/// Downloads the requested chart from `address`, which is `host/folders/chart`. Returns `None` if
/// the request resolves to a version that the caller already has.
pub async fn download(
    address: &str,
    transport: Transport,
    fetch: &ChartFetch<'_>,
) -> Result<Option<PublishedArchive>, Error> {
    let authentication = Authentication::ProfileCredentials;
    let client = RegistryClient::log_in(address, transport, authentication, fetch).await?;
    let version = resolve_version(&client, &fetch.request.version).await?;
    if fetch.stored_versions.contains(&version) {
        return Ok(None);
    }

    let bytes = pull_chart(&client, &version, fetch.request.signer.as_deref()).await?;
    Ok(Some(PublishedArchive { version, bytes }))
}

/// Downloads the chart that an HTTP repository's index points to. `reference` is `host/path`, and
/// `version` is its tag unless it ends in `:tag`.
pub async fn download_reference(
    reference: &str,
    version: &str,
    authentication: Authentication,
    fetch: &ChartFetch<'_>,
) -> Result<Vec<u8>, Error> {
    let (address, tag) = match reference.rsplit_once(':') {
        // A colon that has a slash after it belongs to the host's port.
        Some((address, tag)) if !tag.contains('/') => (address, tag),
        _ => (reference, version),
    };
    let transport = Transport::from_profile(&fetch.request.access);
    let client = RegistryClient::log_in(address, transport, authentication, fetch).await?;
    pull_chart(&client, tag, None).await
}

/// Resolves a version or a range as Helm does. Anything that parses as a version is taken as the
/// literal tag, and a range considers only the tags that are strict semantic versions.
async fn resolve_version(client: &RegistryClient, wanted: &str) -> Result<String, Error> {
    if version::parse(wanted).is_ok() {
        return Ok(wanted.to_owned());
    }

    let mut versions = client.versions().await?;
    versions.retain(|text| version::Version::parse(text).is_ok());
    match version::choose(wanted, &versions, String::as_str) {
        Some(chosen) => Ok(chosen.clone()),
        None => Err(Error::no_matching_version(
            versions.iter().map(String::as_str),
        )),
    }
}

/// Downloads one version's archive. With `signer_pem`, that public key must have signed it.
async fn pull_chart(
    client: &RegistryClient,
    version: &str,
    signer_pem: Option<&str>,
) -> Result<Vec<u8>, Error> {
    let Some(manifest) = client.chart_manifest(version).await? else {
        let published = client.versions().await?;
        return Err(Error::no_matching_version(
            published.iter().map(String::as_str),
        ));
    };
    if let Some(pem) = signer_pem {
        let key = PublicKey::from_pem(pem)?;
        require_signature(client, &key, Digest::of(&manifest)).await?;
    }

    let manifest: OciImageManifest =
        serde_json::from_slice(&manifest).map_err(|_| Error::TagIsNotAChart)?;
    let chart_layer = manifest
        .layers
        .iter()
        .find(|layer| CHART_MEDIA_TYPES.contains(&layer.media_type.as_str()))
        .ok_or(Error::TagIsNotAChart)?;
    client.blob(&chart_layer.digest).await
}
