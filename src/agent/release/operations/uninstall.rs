//! One attempt to uninstall a release. The ledger goes last, so a release that has one is not yet removed.

use tokio::time::Instant;
use towline_model::Removal;

use super::decide::{self, Revision, Status};
use super::ledger::Intent;
use super::record::{Record, Records, is_marked, revision};
use super::remove::Removing;
use super::survey::{History, busy, superseded};
use super::{Error, Ledger, Result, Session, Stored};

pub enum Removable {
    Release(Box<Ledger>),
    /// A release of that name runs, and this agent has never had it.
    SomeoneElses,
    Nothing,
}

impl Session<'_> {
    /// What `removal` has to uninstall. A lost ledger is rebuilt, if Helm's records show that the release is towline's.
    pub async fn find_removable(&self, removal: &Removal) -> Result<Removable> {
        let ledger = Ledger::load(&self.site.store, self.key, &removal.profile).await?;
        // With the agent's own rights, since a tenant that had none has installed nothing and must still get away.
        let records = Records::new(&self.site.api, &self.key.namespace)
            .history(self.key)
            .await?;
        let latest = records.last().map(revision);
        let is_overtaken =
            latest.is_some_and(|latest| latest.ours && latest.generation > removal.generation);
        if is_overtaken && latest.is_some_and(|latest| ledger.is_older_than(&latest)) {
            return Err(Error::new("will not uninstall", superseded(&ledger)));
        }
        if ledger.stored().exists() {
            if records.is_empty() && self.is_gone_with_its_tenant(&ledger).await? {
                self.delete_copy().await?;
                ledger.delete(&self.site.store).await?;
                return Ok(Removable::Nothing);
            }
            return Ok(Removable::Release(Box::new(ledger)));
        }
        let uninstalled_at = records
            .iter()
            .rposition(|stored| revision(stored).status == Status::Uninstalled);
        let running = &records[uninstalled_at.map_or(0, |at| at + 1)..];
        if running.is_empty() {
            return Ok(Removable::Nothing);
        }
        if is_overtaken || !running.iter().any(is_marked) {
            return Ok(Removable::SomeoneElses);
        }
        let history = History {
            records,
            listed: Instant::now(),
        };
        if Box::pin(self.other_manager(&ledger, &history))
            .await?
            .is_some()
        {
            return Ok(Removable::SomeoneElses);
        }
        tracing::warn!(
            "the Secret {} is gone, so Helm's records say what to uninstall",
            ledger.stored().name
        );
        Ok(Removable::Release(Box::new(ledger)))
    }

    /// A namespace that is deleted takes the tenant's rights along with its release, so only the agent can see that
    /// nothing is left.
    async fn is_gone_with_its_tenant(&self, ledger: &Ledger) -> Result<bool> {
        if self.options.service_account.is_empty() {
            return Ok(false);
        }
        for entry in &ledger.inventory {
            let Some(target) = self
                .site
                .discovery
                .find_in_any_version(&entry.object, self.since)
                .await?
            else {
                continue;
            };
            if self.site.api.get_metadata(&target).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether someone else installed the release, and the agent took it over.
    pub async fn was_adopted(&self, ledger: &Ledger) -> Result<bool> {
        let records = Records::new(&self.site.api, &self.key.namespace)
            .history(self.key)
            .await?;
        let revisions = Vec::from_iter(records.iter().map(revision));
        let uninstalled_at = revisions
            .iter()
            .rposition(|revision| revision.status == Status::Uninstalled);
        let Some(oldest) = revisions.get(uninstalled_at.map_or(0, |at| at + 1)) else {
            return Ok(false);
        };
        // The history may have been trimmed past the first revision.
        let is_beginning_unknown = uninstalled_at.is_none() && oldest.number > 1;
        Ok(!ledger.is_uninstalling()
            && (!oldest.ours || (is_beginning_unknown && ledger.inherited)))
    }

    /// Returns what was kept.
    pub async fn uninstall(&self, ledger: Ledger) -> Result<Vec<String>> {
        Box::pin(self.take_down(ledger))
            .await
            .map_err(|error| self.conclude(error))
    }

    async fn take_down(&self, mut ledger: Ledger) -> Result<Vec<String>> {
        self.recall_masks(&ledger);
        self.restart_clock();
        let history = self.records.history(self.key).await?;
        let revisions: Vec<_> = history.iter().map(revision).collect();
        let is_resumed =
            |latest: &Revision| latest.status == Status::Uninstalling && ledger.is_uninstalling();
        let mut record = match history.last().zip(revisions.last()) {
            Some((_, latest)) if latest.is_someone_elses_operation() && !is_resumed(latest) => {
                return Err(Error::new("cannot uninstall yet", busy(latest)));
            }
            Some((stored, latest)) if latest.status != Status::Uninstalled => {
                Some(self.records.read(stored).await?)
            }
            _ => None,
        };
        // A release that never ran has nothing for its delete hooks to clean up, and may lack what they need.
        let (pre_delete_done, hooks_apply) = match ledger.intent {
            Some(Intent::Uninstall {
                pre_delete_done,
                hooks_apply,
            }) => (pre_delete_done, hooks_apply),
            _ => (false, decide::base(&revisions).is_some()),
        };
        let runs_hooks = hooks_apply && !self.options.skip_uninstall_hooks;
        let events = [("pre-delete", !pre_delete_done), ("post-delete", true)];
        let events = Vec::from_iter(
            events
                .into_iter()
                .filter(|(_, due)| runs_hooks && *due)
                .map(|(event, _)| event.to_owned()),
        );
        let mut hooks = Vec::new();
        if let Some(record) = &record {
            // A manifest that cannot be read was never applied by us, and must not keep the rest from going.
            let objects = record.objects(self.key).unwrap_or_default();
            self.learn_secrets(record, &objects);
            hooks = self.hooks_due(record, &events)?;
            if let Some(base) = decide::base(&revisions)
                .filter(|base| base + 1 < history.len() && ledger.applied.is_none())
            {
                // A rebuilt ledger does not know what runs beside a failed upgrade.
                ledger.extend(
                    &self
                        .records
                        .read(&history[base])
                        .await?
                        .objects(self.key)
                        .unwrap_or_default(),
                );
            }
            ledger.extend(&objects);
            ledger.expect_hooks(&hooks);
        }
        ledger.intent = Some(Intent::Uninstall {
            pre_delete_done,
            hooks_apply,
        });
        ledger.save(&self.site.store).await?;
        self.event("Uninstalling", "the release was withdrawn");

        if let Some(record) = &mut record {
            self.records
                .write(record, Status::Uninstalling, "Deletion in progress")
                .await?;
            if !pre_delete_done && !hooks.is_empty() {
                self.run_hooks(record, &hooks, "pre-delete").await?;
                ledger.intent = Some(Intent::Uninstall {
                    pre_delete_done: true,
                    hooks_apply,
                });
                ledger.save(&self.site.store).await?;
            }
        }
        self.sweep_hook_objects(
            &ledger,
            if hooks_apply {
                |leftover| leftover.transient
            } else {
                |_| true
            },
        )
        .await?;
        let how = Removing {
            waits: true,
            deletes_data: self.options.delete_data,
            propagation: self.options.propagation,
            ..Removing::default()
        };
        // Hooks and records need their namespace.
        let (namespaces, objects) = ledger
            .inventory
            .iter()
            .partition(|entry| entry.object.is_namespace());
        let mut kept = self
            .remove(
                objects,
                Removing {
                    record: record.as_ref(),
                    ..how
                },
            )
            .await?;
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
            self.records
                .write(&mut latest, Status::Uninstalled, "Uninstallation complete")
                .await?;
        }
        Ok(())
    }
}
