//! Charts in OCI registries.

use futures::StreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciImageManifest,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::Value;
use towline_model::Digest;
use towline_model::text::{one_line, root_cause};
use towline_render::version;

use super::access::host_of;
use super::{
    CONNECT_TIMEOUT, Error, Fetch, READ_TIMEOUT, USER_AGENT, append, cosign, no_such_version,
    refused, unreachable, verify,
};

const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
const MAX_SIGNATURES: usize = 50;
const TAGS_PER_PAGE: usize = 1_000;
const MAX_TAG_PAGES: usize = 100;

/// `path` is `host/folders/chart`. `plain_http` overrides the profile's setting.
pub async fn fetch(
    path: &str,
    plain_http: Option<bool>,
    fetch: &Fetch<'_>,
) -> Result<Option<(String, Vec<u8>)>, Error> {
    let registry = Registry::open(path, plain_http, false, fetch).await?;
    let wanted = &fetch.request.version;
    // As in Helm, whatever reads as a version is the literal tag, and a range sees only strict versions.
    let version = if version::parse(wanted).is_ok() {
        wanted.clone()
    } else {
        let mut versions = registry.versions().await?;
        versions.retain(|text| version::Version::parse(text).is_ok());
        let chosen = version::choose(wanted, &versions, String::as_str);
        chosen
            .cloned()
            .ok_or_else(|| no_such_version(versions.iter().map(String::as_str)))?
    };
    if fetch.held.contains(&version) {
        return Ok(None);
    }
    let archive = registry
        .pull(&version, fetch.request.signer.as_deref())
        .await?;
    Ok(Some((version, archive)))
}

/// Pulls what an index entry points to: `host/path`, with or without `:tag`.
pub async fn pull_reference(
    reference: &str,
    version: &str,
    anonymous: bool,
    fetch: &Fetch<'_>,
) -> Result<Vec<u8>, Error> {
    let (path, tag) = reference
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((reference, version));
    Registry::open(path, None, anonymous, fetch)
        .await?
        .pull(tag, None)
        .await
}

/// Made for one fetch, so that it always has the current credentials.
struct Registry {
    client: Client,
    auth: RegistryAuth,
    host: String,
    repository: String,
}

