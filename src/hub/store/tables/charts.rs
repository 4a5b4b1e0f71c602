//! The catalog: chart archives by digest, where each came from, and how each lookup ended.

use futures::TryStreamExt;
use towline_model::{
    CatalogEntry, ChartLookup, ChartRef, ChartRequest, Digest, Hasher, Repository,
};

use super::db::{Record, args};
use super::tables::{CHARTS, LOOKUPS};
use super::{Result, Tx};

/// Archives are kept in parts, so that serving one to many agents takes little memory.
const PART_BYTES: usize = 256 << 10;

/// A request can be longer than PostgreSQL lets a key be.
fn lookup_id(request: &ChartRequest) -> Result<Digest> {
    Ok(Digest::of(&serde_json::to_vec(request)?))
}

impl Tx {
    pub async fn charts(&mut self) -> Result<Vec<CatalogEntry>> {
        let entry = |row: &Record| {
            let chart = ChartRef {
                name: row.text(1)?.to_owned(),
                version: row.text(2)?.to_owned(),
                digest: row.text(3)?.parse()?,
                size: row.int(4)? as u64,
            };
            Ok(CatalogEntry {
                repository: Repository::unchecked(row.text(0)?),
                chart,
                pushed: row.int(5)? != 0,
            })
        };
        self.checked_rows(&CHARTS, None)
            .await?
            .iter()
            .map(entry)
            .collect()
    }

    /// Replaces what the catalog has under that name and version. The old archive stays, since sites may be assigned it.
    pub async fn save_chart(&mut self, entry: &CatalogEntry, archive: &[u8]) -> Result<()> {
        let ChartRef {
            name,
            version,
            digest,
            size,
        } = &entry.chart;
        self.change_inputs();
        self.save_archive(*digest, archive).await?;
        self.put_row(
            &CHARTS,
            args![
                entry.repository.as_str(),
                name,
                version,
                *digest,
                *size as i64,
                entry.pushed
            ],
        )
        .await
    }

    /// Also replaces a copy that is damaged.
    pub async fn save_archive(&mut self, digest: Digest, archive: &[u8]) -> Result<()> {
        self.db
            .run("DELETE FROM chart_parts WHERE digest = $1", args![digest])
            .await?;
        for (index, part) in archive.chunks(PART_BYTES).enumerate() {
            let insert = "INSERT INTO chart_parts (digest, start, data) VALUES ($1, $2, $3)";
            self.db
                .run(insert, args![digest, (index * PART_BYTES) as i64, part])
                .await?;
        }
        let used = "INSERT INTO archives (digest, used) VALUES ($1, $2) ON CONFLICT (digest) DO UPDATE SET used = $2";
        self.db
            .run(used, args![digest, jiff::Timestamp::now().as_second()])
            .await
            .map(drop)
    }

    /// Whether the stored parts join up to the archive with this digest.
    pub async fn has_sound_archive(&mut self, digest: Digest) -> Result<bool> {
        let select = "SELECT start, data FROM chart_parts WHERE digest = $1 ORDER BY start";
        let mut parts = self.db.rows::<(i64, Vec<u8>)>(select, args![digest]);
        let mut hasher = Hasher::default();
        let mut length = 0;
        loop {
            match parts.try_next().await {
                Ok(Some((start, data))) if start == length => {
                    hasher.update(&data);
                    length += data.len() as i64;
                }
                Ok(None) => return Ok(hasher.finish() == digest),
                Ok(Some(_)) | Err(super::Error::Database(sqlx::Error::ColumnDecode { .. })) => {
                    return Ok(false);
                }
                Err(other) => return Err(other),
            }
        }
    }

    pub async fn lookups(&mut self) -> Result<Vec<ChartLookup>> {
        let lookup = |(request, error): (String, String)| {
            Ok(ChartLookup {
                request: serde_json::from_str(&request)?,
                error: Some(error).filter(|error| !error.is_empty()),
            })
        };
        self.db
            .all("SELECT request, error FROM lookups", args![])
            .await?
            .into_iter()
            .map(lookup)
            .collect()
    }

    /// Whether this is news.
    pub async fn save_lookup(
        &mut self,
        ChartLookup { request, error }: &ChartLookup,
    ) -> Result<bool> {
        let row = args![
            lookup_id(request)?,
            serde_json::to_string(request)?,
            error.clone().unwrap_or_default()
        ];
        let stored = self.stored_rows(&LOOKUPS, vec![row[..1].to_vec()]).await?;
        let is_news = stored.iter().all(|stored| stored.0 != row);
        if is_news {
            self.change_inputs();
            self.put_row(&LOOKUPS, row).await?;
        }
        Ok(is_news)
    }

    pub async fn delete_lookup(&mut self, request: &ChartRequest) -> Result<()> {
        self.change_inputs();
        self.delete_keys(&LOOKUPS, args![lookup_id(request)?]).await
    }
}

impl super::Store {
    /// Some of an archive's bytes from `offset` on; none at its end.
    pub async fn chart_bytes(&self, digest: Digest, offset: u64) -> Result<Vec<u8>> {
        let sql = "SELECT start, data FROM chart_parts WHERE digest = $1 AND start <= $2 ORDER BY start DESC LIMIT 1";
        let part: Option<(i64, Vec<u8>)> = self
            .pools
            .read()
            .await?
            .all(sql, args![digest, offset as i64])
            .await?
            .pop();
        Ok(part
            .and_then(|(start, data)| Some(data.get((offset - start as u64) as usize..)?.to_vec()))
            .unwrap_or_default())
    }
}
