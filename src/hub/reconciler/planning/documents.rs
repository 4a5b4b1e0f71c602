//! Tracks the versions of the documents that fresh expansions were rendered from. An expansion is
//! used only while each of its documents is still at that version.

use std::collections::HashMap;
use std::sync::Arc;

use towline_model::{Digest, Document, DocumentId};
use towline_plan::incremental::Fingerprint;

use crate::store::{self, ChangedDocuments, Store, document_label};

/// The digest of a document's content. `None` if it does not exist.
pub(super) type Version = Option<Digest>;

/// How many documents are in memory at once while they are checked.
const CHECK_BATCH_SIZE: usize = 1_000;

fn version_of(document: Option<&Document>) -> Version {
    Some(Digest::of(document?.object.expose().to_string().as_bytes()))
}

/// The documents as one change sees them: its own writes, over what is committed.
#[derive(Default)]
pub(super) struct DocumentView {
    changed: HashMap<Fingerprint, (Option<Arc<Document>>, Version)>,
    /// The committed documents that have been read.
    committed: HashMap<Fingerprint, (DocumentId, Version)>,
    /// The store's counter of changes to documents, when the first of `committed` was read.
    read_at: Option<u64>,
}

impl DocumentView {
    /// Replaces the change's own writes.
    pub fn set_changed(&mut self, store: &Store, changed: &ChangedDocuments) {
        let entry = |(label, document): (&String, &Option<Arc<Document>>)| {
            let version = version_of(document.as_deref());
            (
                store.document_fingerprint(label),
                (document.clone(), version),
            )
        };
        self.changed = changed.iter().map(entry).collect();
    }

    pub fn has_changed(&self, document: Fingerprint) -> bool {
        self.changed.contains_key(&document)
    }

    /// Returns a document's version, or `None` if it has not been read.
    pub fn version(&self, document: Fingerprint) -> Option<Version> {
        match self.changed.get(&document) {
            Some((_, version)) => Some(*version),
            None => self.committed.get(&document).map(|(_, version)| *version),
        }
    }

    /// Reads the committed documents again, if any document has been written since they were read.
    pub async fn refresh(&mut self, store: &Store) -> store::Result<()> {
        if self
            .read_at
            .is_none_or(|counter| counter == store.cache.counters().documents)
        {
            return Ok(());
        }
        let ids: Vec<_> = self.committed.drain().map(|(_, (id, _))| id).collect();
        self.read_at = None;
        for batch in ids.chunks(CHECK_BATCH_SIZE) {
            self.read_committed(store, batch).await?;
        }
        Ok(())
    }

    /// Returns each document with its fingerprint and version, in any order.
    pub async fn read(
        &mut self,
        store: &Store,
        ids: Vec<DocumentId>,
    ) -> store::Result<Vec<ReadDocument>> {
        let mut read = Vec::new();
        let mut unchanged = Vec::new();
        for id in ids {
            let fingerprint = store.document_fingerprint(&document_label(&id));
            match self.changed.get(&fingerprint) {
                Some((document, version)) => read.push(ReadDocument {
                    id,
                    fingerprint,
                    version: *version,
                    document: document.as_deref().cloned(),
                }),
                None => unchanged.push(id),
            }
        }
        read.extend(self.read_committed(store, &unchanged).await?);
        Ok(read)
    }

    async fn read_committed(
        &mut self,
        store: &Store,
        ids: &[DocumentId],
    ) -> store::Result<Vec<ReadDocument>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut tx = store.read().await?;
        self.read_at.get_or_insert(tx.counters_at_start().documents);

        let mut read = Vec::new();
        for (id, document) in ids.iter().zip(tx.documents(ids).await?) {
            let fingerprint = store.document_fingerprint(&document_label(id));
            let version = version_of(document.as_ref());
            self.committed.insert(fingerprint, (id.clone(), version));
            read.push(ReadDocument {
                id: id.clone(),
                fingerprint,
                version,
                document,
            });
        }
        Ok(read)
    }
}

pub(super) struct ReadDocument {
    pub id: DocumentId,
    pub fingerprint: Fingerprint,
    pub version: Version,
    pub document: Option<Document>,
}
