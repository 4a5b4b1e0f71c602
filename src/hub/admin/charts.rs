//! The catalog: `chart push` and `get charts`.

use std::collections::BTreeSet;
use std::sync::Arc;

use tonic::{Status, Streaming};
use towline_artifacts::source;
use towline_link::wire::v1::{Chart, PushChartRequest, PushChartResponse};
use towline_model::{
    CatalogEntry, ChartLookup, ChartRequest, Digest, MAX_CHART_BYTES, Operator, Repository,
};
use towline_plan::Catalog;
use towline_render::version;

use crate::change::Change;
use crate::{Hub, fetcher};

pub async fn push(
    hub: &Arc<Hub>,
    by: &Operator,
    mut parts: Streaming<PushChartRequest>,
) -> Result<PushChartResponse, Status> {
    let first = parts.message().await?.unwrap_or_default();
    let repository: Repository = first.repository.parse().map_err(crate::invalid)?;
    let digest: Digest = first.digest.parse().map_err(crate::invalid)?;
    let mut archive = first.data.to_vec();
    while let Some(part) = parts.message().await? {
        if archive.len() + part.data.len() > MAX_CHART_BYTES {
            return Err(Status::invalid_argument(format!(
                "the archive is larger than the limit of {} MiB",
                MAX_CHART_BYTES >> 20
            )));
        }
        archive.extend_from_slice(&part.data);
    }
    let download = source::check(archive)
        .await
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    if download.chart.digest != digest {
        return Err(Status::data_loss(
            "the archive did not arrive whole; push it again",
        ));
    }
    let entry = CatalogEntry {
        repository,
        chart: download.chart,
        pushed: true,
    };

    let mut change = Change::begin(hub).await?;
    let differs = |old: &CatalogEntry| old.chart.digest != digest;
    let mut same_place = change.tx.charts().await?;
    same_place.retain(|old| place(old) == place(&entry));
    // Once a chart is pushed, it is the only one in its place that is used.
    if same_place.iter().any(|old| old.pushed) {
        same_place.retain(|old| old.pushed);
    }
    let replaced = same_place
        .into_iter()
        .find(differs)
        .map(|old| old.chart.digest);
    change.tx.save_chart(&entry, &download.archive).await?;
    change.replan_all().await?;
    change.tx.refetch();
    let removals = change.guard.report();
    change
        .commit_as(
            by,
            "chart push",
            &format!(
                "{} {} in {}, {digest}",
                entry.chart.name, entry.chart.version, entry.repository
            ),
        )
        .await?;
    Ok(PushChartResponse {
        chart: Some(held(entry)),
        replaced_digest: replaced.map(String::from).unwrap_or_default(),
        removals,
    })
}

pub async fn list(hub: &Hub, name: &str) -> Result<Vec<Chart>, Status> {
    let mut tx = hub.store.read().await?;
    let entries = tx.charts().await?;
    let lookups = tx.lookups().await?;
    let catalog = Catalog::new(entries.clone(), lookups.clone());
    let lacking = fetcher::open_requests(&mut tx, &catalog)
        .await?
        .into_iter()
        .filter_map(|request| {
            let message = match lookups.iter().find(|lookup| lookup.request == request) {
                Some(ChartLookup { error, .. }) => error.clone()?,
                None => "the hub is fetching it".to_owned(),
            };
            Some(Chart {
                name: request.name,
                version: request.version,
                source: request.repository.to_string(),
                message,
                ..Chart::default()
            })
        });
    let mut charts: Vec<_> = in_use(entries)
        .filter(|entry| entry.repository != ChartRequest::for_resources().repository)
        .map(held)
        .chain(lacking)
        .filter(|chart| name.is_empty() || chart.name == name)
        .collect();
    charts.sort_by(|left, right| {
        (&left.name, &left.source)
            .cmp(&(&right.name, &right.source))
            .then(version::compare(&left.version, &right.version))
    });
    Ok(charts)
}

/// Its source, name and version, whoever fetched it.
fn place(entry: &CatalogEntry) -> (Repository, String, String) {
    let source = entry
        .repository
        .fetched_from()
        .unwrap_or_else(|| entry.repository.clone());
    (
        source,
        entry.chart.name.clone(),
        entry.chart.version.clone(),
    )
}

/// Each archive once, however many logins have fetched it, and without those that a pushed chart stands in for.
fn in_use(entries: Vec<CatalogEntry>) -> impl Iterator<Item = CatalogEntry> {
    let pushed = BTreeSet::from_iter(entries.iter().filter(|entry| entry.pushed).map(place));
    let mut seen = BTreeSet::new();
    entries
        .into_iter()
        .filter(CatalogEntry::has_known_audience)
        .filter(move |entry| {
            entry.pushed
                || (!pushed.contains(&place(entry))
                    && seen.insert((place(entry), entry.chart.digest)))
        })
}

fn held(
    CatalogEntry {
        repository,
        chart,
        pushed,
    }: CatalogEntry,
) -> Chart {
    Chart {
        name: chart.name,
        version: chart.version,
        source: repository.fetched_from().unwrap_or(repository).to_string(),
        digest: chart.digest.to_string(),
        size: chart.size,
        pushed,
        valid: true,
        message: String::new(),
    }
}
