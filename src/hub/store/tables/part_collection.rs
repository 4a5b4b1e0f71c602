//! Deletes the parts and the dictionaries that no cluster needs any more.
//!
//! A long plan stores its parts in transactions of their own, before any cluster refers to them.
//! A part that nothing refers to is therefore deleted only once it is old, and a plan that has
//! overlapped such a deletion checks that its parts are still there.

use std::collections::HashSet;

use towline_model::inflate;
use towline_plan::incremental::PartId;

use super::dictionaries::Dictionaries;
use super::parts::{NewPart, key_rows};
use crate::store::commit_log::CommitFlags;
use crate::store::connection::{Value, args};
use crate::store::schema::{DICTIONARIES, PARTS};
use crate::store::{Result, Store, Tx};

/// How many parts one transaction deletes, so that other writers never wait long.
const MAX_DELETIONS_AT_ONCE: usize = 5_000;
const MAX_DICTIONARIES_AT_ONCE: usize = 200;
/// How much one transaction compresses again, by the parts' unpacked size.
const MAX_BYTES_RECOMPRESSED_AT_ONCE: usize = 8 << 20;

impl Store {
    /// Deletes the parts that no cluster has, and that were written before `cutoff`.
    pub async fn delete_unused_parts(&self, cutoff: i64) -> Result<()> {
        let candidates = self.read().await?.unused_parts(cutoff).await?;
        for batch in candidates.chunks(MAX_DELETIONS_AT_ONCE) {
            // A change may have taken up one of them again meanwhile.
            let mut tx = self.write().await?;
            let unused = tx.without_used_parts(batch.iter().copied().collect());
            let keys = unused.into_iter().map(|id| String::from(id).into());
            tx.delete_keys(&PARTS, keys.collect()).await?;
            tx.flags |= CommitFlags::PARTS_COLLECTED;
            tx.commit().await?;
        }
        self.delete_orphaned_dictionaries().await
    }

    /// Deletes each dictionary that has outlived the part it was copied from. It has values that no
    /// cluster has any more, such as an old password. The parts that still need it get another.
    async fn delete_orphaned_dictionaries(&self) -> Result<()> {
        let orphans = self.read().await?.orphaned_dictionaries().await?;
        let mut remaining = &orphans[..];
        let mut dictionaries = Dictionaries::default();
        while !remaining.is_empty() {
            let batch = &remaining[..remaining.len().min(MAX_DICTIONARIES_AT_ONCE)];
            let mut tx = self.write().await?;
            if !tx.recompress_some_parts(batch, &mut dictionaries).await? {
                tx.delete_dictionaries_if_unused(batch).await?;
                remaining = &remaining[batch.len()..];
            }
            tx.commit().await?;
        }
        Ok(())
    }
}

impl Tx {
    /// Compresses some of the parts that use the orphaned dictionaries `old` against new ones.
    /// Returns whether there were any.
    async fn recompress_some_parts(
        &mut self,
        old: &[PartId],
        dictionaries: &mut Dictionaries,
    ) -> Result<bool> {
        // A change may have stored a dictionary's own part again meanwhile.
        let select = "SELECT id, dictionary, written FROM parts \
            WHERE dictionary IN (VALUES ..) \
            AND NOT EXISTS (SELECT 1 FROM parts AS own WHERE own.id = parts.dictionary) LIMIT 1000";
        let mut found = Vec::new();
        let mut bytes = 0;
        for row in self.db.fetch_batched(select, key_rows(old)).await? {
            let id = PartId::try_from(row.text(0)?.to_owned())?;
            if bytes < MAX_BYTES_RECOMPRESSED_AT_ONCE {
                bytes += id.size();
                found.push((id, row.text(1)?.to_owned(), row.int(2)?));
            }
        }

        let ids: Vec<_> = found.iter().map(|(id, ..)| *id).collect();
        let packed_parts = self.packed_parts(&ids).await?;
        let mut rows = Vec::new();
        let mut used = Vec::new();
        for ((id, family, written), packed) in found.into_iter().zip(packed_parts) {
            let compressed = dictionaries.compress(family, id, &packed, &inflate(&packed)?);
            used.push(compressed.dictionary.clone());
            rows.push(self.part_row(&NewPart { id, compressed }, written)?);
        }
        self.save_dictionaries(used.iter().collect()).await?;
        self.put_rows(&PARTS, rows).await?;
        Ok(!ids.is_empty())
    }

    /// Returns the dictionaries whose own parts are not stored.
    async fn orphaned_dictionaries(&mut self) -> Result<Vec<PartId>> {
        let select = "SELECT id FROM dictionaries \
            WHERE NOT EXISTS (SELECT 1 FROM parts WHERE parts.id = dictionaries.id)";
        self.select_ids(select, args![]).await
    }

    async fn delete_dictionaries_if_unused(&mut self, ids: &[PartId]) -> Result<()> {
        let select = "SELECT id FROM dictionaries WHERE id IN (VALUES ..) \
            AND NOT EXISTS (SELECT 1 FROM parts WHERE parts.dictionary = dictionaries.id)";
        let unused = self.db.fetch_batched(select, key_rows(ids)).await?;
        let keys = unused.into_iter().flat_map(|row| row.0).collect();
        self.delete_keys(&DICTIONARIES, keys).await
    }

    /// Returns the parts that no cluster has, and that were written before `cutoff`.
    async fn unused_parts(&mut self, cutoff: i64) -> Result<Vec<PartId>> {
        let select = "SELECT id FROM parts WHERE written < $1";
        let old = self.select_ids(select, args![cutoff]).await?;
        let unused = self.without_used_parts(old.into_iter().collect());
        Ok(unused.into_iter().collect())
    }

    async fn select_ids(&mut self, select: &'static str, args: Vec<Value>) -> Result<Vec<PartId>> {
        let rows: Vec<(String,)> = self.db.fetch_all(select, args).await?;
        let ids = rows.into_iter().map(|(id,)| Ok(PartId::try_from(id)?));
        ids.collect()
    }

    fn without_used_parts(&self, mut ids: HashSet<PartId>) -> HashSet<PartId> {
        for row in self.rows() {
            for id in &row.plan.particulars.parts {
                ids.remove(id);
            }
        }
        ids
    }
}
