//! Serves the stored chart archives. One that does not match its digest is never served.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::{self, Stream, TryStreamExt};
use tokio::sync::{Mutex, Notify};
use towline_link::wire::PART_BYTES;
use towline_model::{CatalogEntry, ChartRef, Digest};

use crate::counters::Counters;
use crate::error::{Error, Result};
use crate::store::{self, Store, Tx};

/// How long a passed check holds. A whole fleet that fetches one chart costs one check in this
/// time.
const CHECK_LIFETIME: Duration = Duration::from_secs(10);

/// Reads chart archives for agents and operators.
pub struct Archives {
    store: Store,
    counters: Arc<Counters>,
    /// When each archive was last found sound. The lock is held during a check, so that callers who
    /// want the same archive wait for that one check.
    checked: Mutex<HashMap<Digest, Instant>>,
    damage_found: Notify,
}

impl Archives {
    pub fn new(store: Store, counters: Arc<Counters>) -> Self {
        Self {
            store,
            counters,
            checked: Mutex::default(),
            damage_found: Notify::new(),
        }
    }

    /// Streams an archive from `first_offset` on, in parts that each fit a message. The receiver
    /// checks its size and digest.
    pub fn read(
        self: &Arc<Self>,
        digest: Digest,
        first_offset: u64,
    ) -> impl Stream<Item = Result<Bytes>> + use<> {
        let start = (self.clone(), first_offset);
        let blocks = stream::try_unfold(start, move |(archives, offset)| async move {
            if offset == first_offset {
                archives.require_sound(digest).await?;
            }
            let block = Bytes::from(archives.store.chart_bytes(digest, offset).await?);
            if block.is_empty() {
                return Ok::<_, Error>(None);
            }

            let size = block.len() as u64;
            archives.counters.chart_bytes_sent.inc_by(size);
            let parts: Vec<_> = block
                .chunks(PART_BYTES)
                .map(|part| Ok(block.slice_ref(part)))
                .collect();
            Ok(Some((stream::iter(parts), (archives, offset + size))))
        });
        blocks.try_flatten()
    }

    async fn require_sound(&self, digest: Digest) -> Result<()> {
        let mut checked = self.checked.lock().await;
        checked.retain(|_, time| time.elapsed() < CHECK_LIFETIME);
        if checked.contains_key(&digest) {
            return Ok(());
        }

        if !self.store.read().await?.has_sound_archive(digest).await? {
            self.damage_found.notify_one();
            let chart = digest.to_string();
            return Err(Error::DamagedArchive { chart });
        }
        checked.insert(digest, Instant::now());
        Ok(())
    }

    /// Waits until a reader has met a damaged archive.
    pub async fn wait_for_damage(&self) {
        self.damage_found.notified().await;
    }
}

/// Returns the wanted charts of the catalog, and all charts that are assigned to a cluster. The
/// catalog may have replaced some of the latter.
pub async fn stored_charts(
    tx: &mut Tx,
    is_wanted: fn(&CatalogEntry) -> bool,
) -> store::Result<BTreeMap<Digest, ChartRef>> {
    let mut charts = BTreeMap::new();
    for entry in tx.charts().await?.into_iter().filter(is_wanted) {
        charts.insert(entry.chart.digest, entry.chart);
    }
    for row in tx.rows() {
        for release in &row.plan.shared.outline.assignment.releases {
            charts
                .entry(release.content.encoded_chart().digest)
                .or_insert_with(|| release.content.encoded_chart().clone());
        }
    }
    Ok(charts)
}

/// Fails if a chart that a backup has to hold is damaged. A chart that was fetched and that no
/// cluster has is no loss, since it would be fetched again.
pub async fn require_sound_charts(tx: &mut Tx) -> Result<()> {
    for chart in stored_charts(tx, |entry| entry.pushed).await?.into_values() {
        if !tx.has_sound_archive(chart.digest).await? {
            let chart = format!("{} {}", chart.name, chart.version);
            return Err(Error::DamagedArchive { chart });
        }
    }
    Ok(())
}
