//! The commands about the catalog of charts: pushing, pulling and listing them.

use std::collections::BTreeSet;

use futures::{Stream, TryStreamExt};
use towline_artifacts::source;
use towline_link::wire::v1::{
    self, ListChartsRequest, ListChartsResponse, PullChartRequest, PullChartResponse,
    PushChartRequest, PushChartResponse,
};
use towline_model::{
    CatalogEntry, ChartLookup, ChartRequest, Digest, MAX_CHART_BYTES, Operator, Repository, carrier,
};
use towline_plan::Catalog;
use towline_render::version;

use super::common::matches_name;
use crate::content;
use crate::error::{CommandError, Result};
use crate::hub::Hub;
use crate::reconciler::Planning;

/// Where a chart comes from and what it is called, whichever login fetched it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChartCoordinates {
    source: Repository,
    name: String,
    version: String,
}

impl ChartCoordinates {
    fn of(entry: &CatalogEntry) -> Self {
        let source = entry.repository.without_fetcher();
        Self {
            source: source.unwrap_or_else(|| entry.repository.clone()),
            name: entry.chart.name.clone(),
            version: entry.chart.version.clone(),
        }
    }
}

/// A chart's archive that arrives in parts.
pub struct ChartUpload {
    repository: Repository,
    /// The digest that the whole archive should have.
    digest: Digest,
    archive: Vec<u8>,
}

impl ChartUpload {
    /// Starts with the first message, which alone names the repository and the digest.
    pub fn new(first: PushChartRequest) -> Result<Self> {
        Ok(Self {
            repository: first.repository.parse()?,
            digest: first.digest.parse()?,
            archive: first.data.to_vec(),
        })
    }

    /// Adds a part. It fails if the archive would pass the limit on its size.
    pub fn append(&mut self, part: &[u8]) -> Result<()> {
        if self.archive.len() + part.len() > MAX_CHART_BYTES {
            return Err(CommandError::ChartTooLarge.into());
        }
        self.archive.extend_from_slice(part);
        Ok(())
    }
}

/// Adds a chart to the catalog, where it stands in for that version in its repository.
pub async fn push(
    hub: &Hub,
    operator: &Operator,
    upload: ChartUpload,
) -> Result<PushChartResponse> {
    let ChartUpload {
        repository,
        digest,
        archive,
    } = upload;
    let download = source::check_chart(archive)
        .await
        .map_err(|error| CommandError::InvalidChart(error.to_string()))?;
    if download.chart.digest != digest {
        return Err(CommandError::ChartDigestMismatch.into());
    }
    let entry = CatalogEntry {
        repository,
        chart: download.chart,
        pushed: true,
    };
    let attempt = |planning| try_push(planning, operator, &entry, &download.archive);
    hub.reconciler.plan(attempt).await
}

async fn try_push(
    planning: Planning,
    operator: &Operator,
    entry: &CatalogEntry,
    archive: &[u8],
) -> Result<PushChartResponse> {
    let mut change = planning.begin().await?;
    let replaced = replaced_digest(change.tx.charts().await?, entry);
    change.tx.save_chart(entry, archive).await?;
    change.set_author(operator);
    change.replan_affected().await?;
    change.tx.request_refetch();

    let removals = change.removals();
    let subject = format!(
        "{} {} in {}, {}",
        entry.chart.name, entry.chart.version, entry.repository, entry.chart.digest
    );
    change.commit_as(operator, "chart push", &subject).await?;
    Ok(PushChartResponse {
        chart: Some(stored_chart_message(entry)),
        replaced_digest: replaced.map(String::from).unwrap_or_default(),
        removals,
    })
}

/// Returns the digest of another archive that was in use for the same version, if there was one.
fn replaced_digest(mut stored: Vec<CatalogEntry>, pushed: &CatalogEntry) -> Option<Digest> {
    let coordinates = ChartCoordinates::of(pushed);
    stored.retain(|entry| ChartCoordinates::of(entry) == coordinates);
    // Once a version has been pushed, the fetched copies of it are no longer in use.
    if stored.iter().any(|entry| entry.pushed) {
        stored.retain(|entry| entry.pushed);
    }
    stored
        .iter()
        .map(|entry| entry.chart.digest)
        .find(|digest| *digest != pushed.chart.digest)
}

/// Streams a stored archive.
pub fn pull(
    hub: &Hub,
    request: PullChartRequest,
) -> Result<impl Stream<Item = Result<PullChartResponse>> + use<>> {
    let parts = hub.archives.read(request.digest.parse()?, 0);
    Ok(parts.map_ok(|data| PullChartResponse { data }))
}

/// Lists the charts in use, and those that are wanted and that the hub has not been able to get.
pub async fn list(hub: &Hub, request: ListChartsRequest) -> Result<Vec<ListChartsResponse>> {
    let mut tx = hub.store.read().await?;
    let entries = tx.charts().await?;
    let lookups = tx.lookups().await?;
    let catalog = Catalog::new(entries.clone(), lookups.clone());

    let mut charts: Vec<_> = entries_in_use(entries)
        .iter()
        .filter(|entry| entry.repository.as_str() != carrier::REPOSITORY)
        .map(stored_chart_message)
        .collect();
    for wanted in content::open_chart_requests(&mut tx, &catalog).await? {
        if let Some(chart) = missing_chart_message(wanted, &lookups) {
            charts.push(chart);
        }
    }

    charts.retain(|chart| matches_name(&request.name, &chart.name));
    charts.sort_by(|left, right| {
        let by_name = (&left.name, &left.source).cmp(&(&right.name, &right.source));
        by_name.then(version::compare(&left.version, &right.version))
    });
    let responses = charts
        .into_iter()
        .map(|chart| ListChartsResponse { chart: Some(chart) });
    Ok(responses.collect())
}

/// Keeps each archive once, however many logins have fetched it, and drops those that a pushed
/// chart stands in for.
fn entries_in_use(mut entries: Vec<CatalogEntry>) -> Vec<CatalogEntry> {
    let pushed: BTreeSet<_> = entries
        .iter()
        .filter(|entry| entry.pushed)
        .map(ChartCoordinates::of)
        .collect();
    let mut seen = BTreeSet::new();
    entries.retain(CatalogEntry::has_known_audience);
    entries.retain(|entry| {
        let coordinates = ChartCoordinates::of(entry);
        entry.pushed
            || (!pushed.contains(&coordinates) && seen.insert((coordinates, entry.chart.digest)))
    });
    entries
}

fn stored_chart_message(entry: &CatalogEntry) -> v1::Chart {
    let ChartCoordinates {
        source,
        name,
        version,
    } = ChartCoordinates::of(entry);
    v1::Chart {
        name,
        version,
        source: source.to_string(),
        digest: entry.chart.digest.to_string(),
        size: entry.chart.size,
        pushed: entry.pushed,
        valid: true,
        message: String::new(),
    }
}

/// Says why a request has no chart. Returns `None` if its last lookup succeeded.
fn missing_chart_message(request: ChartRequest, lookups: &[ChartLookup]) -> Option<v1::Chart> {
    let message = match lookups.iter().find(|lookup| lookup.request == request) {
        Some(lookup) => lookup.error.clone()?,
        None => "the hub is fetching it".to_owned(),
    };
    Some(v1::Chart {
        name: request.name,
        version: request.version,
        source: request.repository.to_string(),
        message,
        ..v1::Chart::default()
    })
}
