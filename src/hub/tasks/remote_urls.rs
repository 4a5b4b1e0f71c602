//! Keeps a copy of the text behind each `remoteURL`. A URL that fails keeps what it last gave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use towline_artifacts::source::SourceFetcher;
use towline_model::text::parse_duration;
use towline_model::{Document, DocumentId, RemoteUrl};

use crate::content::{self, RefreshSchedule};
use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::reconciler::{Planning, Reconciler};
use crate::store::{self, Store};
use crate::supervisor;

const DEFAULT_REFRESH_INTERVAL: Duration = Duration::from_secs(300);
const DATABASE_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The task that starts and stops a worker for each URL.
#[derive(Clone)]
pub struct RemoteUrlFetcher {
    pub store: Store,
    pub reconciler: Arc<Reconciler>,
    pub sources: Arc<SourceFetcher>,
}

/// Identifies a worker. A URL whose interval changes gets a new one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WorkerKey {
    document: DocumentId,
    interval: Option<String>,
}

impl RemoteUrlFetcher {
    /// Keeps one worker running for each URL that a profile names.
    pub async fn run(self) {
        let mut changes = self.store.cache.subscribe();
        let mut workers: BTreeMap<WorkerKey, AbortOnDropHandle<()>> = BTreeMap::new();
        loop {
            let seen_refetches = changes.borrow_and_update().refetches;
            let followed = workers.keys().map(|key| key.document.clone()).collect();
            let wanted = match self.find_wanted_urls(followed).await {
                Ok(wanted) => wanted,
                Err(error) => {
                    tracing::error!("{error}");
                    tokio::time::sleep(DATABASE_RETRY_DELAY).await;
                    continue;
                }
            };

            workers.retain(|key, _| wanted.contains_key(key));
            for (key, url) in wanted {
                workers.entry(key).or_insert_with(|| {
                    let worker = self.clone().refresh_regularly(url);
                    AbortOnDropHandle::new(supervisor::spawn_worker("remote URL fetch", worker))
                });
            }

            _ = changes
                .wait_for(|latest| latest.refetches != seen_refetches)
                .await;
        }
    }

    /// Returns the URLs that profiles name. It deletes the stored copies of those in `followed`
    /// that no profile names any more.
    async fn find_wanted_urls(
        &self,
        followed: BTreeSet<DocumentId>,
    ) -> store::Result<BTreeMap<WorkerKey, RemoteUrl>> {
        let urls = content::remote_urls(&mut self.store.read().await?).await?;
        if !followed.is_subset(&document_ids(&urls)) {
            // The profiles are read again, since they may have changed before the lock was taken.
            let mut tx = self.store.write().await?;
            let still_named = document_ids(&content::remote_urls(&mut tx).await?);
            for id in followed.difference(&still_named) {
                tx.delete_object::<Document>(&id.to_string()).await?;
            }
            tx.commit().await?;
        }

        let mut wanted = BTreeMap::new();
        for url in urls {
            let key = WorkerKey {
                document: url.id(),
                interval: url.interval.clone(),
            };
            wanted.insert(key, url);
        }
        Ok(wanted)
    }

    async fn refresh_regularly(self, url: RemoteUrl) {
        let interval = url
            .interval
            .as_deref()
            .and_then(|text| parse_duration(text).ok())
            .unwrap_or(DEFAULT_REFRESH_INTERVAL);
        let mut schedule = RefreshSchedule::new(interval);
        loop {
            let delay = match self.refresh(&url).await {
                Ok(true) => schedule.delay_after_success(),
                Ok(false) => schedule.delay_after_failure(),
                Err(error) => {
                    tracing::error!("cannot store the text of {}: {error}", url.redacted_url());
                    schedule.delay_after_failure()
                }
            };
            tokio::time::sleep(delay).await;
        }
    }

    /// Fetches the URL and stores what has changed. Returns whether the fetch succeeded.
    async fn refresh(&self, url: &RemoteUrl) -> Result<bool> {
        let secret = self
            .store
            .read()
            .await?
            .secret(url.secret_ref.as_ref())
            .await?;
        let fetched = content::fetch_remote_text(&self.sources, url, secret).await;
        self.reconciler
            .plan(|planning| Self::store(planning, url, fetched.clone()))
            .await
    }

    async fn store(
        planning: Planning,
        url: &RemoteUrl,
        fetched: Result<String, String>,
    ) -> Result<bool> {
        let has_succeeded = fetched.is_ok();
        let mut change = planning.begin().await?;
        let old = change.tx.document(&url.id()).await?;
        if let Err(error) = &fetched {
            change.warn(NO_CLUSTER, "SourceUnavailable", error).await?;
        }

        let new = url.document(fetched);
        // An error is stored only while there is no text that it would replace.
        let must_store = match old {
            Some(old) => old != new && (has_succeeded || old.data().is_empty()),
            None => true,
        };
        if must_store {
            change.tx.save_object(&new).await?;
            change.replan_affected().await?;
        }
        change.commit().await?;
        Ok(has_succeeded)
    }
}

fn document_ids(urls: &[RemoteUrl]) -> BTreeSet<DocumentId> {
    urls.iter().map(RemoteUrl::id).collect()
}
