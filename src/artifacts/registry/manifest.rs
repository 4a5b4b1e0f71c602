//! Fetches and parses manifests and indexes, in OCI's format or in Docker's.

use std::collections::BTreeMap;

use bytes::Bytes;
use reqwest::header::{ACCEPT, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::value::RawValue;
use towline_model::text::one_line;
use towline_model::{BlobRef, Digest};

use super::client::RegistryClient;
use super::digest::ContentDigest;
use super::error::Error;
use crate::http::{Request, Response};

pub const OCI_INDEX_MEDIA_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const OCI_MANIFEST_MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const ACCEPTED_MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";
const ATTESTATION_MEDIA_TYPE: &str = "application/vnd.in-toto+json";
const MAX_MANIFEST_BYTES: usize = 4 << 20;
const MAX_PLATFORM_BYTES: usize = 60;

/// An index, which has `children`, or a manifest, which has a `config` and `layers`.
pub struct Manifest {
    /// The exact bytes, on which the digest depends.
    pub bytes: Bytes,
    pub media_type: String,
    pub children: Vec<Descriptor>,
    /// It is `None` for an index.
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManifestFields {
    media_type: Option<String>,
    schema_version: Option<u64>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// A manifest's reference to a blob, or an index's reference to a manifest.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub digest: ContentDigest,
    pub size: u64,
    #[serde(default)]
    pub media_type: String,
    /// What kind of thing a referrer says that it is.
    pub artifact_type: Option<String>,
    urls: Option<Vec<String>>,
    platform: Option<Platform>,
    /// The values are decoded only when they are needed. Go reads half of a surrogate pair, which
    /// a description that was cut short may have, and serde would refuse the whole manifest.
    annotations: Option<BTreeMap<String, Box<RawValue>>>,
}

#[derive(Clone, Deserialize)]
struct Platform {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
}

impl Manifest {
    /// Parses a manifest. Its type is read from its content, because `mediaType` is optional, and
    /// proxies and file servers send any `Content-Type`.
    pub fn parse(bytes: Bytes) -> Result<Self, Error> {
        let fields: ManifestFields = match serde_json::from_slice(&bytes) {
            Ok(fields) => fields,
            Err(error) if error.is_data() => return Err(Error::MalformedManifest),
            Err(_) => return Err(Error::NotAManifest),
        };
        let default_media_type = if fields.manifests.is_some() {
            OCI_INDEX_MEDIA_TYPE
        } else if fields.config.is_some() {
            OCI_MANIFEST_MEDIA_TYPE
        } else {
            return Err(match fields.schema_version {
                Some(1) => Error::FirstSchema,
                Some(_) => Error::MalformedManifest,
                None => Error::NotAManifest,
            });
        };

        let stated_media_type = fields.media_type.filter(|text| !text.is_empty());
        Ok(Self {
            bytes,
            media_type: stated_media_type.unwrap_or_else(|| default_media_type.to_owned()),
            children: fields.manifests.unwrap_or_default(),
            config: fields.config,
            layers: fields.layers.unwrap_or_default(),
        })
    }

    /// Computes the SHA-256 digest.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.bytes)
    }

    /// Returns its configuration and its layers, as far as their digests are SHA-256.
    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> {
        let descriptors = self.config.iter().chain(&self.layers);
        descriptors.filter_map(Descriptor::blob)
    }

    /// Returns whether this says how an image was built, and is not an image itself.
    pub fn is_attestation(&self) -> bool {
        let is_statement = |layer: &Descriptor| layer.media_type == ATTESTATION_MEDIA_TYPE;
        !self.layers.is_empty() && self.layers.iter().all(is_statement)
    }
}

impl Descriptor {
    /// Returns `None` if the digest is not SHA-256.
    pub fn blob(&self) -> Option<BlobRef> {
        Some(BlobRef {
            digest: self.digest.as_sha256()?,
            size: self.size,
        })
    }

    /// Returns the platform of an index's entry, if that names one.
    pub fn platform(&self) -> Option<towline_model::Platform> {
        let platform = self.platform.as_ref()?;
        Some(towline_model::Platform::new(
            platform.os.as_deref()?,
            platform.architecture.as_deref()?,
            platform.variant.as_deref().unwrap_or_default(),
        ))
    }

    /// Returns an annotation, if it is there and is valid text.
    pub fn annotation(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.annotations.as_ref()?.get(name)?.get()).ok()
    }

    /// Returns the places besides the registry where the blob is said to be.
    pub fn urls(&self) -> &[String] {
        self.urls.as_deref().unwrap_or_default()
    }

    /// Returns whether the layer's licence forbids copies, as with old base layers of Windows.
    pub fn is_non_distributable(&self) -> bool {
        self.media_type.contains(".foreign.") || self.media_type.contains(".nondistributable.")
    }

    /// Returns whether a registry may hold the layer's manifest without the layer.
    pub fn is_foreign(&self) -> bool {
        self.is_non_distributable() || !self.urls().is_empty()
    }

    /// Returns whether an index lists this as an attestation, to which BuildKit gives the platform
    /// `unknown/unknown`.
    pub fn is_attestation(&self) -> bool {
        let os = self.platform.as_ref().and_then(|found| found.os.as_deref());
        os == Some("unknown")
    }

    /// Names an entry of an index in a message: by a platform such as `linux/arm/v7`, or by digest.
    pub fn platform_name(&self) -> String {
        let Some(platform) = &self.platform else {
            return self.digest.to_string();
        };
        let parts = [&platform.os, &platform.architecture, &platform.variant];
        let parts: Vec<&str> = parts.into_iter().flatten().map(String::as_str).collect();
        one_line(&parts.join("/"), MAX_PLATFORM_BYTES)
    }
}

