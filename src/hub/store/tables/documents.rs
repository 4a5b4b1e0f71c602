//! The documents that templates read: ConfigMaps, Secrets, clusters' manifests and the like. They
//! are rows of the table `objects`.
//!
//! A transaction remembers which of them it has changed, so that only the clusters that read those
//! are planned again.

use std::collections::HashMap;
use std::sync::Arc;

use towline_model::{Document, DocumentId, Secret};

use super::objects::StoredObject;
use crate::store::commit_log::CommitFlags;
use crate::store::{Result, Tx};

/// The documents that one transaction has written, by [`document_label`]. `None` is a deletion.
pub type ChangedDocuments = HashMap<String, Option<Arc<Document>>>;

/// Returns the kind and the id of a document's row.
fn row_key(id: &DocumentId) -> (&'static str, String) {
    if id.is_secret() {
        (Secret::KIND, format!("{}/{}", id.namespace, id.name))
    } else {
        (Document::KIND, id.to_string())
    }
}

/// Returns a text that names the document's row.
pub fn document_label(id: &DocumentId) -> String {
    let (kind, id) = row_key(id);
    format!("{kind}/{id}")
}

/// Returns the text of the id of the document that has this [`document_label`].
pub fn document_name(label: &str) -> String {
    match label.split_once('/').unwrap_or_default() {
        (Secret::KIND, id) => format!("{} {id}", Secret::KIND),
        (_, id) => id.to_owned(),
    }
}

impl Tx {
    /// Returns the document that has this [`document_label`].
    pub async fn document_by_label(&mut self, label: &str) -> Result<Option<Document>> {
        match label.split_once('/').unwrap_or_default() {
            (Secret::KIND, id) => Ok(self
                .object::<Secret>(id)
                .await?
                .as_ref()
                .map(Document::from)),
            (_, id) => self.object(id).await,
        }
    }

    /// Returns a document. Secrets are stored as a kind of their own, but this finds them too.
    pub async fn document(&mut self, id: &DocumentId) -> Result<Option<Document>> {
        let found = self.documents(std::slice::from_ref(id)).await?;
        Ok(found.into_iter().next().flatten())
    }

    /// Works like [`Self::document`] for each of `ids`, and keeps their order.
    pub async fn documents(&mut self, ids: &[DocumentId]) -> Result<Vec<Option<Document>>> {
        let (secret_ids, other_ids): (Vec<_>, Vec<_>) = ids.iter().partition(|id| id.is_secret());
        let row_ids = |ids: Vec<&DocumentId>| -> Vec<String> {
            ids.into_iter().map(|id| row_key(id).1).collect()
        };
        let secrets = self.objects_by_id::<Secret>(&row_ids(secret_ids)).await?;
        let others = self.objects_by_id::<Document>(&row_ids(other_ids)).await?;

        let mut secrets = secrets.into_iter();
        let mut others = others.into_iter();
        let documents = ids.iter().map(|id| {
            if id.is_secret() {
                secrets.next().flatten().as_ref().map(Document::from)
            } else {
                others.next().flatten()
            }
        });
        Ok(documents.collect())
    }

    /// Returns the documents that this transaction has written or deleted so far.
    pub fn changed_documents(&self) -> &ChangedDocuments {
        &self.changed_documents
    }

    /// Lists a document that does not exist among the changed ones. Nothing is written.
    pub fn treat_as_deleted(&mut self, id: &DocumentId) {
        self.changed_documents.insert(document_label(id), None);
    }

    /// Records that an object is written, or deleted if it is `None`. Every write to the table
    /// `objects` must call this.
    pub(super) fn note_object_changed<T: StoredObject>(&mut self, id: &str, object: Option<&T>) {
        self.note_inputs_changed();
        if T::KIND == Secret::KIND || T::KIND == Document::KIND {
            self.flags |= CommitFlags::DOCUMENTS;
            let document = object.and_then(T::to_document).map(Arc::new);
            let label = format!("{}/{id}", T::KIND);
            self.changed_documents.insert(label, document);
        }
    }
}
