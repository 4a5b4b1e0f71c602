//! A site's signed status. It holds no values, and is plain JSON, so that whoever guards the gap can read it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_model::{
    Census, ClusterFacts, ClusterName, JournalEntry, ReleaseKey, ReleaseStatus, SiteArtifacts,
    Stamp,
};

use super::{Error, FORMAT, check_format};
use crate::trust::{BundleKey, PrivateKey, PublicKey};

pub const MAX_RECEIPT_BYTES: usize = 16 << 20;
const START: &[u8] = br#"{"format":"#;
/// The DER that stands before the point in every P-256 public key.
const KEY_START: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const KEY_BYTES: usize = 91;
const CONTEXT: &[u8] = b"towline receipt\0";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub cluster: ClusterName,
    /// Tells which hub the site belongs to.
    pub bundle_key: Option<BundleKey>,
    /// Orders it among all that the site says.
    pub sequence: u64,
    /// By the site's clock, and for people alone.
    pub made: jiff::Timestamp,
    pub agent_version: String,
    pub capabilities: Vec<String>,
    pub instance: String,
    pub kubernetes_version: String,
    pub api_versions: Vec<String>,
    /// What to encrypt its bundles for.
    pub recipient: String,
    pub assignment: Stamp,
    pub releases: Vec<(ReleaseKey, ReleaseStatus)>,
    pub journal: Vec<JournalEntry>,
    pub holdings: SiteArtifacts,
    #[serde(default)]
    pub facts: ClusterFacts,
    #[serde(default)]
    pub census: Option<Census>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u64,
    #[serde(borrow)]
    receipt: &'a RawValue,
    key: String,
    signature: String,
}

impl Receipt {
    pub fn sign(&self, key: &PrivateKey) -> anyhow::Result<String> {
        let receipt = &serde_json::value::to_raw_value(self)?;
        let signature =
            BASE64_STANDARD.encode(key.sign(&[CONTEXT, receipt.get().as_bytes()].concat())?);
        Ok(serde_json::to_string(&Envelope {
            format: FORMAT,
            receipt,
            key: BASE64_STANDARD.encode(key.public()?.der()),
            signature,
        })? + "\n")
    }

    /// Also gives the key that signed it, whoever's that is.
    pub fn open(bytes: &[u8]) -> Result<(Self, PublicKey), Error> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let envelope = check_format(bytes, "receipt")
            .and_then(|()| serde_json::from_slice(bytes).map_err(|_| Error::Foreign("receipt")));
        let Envelope {
            receipt,
            key,
            signature,
            ..
        } = envelope.map_err(|error| match error {
            Error::Foreign(_) if START.starts_with(bytes) => Error::Truncated(bytes.len() as u64),
            Error::Foreign(_) if bytes.starts_with(START) => {
                Error::Damaged("it is cut short, or not valid JSON".to_owned())
            }
            other => other,
        })?;
        let [key, signature] =
            [key, signature].map(|text| BASE64_STANDARD.decode(text).unwrap_or_default());
        // The signature holds whatever these bytes are, and a first receipt would pin the damaged key's fingerprint.
        if key.len() != KEY_BYTES || !key.starts_with(KEY_START) {
            return Err(Error::Damaged("its key is not a P-256 key".to_owned()));
        }
        let key = PublicKey::from_der(key);
        if !key.has_signed(&[CONTEXT, receipt.get().as_bytes()].concat(), &signature) {
            return Err(Error::Damaged("its signature does not match".to_owned()));
        }
        Ok((
            serde_json::from_str(receipt.get()).map_err(|_| Error::Foreign("receipt"))?,
            key,
        ))
    }
}
