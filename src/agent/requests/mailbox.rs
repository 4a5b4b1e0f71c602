//! How a command at the site asks the leader for something: it creates a Secret, into which the
//! leader writes its answer.
//!
//! Requests carry no other authentication, since whoever may write Secrets in the agent's namespace
//! could do as much without the agent.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, bail};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_link::trust::{DecryptionKey, random};
use towline_model::ReleaseKey;

use crate::release::{Result, SecretMetadata, StateKind, StateStore};
use crate::state::blobs::Blob;

const ANSWER_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The most that the content of a request's Secret may decompress to.
const MAX_DECODED_BYTES: u64 = 32 << 20;

/// A bundle to import, whose blobs the command has already stored in the cluster.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BundleImport {
    /// The bundle's list of contents.
    pub manifest: Blob,
    /// The hub's signature of the manifest.
    pub signature: String,
    /// The key that the bundle's passphrase unlocked, if it has one.
    pub key: Option<DecryptionKey>,
    /// Whether the images were pushed to a registry. It is `None` if they were not delivered.
    pub images_in_registry: Option<bool>,
    /// Whether the command has uploaded the images to the site's store.
    #[serde(default)]
    pub fills_image_store: bool,
}

/// What the leader can be asked to do.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SiteRequest {
    /// Check a bundle, and put its assignment into effect.
    Import(BundleImport),
    /// Answer with a signed receipt.
    Receipt,
    /// Only bring the status Secret up to date.
    Refresh,
    /// Leave a release alone.
    Hold(ReleaseKey),
    /// Put a release back to its previous version, and keep it there.
    Rollback(ReleaseKey),
    /// End the hold on a release.
    Resume(ReleaseKey),
}

/// What the leader answers.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SiteAnswer {
    /// Holds the receipt if one was asked for, and is empty otherwise.
    Done(String),
    /// Holds the reason.
    Refused(String),
    /// Names something that the request refers to and that is not stored.
    #[serde(rename = "lacking")]
    Missing(String),
}

/// The content of a request's Secret, which is stored as JSON in gzip.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    /// The request stays plain JSON here, since it may be of a kind that only a later version
    /// knows.
    pub request: Value,
    /// `None` until the leader has answered.
    pub answer: Option<SiteAnswer>,
}

impl Envelope {
    pub fn encode(&self) -> Vec<u8> {
        // Neither step can fail for plain data in memory.
        let json = serde_json::to_vec(self).unwrap_or_default();
        let mut compressed = Vec::new();
        _ = GzEncoder::new(&json[..], Compression::default()).read_to_end(&mut compressed);
        compressed
    }

    /// Returns `None` if the Secret is gone or holds something else.
    pub async fn read(store: &StateStore, name: &str) -> Result<Option<(SecretMetadata, Self)>> {
        let Some((secret, compressed)) = store.read_bytes(name).await? else {
            return Ok(None);
        };
        let json = GzDecoder::new(&compressed[..]).take(MAX_DECODED_BYTES);
        let envelope = serde_json::from_reader(json).ok();
        Ok(envelope.map(|envelope| (secret, envelope)))
    }
}

/// Sends a request to the leader, and waits up to `timeout` for its answer.
pub async fn ask(
    store: &StateStore,
    request: &SiteRequest,
    timeout: Duration,
) -> anyhow::Result<SiteAnswer> {
    let id = hex::encode(random::<8>());
    let mut secret = SecretMetadata::named(format!("towline.request.{id}"));
    let envelope = Envelope {
        request: serde_json::to_value(request)?,
        answer: None,
    };
    store
        .write_bytes(StateKind::Request, &mut secret, envelope.encode())
        .await?;

    let answer = tokio::time::timeout(timeout, wait_for_answer(store, &secret.name)).await;
    // If this fails, the agent deletes the Secret later.
    _ = store.delete(&secret).await;
    let Ok(answer) = answer else {
        bail!("the agent did not answer within {timeout:?}; see `towline status`, and try again")
    };
    answer
}

async fn wait_for_answer(store: &StateStore, secret_name: &str) -> anyhow::Result<SiteAnswer> {
    loop {
        let (_, envelope) = Envelope::read(store, secret_name)
            .await?
            .context("the request was deleted before it was answered")?;
        if let Some(answer) = envelope.answer {
            return Ok(answer);
        }
        tokio::time::sleep(ANSWER_POLL_INTERVAL).await;
    }
}
