//! Verifies cosign signatures that were made with a key, in both of cosign's formats: simple
//! signing and Sigstore bundles. The transparency log is not consulted.

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use towline_model::Digest;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use crate::registry::Descriptor;
use crate::source::error::Error;

const SIMPLE_SIGNING_MEDIA_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIMPLE_SIGNING_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
/// A bundle's media type goes on with the version of its format.
const BUNDLE_MEDIA_TYPE_PREFIX: &str = "application/vnd.dev.sigstore.bundle";
/// The predicate of a signature. An attestation is signed in the same way, but has another
/// predicate, and does not vouch for the chart.
const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";
/// The artifact type of simple signing, and those in a list that does not know a referrer's own.
const REFERRER_TYPES: [&str; 3] = [
    "application/vnd.dev.cosign.artifact.sig.v1+json",
    "application/vnd.oci.empty.v1+json",
    "",
];

/// A key is valid only for the algorithms of its own kind, so it is safe to try them all.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ED25519,
];

/// Returns whether a layer's descriptor is that of a signature, in either format.
pub fn is_signature_layer(layer: &Descriptor) -> bool {
    let media_type = layer.media_type.as_str();
    media_type == SIMPLE_SIGNING_MEDIA_TYPE || media_type.starts_with(BUNDLE_MEDIA_TYPE_PREFIX)
}

/// Returns whether an entry in a list of referrers may be a signature, by what it says of itself.
pub fn looks_like_signature(referrer: &Descriptor) -> bool {
    let artifact_type = referrer.artifact_type.as_deref().unwrap_or_default();
    let has_fitting_type = REFERRER_TYPES.contains(&artifact_type)
        || artifact_type.starts_with(BUNDLE_MEDIA_TYPE_PREFIX);
    let predicate = referrer.annotation(PREDICATE_ANNOTATION);
    has_fitting_type && predicate.is_none_or(|predicate| predicate == SIGN_PREDICATE)
}

/// The key in a `cosign.pub` file.
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        let (_, pem) = parse_x509_pem(text.as_bytes()).map_err(|_| Error::InvalidSigningKey)?;
        let (_, key_info) =
            SubjectPublicKeyInfo::from_der(&pem.contents).map_err(|_| Error::InvalidSigningKey)?;
        Ok(Self(key_info.subject_public_key.data.to_vec()))
    }

    /// Returns whether a layer is this key's signature on the manifest that has the digest
    /// `signed`. `layer` is the layer's descriptor, and `blob` is its content.
    pub fn has_signed_manifest(&self, signed: Digest, layer: &Descriptor, blob: &[u8]) -> bool {
        if layer.media_type == SIMPLE_SIGNING_MEDIA_TYPE {
            self.verifies_simple_signing(signed, layer, blob)
        } else {
            self.verifies_bundle(signed, blob)
        }
    }

    /// In this format the blob names the manifest, and an annotation holds the blob's signature.
    fn verifies_simple_signing(&self, signed: Digest, layer: &Descriptor, blob: &[u8]) -> bool {
        let payload: Value = serde_json::from_slice(blob).unwrap_or_default();
        let named_digest = &payload["critical"]["image"]["docker-manifest-digest"];
        let signature = layer.annotation(SIMPLE_SIGNING_ANNOTATION);
        *named_digest == signed.to_string() && self.verifies(blob, &signature.into())
    }

    /// In this format the blob holds a DSSE envelope, whose in-toto statement names the manifest.
    fn verifies_bundle(&self, signed: Digest, blob: &[u8]) -> bool {
        let bundle: Value = serde_json::from_slice(blob).unwrap_or_default();
        let envelope = &bundle["dsseEnvelope"];
        let payload = decode_base64(&envelope["payload"]);

        let statement: Value = serde_json::from_slice(&payload).unwrap_or_default();
        let names_manifest = items(&statement["subject"])
            .iter()
            .any(|subject| subject["digest"]["sha256"] == signed.hex());
        if statement["predicateType"] != SIGN_PREDICATE || !names_manifest {
            return false;
        }

        let payload_type = envelope["payloadType"].as_str().unwrap_or_default();
        let message = dsse_message(payload_type, &payload);
        items(&envelope["signatures"])
            .iter()
            .any(|signature| self.verifies(&message, &signature["sig"]))
    }

    fn verifies(&self, message: &[u8], base64_signature: &Value) -> bool {
        let signature = decode_base64(base64_signature);
        ALGORITHMS.iter().any(|algorithm| {
            let key = UnparsedPublicKey::new(*algorithm, &self.0);
            key.verify(message, &signature).is_ok()
        })
    }
}

/// Returns the bytes that a DSSE envelope's signatures cover, its "pre-authentication encoding".
fn dsse_message(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let header = format!(
        "DSSEv1 {} {payload_type} {} ",
        payload_type.len(),
        payload.len()
    );
    [header.as_bytes(), payload].concat()
}

/// Decodes a JSON string. Anything else gives no bytes, which then fail to verify.
fn decode_base64(text: &Value) -> Vec<u8> {
    let text = text.as_str().unwrap_or_default();
    BASE64_STANDARD.decode(text).unwrap_or_default()
}

/// Returns the items of a JSON array, and none for any other value.
fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}
