//! Fetches the charts and URLs that a diff needs and the hub lacks. They are held in memory, so
//! that the diff leaves no trace.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future;
use towline_artifacts::source::{ChartArchive, ChartFetch, SourceFetcher};
use towline_model::{CatalogEntry, ChartLookup, ChartRequest, Digest, Document, RemoteUrl, Secret};
use towline_plan::{Catalog, ChartResolution};

use crate::admin::forecast::eventual_plans;
use crate::admin::manifests::{PreparedManifests, save_manifests};
use crate::content;
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::{Confirmation, Planning, inputs};
use crate::store::{self, Tx};

/// A chart that takes longer than this is left out, and its releases show as waiting for it.
const CHART_FETCH_TIMEOUT: Duration = Duration::from_secs(60);

struct FetchedChart {
    lookup: ChartLookup,
    /// This is `None` if the lookup failed, or found a version that the hub has.
    download: Option<ChartArchive>,
}

/// The charts and the texts of URLs that were fetched for one diff.
#[derive(Default)]
pub struct Prefetched {
    charts: Vec<FetchedChart>,
    documents: Vec<Document>,
}

impl Prefetched {
    /// Tries the change to learn what it needs, and fetches that without holding the write lock.
    pub async fn fetch_for(
        hub: &Hub,
        planning: &Planning,
        manifests: &PreparedManifests,
    ) -> Result<Self> {
        planning.mark_as_preview().await;
        let mut change = planning.begin_confirmable(Confirmation::GIVEN).await?;
        save_manifests(&mut change, manifests, &mut Vec::new()).await?;
        change.replan_affected().await?;

        let mut requests = BTreeSet::new();
        for (_, plan) in eventual_plans(&mut change, None).await? {
            let of_plan = plan.shared.outline.requests.iter();
            requests.extend(of_plan.map(|(_, request)| request.clone()));
        }
        let tx = &mut change.tx;
        let catalog = inputs::catalog(tx).await?;
        requests.extend(content::open_chart_requests(tx, &catalog).await?);
        let fetches = prepare_missing_charts(tx, &catalog, &requests).await?;
        let urls = missing_urls(tx).await?;
        drop(change);

        Ok(Self {
            charts: fetch_charts(&hub.sources, fetches).await,
            documents: fetch_documents(&hub.sources, urls).await,
        })
    }

    /// Puts what was fetched into a transaction, as the background fetchers would have.
    pub async fn add_to(&self, tx: &mut Tx) -> store::Result<()> {
        for FetchedChart { lookup, download } in &self.charts {
            tx.save_lookup(lookup).await?;
            if let Some(ChartArchive { chart, archive }) = download {
                let entry = CatalogEntry {
                    repository: lookup.request.catalog_key(),
                    chart: chart.clone(),
                    pushed: false,
                };
                tx.save_chart(&entry, archive).await?;
            }
        }
        for document in &self.documents {
            tx.save_object(document).await?;
        }
        Ok(())
    }

    /// Returns the archive with this digest, if it was fetched for this diff.
    pub fn archive(&self, digest: Digest) -> Option<&[u8]> {
        let mut downloads = self.charts.iter().flat_map(|chart| &chart.download);
        let download = downloads.find(|download| download.chart.digest == digest)?;
        Some(&download.archive)
    }
}

async fn prepare_missing_charts<'a>(
    tx: &mut Tx,
    catalog: &Catalog,
    requests: &'a BTreeSet<ChartRequest>,
) -> store::Result<Vec<ChartFetch<'a>>> {
    let mut fetches = Vec::new();
    for request in requests {
        if catalog.resolve(request) == ChartResolution::Fetching {
            let siblings = content::sibling_charts(request, requests);
            let now = Instant::now();
            fetches.push(content::prepare_chart_fetch(tx, catalog, request, siblings, now).await?);
        }
    }
    Ok(fetches)
}

/// Returns the URLs that the hub has no copy of, each with the Secret to fetch it with.
async fn missing_urls(tx: &mut Tx) -> store::Result<Vec<(RemoteUrl, Option<Secret>)>> {
    let mut missing = Vec::new();
    for url in content::remote_urls(tx).await? {
        if tx.document(&url.id()).await?.is_none() {
            let secret = tx.secret(url.secret_ref.as_ref()).await?;
            missing.push((url, secret));
        }
    }
    Ok(missing)
}

async fn fetch_charts(sources: &SourceFetcher, fetches: Vec<ChartFetch<'_>>) -> Vec<FetchedChart> {
    let mut charts = Vec::new();
    for fetch in fetches {
        let request = fetch.request.clone();
        let outcome = tokio::time::timeout(CHART_FETCH_TIMEOUT, sources.fetch_chart(fetch)).await;
        let (download, error) = match outcome {
            Ok(Ok(download)) => (download, None),
            Ok(Err(error)) => (None, Some(error.to_string())),
            Err(_) => continue,
        };
        let lookup = ChartLookup { request, error };
        charts.push(FetchedChart { lookup, download });
    }
    charts
}

async fn fetch_documents(
    sources: &SourceFetcher,
    urls: Vec<(RemoteUrl, Option<Secret>)>,
) -> Vec<Document> {
    let mut fetches = Vec::new();
    for (url, secret) in urls {
        fetches.push(async move {
            let text = content::fetch_remote_text(sources, &url, secret).await;
            url.document(text)
        });
    }
    future::join_all(fetches).await
}
