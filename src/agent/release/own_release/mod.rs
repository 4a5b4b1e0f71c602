//! The release that the agent itself belongs to. Nobody can reach a site whose agent is broken, so this one keeps the
//! values that the site gave it, is on trial until its new pods have proved themselves, and is never uninstalled.

mod placement;
mod rollout;
mod site_values;

use towline_model::{Release, ReleaseKey};

use super::decide::{self, Status};
use super::operation::Operation;
use super::record::{Records, Slot, revision};
use super::waves::Ground;
use super::{ApiServer, Ledger, Result, Session, Source, Survey};

/// Whether the agent has begun an upgrade of `key` that is neither finished nor rolled back.
pub async fn is_on_trial(api: &ApiServer, key: &ReleaseKey) -> Result<bool> {
    let history = Records::new(api, &key.namespace).history(key).await?;
    let revisions = Vec::from_iter(history.iter().map(revision));
    let is_unsettled = |status| {
        matches!(
            status,
            Status::PendingUpgrade | Status::Failed | Status::PendingRollback
        )
    };
    Ok(decide::base(&revisions).is_some()
        && revisions
            .last()
            .is_some_and(|latest| latest.ours && is_unsettled(latest.status)))
}

impl Session<'_> {
    /// Installs the agent as `helm install` would, unless it is installed. Whether it did.
    pub async fn bootstrap(&self, release: &Release, source: Source<'_>) -> Result<bool> {
        let store = &self.site.store;
        let history = self.history().await?;
        let is_missing =
            decide::base(&Vec::from_iter(history.records.iter().map(revision))).is_none();
        let mut ledger = Ledger::load(store, self.key, &release.profile).await?;
        if is_missing {
            // What an earlier agent left speaks of a release that is gone.
            site_values::forget(store).await?;
            ledger.applied = None;
            ledger.undone = None;
            if let Survey::Busy(reason) = self.survey(&mut ledger, release).await? {
                return Err(super::Error::new("cannot install", reason));
            }
            self.deploy(&mut ledger, release, history, source).await?;
        }
        if ledger.profile == release.profile {
            ledger.delete(store).await?;
        }
        Ok(is_missing)
    }

    /// Stands in for uninstalling. An upgrade that is on trial is taken back first.
    pub async fn disown(&self, ledger: Ledger) -> Result<()> {
        self.abandon(&ledger).await?;
        self.delete_copy().await?;
        ledger.delete(&self.site.store).await
    }

    /// Rolls back an upgrade that nobody is going to see through.
    pub(super) async fn end_trial(&self, ledger: &Ledger) -> Result<()> {
        if !is_on_trial(&self.site.api, self.key).await? {
            return Ok(());
        }
        self.close_pending().await?;
        let older = self.records.history(self.key).await?;
        let revisions = Vec::from_iter(older.iter().map(revision));
        let Some((base, latest)) = decide::base(&revisions).zip(revisions.last()) else {
            return Ok(());
        };
        let base = self.records.read(&older[base]).await?;
        let record = base.reissue(Slot {
            key: self.key,
            revision: latest.number.saturating_add(1),
            base: Some(&base),
            replaces: None,
            labels: &self.options.labels,
        });
        let mut candidate = self.candidate(record, Operation::Rollback { to: base.number() })?;
        self.enact(ledger, &mut candidate, &Ground::default())
            .await?;
        self.finish(&mut candidate).await?;
        self.records.tidy(&older, self.options.max_history).await
    }
}
