//! The chart catalog: which chart each repository has under each version, the archives by digest,
//! and how the last lookup of each requested chart ended.

use futures::TryStreamExt;
use towline_model::{
    CatalogEntry, ChartLookup, ChartRef, ChartRequest, Digest, DigestHasher, Repository,
};

use crate::store::connection::{Record, args};
use crate::store::schema::{CHARTS, LOOKUPS};
use crate::store::{Error, Result, Store, Tx};

/// Archives are stored in parts of this size, so that serving one to many agents takes little
/// memory.
const PART_BYTES: usize = 256 << 10;

fn catalog_entry_from_row(row: &Record) -> Result<CatalogEntry> {
    Ok(CatalogEntry {
        repository: Repository::unchecked(row.text(0)?),
        chart: ChartRef {
            name: row.text(1)?.to_owned(),
            version: row.text(2)?.to_owned(),
            digest: row.text(3)?.parse()?,
            size: row.int(4)? as u64,
        },
        pushed: row.int(5)? != 0,
    })
}

/// Returns a lookup's key. It is a digest because a request can be too long for a PostgreSQL key.
fn lookup_id(request: &ChartRequest) -> Result<Digest> {
    Ok(Digest::of(&serde_json::to_vec(request)?))
}

impl Tx {
    /// Returns the whole catalog.
    pub async fn charts(&mut self) -> Result<Vec<CatalogEntry>> {
        let rows = self.checked_rows(&CHARTS).await?;
        rows.iter().map(catalog_entry_from_row).collect()
    }

    /// Stores a chart, and replaces the catalog's entry for its repository, name and version. The
    /// old entry's archive stays, because sites may still be assigned it.
    pub async fn save_chart(&mut self, entry: &CatalogEntry, archive: &[u8]) -> Result<()> {
        let chart = &entry.chart;
        self.note_inputs_changed();
        self.save_archive(chart.digest, archive).await?;

        let row = args![
            entry.repository.as_str(),
            &chart.name,
            &chart.version,
            chart.digest,
            chart.size as i64,
            entry.pushed,
        ];
        self.put_row(&CHARTS, row).await
    }

    /// Stores an archive. It replaces any stored copy, since that may be damaged.
    pub async fn save_archive(&mut self, digest: Digest, archive: &[u8]) -> Result<()> {
        let delete_parts = "DELETE FROM chart_parts WHERE digest = $1";
        self.db.execute(delete_parts, args![digest]).await?;

        let insert_part = "INSERT INTO chart_parts (digest, start, data) VALUES ($1, $2, $3)";
        for (index, part) in archive.chunks(PART_BYTES).enumerate() {
            let start = (index * PART_BYTES) as i64;
            self.db
                .execute(insert_part, args![digest, start, part])
                .await?;
        }

        let mark_used = "INSERT INTO archives (digest, used) VALUES ($1, $2) \
            ON CONFLICT (digest) DO UPDATE SET used = $2";
        let now = jiff::Timestamp::now().as_second();
        self.db.execute(mark_used, args![digest, now]).await?;
        Ok(())
    }

    /// Returns whether the stored parts join up, without gaps, to an archive with this digest.
    pub async fn has_sound_archive(&mut self, digest: Digest) -> Result<bool> {
        let select = "SELECT start, data FROM chart_parts WHERE digest = $1 ORDER BY start";
        let mut parts = self.db.fetch::<(i64, Vec<u8>)>(select, args![digest]);
        let mut hasher = DigestHasher::default();
        let mut expected_start = 0;
        loop {
            let (start, data) = match parts.try_next().await {
                Ok(Some(part)) => part,
                Ok(None) => return Ok(hasher.finish() == digest),
                Err(Error::Database(sqlx::Error::ColumnDecode { .. })) => return Ok(false),
                Err(other) => return Err(other),
            };
            if start != expected_start {
                return Ok(false);
            }
            hasher.update(&data);
            expected_start += data.len() as i64;
        }
    }

    /// Returns how the last lookup of each requested chart ended.
    pub async fn lookups(&mut self) -> Result<Vec<ChartLookup>> {
        let select = "SELECT request, error FROM lookups";
        let rows: Vec<(String, String)> = self.db.fetch_all(select, args![]).await?;

        let mut lookups = Vec::new();
        for (request, error) in rows {
            lookups.push(ChartLookup {
                request: serde_json::from_str(&request)?,
                // No column is ever null, so a success is stored as an empty error.
                error: if error.is_empty() { None } else { Some(error) },
            });
        }
        Ok(lookups)
    }

    /// Stores how a lookup ended, and returns whether that differs from what was stored.
    pub async fn save_lookup(&mut self, lookup: &ChartLookup) -> Result<bool> {
        let id = lookup_id(&lookup.request)?;
        let request = serde_json::to_string(&lookup.request)?;
        let error = lookup.error.as_deref().unwrap_or_default();
        let row = args![id, request, error];

        let stored = self.unchecked_row(&LOOKUPS, args![id]).await?;
        if stored.is_some_and(|stored| stored.0 == row) {
            return Ok(false);
        }
        self.note_inputs_changed();
        self.put_row(&LOOKUPS, row).await?;
        Ok(true)
    }

    /// Forgets how the lookup of a chart ended.
    pub async fn delete_lookup(&mut self, request: &ChartRequest) -> Result<()> {
        self.note_inputs_changed();
        self.delete_keys(&LOOKUPS, args![lookup_id(request)?]).await
    }
}

impl Store {
    /// Returns an archive's bytes from `offset` to the end of the stored part that holds it. The
    /// result is empty at the archive's end, and if there is no such archive.
    pub async fn chart_bytes(&self, digest: Digest, offset: u64) -> Result<Vec<u8>> {
        let select = "SELECT start, data FROM chart_parts WHERE digest = $1 AND start <= $2 \
            ORDER BY start DESC LIMIT 1";
        let mut db = self.pools.begin_read().await?;
        let part: Option<(i64, Vec<u8>)> = db
            .fetch_optional(select, args![digest, offset as i64])
            .await?;
        let Some((start, data)) = part else {
            return Ok(Vec::new());
        };

        let offset_in_part = (offset - start as u64) as usize;
        Ok(data.get(offset_in_part..).unwrap_or_default().to_vec())
    }
}
