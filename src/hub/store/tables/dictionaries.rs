//! Compresses each part against a similar one, its *dictionary*.
//!
//! One release has nearly the same values on all clusters. The first part that a change makes for
//! it serves as the dictionary of the others, and each of those then takes about as much room as
//! its differences. A dictionary is one cluster's payload, so it never leaves the hub, and it is
//! deleted when the part that it was copied from is.
//!
//! Sites have no dictionaries. They are sent a *packed* payload, which is plain DEFLATE, so a part
//! that is read from the database is *repacked*.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinSet;
use towline_model::{deflate, inflate};
use towline_plan::incremental::PartId;
use zstd::bulk::{Compressor, Decompressor};
use zstd::dict::EncoderDictionary;

use super::parts::key_rows;
use crate::store::connection::{SqlTx, args};
use crate::store::schema::{DICTIONARIES, PARTS};
use crate::store::{DataKey, Error, Result, Tx};

const COMPRESSION_LEVEL: i32 = 3;
/// Once the dictionaries in memory take this much, they are dropped, and new ones are chosen.
const MAX_PREPARED_BYTES: usize = 64 << 20;
/// About what zstd's tables for a dictionary take.
const TABLE_BYTES: usize = 256 << 10;
/// How many parts one task repacks. At a usual size, that takes a few milliseconds.
const PARTS_PER_TASK: usize = 32;

/// A copy of a packed payload, under the id of its part.
pub(super) struct Dictionary {
    pub id: PartId,
    packed: Bytes,
}

/// A payload as it is stored.
#[derive(Clone)]
pub(super) struct CompressedPart {
    pub dictionary: Arc<Dictionary>,
    pub bytes: Bytes,
}

impl CompressedPart {
    /// Returns the payload's JSON. `id` is the part's own, which tells its size.
    pub fn decompress(&self, id: PartId) -> Result<Vec<u8>> {
        let mut decompressor = decompressor_for(&self.dictionary.packed)?;
        decompress(&mut decompressor, id, &self.bytes)
    }
}

fn unreadable_dictionary() -> Error {
    DICTIONARIES.damage("has a row that cannot be read").into()
}

fn decompressor_for(packed_dictionary: &[u8]) -> Result<Decompressor<'static>> {
    Decompressor::with_dictionary(&inflate(packed_dictionary)?).map_err(|_| unreadable_dictionary())
}

fn decompress(decompressor: &mut Decompressor, id: PartId, bytes: &[u8]) -> Result<Vec<u8>> {
    let json = decompressor.decompress(bytes, id.size());
    Ok(json.map_err(|_| PARTS.damage("has a row that cannot be read"))?)
}

/// The dictionaries that one change has chosen, by the name of a family of similar parts.
#[derive(Default)]
pub struct Dictionaries {
    by_family: HashMap<String, (Arc<Dictionary>, EncoderDictionary<'static>)>,
    prepared_bytes: usize,
}

impl Dictionaries {
    /// Compresses a packed payload. The first of each family becomes its dictionary.
    pub(super) fn compress(
        &mut self,
        family: String,
        id: PartId,
        packed: &Bytes,
        json: &[u8],
    ) -> CompressedPart {
        if self.prepared_bytes > MAX_PREPARED_BYTES {
            *self = Self::default();
        }
        let (dictionary, prepared) = self.by_family.entry(family).or_insert_with(|| {
            self.prepared_bytes += json.len() + TABLE_BYTES;
            let packed = packed.clone();
            let prepared = EncoderDictionary::copy(json, COMPRESSION_LEVEL);
            (Arc::new(Dictionary { id, packed }), prepared)
        });

        let bytes = Compressor::with_prepared_dictionary(prepared)
            .and_then(|mut compressor| compressor.compress(json))
            .expect("compressing in memory does not fail");
        CompressedPart {
            dictionary: dictionary.clone(),
            // zstd's buffer has room for the worst case, which a copy does not keep.
            bytes: Bytes::copy_from_slice(&bytes),
        }
    }
}

fn seal_label(id: PartId) -> String {
    format!("dictionary/{id}")
}

/// A part as its row has it, with the id of its dictionary.
pub(super) struct StoredPart {
    pub id: PartId,
    pub dictionary: PartId,
    pub bytes: Vec<u8>,
}

/// Turns stored parts back into packed payloads. A fleet may wait for these, so the work is spread
/// over the hub's threads.
pub(super) async fn repack_stored(
    db: &mut SqlTx,
    key: &DataKey,
    parts: Vec<StoredPart>,
) -> Result<HashMap<PartId, Bytes>> {
    let mut by_dictionary: HashMap<PartId, Vec<StoredPart>> = HashMap::new();
    for part in parts {
        by_dictionary.entry(part.dictionary).or_default().push(part);
    }
    let ids: Vec<_> = by_dictionary.keys().copied().collect();

    let mut tasks = JoinSet::new();
    let select = "SELECT id, sealed FROM dictionaries WHERE id IN (VALUES ..)";
    for row in db.fetch_batched(select, key_rows(&ids)).await? {
        let id = PartId::try_from(row.text(0)?.to_owned())?;
        let packed = key.unseal_bytes(&seal_label(id), row.into_sealed()?);
        let packed = Bytes::from(packed.map_err(|_| unreadable_dictionary())?);
        let mut remaining = by_dictionary.remove(&id).unwrap_or_default();
        while !remaining.is_empty() {
            let chunk = remaining.split_off(remaining.len().saturating_sub(PARTS_PER_TASK));
            tasks.spawn(repack_all(packed.clone(), chunk));
        }
    }
    if !by_dictionary.is_empty() {
        let finding = "lacks a row that a release's values need";
        return Err(DICTIONARIES.damage(finding).into());
    }

    let mut repacked = HashMap::new();
    for chunk in tasks.join_all().await {
        repacked.extend(chunk?);
    }
    Ok(repacked)
}

async fn repack_all(dictionary: Bytes, parts: Vec<StoredPart>) -> Result<Vec<(PartId, Bytes)>> {
    let mut decompressor = decompressor_for(&dictionary)?;
    let mut repacked = Vec::new();
    for part in parts {
        let json = decompress(&mut decompressor, part.id, &part.bytes)?;
        repacked.push((part.id, deflate(&json).into()));
    }
    Ok(repacked)
}

impl Tx {
    /// Stores those of the dictionaries that are not stored yet.
    pub(super) async fn save_dictionaries(
        &mut self,
        mut dictionaries: Vec<&Arc<Dictionary>>,
    ) -> Result<()> {
        dictionaries.sort_by_key(|dictionary| dictionary.id);
        dictionaries.dedup_by_key(|dictionary| dictionary.id);
        let mut rows = Vec::new();
        for dictionary in dictionaries {
            let label = seal_label(dictionary.id);
            let sealed = self.key.seal_bytes(&label, dictionary.packed.to_vec())?;
            rows.push(args![String::from(dictionary.id), sealed]);
        }
        self.insert_missing_rows(&DICTIONARIES, rows).await
    }
}
