//! One attempt to uninstall a release. The ledger goes last, so a release that has one is not yet
//! removed.

use jiff::Timestamp;
use towline_model::ReleaseOptions;

use super::remedies::suggest_skipping_hooks;
use crate::release::attempt::Reporter;
use crate::release::error::{Error, Result};
use crate::release::helm::{History, Record, ReleaseRecords, Revision, RevisionStatus, decide};
use crate::release::hooks::{
    HookEvent, HookRunner, LeftoverSelection, ScheduledHook, delete_hook_leftovers,
    expect_hook_leftovers, schedule_hooks,
};
use crate::release::kubernetes::StateStore;
use crate::release::monitor::Monitor;
use crate::release::objects::{Applier, DeleteOptions};
use crate::release::retention::DataPolicy;
use crate::release::state::{HookLeftover, Intent, Ledger, RecordCopy, UninstallProgress};

/// Uninstalls one release.
pub struct Uninstaller<'a> {
    pub options: &'a ReleaseOptions,
    pub reporter: &'a Reporter<'a>,
    pub records: &'a ReleaseRecords,
    pub store: &'a StateStore,
    /// It applies the delete hooks, and has the deleter.
    pub applier: Applier<'a>,
    pub monitor: &'a Monitor,
}

impl Uninstaller<'_> {
    /// Deletes the release's objects, records and ledger. Returns the names of what was kept.
    pub async fn uninstall(&self, mut ledger: Ledger) -> Result<Vec<String>> {
        self.reporter.add_stored_masks(ledger.masks.as_ref());
        let history = self.records.history().await?;
        let mut latest = self.read_latest(&history, &ledger).await?;
        let mut progress = match ledger.intent {
            Some(Intent::Uninstall(progress)) => progress,
            _ => UninstallProgress {
                pre_delete_done: false,
                has_run: history.running_record().is_some(),
            },
        };

        let hooks = match &latest {
            Some(record) => {
                self.prepare(&mut ledger, &history, record, progress)
                    .await?
            }
            None => Vec::new(),
        };
        ledger.intent = Some(Intent::Uninstall(progress));
        ledger.save(self.store).await?;
        self.reporter
            .event("Uninstalling", "the release was withdrawn");

        let hook_runner = HookRunner {
            applier: &self.applier,
            monitor: self.monitor,
        };
        if let Some(record) = &mut latest {
            self.records
                .write(
                    record,
                    RevisionStatus::Uninstalling,
                    Some("Deletion in progress"),
                )
                .await?;
            if !progress.pre_delete_done && !hooks.is_empty() {
                hook_runner
                    .run(record, &hooks, HookEvent::PreDelete)
                    .await
                    .map_err(suggest_skipping_hooks)?;
                progress.pre_delete_done = true;
                ledger.intent = Some(Intent::Uninstall(progress));
                ledger.save(self.store).await?;
            }
        }
        let leftovers = if progress.has_run {
            LeftoverSelection::Transient
        } else {
            LeftoverSelection::All
        };
        delete_hook_leftovers(&self.applier.cluster, &ledger, leftovers).await?;

        // Namespaces go after the hooks and the records, which need theirs.
        let (namespaces, objects) = ledger
            .inventory
            .iter()
            .partition(|entry| entry.object.is_namespace());
        let deleter = &self.applier.deleter;
        let mut kept = deleter
            .delete_all(objects, self.delete_options(latest.as_ref()))
            .await?;
        if let Some(record) = &mut latest {
            hook_runner
                .run(record, &hooks, HookEvent::PostDelete)
                .await
                .map_err(suggest_skipping_hooks)?;
        }
        self.close_history(&history, latest).await?;
        kept.extend(
            deleter
                .delete_all(namespaces, self.delete_options(None))
                .await?,
        );

        RecordCopy::new(self.store, self.records.key())
            .delete()
            .await?;
        ledger.delete(self.store).await?;
        self.reporter.event("Uninstalled", "the release is removed");
        Ok(kept)
    }

    /// Reads the latest record, unless there is none or it is uninstalled already. Fails while a
    /// person's `helm` is at work on it.
    async fn read_latest(&self, history: &History, ledger: &Ledger) -> Result<Option<Record>> {
        let Some(record) = history.records.last() else {
            return Ok(None);
        };
        let latest = Revision::of(record);
        let is_resumed = latest.status == RevisionStatus::Uninstalling && ledger.is_uninstalling();
        if latest.is_helm_command_running(Timestamp::now()) && !is_resumed {
            let error = Error::new("cannot uninstall yet", latest.busy_message());
            return Err(error.with_discardable_state());
        }
        if latest.status == RevisionStatus::Uninstalled {
            return Ok(None);
        }
        Ok(Some(self.records.read(record).await?))
    }

    /// Adds all that Helm's records know of to the ledger in memory. Returns the hooks to run.
    async fn prepare(
        &self,
        ledger: &mut Ledger,
        history: &History,
        latest: &Record,
        progress: UninstallProgress,
    ) -> Result<Vec<ScheduledHook>> {
        let key = self.records.key();
        // A manifest that cannot be read was never applied by us, and must not hold up the rest.
        let objects = latest.objects(key).unwrap_or_default();
        self.reporter.redactor().add_revision(latest, &objects);
        let hooks = schedule_hooks(latest, key, self.hook_events(progress), self.reporter)
            .map_err(suggest_skipping_hooks)?;

        // A rebuilt ledger does not know what runs beside a failed upgrade.
        if ledger.applied.is_none()
            && let Some(running_index) = decide::running_index(&history.revisions())
            && running_index + 1 < history.records.len()
        {
            let running = self.records.read(&history.records[running_index]).await?;
            ledger.add_to_inventory(&running.objects(key).unwrap_or_default());
        }
        ledger.add_to_inventory(&objects);
        expect_hook_leftovers(ledger, &hooks);
        if self.applier.deleter.remedy.skip_hooks {
            self.expect_skipped_hooks(ledger, latest);
        }
        Ok(hooks)
    }

    /// Notes the Jobs and Pods of the delete hooks as leftovers. An operator has given up on them,
    /// so one that hangs must not run on for ever.
    fn expect_skipped_hooks(&self, ledger: &mut Ledger, latest: &Record) {
        let events = [HookEvent::PreDelete, HookEvent::PostDelete];
        let hooks = schedule_hooks(latest, self.records.key(), &events, self.reporter);
        for object in hooks.iter().flatten().flat_map(|hook| &hook.objects) {
            let leftover = HookLeftover {
                object: object.reference().clone(),
                is_transient: true,
            };
            let runs = leftover.object.is_job() || leftover.object.is_pod();
            if runs && !ledger.hook_leftovers.contains(&leftover) {
                ledger.hook_leftovers.push(leftover);
            }
        }
    }

    fn hook_events(&self, progress: UninstallProgress) -> &'static [HookEvent] {
        if !progress.has_run || self.options.skip_uninstall_hooks {
            &[]
        } else if progress.pre_delete_done {
            &[HookEvent::PostDelete]
        } else {
            &[HookEvent::PreDelete, HookEvent::PostDelete]
        }
    }

    fn delete_options<'r>(&self, record: Option<&'r Record>) -> DeleteOptions<'r> {
        DeleteOptions {
            waits_for_all: true,
            data_policy: DataPolicy::of(self.options),
            propagation: self.options.propagation,
            remaining: &[],
            record,
        }
    }

    /// Deletes Helm's records, or with `keepHistory` marks the release as uninstalled. The latest
    /// record goes last, since it holds the hooks that a retry needs.
    async fn close_history(&self, history: &History, latest: Option<Record>) -> Result<()> {
        if !self.options.keep_history {
            for record in &history.records {
                self.records.delete(record).await?;
            }
        } else if let Some(mut latest) = latest
            && let Some((_, older)) = history.records.split_last()
        {
            self.records.retire(older, u32::MAX).await?;
            self.records
                .write(
                    &mut latest,
                    RevisionStatus::Uninstalled,
                    Some("Uninstallation complete"),
                )
                .await?;
        }
        Ok(())
    }
}
