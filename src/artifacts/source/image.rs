//! Connects the hub to the place from which a Registry manifest says to fetch an image.

use towline_link::net::is_loopback_address;
use towline_model::Registry;

use super::credentials::RepositorySecrets;
use super::error::Error;
use crate::http::{HttpClient, Trust};
use crate::registry::{self, Access, Reference, RegistryClient, Scheme};

/// Returns a client for the repository of `image`, which `registry` must cover.
pub async fn open_image_source(
    registry: &Registry,
    secrets: &RepositorySecrets,
    image: &Reference,
) -> Result<RegistryClient, Error> {
    let source = registry.source_of(&image.to_string());
    let source = source.and_then(|source| Reference::parse(&source.name));
    let source = source.ok_or(registry::Error::InvalidAddress)?;
    let access = registry.access();
    let credentials =
        secrets.credentials_for(&access, &source.full_repository(), &image.full_repository())?;
    let trust = Trust {
        certificates: secrets.ca_certificates(&access)?,
        accepts_any_certificate: access.insecure_skip_tls_verify,
    };
    let http = HttpClient::new(trust).map_err(registry::Error::from)?;

    // As in Docker, a registry on loopback may have no TLS.
    let host = &source.registry;
    let is_plain_http = access.plain_http
        || (is_loopback_address(host)
            && registry::answers_at(&http, Scheme::Https, host)
                .await
                .is_err()
            && access.ca.is_none());
    let scheme = if is_plain_http {
        Scheme::Http
    } else {
        Scheme::Https
    };
    let repository = &source.repository;
    Ok(RegistryClient::new(
        http,
        scheme,
        host,
        repository,
        Access::Pull,
        credentials,
    )?)
}
