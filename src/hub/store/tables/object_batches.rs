//! Saves many objects of one kind, with little work under the write lock.
//!
//! [`Tx::compare_objects`] does the costly part, in a transaction that only reads. It finds the
//! objects that differ from the stored ones, and seals them. [`Tx::save_compared_objects`] repeats
//! that for just the rows that someone has written since. The commit writes the rows, so a
//! transaction that is dropped has cost the database nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::coop::consume_budget;

use super::objects::{StoredObject, object_key, seal_label};
use crate::store::connection::args;
use crate::store::integrity::{RowsVersion, row_digest};
use crate::store::schema::OBJECTS;
use crate::store::{Result, Tx};

/// How many objects are read or written between two chances for other tasks to run.
const CHUNK_SIZE: usize = 10_000;

/// The sealed objects that the commit will write, by kind and id.
pub type PendingObjects = BTreeMap<&'static str, BTreeMap<String, Arc<[u8]>>>;

/// How something differs from what is stored under its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Difference {
    New,
    Changed,
    Same,
}

impl Difference {
    pub(super) fn between<T: PartialEq>(stored: Option<&T>, new: &T) -> Self {
        match stored {
            None => Self::New,
            Some(stored) if stored == new => Self::Same,
            Some(_) => Self::Changed,
        }
    }
}

/// How a list of objects compared with the stored ones at some moment.
pub struct ObjectComparison {
    version: RowsVersion,
    objects: Vec<ComparedObject>,
}

struct ComparedObject {
    id: String,
    /// The digest of the row that the object was compared with, if there was one.
    stored_digest: Option<u128>,
    difference: Difference,
    /// This is `None` if there is nothing to write.
    sealed: Option<Arc<[u8]>>,
}

impl Tx {
    /// Compares objects with the stored ones that have their ids.
    pub async fn compare_objects<T: StoredObject + PartialEq>(
        &mut self,
        objects: &[&T],
    ) -> Result<ObjectComparison> {
        let mut comparison = ObjectComparison {
            version: self.kind_version::<T>().await?,
            objects: Vec::with_capacity(objects.len()),
        };
        for chunk in objects.chunks(CHUNK_SIZE) {
            let ids: Vec<String> = chunk.iter().map(|object| object.id()).collect();
            let keys = ids.iter().map(|id| object_key::<T>(id)).collect();
            let rows = self.checked_rows_by_key(&OBJECTS, keys).await?;

            for ((object, id), row) in chunk.iter().zip(ids).zip(rows) {
                let label = seal_label::<T>(&id);
                let stored_digest = row.as_ref().map(|row| row_digest(&OBJECTS, &row.0));
                let stored: Option<T> = match row {
                    Some(row) => Some(self.key.unseal(&label, row.into_sealed()?)?),
                    None => None,
                };
                let difference = Difference::between(stored.as_ref(), *object);
                let sealed = match difference {
                    Difference::Same => None,
                    _ => Some(self.key.seal(&label, *object)?.into()),
                };
                comparison.objects.push(ComparedObject {
                    id,
                    stored_digest,
                    difference,
                    sealed,
                });
                consume_budget().await;
            }
        }
        Ok(comparison)
    }

    /// Saves those of `objects` that differ from the stored ones, and returns how each differed.
    /// `earlier` is a comparison of the same objects, from any transaction.
    pub async fn save_compared_objects<T: StoredObject + PartialEq>(
        &mut self,
        objects: &[&T],
        earlier: &ObjectComparison,
    ) -> Result<Vec<Difference>> {
        let outdated = self.outdated_positions::<T>(earlier).await?;
        let outdated_objects: Vec<&T> = outdated.iter().map(|index| objects[*index]).collect();
        let fresh = self.compare_objects(&outdated_objects).await?;
        let mut comparisons: Vec<&ComparedObject> = earlier.objects.iter().collect();
        for (index, compared) in outdated.into_iter().zip(&fresh.objects) {
            comparisons[index] = compared;
        }

        let mut differences = Vec::with_capacity(objects.len());
        for (object, compared) in objects.iter().zip(comparisons) {
            differences.push(compared.difference);
            if let Some(sealed) = &compared.sealed {
                self.note_object_changed(&compared.id, Some(*object));
                let pending = self.pending_objects.entry(T::KIND).or_default();
                pending.insert(compared.id.clone(), sealed.clone());
                consume_budget().await;
            }
        }
        Ok(differences)
    }

    /// Returns the positions of the objects whose rows may have changed since the comparison.
    async fn outdated_positions<T: StoredObject>(
        &mut self,
        earlier: &ObjectComparison,
    ) -> Result<Vec<usize>> {
        let version = self.kind_version::<T>().await?;
        if version.is_same_as(&earlier.version) {
            return Ok(Vec::new());
        }
        // A hub that keeps no checksums does not keep the rows' digests either.
        if !version.is_known() {
            return Ok((0..earlier.objects.len()).collect());
        }

        let mut digests = Vec::with_capacity(earlier.objects.len());
        for chunk in earlier.objects.chunks(CHUNK_SIZE) {
            let keys: Vec<_> = chunk
                .iter()
                .map(|object| object_key::<T>(&object.id))
                .collect();
            digests.extend(self.listed_row_digests(&OBJECTS, &keys).await?);
        }
        let is_outdated = |index: &usize| digests[*index] != earlier.objects[*index].stored_digest;
        Ok((0..digests.len()).filter(is_outdated).collect())
    }

    /// Returns the sealed object that the commit will write under this id, if there is one.
    pub(super) fn pending_object<T: StoredObject>(&self, id: &str) -> Option<Vec<u8>> {
        Some(self.pending_objects.get(T::KIND)?.get(id)?.to_vec())
    }

    /// Keeps the commit from writing an object, and returns whether it would have.
    pub(super) fn forget_pending_object<T: StoredObject>(&mut self, id: &str) -> bool {
        let pending = self.pending_objects.get_mut(T::KIND);
        pending.is_some_and(|pending| pending.remove(id).is_some())
    }

    /// Writes the pending objects, as a step of the commit.
    pub(in crate::store) async fn write_pending_objects(&mut self) -> Result<()> {
        while let Some(kind) = self.pending_objects.keys().next().copied() {
            self.write_pending_objects_of(kind).await?;
        }
        Ok(())
    }

    /// Writes the pending objects of one kind now, so that a query sees them.
    pub(in crate::store) async fn write_pending_objects_of(&mut self, kind: &str) -> Result<()> {
        let pending = self.pending_objects.remove(kind).unwrap_or_default();
        let mut remaining = pending.into_iter();
        while remaining.len() > 0 {
            let chunk = remaining.by_ref().take(CHUNK_SIZE);
            let rows = chunk
                .map(|(id, sealed)| args![kind, id, &*sealed])
                .collect();
            self.put_rows(&OBJECTS, rows).await?;
        }
        Ok(())
    }
}
