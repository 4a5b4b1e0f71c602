//! A receipt is a site's signed status. It holds no values and is plain JSON, so that whoever
//! controls what leaves an air-gapped site can read it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_model::{
    Census, ClusterFacts, ClusterName, JournalEntry, ReleaseKey, ReleaseStatus, SiteArtifacts,
    Stamp,
};

use super::error::BundleError;
use super::format::{FORMAT, check_format};
use crate::trust::{BundleKey, PrivateKey, PublicKey, TrustError};

/// The largest receipt file that is accepted.
pub const MAX_RECEIPT_BYTES: usize = 16 << 20;

/// The bytes that every receipt file starts with.
const FILE_START: &[u8] = br#"{"format":"#;
/// An editor may put this before the file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// This is signed before the receipt, so that the signature can pass for nothing else.
const SIGNATURE_CONTEXT: &[u8] = b"towline receipt\0";

/// The DER that stands before the curve point in every P-256 public key.
const P256_KEY_PREFIX: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
/// The size of a P-256 public key in DER, with that prefix.
const P256_KEY_BYTES: usize = 91;

/// Everything that a connected agent would tell its hub.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub cluster: ClusterName,
    /// The bundle key that the site trusts, which tells which hub it belongs to. `None` if it has
    /// not been given one.
    pub bundle_key: Option<BundleKey>,
    /// A count that orders this receipt among everything that the site has reported.
    pub sequence: u64,
    /// When the receipt was made, by the site's clock. Receipts are not ordered by it.
    #[serde(rename = "made")]
    pub created: jiff::Timestamp,
    pub agent_version: String,
    /// What releases may require of this agent.
    pub capabilities: Vec<String>,
    /// The pod or host that the agent runs as.
    pub instance: String,
    pub kubernetes_version: String,
    /// The API versions that the cluster serves, as charts see them.
    pub api_versions: Vec<String>,
    /// The site's public age key, for which its bundles are encrypted.
    pub recipient: String,
    /// The stamp of the assignment that the site has stored.
    pub assignment: Stamp,
    pub releases: Vec<(ReleaseKey, ReleaseStatus)>,
    /// The site's recent events.
    pub journal: Vec<JournalEntry>,
    /// The charts and images that the site has, which the next bundle can leave out.
    #[serde(rename = "holdings")]
    pub artifacts: SiteArtifacts,
    /// The site's answers to the Classifiers.
    #[serde(default)]
    pub facts: ClusterFacts,
    /// `None` if the agent has taken no census.
    #[serde(default)]
    pub census: Option<Census>,
}

/// The JSON of a receipt file.
#[derive(Serialize, Deserialize)]
struct ReceiptFile<'a> {
    format: u64,
    /// The receipt as unparsed text, because the signature is over those exact bytes.
    #[serde(borrow)]
    receipt: &'a RawValue,
    /// The site's public key in DER, encoded in base64.
    key: String,
    /// The signature, encoded in base64.
    signature: String,
}

/// Why a receipt's file cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum ReceiptSigningError {
    /// The receipt cannot be written as JSON.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The site's key is unusable.
    #[error(transparent)]
    Key(#[from] TrustError),
}

impl Receipt {
    /// Returns the text of the receipt's file, signed with the site's key.
    pub fn sign(&self, key: &PrivateKey) -> Result<String, ReceiptSigningError> {
        let receipt = serde_json::value::to_raw_value(self)?;
        let signature = key.sign(&signed_message(&receipt))?;
        let file = ReceiptFile {
            format: FORMAT,
            receipt: &receipt,
            key: BASE64_STANDARD.encode(key.public()?.der()),
            signature: BASE64_STANDARD.encode(signature),
        };
        Ok(serde_json::to_string(&file)? + "\n")
    }

    /// Reads a receipt's file, and checks its signature. It also returns the key that signed, and
    /// the caller must check that this is the site's.
    pub fn open(bytes: &[u8]) -> Result<(Self, PublicKey), BundleError> {
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let file = parse_file(bytes)?;

        let key = decode_key(&file.key)?;
        let signature = BASE64_STANDARD.decode(&file.signature).unwrap_or_default();
        if !key.has_signed(&signed_message(file.receipt), &signature) {
            return Err(BundleError::Damaged(
                "its signature does not match".to_owned(),
            ));
        }

        let receipt = serde_json::from_str(file.receipt.get())
            .map_err(|_| BundleError::Unrecognised("receipt"))?;
        Ok((receipt, key))
    }
}

fn signed_message(receipt: &RawValue) -> Vec<u8> {
    [SIGNATURE_CONTEXT, receipt.get().as_bytes()].concat()
}

fn parse_file(bytes: &[u8]) -> Result<ReceiptFile<'_>, BundleError> {
    match check_format(bytes, "receipt") {
        Ok(()) => serde_json::from_slice(bytes).map_err(|_| diagnose_unreadable(bytes)),
        Err(BundleError::Unrecognised(_)) => Err(diagnose_unreadable(bytes)),
        Err(error) => Err(error),
    }
}

/// Tells a damaged receipt from a file that never was one, by how it starts.
fn diagnose_unreadable(bytes: &[u8]) -> BundleError {
    if FILE_START.starts_with(bytes) {
        BundleError::Truncated(bytes.len() as u64)
    } else if bytes.starts_with(FILE_START) {
        BundleError::Damaged("it is cut short, or not valid JSON".to_owned())
    } else {
        BundleError::Unrecognised("receipt")
    }
}

/// Decodes the key, and checks the DER around its curve point. The signature would hold even if
/// those bytes were damaged, and a site's first receipt would then pin a wrong fingerprint.
fn decode_key(base64: &str) -> Result<PublicKey, BundleError> {
    let der = BASE64_STANDARD.decode(base64).unwrap_or_default();
    if der.len() != P256_KEY_BYTES || !der.starts_with(P256_KEY_PREFIX) {
        return Err(BundleError::Damaged(
            "its key is not a P-256 key".to_owned(),
        ));
    }
    Ok(PublicKey::from_der(der))
}
