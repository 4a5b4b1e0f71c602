//! Makes the requests for one chart in an OCI registry.

use bytes::Bytes;
use futures::StreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use towline_model::text::root_cause;
use towline_model::{Digest, RepositoryAccess};

use super::errors::{describe_registry_error, is_denied, is_not_found};
use crate::source::archive::{append_within_limit, verify_digest};
use crate::source::client::{CONNECT_TIMEOUT, READ_TIMEOUT, USER_AGENT};
use crate::source::error::Error;
use crate::source::request::ChartFetch;

const TAGS_PER_PAGE: usize = 1_000;
const MAX_TAG_PAGES: usize = 100;

/// How to reach a registry.
#[derive(Clone, Copy)]
pub enum Transport {
    Http,
    Https,
}

impl Transport {
    /// Returns the transport that the profile's `plainHTTP` asks for.
    pub fn from_profile(access: &RepositoryAccess) -> Self {
        if access.plain_http {
            Self::Http
        } else {
            Self::Https
        }
    }
}

/// Which credentials a registry gets.
#[derive(Clone, Copy)]
pub enum Authentication {
    /// It gets those that the profile names, if there are any.
    ProfileCredentials,
    /// It gets none, because it is not the host that the profile's credentials are for.
    Anonymous,
}

/// A client for one fetch, so that it always has the current credentials.
pub struct RegistryClient {
    client: Client,
    auth: RegistryAuth,
    host: String,
    /// The chart's path in the registry.
    repository: String,
}

impl RegistryClient {
    /// Logs in for pulling from `address`, which is `host/folders/chart`.
    pub async fn log_in(
        address: &str,
        transport: Transport,
        authentication: Authentication,
        fetch: &ChartFetch<'_>,
    ) -> Result<Self, Error> {
        let access = &fetch.request.access;
        let (host, repository) = address.split_once('/').unwrap_or((address, ""));
        let login = match authentication {
            Authentication::ProfileCredentials => fetch.login_for(host)?,
            Authentication::Anonymous => None,
        };
        let roots = fetch.secrets.ca_certificates(access)?;
        let registry = Self {
            client: oci_client(transport, access, &roots)?,
            auth: match login {
                Some(login) => RegistryAuth::Basic(login.username, login.password),
                None => RegistryAuth::Anonymous,
            },
            host: host.to_owned(),
            repository: repository.to_owned(),
        };

        // Left to itself, the library would hide a failed login and go on without one.
        let reference = registry.repository_reference();
        registry
            .client
            .auth(&reference, &registry.auth, RegistryOperation::Pull)
            .await
            .map_err(|error| registry.convert_error(error))?;
        Ok(registry)
    }

    /// Lists the chart's tags, spelt as versions. A chart that does not exist has none.
    pub async fn versions(&self) -> Result<Vec<String>, Error> {
        let mut tags: Vec<String> = Vec::new();
        for _ in 0..MAX_TAG_PAGES {
            let page = self.tags_after(tags.last().map(String::as_str)).await?;
            // A short page is not the end, since a registry may send fewer tags than it was asked
            // for. It may also ignore paging, and send the whole list again.
            if page.first().is_none_or(|first| tags.contains(first)) {
                return Ok(tags.iter().map(|tag| tag_to_version(tag)).collect());
            }
            tags.extend(page);
        }
        Err(Error::TooManyTagPages {
            limit: MAX_TAG_PAGES,
        })
    }

    async fn tags_after(&self, last_tag: Option<&str>) -> Result<Vec<String>, Error> {
        let reference = self.repository_reference();
        let result = self
            .client
            .list_tags(&reference, &self.auth, Some(TAGS_PER_PAGE), last_tag)
            .await;
        match result {
            Ok(page) => Ok(page.tags),
            Err(error) if is_not_found(&error) => Ok(Vec::new()),
            Err(error) => Err(self.convert_error(error)),
        }
    }

    /// Returns the exact bytes of a version's manifest, or `None` if there is no such version.
    pub async fn chart_manifest(&self, version: &str) -> Result<Option<Bytes>, Error> {
        let reference = self.tag_reference(version_to_tag(version));
        self.manifest(&reference, &[OCI_IMAGE_MEDIA_TYPE]).await
    }

