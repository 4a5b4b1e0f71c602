//! Keeps the catalog stocked. Each wanted chart has a task of its own, so a slow repository delays no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use towline_artifacts::source::{Fetch, Secrets};
use towline_link::net::Retry;
use towline_model::text::one_line;
use towline_model::{
    CatalogEntry, ChartLookup, ChartRequest, MAX_MESSAGE_BYTES, Profile, Repository,
};
use towline_plan::Catalog;

use super::Hub;
use super::change::{Change, catalog};
use crate::store::{self, Tx};

const FETCHES_PER_REPOSITORY: usize = 4;

/// The requests that only a repository can answer: ranges, and versions that the catalog lacks.
pub async fn open_requests(
    tx: &mut Tx,
    catalog: &Catalog,
) -> store::Result<BTreeSet<ChartRequest>> {
    let profiles = tx.profiles().await?;
    let of_clusters = super::fleet::chart_requests(tx)
        .into_iter()
        .map(|(_, request)| request);
    let requests = profiles
        .iter()
        .flat_map(Profile::plain_requests)
        .chain(of_clusters);
    Ok(requests
        .filter(|request| catalog.pinned(request).is_none())
        .collect())
}

/// `siblings` are the other charts that are wanted from its repository.
pub async fn prepare<'a>(
    tx: &mut Tx,
    catalog: &Catalog,
    request: &'a ChartRequest,
    siblings: BTreeSet<String>,
    asked: Instant,
) -> store::Result<Fetch<'a>> {
    let secrets = Secrets {
        credentials: tx.secret(request.access.credentials.as_ref()).await?,
        ca: tx.secret(request.access.ca.as_ref()).await?,
    };
    let held = catalog
        .versions(request)
        .iter()
        .map(|chart| chart.version.clone())
        .collect();
    Ok(Fetch {
        request,
        secrets,
        held,
        siblings,
        asked,
    })
}

pub async fn run(hub: Arc<Hub>) {
    let mut inputs = hub.store.mirror.subscribe();
    let fetcher = Arc::new(Fetcher {
        hub,
        round: watch::Sender::new(Round {
            asked: Instant::now(),
            requests: BTreeSet::new(),
        }),
    });
    let mut tasks: BTreeMap<ChartRequest, AbortOnDropHandle<()>> = BTreeMap::new();
    let mut slots: BTreeMap<Repository, Arc<Semaphore>> = BTreeMap::new();
    loop {
        let asked = Instant::now();
        let seen = inputs.borrow_and_update().refetches;
        let requests = match fetcher.survey().await {
            Ok(requests) => requests,
            Err(error) => {
                tracing::error!("{error}");
                tokio::time::sleep(Duration::from_secs(5)).await;
                continue;
            }
        };
        tasks.retain(|request, task| requests.contains(request) && !task.is_finished());
        slots.retain(|_, slots| Arc::strong_count(slots) > 1);
        fetcher.round.send_replace(Round {
            asked,
            requests: requests.clone(),
        });
        for request in requests {
            let slots = slots
                .entry(request.repository.clone())
                .or_insert_with(|| Arc::new(Semaphore::new(FETCHES_PER_REPOSITORY)));
            let task = fetcher.clone().follow(request.clone(), slots.clone());
            tasks
                .entry(request)
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(task)));
        }
        _ = inputs.wait_for(|news| news.refetches != seen).await;
    }
}

/// What was wanted after the last change that an operator made.
struct Round {
    asked: Instant,
    requests: BTreeSet<ChartRequest>,
}

struct Fetcher {
    hub: Arc<Hub>,
    round: watch::Sender<Round>,
}

enum Outcome {
    /// The catalog now has the very version that was asked for.
    Pinned,
    Current,
    Failed,
}

impl Fetcher {
    async fn survey(&self) -> store::Result<BTreeSet<ChartRequest>> {
        let mut tx = self.hub.store.write().await?;
        let catalog = catalog(&mut tx).await?;
        let requests = open_requests(&mut tx, &catalog).await?;
        for lookup in tx
            .lookups()
            .await?
            .iter()
            .filter(|lookup| !requests.contains(&lookup.request))
        {
            tx.delete_lookup(&lookup.request).await?;
        }
        if tx.inputs().is_none() {
            tx.commit().await?;
        }
        Ok(requests)
    }

    async fn follow(self: Arc<Self>, request: ChartRequest, slots: Arc<Semaphore>) {
        let refresh = self.hub.settings.chart_refresh;
        let mut retry = Retry::new(Duration::from_secs(1), refresh.min(Duration::from_secs(60)));
        let mut rounds = self.round.subscribe();
        let mut asked = rounds.borrow_and_update().asked;
        loop {
            let delay = match self.attempt(&request, asked, &slots).await {
                Ok(Outcome::Pinned) => return,
                Ok(Outcome::Current) => {
                    retry.reset();
                    refresh
                }
                Ok(Outcome::Failed) | Err(_) => retry.next_delay(),
            };
            // An index that a sibling reads while we wait will do for us too.
            asked = Instant::now();
            if tokio::time::timeout(delay, rounds.changed()).await.is_ok() {
                asked = rounds.borrow_and_update().asked;
            }
        }
    }

    async fn attempt(
        &self,
        request: &ChartRequest,
        asked: Instant,
        slots: &Semaphore,
    ) -> Result<Outcome, Status> {
        let _slot = slots.acquire().await;
        let fetch = {
            let mut tx = self.hub.store.read().await?;
            let catalog = catalog(&mut tx).await?;
            if catalog.pinned(request).is_some() {
                return Ok(Outcome::Pinned);
            }
            let siblings = self
                .round
                .borrow()
                .requests
                .iter()
                .filter(|other| other.repository == request.repository)
                .map(|other| other.name.clone())
                .collect();
            prepare(&mut tx, &catalog, request, siblings, asked).await?
        };
        let fetched = self.hub.sources.fetch(fetch).await;

        let error = fetched
            .as_ref()
            .err()
            .map(|error| one_line(&error.to_string(), MAX_MESSAGE_BYTES));
        let outcome = if error.is_some() {
            Outcome::Failed
        } else {
            Outcome::Current
        };
        let mut change = Change::begin(&self.hub).await?;
        let mut is_news = change
            .tx
            .save_lookup(&ChartLookup {
                request: request.clone(),
                error: error.clone(),
            })
            .await?;
        if let Some(error) = error.filter(|_| is_news) {
            change.warn("", "ChartUnavailable", &error).await?;
        }
        // A chart that was pushed in the meantime stands.
        let catalog = catalog(&mut change.tx).await?;
        if let Some(download) = fetched.ok().flatten().filter(|new| {
            catalog
                .versions(request)
                .iter()
                .all(|old| old.version != new.chart.version)
        }) {
            let entry = CatalogEntry {
                repository: request.shelf(),
                chart: download.chart,
                pushed: false,
            };
            change.tx.save_chart(&entry, &download.archive).await?;
            change.note(
                "",
                "ChartFetched",
                &format!(
                    "{} {} from {}",
                    entry.chart.name, entry.chart.version, request.repository
                ),
            );
            is_news = true;
        }
        if is_news {
            change.replan_all().await?;
        }
        change.commit().await?;
        Ok(outcome)
    }
}
