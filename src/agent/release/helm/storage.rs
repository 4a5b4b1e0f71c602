//! Lists, reads and writes the Secrets that hold a release's Helm records.

use tokio::time::Instant;
use towline_model::{Namespace, ReleaseKey};

use super::decide;
use super::record::Record;
use super::revision::{AUTHOR_LABEL, Revision, RevisionStatus, has_towline_label};
use crate::release::error::{Error, Result};
use crate::release::kubernetes::{ApiServer, SecretMetadata, SecretStorage};

/// The label selector that matches all of Helm's records.
pub const RECORD_SELECTOR: &str = "owner=helm";
/// The type of a record's Secret.
pub const RECORD_SECRET_TYPE: &str = "helm.sh/release.v1";
/// The key under which that Secret holds the record.
pub const RECORD_DATA_KEY: &str = "release";

/// The metadata of a release's records, as one list returned it.
pub struct History {
    /// The records, oldest first.
    pub(crate) records: Vec<SecretMetadata>,
    pub(crate) listed_at: Instant,
}

impl History {
    /// Returns the revision of each record, in the same order.
    pub(crate) fn revisions(&self) -> Vec<Revision> {
        self.records.iter().map(Revision::of).collect()
    }

    /// Returns the newest revision, whatever its status.
    pub(crate) fn latest_revision(&self) -> Option<Revision> {
        self.records.last().map(Revision::of)
    }

    /// Returns the record of the revision that is running, as far as the records tell.
    pub(crate) fn running_record(&self) -> Option<&SecretMetadata> {
        decide::running_index(&self.revisions()).map(|index| &self.records[index])
    }
}

/// The Helm records of one release.
pub struct ReleaseRecords {
    secrets: SecretStorage,
    key: ReleaseKey,
}

impl ReleaseRecords {
    /// Gives access to the records with the rights of `server`. It makes no call.
    pub fn new(server: &ApiServer, key: &ReleaseKey) -> Self {
        Self {
            secrets: record_storage(server, &key.namespace),
            key: key.clone(),
        }
    }

    /// Returns the release whose records these are.
    pub fn key(&self) -> &ReleaseKey {
        &self.key
    }

    /// Lists the records, without their content.
    pub async fn history(&self) -> Result<History> {
        let listed_at = Instant::now();
        let selector = format!("{RECORD_SELECTOR},name={}", self.key.name);
        let mut records = self.secrets.list(&selector).await?;
        records.sort_by_key(|record| Revision::of(record).number);
        Ok(History { records, listed_at })
    }

    /// Reads the content of a record that was listed.
    pub async fn read(&self, listed: &SecretMetadata) -> Result<Record> {
        let error = |cause| Error::new(self.secrets.cannot("use", &listed.name), cause);
        let Some((secret, content)) = self.secrets.read(&listed.name).await? else {
            return Err(error("it was deleted meanwhile"));
        };
        Record::decode(secret, &content)
            .ok_or_else(|| error("it is not a Helm release record").with_discardable_state())
    }

    /// Writes a record with a new status. Without a description, it keeps the one that it has.
    pub async fn write(
        &self,
        record: &mut Record,
        status: RevisionStatus,
        description: Option<&str>,
    ) -> Result<()> {
        record.set_status(status, description);
        let content = record.encode()?.into_bytes();
        self.secrets.write(&mut record.secret, content).await
    }

    /// Labels a person's revision as one that towline manages.
    pub async fn mark_as_adopted(&self, record: &SecretMetadata) -> Result<()> {
        if has_towline_label(record) {
            return Ok(());
        }
        // No revision has the number 0, so this one still counts as written by the person.
        self.secrets
            .add_label(&record.name, AUTHOR_LABEL, "0")
            .await
    }

    /// Deletes a record. It may be gone already.
    pub async fn delete(&self, record: &SecretMetadata) -> Result<()> {
        self.secrets.delete(record).await
    }

    /// Cleans up the records that are `older` than a revision that has just been finished.
    ///
    /// It deletes those beyond `max_history`, a limit that counts the new revision too. It leaves
    /// none of the others deployed or under way.
    pub async fn retire(&self, older: &[SecretMetadata], max_history: u32) -> Result<()> {
        let max_older = max_history.saturating_sub(1) as usize;
        let (excess, kept) = older.split_at(older.len().saturating_sub(max_older));
        for record in excess {
            self.delete(record).await?;
        }
        for listed in kept {
            let status = match Revision::of(listed).status {
                RevisionStatus::Deployed => RevisionStatus::Superseded,
                status if status.is_under_way() => RevisionStatus::Failed,
                _ => continue,
            };
            let mut record = self.read(listed).await?;
            self.write(&mut record, status, None).await?;
        }
        Ok(())
    }
}

/// Whether any release has its records in `namespace`.
pub async fn namespace_has_records(server: &ApiServer, namespace: &Namespace) -> Result<bool> {
    let records = record_storage(server, namespace)
        .list(RECORD_SELECTOR)
        .await?;
    Ok(!records.is_empty())
}

fn record_storage(server: &ApiServer, namespace: &Namespace) -> SecretStorage {
    SecretStorage::new(server, namespace, RECORD_SECRET_TYPE, RECORD_DATA_KEY)
}
