//! Fetches the charts that profiles want into the catalog. Each chart has a worker of its own, so
//! that a slow repository delays no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;
use towline_artifacts::source::{ChartArchive, ChartFetch, SourceFetcher};
use towline_model::text::one_line;
use towline_model::{
    CatalogEntry, ChartLookup, ChartRequest, MAX_STATUS_MESSAGE_BYTES, Repository,
};

use crate::content::{self, RefreshSchedule};
use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::reconciler::{Planning, Reconciler, inputs};
use crate::store::{self, Store};
use crate::supervisor;

const MAX_FETCHES_PER_REPOSITORY: usize = 4;
const DATABASE_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The task that starts and stops the workers.
pub struct ChartFetcher {
    pub store: Store,
    pub reconciler: Arc<Reconciler>,
    pub sources: Arc<SourceFetcher>,
    /// How often a range of versions is looked up again.
    pub refresh_interval: Duration,
}

/// The open requests after the last change that called for fetching. Each new value makes every
/// worker look at its repository at once.
struct WantedCharts {
    /// When the change was noticed. A repository's index from before then is too old.
    asked: Instant,
    requests: BTreeSet<ChartRequest>,
}

impl ChartFetcher {
    /// Keeps one worker running for each open request.
    pub async fn run(self) {
        let fetcher = Arc::new(self);
        let mut changes = fetcher.store.cache.subscribe();
        let wanted = watch::Sender::new(WantedCharts {
            asked: Instant::now(),
            requests: BTreeSet::new(),
        });
        let mut workers: BTreeMap<ChartRequest, AbortOnDropHandle<()>> = BTreeMap::new();
        let mut repository_slots: BTreeMap<Repository, Arc<Semaphore>> = BTreeMap::new();

        loop {
            let asked = Instant::now();
            let seen_refetches = changes.borrow_and_update().refetches;
            let requests = match fetcher.find_open_requests().await {
                Ok(requests) => requests,
                Err(error) => {
                    tracing::error!("{error}");
                    tokio::time::sleep(DATABASE_RETRY_DELAY).await;
                    continue;
                }
            };

            workers.retain(|request, worker| requests.contains(request) && !worker.is_finished());
            // A repository is forgotten once no worker holds its semaphore.
            repository_slots.retain(|_, slots| Arc::strong_count(slots) > 1);
            wanted.send_replace(WantedCharts {
                asked,
                requests: requests.clone(),
            });

            for request in requests {
                if workers.contains_key(&request) {
                    continue;
                }
                let slots = repository_slots
                    .entry(request.repository.clone())
                    .or_insert_with(|| Arc::new(Semaphore::new(MAX_FETCHES_PER_REPOSITORY)));
                let worker = ChartWorker {
                    fetcher: fetcher.clone(),
                    request: request.clone(),
                    repository_slots: slots.clone(),
                    wanted: wanted.subscribe(),
                };
                let handle = supervisor::spawn_worker("chart fetch", worker.run());
                workers.insert(request, AbortOnDropHandle::new(handle));
            }

            _ = changes
                .wait_for(|latest| latest.refetches != seen_refetches)
                .await;
        }
    }

    /// Returns the open requests, and deletes the stored lookups of all others.
    async fn find_open_requests(&self) -> store::Result<BTreeSet<ChartRequest>> {
        let mut tx = self.store.write().await?;
        let catalog = inputs::catalog(&mut tx).await?;
        let requests = content::open_chart_requests(&mut tx, &catalog).await?;
        for lookup in tx.lookups().await? {
            if !requests.contains(&lookup.request) {
                tx.delete_lookup(&lookup.request).await?;
            }
        }

        let has_deleted_any = tx.planning_inputs_version().is_none();
        if has_deleted_any {
            tx.commit().await?;
        }
        Ok(requests)
    }
}

/// Keeps the catalog up to date for one request.
struct ChartWorker {
    fetcher: Arc<ChartFetcher>,
    request: ChartRequest,
    repository_slots: Arc<Semaphore>,
    wanted: watch::Receiver<WantedCharts>,
}

