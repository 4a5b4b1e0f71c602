//! Keeps the last download of each repository's index, so that fetches can share it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use towline_model::{Repository, RepositoryAccess};
use towline_render::version;

use super::client::RepositoryClient;
use super::index::{Index, IndexEntry};
use crate::source::error::Error;
use crate::source::request::ChartFetch;

/// How long an index is kept. For that long, it answers for any exact version that it lists.
const INDEX_LIFETIME: Duration = Duration::from_secs(300);

/// The outcome of downloading an index. A failure is kept too, so that the fetches which waited for
/// it do not each try again.
struct CachedIndex {
    download_started: Instant,
    result: Result<Index, Error>,
}

impl CachedIndex {
    /// Returns whether a fetch can use this, and needs no new download.
    fn serves(&self, fetch: &ChartFetch) -> bool {
        let is_fresh = self.download_started >= fetch.requested_at;
        let Ok(index) = &self.result else {
            return is_fresh;
        };
        // Only the charts that were wanted at the time were kept.
        let Some(entries) = index.get(&fetch.request.name) else {
            return false;
        };
        let lists_exact_version = entries
            .iter()
            .any(|entry| version::is_same(&entry.version, &fetch.request.version));
        lists_exact_version || is_fresh
    }
}

/// One repository's place in the cache. Its lock is held during a download, so that concurrent
/// fetches wait for that one and share it.
type Slot = Arc<tokio::sync::Mutex<Option<CachedIndex>>>;

/// Returns whether a slot is neither in use nor worth keeping.
fn can_evict(slot: &Slot) -> bool {
    if Arc::strong_count(slot) > 1 {
        return false;
    }
    let Ok(cached) = slot.try_lock() else {
        return false;
    };
    cached
        .as_ref()
        .is_none_or(|cached| cached.download_started.elapsed() > INDEX_LIFETIME)
}

/// The cached indexes. The credentials are part of the key, because they decide what a repository
/// shows.
#[derive(Default)]
pub struct IndexCache(Mutex<BTreeMap<(Repository, RepositoryAccess), Slot>>);

impl IndexCache {
    /// Returns the entry that a request resolves to, and downloads the index if that is necessary.
    pub(super) async fn resolve(
        &self,
        client: &RepositoryClient,
        fetch: &ChartFetch<'_>,
    ) -> Result<IndexEntry, Error> {
        let request = fetch.request;
        let slot = self.slot(fetch);
        let mut slot_content = slot.lock().await;

        let cached = match slot_content.take().filter(|cached| cached.serves(fetch)) {
            Some(cached) => cached,
            None => {
                let mut chart_names = fetch.wanted_from_repository.clone();
                chart_names.insert(request.name.clone());
                CachedIndex {
                    download_started: Instant::now(),
                    result: client.download_index(chart_names).await,
                }
            }
        };
        let cached = slot_content.insert(cached);

        let index = cached.result.as_ref().map_err(Error::clone)?;
        let entries = index
            .get(&request.name)
            .map(Vec::as_slice)
            .unwrap_or_default();
        match version::choose(&request.version, entries, |entry| &entry.version) {
            Some(entry) => Ok(entry.clone()),
            None => {
                let published = entries.iter().map(|entry| entry.version.as_str());
                Err(Error::no_matching_version(published))
            }
        }
    }

    /// Drops the index that a fetch used, so that the next fetch downloads it again.
    pub(super) async fn forget(&self, fetch: &ChartFetch<'_>) {
        let slot = self.slot(fetch);
        *slot.lock().await = None;
    }

    /// Returns the slot for a fetch's repository, after evicting the indexes that have expired.
    fn slot(&self, fetch: &ChartFetch) -> Slot {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        slots.retain(|_, slot| !can_evict(slot));

        let key = (
            fetch.request.repository.clone(),
            fetch.request.access.clone(),
        );
        slots.entry(key).or_default().clone()
    }
}
