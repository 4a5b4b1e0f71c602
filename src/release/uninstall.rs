//! One attempt to uninstall a release. The ledger goes last, so a release that has one is not yet removed.

use super::decide::{self, Status};
use super::ledger::Intent;
use super::record::{Record, revision};
use super::remove::Removing;
use super::survey::busy;
use super::{Error, Ledger, Result, Session, Stored};

impl Session<'_> {
    /// Returns what was kept.
    pub async fn uninstall(&self, ledger: Ledger) -> Result<Vec<String>> {
        Box::pin(self.take_down(ledger)).await.map_err(|error| self.conclude(error))
    }

    async fn take_down(&self, mut ledger: Ledger) -> Result<Vec<String>> {
        self.restart_clock();
        let history = self.records.history(self.key).await?;
        let revisions: Vec<_> = history.iter().map(revision).collect();
        let mut record = match history.last().zip(revisions.last()) {
            Some((_, latest)) if latest.is_someone_elses_operation() => {
                return Err(Error::new("cannot uninstall yet", busy(latest)));
            }
            Some((stored, latest)) if latest.status != Status::Uninstalled => Some(self.records.read(stored).await?),
            _ => None,
        };
        // A release that never ran has nothing for its delete hooks to clean up, and may lack what they need.
        let (pre_delete_done, hooks_apply) = match ledger.intent {
            Some(Intent::Uninstall { pre_delete_done, hooks_apply }) => (pre_delete_done, hooks_apply),
            _ => (false, decide::base(&revisions).is_some()),
        };
        let runs_hooks = hooks_apply && !self.options.skip_uninstall_hooks;
        let events = [("pre-delete", !pre_delete_done), ("post-delete", true)];
        let events =
            Vec::from_iter(events.into_iter().filter(|(_, due)| runs_hooks && *due).map(|(event, _)| event.to_owned()));
        let mut hooks = Vec::new();
        if let Some(record) = &record {
            // A manifest that cannot be read was never applied by us, and must not keep the rest from going.
            let objects = record.objects(self.key).unwrap_or_default();
            self.learn_secrets(record, &objects);
            hooks = self.hooks_due(record, &events)?;
            ledger.extend(&objects);
            ledger.expect_hooks(&hooks);
        }
        ledger.intent = Some(Intent::Uninstall { pre_delete_done, hooks_apply });
        ledger.save(&self.site.store).await?;
        self.event("Uninstalling", "the release was withdrawn");

        if let Some(record) = &mut record {
            self.records.write(record, Status::Uninstalling, "Deletion in progress").await?;
            if !pre_delete_done && !hooks.is_empty() {
                self.run_hooks(record, &hooks, "pre-delete").await?;
                ledger.intent = Some(Intent::Uninstall { pre_delete_done: true, hooks_apply });
                ledger.save(&self.site.store).await?;
            }
        }
        self.sweep_hook_objects(&ledger, if hooks_apply { |leftover| leftover.transient } else { |_| true }).await?;
        let how = Removing {
            waits: true,
            deletes_data: self.options.delete_data,
            propagation: self.options.propagation,
            staying: &[],
        };
        // Hooks and records need their namespace.
        let (namespaces, objects) = ledger.inventory.iter().partition(|entry| entry.object.is_namespace());
        let mut kept = self.remove(objects, how).await?;
        if let Some(record) = &mut record {
            self.run_hooks(record, &hooks, "post-delete").await?;
        }
        self.close_history(&history, record).await?;
        kept.extend(self.remove(namespaces, how).await?);
        self.delete_copy().await?;
        ledger.delete(&self.site.store).await?;
        self.event("Uninstalled", "the release is removed");
        Ok(kept)
    }

    /// The latest record goes last, since it holds the hooks that a retry needs.
    async fn close_history(&self, history: &[Stored], latest: Option<Record>) -> Result<()> {
        if !self.options.keep_history {
            for stored in history {
                self.records.delete(stored).await?;
            }
        } else if let (Some(mut latest), Some((_, older))) = (latest, history.split_last()) {
            self.records.tidy(older, u32::MAX).await?;
            self.records.write(&mut latest, Status::Uninstalled, "Uninstallation complete").await?;
        }
        Ok(())
    }
}
