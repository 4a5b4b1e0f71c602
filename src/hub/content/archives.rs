//! Checks the stored charts against their digests. A damaged one is never served, and is fetched again if it can be.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify};
use tonic::Status;
use towline_artifacts::source::{self, Download};
use towline_model::{CatalogEntry, ChartRef, ChartRequest, Digest, Profile};

use super::change::{Change, catalog};
use super::integrity::REST_FACTOR;
use super::{Hub, fetcher, fleet};
use crate::store::Tx;

/// A fleet that fetches one chart costs one check in this time.
const CHECK_LIFETIME: Duration = Duration::from_secs(10);
const LEAST_PAUSE: Duration = Duration::from_secs(5);
const LEAST_ROUND_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Archives {
    /// When each was last found sound.
    checked: Mutex<HashMap<Digest, Instant>>,
    has_damage: Notify,
}

fn damaged(chart: &str) -> String {
    format!(
        "the hub's copy of the chart {chart}, in its table chart_parts, is damaged or missing; \
         unless its repository still has it, push it again with `towline chart push`"
    )
}

impl Hub {
    pub(super) async fn require_sound_archive(&self, digest: Digest) -> Result<(), Status> {
        let mut checked = self.archives.checked.lock().await;
        checked.retain(|_, time| time.elapsed() < CHECK_LIFETIME);
        if checked.contains_key(&digest) {
            return Ok(());
        }
        if !self.store.read().await?.has_sound_archive(digest).await? {
            self.archives.has_damage.notify_one();
            return Err(Status::data_loss(damaged(&digest.to_string())));
        }
        checked.insert(digest, Instant::now());
        Ok(())
    }
}

/// Asks for that very version, as each profile that names the chart would. Its row stays in the catalog meanwhile,
/// since a range of versions would otherwise fall back to an older one.
async fn fetch_again(hub: &Hub, chart: &ChartRef) -> Result<Option<Download>, Status> {
    let is_same = |download: &Download| download.chart.digest == chart.digest;
    if let Some(own) = source::resources_chart().await.ok().filter(is_same) {
        return Ok(Some(own));
    }
    let mut tx = hub.store.read().await?;
    let mut named = Vec::from_iter(
        tx.profiles()
            .await?
            .iter()
            .flat_map(Profile::plain_requests),
    );
    named.extend(
        fleet::chart_requests(&tx)
            .into_iter()
            .map(|(_, request)| request),
    );
    let catalog = catalog(&mut tx).await?;
    let mut requests = BTreeSet::new();
    for request in named {
        if request.name == chart.name {
            requests.insert(ChartRequest {
                version: chart.version.clone(),
                ..request
            });
        }
    }
    let mut fetches = Vec::new();
    for request in &requests {
        let mut fetch = fetcher::prepare(
            &mut tx,
            &catalog,
            request,
            [chart.name.clone()].into(),
            Instant::now(),
        )
        .await?;
        fetch.held.clear();
        fetches.push(fetch);
    }
    drop(tx);
    for fetch in fetches {
        if let Some(download) = hub
            .sources
            .fetch(fetch)
            .await
            .ok()
            .flatten()
            .filter(is_same)
        {
            return Ok(Some(download));
        }
    }
    Ok(None)
}

/// Those in the catalog that are wanted, and all that are assigned, which the catalog may have replaced.
async fn stored_charts(
    tx: &mut Tx,
    is_wanted: fn(&CatalogEntry) -> bool,
) -> Result<BTreeMap<Digest, ChartRef>, Status> {
    let mut charts = BTreeMap::new();
    for entry in tx.charts().await?.into_iter().filter(is_wanted) {
        charts.insert(entry.chart.digest, entry.chart);
    }
    for row in tx.rows() {
        for release in &row.placement.shape.outline.assignment.releases {
            charts
                .entry(release.chart.digest)
                .or_insert_with(|| release.chart.clone());
        }
    }
    Ok(charts)
}

/// For a backup. A chart that was fetched and that no cluster has is no loss, since it would be fetched again.
pub async fn require_sound_charts(tx: &mut Tx) -> Result<(), Status> {
    for chart in stored_charts(tx, |entry| entry.pushed).await?.into_values() {
        if !tx.has_sound_archive(chart.digest).await? {
            return Err(Status::data_loss(damaged(&format!(
                "{} {}",
                chart.name, chart.version
            ))));
        }
    }
    Ok(())
}

async fn repair(hub: &Arc<Hub>, chart: &ChartRef) -> Result<(), Status> {
    let name = format!("{} {}", chart.name, chart.version);
    let mut change = Change::begin(hub).await?;
    // It may have been pushed again or collected meanwhile.
    if change.tx.has_sound_archive(chart.digest).await?
        || !stored_charts(&mut change.tx, |_| true)
            .await?
            .contains_key(&chart.digest)
    {
        return Ok(());
    }
    change.warn("", "ChartDamaged", &damaged(&name)).await?;
    change.commit().await?;
    let Some(download) = fetch_again(hub, chart).await? else {
        return Ok(());
    };
    let mut change = Change::begin(hub).await?;
    change
        .tx
        .save_archive(chart.digest, &download.archive)
        .await?;
    change.note(
        "",
        "ChartRepaired",
        &format!("the hub has a sound copy of {name} again"),
    );
    change.commit().await
}

/// Gives how long the reading took.
async fn check_all(hub: &Arc<Hub>) -> Result<Duration, Status> {
    let began = Instant::now();
    let mut unsound = Vec::new();
    let charts = stored_charts(&mut hub.store.read().await?, |_| true).await?;
    for chart in charts.into_values() {
        if !hub
            .store
            .read()
            .await?
            .has_sound_archive(chart.digest)
            .await?
        {
            unsound.push(chart);
        }
    }
    let cost = began.elapsed();
    for chart in unsound {
        repair(hub, &chart).await?;
    }
    Ok(cost)
}

pub async fn check_regularly(hub: Arc<Hub>) {
    loop {
        // A failure is the database's, and has been logged.
        let cost = check_all(&hub).await.unwrap_or_default();
        tokio::time::sleep(LEAST_PAUSE.max(cost * 4)).await;
        _ = tokio::time::timeout(
            LEAST_ROUND_INTERVAL.max(cost * REST_FACTOR),
            hub.archives.has_damage.notified(),
        )
        .await;
    }
}