impl Registry {
    async fn open(
        path: &str,
        plain_http: Option<bool>,
        anonymous: bool,
        fetch: &Fetch<'_>,
    ) -> Result<Self, Error> {
        let access = &fetch.request.access;
        let (host, repository) = path.split_once('/').unwrap_or((path, ""));
        let hosts = [host, fetch.request.repository.as_str()].map(host_of);
        let login = if anonymous {
            None
        } else {
            fetch.secrets.login(access, hosts)?
        };
        let roots = fetch.secrets.roots(access)?;
        let roots = || {
            roots
                .iter()
                .map(|der| Certificate {
                    encoding: CertificateEncoding::Der,
                    data: der.to_vec(),
                })
                .collect()
        };
        let config = || ClientConfig {
            protocol: if plain_http.unwrap_or(access.plain_http) {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            accept_invalid_certificates: access.insecure_skip_tls_verify,
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: USER_AGENT,
            ..ClientConfig::default()
        };
        // A machine with no system roots at all can still use a private CA.
        let client = Client::try_from(ClientConfig {
            extra_root_certificates: roots(),
            ..config()
        })
        .or_else(|_| {
            Client::try_from(ClientConfig {
                tls_certs_only: roots(),
                ..config()
            })
        });
        let registry = Self {
            client: client
                .map_err(|error| Error(format!("cannot set up TLS: {}", root_cause(&error))))?,
            auth: login.map_or(RegistryAuth::Anonymous, |login| {
                RegistryAuth::Basic(login.username, login.password)
            }),
            host: host.to_owned(),
            repository: repository.to_owned(),
        };
        // Left to itself, the client hides a failed login and goes on without one.
        let login = registry
            .client
            .auth(
                &registry.reference("latest"),
                &registry.auth,
                RegistryOperation::Pull,
            )
            .await;
        login.map_err(|error| registry.explain(error))?;
        Ok(registry)
    }

    /// A tag cannot hold `+`, so Helm writes `_`.
    fn reference(&self, version: &str) -> Reference {
        Reference::with_tag(
            self.host.clone(),
            self.repository.clone(),
            version.replace('+', "_"),
        )
    }

    async fn versions(&self) -> Result<Vec<String>, Error> {
        let mut tags: Vec<String> = Vec::new();
        for _ in 0..MAX_TAG_PAGES {
            let listed = self
                .client
                .list_tags(
                    &self.reference("latest"),
                    &self.auth,
                    Some(TAGS_PER_PAGE),
                    tags.last().map(String::as_str),
                )
                .await;
            let page = match listed {
                Ok(page) => page.tags,
                Err(error) if is_not_found(&error) => Vec::new(),
                Err(error) => return Err(self.explain(error)),
            };
            // A registry may send short pages, or ignore paging and send the whole list again.
            if page.first().is_none_or(|first| tags.contains(first)) {
                return Ok(tags.iter().map(|tag| tag.replace('_', "+")).collect());
            }
            tags.extend(page);
        }
        Err(Error(format!(
            "the registry lists more than {MAX_TAG_PAGES} pages of tags; name an exact version"
        )))
    }

    /// `signer` is the public key that must have signed it.
    async fn pull(&self, version: &str, signer: Option<&str>) -> Result<Vec<u8>, Error> {
        let reference = self.reference(version);
        let manifest = match self
            .client
            .pull_manifest_raw(&reference, &self.auth, &[OCI_IMAGE_MEDIA_TYPE])
            .await
        {
            Ok((manifest, _)) => manifest,
            Err(error) if is_not_found(&error) => {
                return Err(no_such_version(
                    self.versions().await?.iter().map(String::as_str),
                ));
            }
            Err(error) => return Err(self.explain(error)),
        };
        if let Some(key) = signer {
            self.check_signature(&cosign::Key::parse(key)?, Digest::of(&manifest))
                .await?;
        }
        let layers = serde_json::from_slice::<OciImageManifest>(&manifest)
            .map(|manifest| manifest.layers)
            .unwrap_or_default();
        let layer = layers
            .iter()
            .find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
        let layer = layer.ok_or_else(|| Error("that tag is not a Helm chart".to_owned()))?;
        self.blob(&layer.digest).await
    }

    /// `name` is a tag or a digest. Null if there is none.
    async fn manifest(&self, name: &str) -> Result<Value, Error> {
        let make = if name.contains(':') {
            Reference::with_digest
        } else {
            Reference::with_tag
        };
        let reference = make(self.host.clone(), self.repository.clone(), name.to_owned());
        let types = [
            OCI_IMAGE_MEDIA_TYPE,
            OCI_IMAGE_INDEX_MEDIA_TYPE,
            IMAGE_MANIFEST_MEDIA_TYPE,
        ];
        match self
            .client
            .pull_manifest_raw(&reference, &self.auth, &types)
            .await
        {
            Ok((manifest, _)) => Ok(serde_json::from_slice(&manifest).unwrap_or_default()),
            Err(error) if is_not_found(&error) => Ok(Value::Null),
            Err(error) => Err(self.explain(error)),
        }
    }

    /// cosign 2 leaves its signatures under a tag. cosign 3 leaves referrers, which a registry without that API lists
    /// under another tag.
    async fn check_signature(&self, key: &cosign::Key, signed: Digest) -> Result<(), Error> {
        let tag = format!("sha256-{}", signed.hex());
        let subject = Reference::with_digest(
            self.host.clone(),
            self.repository.clone(),
            signed.to_string(),
        );
        let listed = self
            .client
            .pull_referrers(&subject, None)
            .await
            .ok()
            .and_then(|index| serde_json::to_value(index).ok());
        let indexes = [listed.unwrap_or_default(), self.manifest(&tag).await?];
        let referrers = indexes
            .iter()
            .flat_map(|index| index["manifests"].as_array())
            .flatten()
            .filter_map(|entry| entry["digest"].as_str());
        let names = Vec::from_iter(
            [format!("{tag}.sig")]
                .into_iter()
                .chain(referrers.take(MAX_SIGNATURES).map(str::to_owned)),
        );
        let mut is_signed = false;
        for name in names {
            let layers = self.manifest(&name).await?["layers"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            for layer in Vec::from_iter(
                layers
                    .iter()
                    .filter(|layer| cosign::is_signature(layer))
                    .take(MAX_SIGNATURES),
            ) {
                is_signed = true;
                if key.vouches(
                    signed,
                    layer,
                    &self
                        .blob(layer["digest"].as_str().unwrap_or_default())
                        .await?,
                ) {
                    return Ok(());
                }
            }
        }
        let problem = if is_signed {
            "no cosign signature on it is by the key in signatureVerification"
        } else {
            "it has no cosign signature"
        };
        Err(Error(format!("{problem}, so it is not used")))
    }

    async fn blob(&self, digest: &str) -> Result<Vec<u8>, Error> {
        let digest = digest
            .parse::<Digest>()
            .map_err(|error| Error(error.0))?
            .to_string();
        let blob = self
            .client
            .pull_blob_stream(&self.reference("latest"), digest.as_str())
            .await;
        let mut stream = blob.map_err(|error| self.explain(error))?.stream;
        let mut archive = Vec::new();
        while let Some(chunk) = stream.next().await {
            append(
                &mut archive,
                &chunk.map_err(|error| {
                    Error(format!("the download failed: {}", root_cause(&error)))
                })?,
            )?;
        }
        verify(&archive, &digest)?;
        Ok(archive)
    }

    fn explain(&self, error: OciDistributionError) -> Error {
        if is_denied(&error) {
            refused(self.auth != RegistryAuth::Anonymous)
        } else {
            Error(describe(error))
        }
    }
}

/// A registry's own words are not passed on: some echo the credentials that they refuse.
pub fn describe(error: OciDistributionError) -> String {
    match error {
        OciDistributionError::RequestError(error) => unreachable(&error.without_url()).0,
        OciDistributionError::ServerError { code, .. } => {
            format!("the registry answered with status {code}")
        }
        OciDistributionError::RegistryError { envelope, .. } => {
            format!(
                "the registry answered {:?}",
                envelope
                    .errors
                    .iter()
                    .map(|error| &error.code)
                    .collect::<Vec<_>>()
            )
        }
        OciDistributionError::RegistryTokenDecodeError(_) => {
            "the registry's token service gave no usable token".to_owned()
        }
        other => one_line(&other.to_string(), 300),
    }
}

pub fn is_denied(error: &OciDistributionError) -> bool {
    match error {
        OciDistributionError::AuthenticationFailure(_)
        | OciDistributionError::UnauthorizedError { .. } => true,
        OciDistributionError::RequestError(error) => error
            .status()
            .is_some_and(|status| [401, 403].contains(&status.as_u16())),
        OciDistributionError::ServerError { code, .. } => [401, 403].contains(code),
        _ => has_code(error, &[OciErrorCode::Unauthorized, OciErrorCode::Denied]),
    }
}

fn has_code(error: &OciDistributionError, codes: &[OciErrorCode]) -> bool {
    matches!(error, OciDistributionError::RegistryError { envelope, .. } if envelope.errors.iter().any(|error| codes.contains(&error.code)))
}

pub fn is_not_found(error: &OciDistributionError) -> bool {
    matches!(
        error,
        OciDistributionError::ImageManifestNotFoundError(_)
            | OciDistributionError::ServerError { code: 404, .. }
    ) || has_code(
        error,
        &[
            OciErrorCode::ManifestUnknown,
            OciErrorCode::NameUnknown,
            OciErrorCode::NotFound,
        ],
    )
}
