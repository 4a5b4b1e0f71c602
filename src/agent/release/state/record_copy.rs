//! The agent's own copy of a release's deployed Helm record.
//!
//! It is kept for releases whose drift is repaired. After a `helm uninstall`, the agent restores
//! the release from the copy, with the passwords that it had.

use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};
use towline_model::{Release, ReleaseKey};

use super::ledger::{InputDigests, Ledger};
use crate::release::error::Result;
use crate::release::helm::Record;
use crate::release::kubernetes::{SecretMetadata, StateKind, StateStore};

/// Waits for a turn to decode a record of a release at rest. After a start, all of them do so at
/// once, and each record takes much memory.
pub async fn record_decoding_permit() -> Option<SemaphorePermit<'static>> {
    static PERMITS: Semaphore = Semaphore::const_new(2);
    PERMITS.acquire().await.ok()
}

/// The content of the copy's Secret.
#[derive(Serialize, Deserialize)]
struct StoredCopy {
    inputs: InputDigests,
    /// The record, encoded as Helm stores it.
    record: String,
}

/// Reads and writes the copy of one release's record.
pub struct RecordCopy<'a> {
    store: &'a StateStore,
    secret_name: String,
}

impl<'a> RecordCopy<'a> {
    /// Gives access to the copy of the release `key`, which need not exist.
    pub fn new(store: &'a StateStore, key: &ReleaseKey) -> Self {
        Self {
            store,
            secret_name: format!("towline.record.{}.{}", key.namespace, key.name),
        }
    }

    /// Returns the name of the Secret that holds the copy.
    pub fn secret_name(&self) -> &str {
        &self.secret_name
    }

    /// Replaces the copy with `record`, which was rendered from `inputs`.
    pub async fn save(&self, inputs: InputDigests, record: &Record) -> Result<()> {
        let mut secret = self.store.metadata_for_write(&self.secret_name).await?;
        let copy = StoredCopy {
            inputs,
            record: record.encode()?,
        };
        self.store
            .write(StateKind::RecordCopy, &mut secret, &copy)
            .await
    }

    /// Returns the record of when `release` last succeeded, if the agent has an intact copy of it.
    pub async fn load(&self, ledger: &Ledger, release: &Release) -> Result<Option<Record>> {
        let inputs = InputDigests::of(release);
        let is_expected = ledger
            .applied
            .as_ref()
            .is_some_and(|applied| applied.has_record_copy && applied.inputs == inputs);
        if !is_expected {
            return Ok(None);
        }
        let (_, copy) = self
            .store
            .read_unless_damaged::<StoredCopy>(&self.secret_name)
            .await?;
        Ok(copy
            .filter(|copy| copy.inputs == inputs)
            .and_then(|copy| Record::decode(SecretMetadata::default(), copy.record.as_bytes())))
    }

    /// Deletes the copy, if there is one.
    pub async fn delete(&self) -> Result<()> {
        self.store.delete_named(&self.secret_name).await
    }
}