enum FetchOutcome {
    /// The catalog has the exact version that was asked for, so the worker is done.
    Pinned,
    /// The catalog has the best version that the repository offers now.
    UpToDate,
    Failed,
}

impl ChartWorker {
    async fn run(mut self) {
        let mut schedule = RefreshSchedule::new(self.fetcher.refresh_interval);
        let mut asked = self.wanted.borrow_and_update().asked;
        loop {
            let delay = match self.fetch_once(asked).await {
                Ok(FetchOutcome::Pinned) => return,
                Ok(FetchOutcome::UpToDate) => schedule.delay_after_success(),
                Ok(FetchOutcome::Failed) => schedule.delay_after_failure(),
                Err(error) => {
                    tracing::error!(
                        "cannot add the chart {} to the catalog: {error}",
                        self.request.name
                    );
                    schedule.delay_after_failure()
                }
            };

            // An index that another chart's worker reads during the wait will do for this one too.
            asked = Instant::now();
            let woken = tokio::time::timeout(delay, self.wanted.changed()).await;
            if woken.is_ok() {
                asked = self.wanted.borrow_and_update().asked;
            }
        }
    }

    async fn fetch_once(&self, asked: Instant) -> Result<FetchOutcome> {
        let _slot = self.repository_slots.acquire().await;
        let Some(fetch) = self.prepare(asked).await? else {
            return Ok(FetchOutcome::Pinned);
        };

        match self.fetcher.sources.fetch_chart(fetch).await {
            Ok(download) => {
                self.save_lookup(download, None).await?;
                Ok(FetchOutcome::UpToDate)
            }
            Err(error) => {
                let error = one_line(&error.to_string(), MAX_STATUS_MESSAGE_BYTES);
                self.save_lookup(None, Some(error)).await?;
                Ok(FetchOutcome::Failed)
            }
        }
    }

    /// Returns `None` if the catalog has the exact version by now.
    async fn prepare(&self, asked: Instant) -> store::Result<Option<ChartFetch<'_>>> {
        let mut tx = self.fetcher.store.read().await?;
        let catalog = inputs::catalog(&mut tx).await?;
        if catalog.exact_match(&self.request).is_some() {
            return Ok(None);
        }
        let siblings = content::sibling_charts(&self.request, &self.wanted.borrow().requests);
        let fetch = content::prepare_chart_fetch(&mut tx, &catalog, &self.request, siblings, asked);
        Ok(Some(fetch.await?))
    }

    /// Stores a new chart or the lookup's error, and plans the clusters that this affects.
    async fn save_lookup(
        &self,
        download: Option<ChartArchive>,
        error: Option<String>,
    ) -> Result<()> {
        let lookup = ChartLookup {
            request: self.request.clone(),
            error,
        };
        let reconciler = &self.fetcher.reconciler;
        reconciler
            .plan(|planning| self.try_saving(planning, &lookup, download.as_ref()))
            .await
    }

    async fn try_saving(
        &self,
        planning: Planning,
        lookup: &ChartLookup,
        download: Option<&ChartArchive>,
    ) -> Result<()> {
        let request = &self.request;
        let mut change = planning.begin().await?;
        let mut has_changed = change.tx.save_lookup(lookup).await?;
        if has_changed && let Some(error) = &lookup.error {
            change.warn(NO_CLUSTER, "ChartUnavailable", error).await?;
        }

        // A chart of the same version that was pushed in the meantime stays.
        let catalog = inputs::catalog(&mut change.tx).await?;
        let is_stored = |version: &str| {
            catalog
                .versions(request)
                .iter()
                .any(|chart| chart.version == version)
        };
        if let Some(ChartArchive { chart, archive }) = download
            && !is_stored(&chart.version)
        {
            let message = format!(
                "{} {} from {}",
                chart.name, chart.version, request.repository
            );
            let entry = CatalogEntry {
                repository: request.catalog_key(),
                chart: chart.clone(),
                pushed: false,
            };
            change.tx.save_chart(&entry, archive).await?;
            change.note(NO_CLUSTER, "ChartFetched", &message);
            has_changed = true;
        }

        if has_changed {
            change.replan_affected().await?;
        }
        change.commit().await
    }
}
