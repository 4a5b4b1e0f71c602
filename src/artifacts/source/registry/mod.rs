//! Downloads charts from OCI registries, through [`crate::registry`].
//!
//! `selection` finds the chart that a tag names, which may be under an index. `signatures` finds
//! its signatures, and `cosign` verifies each.

mod cosign;
mod selection;
mod signatures;

use towline_model::{MAX_CHART_BYTES, RepositoryAccess};
use towline_render::version;

use super::archive::PublishedArchive;
use super::error::Error;
use super::request::ChartFetch;
use crate::registry::{Access, Descriptor, RegistryClient, Scheme};
use cosign::PublicKey;
use selection::select_chart;
use signatures::require_signature;

/// Which credentials a registry gets.
#[derive(Clone, Copy)]
pub enum Authentication {
    /// It gets those that the profile names, if there are any.
    ProfileCredentials,
    /// It gets none, because it is not the host that the profile's credentials are for.
    Anonymous,
}

/// Returns the scheme that the profile's `plainHTTP` asks for.
pub fn scheme_of(access: &RepositoryAccess) -> Scheme {
    if access.plain_http {
        Scheme::Http
    } else {
        Scheme::Https
    }
}

/// Downloads the requested chart from `address`, which is `host/folders/chart`. Returns `None` if
/// the request resolves to a version that the caller already has.
pub async fn download(
    address: &str,
    scheme: Scheme,
    fetch: &ChartFetch<'_>,
) -> Result<Option<PublishedArchive>, Error> {
    let client = client_for(address, scheme, Authentication::ProfileCredentials, fetch)?;
    let version = resolve_version(&client, &fetch.request.version).await?;
    if fetch.stored_versions.contains(&version) {
        return Ok(None);
    }

    let bytes = pull_chart(&client, &version, fetch.request.signer.as_deref()).await?;
    Ok(Some(PublishedArchive { version, bytes }))
}

/// Downloads the chart that an HTTP repository's index points to. `reference` is `host/path`, and
/// `version` is its tag unless it ends in `:tag` or `@digest`.
pub async fn download_reference(
    reference: &str,
    version: &str,
    authentication: Authentication,
    fetch: &ChartFetch<'_>,
) -> Result<Vec<u8>, Error> {
    let (name, digest) = match reference.split_once('@') {
        Some((name, digest)) => (name, Some(digest)),
        None => (reference, None),
    };
    let (address, tag) = match name.rsplit_once(':') {
        // A colon that has a slash after it belongs to the host.
        Some((address, tag)) if !tag.contains('/') => (address, tag),
        _ => (name, version),
    };
    let scheme = scheme_of(&fetch.request.access);
    let client = client_for(address, scheme, authentication, fetch)?;
    pull_chart(&client, digest.unwrap_or(tag), None).await
}

/// Makes a client for one fetch, so that it always has the current credentials.
fn client_for(
    address: &str,
    scheme: Scheme,
    authentication: Authentication,
    fetch: &ChartFetch<'_>,
) -> Result<RegistryClient, Error> {
    let (host, repository) = address.split_once('/').unwrap_or((address, ""));
    let credentials = match authentication {
        Authentication::ProfileCredentials => fetch.credentials_for(address)?,
        Authentication::Anonymous => None,
    };
    let http = fetch.http_client()?;
    let client = RegistryClient::new(http, scheme, host, repository, Access::Pull, credentials)?;
    Ok(client)
}

/// Resolves a version or a range as Helm does. Anything that parses as a version is taken as the
/// literal tag, and a range considers only the tags that are strict semantic versions.
async fn resolve_version(client: &RegistryClient, wanted: &str) -> Result<String, Error> {
    if version::parse(wanted).is_ok() {
        return Ok(wanted.to_owned());
    }

    let mut versions = published_versions(client).await?;
    versions.retain(|text| version::Version::parse(text).is_ok());
    match version::choose(wanted, &versions, String::as_str) {
        Some(chosen) => Ok(chosen.clone()),
        None => Err(Error::no_matching_version(
            versions.iter().map(String::as_str),
        )),
    }
}

/// Lists the chart's tags, spelt as versions. A tag cannot hold `+`, so Helm writes `_` for it.
async fn published_versions(client: &RegistryClient) -> Result<Vec<String>, Error> {
    let tags = client.tags().await?;
    Ok(tags.iter().map(|tag| tag.replace('_', "+")).collect())
}

/// Downloads one version's archive. With `signer_pem`, that public key must have signed it.
async fn pull_chart(
    client: &RegistryClient,
    version: &str,
    signer_pem: Option<&str>,
) -> Result<Vec<u8>, Error> {
    let Some(top_manifest) = client.find_manifest(&version.replace('+', "_")).await? else {
        let published = published_versions(client).await?;
        return Err(Error::no_matching_version(
            published.iter().map(String::as_str),
        ));
    };

    let mut signable = vec![top_manifest.digest()];
    let chart = select_chart(client, top_manifest, version).await?;
    if let Some(pem) = signer_pem {
        // A signature on an index covers the manifests that it lists.
        signable.push(chart.manifest_digest);
        signable.dedup();
        require_signature(client, &PublicKey::from_pem(pem)?, &signable).await?;
    }
    read_blob(client, &chart.archive).await
}

/// Downloads a blob that is no larger than a chart may be, and verifies its digest.
async fn read_blob(client: &RegistryClient, blob: &Descriptor) -> Result<Vec<u8>, Error> {
    if blob.size > MAX_CHART_BYTES as u64 {
        return Err(Error::ArchiveTooLarge);
    }
    Ok(client.read_blob(blob).await?)
}
