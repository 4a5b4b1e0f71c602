//! Parts, which are the packed payloads of releases. They are named by their content, and never
//! change.

use std::collections::HashMap;

use bytes::Bytes;
use towline_model::{Digest, ReleaseKey, ReleasePayload, deflate, inflate};
use towline_plan::incremental::{Fingerprint, PartId, payload_digest};

use super::dictionaries::{CompressedPart, Dictionaries, StoredPart, repack_stored};
use crate::store::connection::{SqlTx, Value, args};
use crate::store::schema::PARTS;
use crate::store::{DataKey, Result, Store, Tx};

/// How much one query reads for other readers, by the parts' unpacked size.
const MAX_BYTES_READ_AHEAD: usize = 4 << 20;

/// A part that may not be stored yet.
#[derive(Clone)]
pub struct NewPart {
    pub id: PartId,
    pub(super) compressed: CompressedPart,
}

impl NewPart {
    pub fn stored_bytes(&self) -> usize {
        self.compressed.bytes.len()
    }

    pub fn payload(&self) -> Result<ReleasePayload> {
        let json = self.compressed.decompress(self.id)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

fn seal_label(id: PartId, dictionary: PartId) -> String {
    format!("part/{id}/{dictionary}")
}

pub(super) fn key_rows(ids: &[PartId]) -> Vec<Vec<Value>> {
    ids.iter().map(|id| args![String::from(*id)]).collect()
}

/// Reads those of the parts that exist.
async fn read_parts(
    db: &mut SqlTx,
    key: &DataKey,
    ids: &[PartId],
) -> Result<HashMap<PartId, Bytes>> {
    let select = "SELECT id, dictionary, sealed FROM parts WHERE id IN (VALUES ..)";
    let mut stored = Vec::new();
    for row in db.fetch_batched(select, key_rows(ids)).await? {
        let id = PartId::try_from(row.text(0)?.to_owned())?;
        let dictionary = PartId::try_from(row.text(1)?.to_owned())?;
        let bytes = key
            .unseal_bytes(&seal_label(id, dictionary), row.into_sealed()?)
            .map_err(|_| PARTS.damage("has a row that cannot be read"))?;
        stored.push(StoredPart {
            id,
            dictionary,
            bytes,
        });
    }
    repack_stored(db, key, stored).await
}

/// Some parts that a caller wants, as far as they have been found.
struct Lookup<'a> {
    ids: &'a [PartId],
    found: Vec<Option<Bytes>>,
}

impl<'a> Lookup<'a> {
    fn new(ids: &'a [PartId]) -> Self {
        let found = vec![None; ids.len()];
        Self { ids, found }
    }

    /// Looks for each part that has not been found yet, and returns those that are still lacking.
    fn search(&mut self, find: impl Fn(PartId) -> Option<Bytes>) -> Vec<PartId> {
        let mut lacking = Vec::new();
        for (id, found) in self.ids.iter().zip(&mut self.found) {
            *found = found.take().or_else(|| find(*id));
            if found.is_none() {
                lacking.push(*id);
            }
        }
        lacking
    }

    fn finish(self) -> Result<Vec<Bytes>> {
        let all: Option<Vec<_>> = self.found.into_iter().collect();
        Ok(all.ok_or_else(|| PARTS.damage("lacks the values of a release"))?)
    }
}

impl Store {
    /// Makes a part of a packed payload, whose [`payload_digest`] is `digest`. Parts with the same
    /// `family` share a dictionary, so it should be a name that similar payloads have in common.
    pub fn new_part(
        &self,
        dictionaries: &mut Dictionaries,
        family: String,
        digest: Digest,
        packed: Bytes,
    ) -> Result<NewPart> {
        let json = inflate(&packed)?;
        Ok(self.name_and_compress(dictionaries, family, digest, packed, &json))
    }

