//! Keeps the ledger of a release at rest, and the copy of its record, true and in place.

use tokio::sync::Mutex;
use towline_model::Release;

use super::drift::READERS;
use super::record::revision;
use super::{Ledger, Masks, Result, Session, Tracked};

impl Session<'_> {
    /// Returns if the stored ledger has changed together with Helm's records, so that the release needs a new survey.
    pub async fn guard_state(&self, ledger: &Mutex<Ledger>, release: &Release) -> Result<()> {
        let names = [ledger.lock().await.stored().name.clone(), self.copy_name()];
        let mut secrets = self.site.monitor.watch_state(&self.site.seat.home, names);
        loop {
            secrets.changed().await;
            if !Box::pin(self.mend_state(&mut *ledger.lock().await, release)).await? {
                return Ok(());
            }
        }
    }

    /// Whether the ledger in memory still holds.
    async fn mend_state(&self, ledger: &mut Ledger, release: &Release) -> Result<bool> {
        let store = &self.site.store;
        let Some(applied) = ledger.applied.clone() else {
            return Ok(true);
        };
        let has_ledger = ledger.is_stored(store).await?;
        let has_copy = !applied.copied || {
            let _turn = READERS.acquire().await;
            self.copy_of(ledger, release).await?.is_some()
        };
        if has_ledger && has_copy {
            return Ok(true);
        }
        let history = self.records.history(self.key).await?;
        let Some(latest) = history
            .last()
            .filter(|latest| applied.is(Some(revision(latest))))
        else {
            return Ok(has_ledger);
        };
        if !has_ledger {
            ledger.save_latest(store).await?;
            self.site.report_rebuilt(&ledger.stored().name);
        }
        if !has_copy {
            self.save_copy(applied.inputs, &self.records.read(latest).await?)
                .await?;
            self.site.report_rebuilt(&self.copy_name());
        }
        Ok(true)
    }

    /// Stores how each of these expiring Jobs ends, for the next agent. It returns only with an error.
    pub async fn record_job_endings(&self, ledger: &Mutex<Ledger>, jobs: &[Tracked]) -> Result<()> {
        if jobs.is_empty() {
            return std::future::pending().await;
        }
        let mut changes = self.site.monitor.subscribe();
        loop {
            let mut ledger = ledger.lock().await;
            let mut updated = ledger.clone();
            for (job, verdict) in jobs
                .iter()
                .filter_map(|job| Some((&job.entry.object, job.job_ending()?)))
            {
                if let Some(entry) = updated
                    .inventory
                    .iter_mut()
                    .find(|entry| entry.object == *job)
                {
                    entry.last_verdict = Some(verdict);
                }
            }
            if updated.inventory != ledger.inventory {
                updated.save_latest(&self.site.store).await?;
                *ledger = updated;
            }
            drop(ledger);
            _ = changes.changed().await;
        }
    }

    pub async fn store_masks(&self, ledger: &Mutex<Ledger>, masks: Masks) -> Result<()> {
        let mut ledger = ledger.lock().await;
        ledger.masks = Some(masks);
        ledger.save_latest(&self.site.store).await
    }
}