    /// Returns the manifest or the index that a tag or a digest names. The result is null if there
    /// is none, or if it is not JSON.
    pub async fn manifest_json(&self, tag_or_digest: &str) -> Result<Value, Error> {
        let reference = if tag_or_digest.contains(':') {
            self.digest_reference(tag_or_digest.to_owned())
        } else {
            self.tag_reference(tag_or_digest.to_owned())
        };
        let media_types = [
            OCI_IMAGE_MEDIA_TYPE,
            OCI_IMAGE_INDEX_MEDIA_TYPE,
            IMAGE_MANIFEST_MEDIA_TYPE,
        ];
        match self.manifest(&reference, &media_types).await? {
            Some(bytes) => Ok(serde_json::from_slice(&bytes).unwrap_or_default()),
            None => Ok(Value::Null),
        }
    }

    async fn manifest(
        &self,
        reference: &Reference,
        media_types: &[&str],
    ) -> Result<Option<Bytes>, Error> {
        let result = self
            .client
            .pull_manifest_raw(reference, &self.auth, media_types)
            .await;
        match result {
            Ok((manifest, _digest)) => Ok(Some(manifest)),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(self.convert_error(error)),
        }
    }

    /// Returns the index of the manifests that refer to `subject`. The result is null on any
    /// failure, because many registries lack the referrers API.
    pub async fn referrers_json(&self, subject: Digest) -> Value {
        let reference = self.digest_reference(subject.to_string());
        match self.client.pull_referrers(&reference, None).await {
            Ok(index) => serde_json::to_value(index).unwrap_or_default(),
            Err(_) => Value::Null,
        }
    }

    /// Downloads a blob that is no larger than a chart may be, and verifies its digest.
    pub async fn blob(&self, digest: &str) -> Result<Vec<u8>, Error> {
        let digest: Digest = digest.parse().map_err(Error::InvalidDigest)?;
        let mut chunks = self
            .client
            .pull_blob_stream(&self.repository_reference(), digest.to_string().as_str())
            .await
            .map_err(|error| self.convert_error(error))?
            .stream;

        let mut content = Vec::new();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| Error::BlobInterrupted(root_cause(&error)))?;
            append_within_limit(&mut content, &chunk)?;
        }
        verify_digest(&content, digest)?;
        Ok(content)
    }

    fn tag_reference(&self, tag: String) -> Reference {
        Reference::with_tag(self.host.clone(), self.repository.clone(), tag)
    }

    fn digest_reference(&self, digest: String) -> Reference {
        Reference::with_digest(self.host.clone(), self.repository.clone(), digest)
    }

    /// Returns a reference for the calls that use only its host and path, and ignore its tag.
    fn repository_reference(&self) -> Reference {
        self.tag_reference("latest".to_owned())
    }

    fn convert_error(&self, error: OciDistributionError) -> Error {
        if !is_denied(&error) {
            Error::Registry(describe_registry_error(error))
        } else if self.auth == RegistryAuth::Anonymous {
            Error::CredentialsRequired
        } else {
            Error::CredentialsRefused
        }
    }
}

/// A tag cannot hold `+`, so Helm writes `_` in its place.
fn version_to_tag(version: &str) -> String {
    version.replace('+', "_")
}

fn tag_to_version(tag: &str) -> String {
    tag.replace('_', "+")
}

/// Makes a client that trusts `extra_roots` as well as the system's roots.
fn oci_client(
    transport: Transport,
    access: &RepositoryAccess,
    extra_roots: &[CertificateDer],
) -> Result<Client, Error> {
    let certificates: Vec<Certificate> = extra_roots
        .iter()
        .map(|der| Certificate {
            encoding: CertificateEncoding::Der,
            data: der.to_vec(),
        })
        .collect();
    let base_config = || ClientConfig {
        protocol: match transport {
            Transport::Http => ClientProtocol::Http,
            Transport::Https => ClientProtocol::Https,
        },
        accept_invalid_certificates: access.insecure_skip_tls_verify,
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout: Some(READ_TIMEOUT),
        user_agent: USER_AGENT,
        ..ClientConfig::default()
    };

    let with_system_roots = ClientConfig {
        extra_root_certificates: certificates.clone(),
        ..base_config()
    };
    if let Ok(client) = Client::try_from(with_system_roots) {
        return Ok(client);
    }

    // That fails on a machine that has no system roots at all, which can still use a private CA.
    let without_system_roots = ClientConfig {
        tls_certs_only: certificates,
        ..base_config()
    };
    Client::try_from(without_system_roots).map_err(Error::tls_setup)
}
