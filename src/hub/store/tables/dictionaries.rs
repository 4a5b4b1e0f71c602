//! Compresses each part against a similar one, its *dictionary*.
//!
//! One release has nearly the same values on all clusters. The first part that a change makes for
//! it serves as the dictionary of the others, and each of those then takes about as much room as
//! its differences. A dictionary is one cluster's payload, so it never leaves the hub, and it is
//! deleted when its own part is.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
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
    /// Returns the packed payload of the part `id`, which this is.
    pub fn repack(&self, id: PartId) -> Result<Bytes> {
        repack(
            &mut decompressor_for(&self.dictionary.packed)?,
            id,
            &self.bytes,
        )
    }
}

fn unreadable_dictionary() -> Error {
    DICTIONARIES.damage("has a row that cannot be read").into()
}

fn decompressor_for(packed_dictionary: &[u8]) -> Result<Decompressor<'static>> {
    Decompressor::with_dictionary(&inflate(packed_dictionary)?).map_err(|_| unreadable_dictionary())
}

fn repack(decompressor: &mut Decompressor, id: PartId, bytes: &[u8]) -> Result<Bytes> {
    let json = decompressor
        .decompress(bytes, id.size())
        .map_err(|_| PARTS.damage("has a row that cannot be read"))?;
    Ok(deflate(&json).into())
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

/// Turns stored parts back into packed payloads.
pub(super) struct PartReader(HashMap<PartId, Decompressor<'static>>);

impl PartReader {
    /// Reads the dictionaries with these ids.
    pub async fn read(db: &mut SqlTx, key: &DataKey, ids: BTreeSet<PartId>) -> Result<Self> {
        let select = "SELECT id, sealed FROM dictionaries WHERE id IN (VALUES ..)";
        let keys = ids.into_iter().map(|id| args![String::from(id)]).collect();
        let mut decompressors = HashMap::new();
        for row in db.fetch_batched(select, keys).await? {
            let id = PartId::try_from(row.text(0)?.to_owned())?;
            let packed = key
                .unseal_bytes(&seal_label(id), row.into_sealed()?)
                .map_err(|_| unreadable_dictionary())?;
            decompressors.insert(id, decompressor_for(&packed)?);
        }
        Ok(Self(decompressors))
    }

    /// Returns the packed payload of the part `id`, whose row has this dictionary and these bytes.
    pub fn repack(&mut self, id: PartId, dictionary: PartId, bytes: &[u8]) -> Result<Bytes> {
        let decompressor = self
            .0
            .get_mut(&dictionary)
            .ok_or_else(|| DICTIONARIES.damage("lacks a row that a release's values need"))?;
        repack(decompressor, id, bytes)
    }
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

    /// Returns the dictionaries whose own parts are not stored.
    pub(super) async fn orphaned_dictionaries(&mut self) -> Result<Vec<PartId>> {
        let select = "SELECT id FROM dictionaries \
            WHERE NOT EXISTS (SELECT 1 FROM parts WHERE parts.id = dictionaries.id)";
        let rows: Vec<(String,)> = self.db.fetch_all(select, args![]).await?;
        let ids = rows.into_iter().map(|(id,)| Ok(PartId::try_from(id)?));
        ids.collect()
    }

    pub(super) async fn delete_dictionaries_if_unused(&mut self, ids: &[PartId]) -> Result<()> {
        let select = "SELECT id FROM dictionaries WHERE id IN (VALUES ..) \
            AND NOT EXISTS (SELECT 1 FROM parts WHERE parts.dictionary = dictionaries.id)";
        let unused = self.db.fetch_batched(select, key_rows(ids)).await?;
        let keys = unused.into_iter().flat_map(|row| row.0).collect();
        self.delete_keys(&DICTIONARIES, keys).await
    }
}
