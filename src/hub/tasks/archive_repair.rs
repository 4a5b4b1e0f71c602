//! Checks the stored charts against their digests, and fetches a damaged one again if it can.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use towline_artifacts::source::{self, ChartArchive, SourceFetcher};
use towline_model::{ChartRef, ChartRequest};

use super::integrity::{REST_FACTOR, URGENT_REST_FACTOR};
use crate::content::{self, Archives};
use crate::error::{Error, Result};
use crate::event::NO_CLUSTER;
use crate::reconciler::{Reconciler, inputs};
use crate::store::Store;

/// The least rest between two checks, even if readers keep meeting damage.
const MIN_REST: Duration = Duration::from_secs(5);
/// The least further wait if no reader meets damage.
const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The task that checks and repairs archives.
pub struct ArchiveRepair {
    pub store: Store,
    pub reconciler: Arc<Reconciler>,
    pub sources: Arc<SourceFetcher>,
    pub archives: Arc<Archives>,
}

impl ArchiveRepair {
    /// Checks all archives from time to time, and soon after a reader has met a damaged one.
    pub async fn run(self) {
        loop {
            let cost = self.check_all().await.unwrap_or_default();
            tokio::time::sleep(MIN_REST.max(cost * URGENT_REST_FACTOR)).await;
            let interval = MIN_CHECK_INTERVAL.max(cost * REST_FACTOR);
            _ = tokio::time::timeout(interval, self.archives.wait_for_damage()).await;
        }
    }

    /// Returns how long the reading took, without the repairs.
    async fn check_all(&self) -> Result<Duration> {
        let began = Instant::now();
        let charts = content::stored_charts(&mut self.store.read().await?, |_| true).await?;
        let mut damaged = Vec::new();
        for chart in charts.into_values() {
            let mut tx = self.store.read().await?;
            if !tx.has_sound_archive(chart.digest).await? {
                damaged.push(chart);
            }
        }
        let cost = began.elapsed();

        for chart in damaged {
            self.repair(&chart).await?;
        }
        Ok(cost)
    }

    async fn repair(&self, chart: &ChartRef) -> Result<()> {
        let name = format!("{} {}", chart.name, chart.version);

        // The chart may have been pushed again or collected since it was checked.
        let mut change = self.reconciler.begin().await?;
        if change.tx.has_sound_archive(chart.digest).await? {
            return Ok(());
        }
        let stored = content::stored_charts(&mut change.tx, |_| true).await?;
        if !stored.contains_key(&chart.digest) {
            return Ok(());
        }
        let damage = Error::DamagedArchive {
            chart: name.clone(),
        };
        change
            .warn(NO_CLUSTER, "ChartDamaged", &damage.to_string())
            .await?;
        change.commit().await?;

        let Some(download) = self.fetch_again(chart).await? else {
            return Ok(());
        };
        let mut change = self.reconciler.begin().await?;
        change
            .tx
            .save_archive(chart.digest, &download.archive)
            .await?;
        let message = format!("the hub has a sound copy of {name} again");
        change.note(NO_CLUSTER, "ChartRepaired", &message);
        change.commit().await
    }

    /// Asks for the chart's exact version, as each profile that names the chart would. Returns
    /// `None` if no repository gives an archive with the same digest.
    ///
    /// The chart's entry stays in the catalog meanwhile, since a range of versions would otherwise
    /// fall back to an older one.
    async fn fetch_again(&self, chart: &ChartRef) -> Result<Option<ChartArchive>> {
        if let Ok(carrier) = source::carrier_chart().await
            && carrier.chart.digest == chart.digest
        {
            return Ok(Some(carrier));
        }

        let mut tx = self.store.read().await?;
        let requests: BTreeSet<_> = content::wanted_charts(&mut tx)
            .await?
            .into_iter()
            .filter(|request| request.name == chart.name)
            .map(|request| ChartRequest {
                version: chart.version.clone(),
                ..request
            })
            .collect();
        let catalog = inputs::catalog(&mut tx).await?;
        let mut fetches = Vec::new();
        for request in &requests {
            let siblings = BTreeSet::from([chart.name.clone()]);
            let mut fetch =
                content::prepare_chart_fetch(&mut tx, &catalog, request, siblings, Instant::now())
                    .await?;
            // A version that counts as stored would not be downloaded.
            fetch.stored_versions.clear();
            fetches.push(fetch);
        }
        drop(tx);

        for fetch in fetches {
            if let Ok(Some(download)) = self.sources.fetch_chart(fetch).await
                && download.chart.digest == chart.digest
            {
                return Ok(Some(download));
            }
        }
        Ok(None)
    }
}
