//! cosign's signatures by a key, in both of its formats. The transparency log is not asked.

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use towline_model::Digest;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::Error;

const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
/// An attestation is signed in the same way, and vouches for something else.
const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// A key fits at most one kind of these, so all are tried.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ED25519,
];

pub struct Key(Vec<u8>);

pub fn is_signature(layer: &Value) -> bool {
    layer["mediaType"]
        .as_str()
        .is_some_and(|kind| kind == SIMPLE_SIGNING || kind.starts_with(BUNDLE))
}

fn decoded(text: &Value) -> Vec<u8> {
    text.as_str()
        .and_then(|text| BASE64_STANDARD.decode(text).ok())
        .unwrap_or_default()
}

impl Key {
    pub fn parse(pem: &str) -> Result<Self, Error> {
        let der = x509_parser::pem::parse_x509_pem(pem.as_bytes())
            .ok()
            .map(|(_, pem)| pem.contents)
            .unwrap_or_default();
        let (_, info) = SubjectPublicKeyInfo::from_der(&der)
            .map_err(|_| Error("cosign.pub is not a PEM public key".to_owned()))?;
        Ok(Self(info.subject_public_key.data.to_vec()))
    }

    fn has_signed(&self, message: &[u8], signature: &Value) -> bool {
        let signature = decoded(signature);
        ALGORITHMS.iter().any(|algorithm| {
            UnparsedPublicKey::new(*algorithm, &self.0)
                .verify(message, &signature)
                .is_ok()
        })
    }

    /// Whether `content`, the blob of `layer`, is this key's signature on the manifest `signed`.
    pub fn vouches(&self, signed: Digest, layer: &Value, content: &[u8]) -> bool {
        let document: Value = serde_json::from_slice(content).unwrap_or_default();
        if layer["mediaType"] == SIMPLE_SIGNING {
            return document["critical"]["image"]["docker-manifest-digest"] == signed.to_string()
                && self.has_signed(
                    content,
                    &layer["annotations"]["dev.cosignproject.cosign/signature"],
                );
        }
        let envelope = &document["dsseEnvelope"];
        let kind = envelope["payloadType"].as_str().unwrap_or_default();
        let payload = decoded(&envelope["payload"]);
        let message = [
            format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(),
            &payload,
        ]
        .concat();
        let statement: Value = serde_json::from_slice(&payload).unwrap_or_default();
        let any = |list: &Value, test: &dyn Fn(&Value) -> bool| {
            list.as_array().is_some_and(|list| list.iter().any(test))
        };
        statement["predicateType"] == SIGN_PREDICATE
            && any(&statement["subject"], &|subject| {
                subject["digest"]["sha256"] == signed.hex()
            })
            && any(&envelope["signatures"], &|signature| {
                self.has_signed(&message, &signature["sig"])
            })
    }
}
