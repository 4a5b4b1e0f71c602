//! Keeps the ledger of a release at rest, and the copy of its record, true and in place.

use tokio::sync::Mutex;
use towline_model::{Namespace, Release};

use super::ledger::Ledger;
use super::record_copy::{RecordCopy, record_decoding_permit};
use crate::release::error::Result;
use crate::release::helm::{ReleaseRecords, Revision};
use crate::release::kubernetes::StateStore;
use crate::release::masking::Masks;
use crate::release::monitor::{Monitor, TrackedObject};

/// Rebuilds a release's Secrets from memory when they are deleted, damaged or put back.
pub struct StateUpkeep<'a> {
    pub store: &'a StateStore,
    pub records: &'a ReleaseRecords,
    pub monitor: &'a Monitor,
    pub agent_namespace: &'a Namespace,
    /// This is called with the name of each Secret that has been rebuilt.
    pub on_rebuilt: &'a (dyn Fn(&str) + Sync),
}

/// Whether the ledger in memory can still be trusted.
#[derive(PartialEq, Eq)]
enum LedgerValidity {
    Valid,
    /// The stored ledger has changed together with Helm's records, as in a restore from a backup.
    NeedsSurvey,
}

impl StateUpkeep<'_> {
    /// Runs until the stored ledger has changed together with Helm's records, so that the release
    /// needs a new survey.
    pub async fn run(&self, ledger: &Mutex<Ledger>, release: &Release) -> Result<()> {
        let copy = RecordCopy::new(self.store, self.records.key());
        let ledger_name = ledger.lock().await.secret().name.clone();
        let names = [ledger_name, copy.secret_name().to_owned()];
        let mut secrets = self.monitor.watch_state(self.agent_namespace, names);
        loop {
            secrets.changed().await;
            let mut ledger = ledger.lock().await;
            let validity = Box::pin(self.rebuild(&mut ledger, &copy, release)).await?;
            if validity == LedgerValidity::NeedsSurvey {
                return Ok(());
            }
        }
    }

    async fn rebuild(
        &self,
        ledger: &mut Ledger,
        copy: &RecordCopy<'_>,
        release: &Release,
    ) -> Result<LedgerValidity> {
        let Some(applied) = ledger.applied.clone() else {
            return Ok(LedgerValidity::Valid);
        };
        let is_ledger_lost = !ledger.matches_secret(self.store).await?;
        let is_copy_lost = applied.has_record_copy && {
            let _permit = record_decoding_permit().await;
            copy.load(ledger, release).await?.is_none()
        };
        if !is_ledger_lost && !is_copy_lost {
            return Ok(LedgerValidity::Valid);
        }

        // What is in memory may be written back only while Helm's records still agree with it.
        let history = self.records.history().await?;
        let latest = match history.records.last() {
            Some(latest) if applied.is_deployed_as(&Revision::of(latest)) => latest,
            _ if is_ledger_lost => return Ok(LedgerValidity::NeedsSurvey),
            _ => return Ok(LedgerValidity::Valid),
        };
        if is_ledger_lost {
            ledger.overwrite(self.store).await?;
            (self.on_rebuilt)(&ledger.secret().name);
        }
        if is_copy_lost {
            let record = self.records.read(latest).await?;
            copy.save(applied.inputs, &record).await?;
            (self.on_rebuilt)(copy.secret_name());
        }
        Ok(LedgerValidity::Valid)
    }
}

/// Stores how each of these expiring Jobs ends, for the next agent. It returns only with an error.
pub async fn record_job_outcomes(
    store: &StateStore,
    monitor: &Monitor,
    ledger: &Mutex<Ledger>,
    jobs: &[TrackedObject],
) -> Result<()> {
    if jobs.is_empty() {
        return std::future::pending().await;
    }
    let mut changes = monitor.subscribe();
    loop {
        store_new_outcomes(store, ledger, jobs).await?;
        _ = changes.changed().await;
    }
}

async fn store_new_outcomes(
    store: &StateStore,
    ledger: &Mutex<Ledger>,
    jobs: &[TrackedObject],
) -> Result<()> {
    let mut ledger = ledger.lock().await;
    // The ledger in memory changes only after the write, so that a failed write is tried again.
    let mut updated = ledger.clone();
    for job in jobs {
        if let Some(outcome) = job.job_outcome() {
            updated.set_job_verdict(&job.entry.object, outcome);
        }
    }
    if updated.inventory != ledger.inventory {
        updated.overwrite(store).await?;
        *ledger = updated;
    }
    Ok(())
}

/// Puts `masks` in the ledger of a release at rest, and writes it.
pub async fn store_masks(store: &StateStore, ledger: &Mutex<Ledger>, masks: Masks) -> Result<()> {
    let mut ledger = ledger.lock().await;
    ledger.masks = Some(masks);
    ledger.overwrite(store).await
}