    /// Makes a part of the payload of a release.
    pub fn pack_part(
        &self,
        dictionaries: &mut Dictionaries,
        key: &ReleaseKey,
        payload: &ReleasePayload,
    ) -> NewPart {
        let json = payload.to_json();
        let digest = payload_digest(key, &json);
        let packed = deflate(&json).into();
        self.name_and_compress(dictionaries, key.to_string(), digest, packed, &json)
    }

    fn name_and_compress(
        &self,
        dictionaries: &mut Dictionaries,
        family: String,
        digest: Digest,
        packed: Bytes,
        json: &[u8],
    ) -> NewPart {
        // The name is keyed, so the database alone cannot confirm a guess at a password in it.
        let id = PartId::new(self.key.keyed_digest(digest.as_bytes()), json.len());
        self.cache.parts.insert(id, packed.clone());
        NewPart {
            id,
            compressed: dictionaries.compress(family, id, &packed, json),
        }
    }

    /// Returns what a plan records of a document that it has read, by its `document_label`. It is
    /// keyed, because a template can make a document's name from a Secret.
    pub fn document_fingerprint(&self, label: &str) -> Fingerprint {
        self.key.keyed_digest(label.as_bytes()).into()
    }

    /// Returns committed parts, in the order of `ids`.
    pub async fn packed_parts(&self, ids: &[PartId]) -> Result<Vec<Bytes>> {
        let cache = &self.cache.parts;
        let mut lookup = Lookup::new(ids);
        let lacking = lookup.search(|id| cache.get(id));
        if lacking.is_empty() {
            return lookup.finish();
        }

        cache.want(lacking.into_iter());
        let _turn = cache.turn_to_read.lock().await;
        let mut to_read = lookup.search(|id| cache.get(id));
        if !to_read.is_empty() {
            to_read.extend(cache.take_wanted(MAX_BYTES_READ_AHEAD));
            to_read.sort();
            to_read.dedup();
            let mut db = self.pools.begin_read().await?;
            let read = read_parts(&mut db, &self.key, &to_read).await?;
            lookup.search(|id| read.get(&id).cloned());
            for (id, packed) in read {
                cache.insert(id, packed);
            }
        }
        lookup.finish()
    }

    /// Frees the memory of the parts that were kept for sites to fetch.
    pub fn forget_cached_parts(&self) {
        self.cache.parts.clear();
    }
}

impl Tx {
    /// Returns parts that this transaction may have stored, in the order of `ids`.
    pub(super) async fn packed_parts(&mut self, ids: &[PartId]) -> Result<Vec<Bytes>> {
        let mut lookup = Lookup::new(ids);
        let lacking = lookup.search(|id| self.cache.parts.get(id));
        let read = read_parts(&mut self.db, &self.key, &lacking).await?;
        lookup.search(|id| read.get(&id).cloned());
        lookup.finish()
    }

    /// Stores those of the parts that are not stored yet. No two may have the same id.
    pub async fn save_parts(&mut self, parts: &[NewPart], now: i64) -> Result<()> {
        let dictionaries = parts.iter().map(|part| &part.compressed.dictionary);
        self.save_dictionaries(dictionaries.collect()).await?;

        let rows: Result<_> = parts.iter().map(|part| self.part_row(part, now)).collect();
        self.insert_missing_rows(&PARTS, rows?).await
    }

    pub(super) fn part_row(&self, part: &NewPart, written: i64) -> Result<Vec<Value>> {
        let dictionary = part.compressed.dictionary.id;
        let label = seal_label(part.id, dictionary);
        let sealed = self
            .key
            .seal_bytes(&label, part.compressed.bytes.to_vec())?;
        let id = String::from(part.id);
        Ok(args![id, written, String::from(dictionary), sealed])
    }

    /// Returns whether all of the parts are stored. No two may have the same id.
    pub async fn has_parts(&mut self, ids: &[PartId]) -> Result<bool> {
        let select = "SELECT id FROM parts WHERE id IN (VALUES ..)";
        Ok(self.db.fetch_batched(select, key_rows(ids)).await?.len() == ids.len())
    }
}
