//! Works out which charts and URLs are wanted, and what is needed to fetch them.

use std::collections::BTreeSet;
use std::time::Instant;

use towline_artifacts::source::{ChartFetch, RepositorySecrets, SourceFetcher};
use towline_model::text::one_line;
use towline_model::{ChartRequest, MAX_STATUS_MESSAGE_BYTES, Profile, RemoteUrl, Secret};
use towline_plan::Catalog;

use crate::reconciler::inputs;
use crate::store::{self, Tx};

/// Returns every chart that a profile names, or that the plan of a cluster needs.
pub async fn wanted_charts(tx: &mut Tx) -> store::Result<BTreeSet<ChartRequest>> {
    let profiles = tx.profiles().await?;
    let mut requests: BTreeSet<_> = profiles
        .iter()
        .flat_map(Profile::static_chart_requests)
        .collect();
    let planned = inputs::planned_chart_requests(tx);
    requests.extend(planned.into_iter().map(|(_, request)| request));
    Ok(requests)
}

/// Returns the wanted charts that only a repository can resolve: ranges of versions, and exact
/// versions that the catalog lacks.
pub async fn open_chart_requests(
    tx: &mut Tx,
    catalog: &Catalog,
) -> store::Result<BTreeSet<ChartRequest>> {
    let mut requests = wanted_charts(tx).await?;
    requests.retain(|request| catalog.exact_match(request).is_none());
    Ok(requests)
}

/// Returns the names of the charts in `all` that come from the same repository as `request`.
pub fn sibling_charts(request: &ChartRequest, all: &BTreeSet<ChartRequest>) -> BTreeSet<String> {
    all.iter()
        .filter(|other| other.repository == request.repository)
        .map(|other| other.name.clone())
        .collect()
}

/// Reads what a fetch needs from the database, so that the fetch itself holds no transaction.
///
/// `wanted_from_repository` names the charts that one reading of the repository's index should
/// serve. An index that was read after `requested_at` is fresh enough.
pub async fn prepare_chart_fetch<'a>(
    tx: &mut Tx,
    catalog: &Catalog,
    request: &'a ChartRequest,
    wanted_from_repository: BTreeSet<String>,
    requested_at: Instant,
) -> store::Result<ChartFetch<'a>> {
    let secrets = RepositorySecrets {
        credentials: tx.secret(request.access.credentials.as_ref()).await?,
        ca: tx.secret(request.access.ca.as_ref()).await?,
    };
    let stored_versions = catalog
        .versions(request)
        .iter()
        .map(|chart| chart.version.clone())
        .collect();
    Ok(ChartFetch {
        request,
        secrets,
        stored_versions,
        wanted_from_repository,
        requested_at,
    })
}

/// Returns the `remoteURL`s of all profiles.
pub async fn remote_urls(tx: &mut Tx) -> store::Result<Vec<RemoteUrl>> {
    let profiles = tx.profiles().await?;
    Ok(profiles.iter().flat_map(Profile::remote_urls).collect())
}

/// Fetches the text behind a `remoteURL`. The error is the message that is stored in its place.
pub async fn fetch_remote_text(
    sources: &SourceFetcher,
    url: &RemoteUrl,
    secret: Option<Secret>,
) -> Result<String, String> {
    sources
        .fetch_remote_url(url, secret)
        .await
        .map_err(|error| {
            let message = format!("cannot fetch {}: {error}", url.redacted_url());
            one_line(&message, MAX_STATUS_MESSAGE_BYTES)
        })
}