impl RegistryClient {
    /// Fetches the manifest or the index that a tag or a digest names. It must have that digest, or
    /// for a tag the one that the registry states, if it states one.
    pub async fn manifest(&self, tag_or_digest: &str) -> Result<Manifest, Error> {
        let mut request = Request::get(self.url(&["manifests", tag_or_digest]));
        let accepted = HeaderValue::from_static(ACCEPTED_MEDIA_TYPES);
        request.headers.insert(ACCEPT, accepted);

        let mut response = self.send(request).await?;
        let bytes = response.read_document(MAX_MANIFEST_BYTES).await?;
        let manifest = Manifest::parse(bytes.into())?;
        if let Some(expected) = tag_or_digest.parse().ok().or(stated_digest(&response)) {
            expected.verify(&manifest.bytes)?;
        }
        Ok(manifest)
    }

    /// Like [`Self::manifest`], but returns `None` if the registry does not have it.
    pub async fn find_manifest(&self, tag_or_digest: &str) -> Result<Option<Manifest>, Error> {
        match self.manifest(tag_or_digest).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }
}

/// Returns `Docker-Content-Digest`, unless it is missing or cannot be checked.
pub(super) fn stated_digest(response: &Response) -> Option<ContentDigest> {
    let name = HeaderName::from_static("docker-content-digest");
    response.header(name)?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_of_a_manifest_is_read_from_its_content() {
        let blob = format!(
            r#"{{"digest": "sha512:{}", "size": 2, "urls": null,
                "annotations": {{"a": "\ud83d\ude00", "cut": "\ud83d"}}}}"#,
            "0".repeat(128)
        );
        let manifest = format!(r#"{{"config": {blob}, "annotations": {{"cut": "\ud83d"}}}}"#);
        let index = format!(r#"{{"mediaType": "", "manifests": [{blob}]}}"#);
        for (text, expected) in [
            (manifest.as_str(), OCI_MANIFEST_MEDIA_TYPE),
            (index.as_str(), OCI_INDEX_MEDIA_TYPE),
            (r#"{"mediaType": "a/b", "manifests": []}"#, "a/b"),
            (r#"{"schemaVersion": 1}"#, "first schema"),
            (r#"{"config": {"digest": "md5:0", "size": 1}}"#, "malformed"),
            (r#"{"message": "Welcome"}"#, "no manifest"),
            ("<html>", "no manifest"),
        ] {
            let outcome = match Manifest::parse(text.to_owned().into()) {
                Ok(manifest) => manifest.media_type,
                Err(error) => error.to_string(),
            };
            assert!(outcome.contains(expected), "{text}: {outcome}");
        }

        let config = Manifest::parse(manifest.into()).unwrap().config.unwrap();
        assert_eq!(config.annotation("a").as_deref(), Some("😀"));
    }
}
