//! Objects of many kinds that are stored whole and sealed, and are found only by kind and name.
//! Every one of them counts as an input to planning.

use std::collections::{BTreeSet, HashSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::coop::consume_budget;
use towline_model::{
    Classifier, Document, HealthRule, ObjectId, Registry, RevisionHistory, Rollout, Secret,
    SecretRef, Window,
};

use crate::store::connection::{Value, args};
use crate::store::schema::OBJECTS;
use crate::store::{Result, Tx};

const ID_COLUMN: usize = 1;

/// A type that is stored in the table `objects`. A new kind needs only this, and no migration.
pub trait StoredObject: Serialize + DeserializeOwned + Send + Sync {
    /// The kind's name in the database, which must never change.
    const KIND: &str;

    /// Returns the object's name, which is unique within its kind.
    fn id(&self) -> String;

    /// Returns the object as templates read it, if they can.
    fn to_document(&self) -> Option<Document> {
        None
    }
}

/// The objects that were applied together under one name. Those that the next apply under that name
/// leaves out can be pruned.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplySet {
    pub name: String,
    pub members: BTreeSet<ObjectId>,
}

impl StoredObject for Classifier {
    const KIND: &str = "Classifier";

    fn id(&self) -> String {
        self.name.to_string()
    }
}

impl StoredObject for Document {
    const KIND: &str = "Document";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn to_document(&self) -> Option<Document> {
        Some(self.clone())
    }
}

impl StoredObject for HealthRule {
    const KIND: &str = "HealthRule";

    fn id(&self) -> String {
        self.rule.name.to_string()
    }
}

impl StoredObject for RevisionHistory {
    const KIND: &str = "History";

    fn id(&self) -> String {
        self.profile.to_string()
    }
}

impl StoredObject for Rollout {
    const KIND: &str = "Rollout";

    fn id(&self) -> String {
        self.name.to_string()
    }
}

impl StoredObject for Window {
    const KIND: &str = "Window";

    fn id(&self) -> String {
        self.name.to_string()
    }
}

impl StoredObject for Registry {
    const KIND: &str = "Registry";

    fn id(&self) -> String {
        self.name.to_string()
    }
}

impl StoredObject for Secret {
    const KIND: &str = "Secret";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn to_document(&self) -> Option<Document> {
        Some(self.into())
    }
}

impl StoredObject for ApplySet {
    const KIND: &str = "Set";

    fn id(&self) -> String {
        self.name.clone()
    }
}

/// Returns the label under which an object is sealed.
pub(super) fn seal_label<T: StoredObject>(id: &str) -> String {
    format!("{}/{id}", T::KIND)
}

/// Returns the id to look an object up by. A template can ask for any name, and PostgreSQL refuses
/// text that holds a NUL. No object has the empty id.
fn searchable_id(id: &str) -> &str {
    if id.contains('\0') { "" } else { id }
}

/// Returns the key to look an object's row up by.
pub(super) fn object_key<T: StoredObject>(id: &str) -> Vec<Value> {
    args![T::KIND, searchable_id(id)]
}

impl Tx {
    /// Returns every object of one kind, sorted by id.
    pub async fn objects<T: StoredObject>(&mut self) -> Result<Vec<T>> {
        self.write_pending_objects_of(T::KIND).await?;
        let mut objects = Vec::new();
        for row in self.checked_objects(T::KIND).await? {
            let label = seal_label::<T>(row.text(ID_COLUMN)?);
            objects.push(self.key.unseal(&label, row.into_sealed()?)?);
            consume_budget().await;
        }
        Ok(objects)
    }

    /// Returns the object of one kind that has this id.
    pub async fn object<T: StoredObject>(&mut self, id: &str) -> Result<Option<T>> {
        let found = self.objects_by_id(&[id.to_owned()]).await?;
        Ok(found.into_iter().next().flatten())
    }

    /// Works like [`Self::object`] for each of `ids`, and keeps their order.
    pub async fn objects_by_id<T: StoredObject>(
        &mut self,
        ids: &[String],
    ) -> Result<Vec<Option<T>>> {
        let pending: Vec<_> = ids.iter().map(|id| self.pending_object::<T>(id)).collect();
        let keys = ids
            .iter()
            .zip(&pending)
            .filter(|(_, pending)| pending.is_none())
            .map(|(id, _)| object_key::<T>(id))
            .collect();
        let mut rows = self.checked_rows_by_key(&OBJECTS, keys).await?.into_iter();

        let mut objects = Vec::with_capacity(ids.len());
        for (id, mut sealed) in ids.iter().zip(pending) {
            if sealed.is_none()
                && let Some(row) = rows.next().flatten()
            {
                sealed = Some(row.into_sealed()?);
            }
            objects.push(match sealed {
                Some(sealed) => Some(self.key.unseal(&seal_label::<T>(id), sealed)?),
                None => None,
            });
            consume_budget().await;
        }
        Ok(objects)
    }

    /// Creates or replaces an object. `object_batches` has the way to save many.
    pub async fn save_object<T: StoredObject>(&mut self, object: &T) -> Result<()> {
        let id = object.id();
        self.note_object_changed(&id, Some(object));
        self.forget_pending_object::<T>(&id);
        let sealed = self.key.seal(&seal_label::<T>(&id), object)?;
        self.put_row(&OBJECTS, args![T::KIND, id, sealed]).await
    }

    /// Deletes an object, and returns whether it existed.
    pub async fn delete_object<T: StoredObject>(&mut self, id: &str) -> Result<bool> {
        let deleted = self.delete_objects::<T>(&[id.to_owned()]).await?;
        Ok(!deleted.is_empty())
    }

    /// Deletes the objects of one kind that have these ids, and returns the ids that existed.
    pub async fn delete_objects<T: StoredObject>(
        &mut self,
        ids: &[String],
    ) -> Result<HashSet<String>> {
        let mut deleted = HashSet::new();
        for id in ids {
            if self.forget_pending_object::<T>(id) {
                deleted.insert(id.clone());
            }
        }
        let ids = ids.iter().map(|id| searchable_id(id).into()).collect();
        for row in self.delete_object_rows(T::KIND, ids).await? {
            deleted.insert(row.text(ID_COLUMN)?.to_owned());
        }

        for id in &deleted {
            self.note_object_changed::<T>(id, None);
        }
        Ok(deleted)
    }

    /// Returns the Secret that an optional reference names, if there is both.
    pub async fn secret(&mut self, reference: Option<&SecretRef>) -> Result<Option<Secret>> {
        match reference {
            Some(reference) => self.object(&reference.to_string()).await,
            None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kind is part of a row's key and of its encryption, so it must not follow a type's name.
    #[test]
    fn kinds_keep_their_stored_names() {
        assert_eq!(Classifier::KIND, "Classifier");
        assert_eq!(Document::KIND, "Document");
        assert_eq!(HealthRule::KIND, "HealthRule");
        assert_eq!(RevisionHistory::KIND, "History");
        assert_eq!(Rollout::KIND, "Rollout");
        assert_eq!(Secret::KIND, "Secret");
        assert_eq!(ApplySet::KIND, "Set");
        assert_eq!(Window::KIND, "Window");
        assert_eq!(Registry::KIND, "Registry");
    }
}
