//! Does what the profile's options ask for after an install or upgrade has failed.

use std::collections::BTreeSet;

use towline_model::{Release, ReleaseOptions};

use super::candidate::{Candidate, Operation};
use super::runner::OperationRunner;
use crate::release::concurrency::lock;
use crate::release::error::{Error, Result};
use crate::release::helm::marks::owning_release;
use crate::release::helm::{ChartObject, NextRevision, Record, RecordPosition};
use crate::release::hooks::{LeftoverSelection, delete_hook_leftovers, expect_hook_leftovers};
use crate::release::kubernetes::StateStore;
use crate::release::objects::{ApplyOptions, DeleteOptions, unique_values};
use crate::release::state::{AtomicRollback, InputDigests, Ledger};

/// A rollback keeps at least its target, the failed upgrade and itself, whatever the limit on the
/// history is. The next try starts from those.
const MIN_HISTORY_AFTER_ROLLBACK: u32 = 3;

/// A way to undo a failed attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Recovery {
    RollBack,
    Uninstall,
    /// The objects that the attempt added are deleted, as by `helm upgrade --cleanup-on-fail`.
    CleanUp,
}

/// Chooses how to undo a failed operation. With `None`, all stays for the next attempt to finish.
fn choose_recovery(
    options: &ReleaseOptions,
    operation: Operation,
    has_never_run: bool,
) -> Option<Recovery> {
    match operation {
        Operation::Upgrade if options.atomic => Some(Recovery::RollBack),
        // Only what never ran is uninstalled.
        Operation::Install | Operation::TakeOver => {
            (options.atomic && has_never_run).then_some(Recovery::Uninstall)
        }
        Operation::Upgrade | Operation::Rollback { .. } => {
            options.cleanup_on_fail.then_some(Recovery::CleanUp)
        }
    }
}

/// Whether an attempt may delete an object and make it anew in order to change an immutable field.
///
/// A first install that keeps failing may do so unasked, since its objects are all its own.
pub fn may_recreate_objects(
    options: &ReleaseOptions,
    has_never_run: bool,
    earlier_failures: u32,
) -> bool {
    let has_failed_enough = options.recover_after > 0 && earlier_failures >= options.recover_after;
    options.recreate || (has_never_run && has_failed_enough)
}

/// An attempt to deploy `candidate` that has failed.
pub struct FailedAttempt<'a> {
    pub runner: &'a OperationRunner<'a>,
    pub store: &'a StateStore,
    pub release: &'a Release,
    pub next: &'a NextRevision,
    pub candidate: &'a Candidate,
    /// Whether this was a first install, all of whose objects are of the agent's own making.
    pub has_never_run: bool,
}

impl FailedAttempt<'_> {
    /// Undoes the attempt if the options ask for that. Returns `error`, with what was done about
    /// it.
    pub async fn recover(&self, ledger: &mut Ledger, mut error: Error) -> Error {
        // Without a record of the failure, nothing has changed, or the API server is out of reach.
        if !self.candidate.is_recorded_as_failed {
            return error;
        }
        let operation = self.candidate.operation;
        let recovery = choose_recovery(self.runner.options, operation, self.has_never_run);
        let (outcome, what_was_done) = match (recovery, &self.next.base) {
            (Some(Recovery::RollBack), Some(base)) => (
                self.roll_back(ledger, base).await,
                format!("rolled back to revision {}", base.number()),
            ),
            (Some(Recovery::CleanUp), Some(_)) => {
                (self.clean_up(ledger).await, "cleaned up".to_owned())
            }
            (Some(Recovery::Uninstall), None) => {
                (self.uninstall(ledger).await, "uninstalled".to_owned())
            }
            _ => return error,
        };

        error.was_undone = true;
        match outcome {
            Ok(()) => {
                let noun = operation.names().noun;
                error.context(&format!("the {noun} failed, and was {what_was_done}"))
            }
            Err(second_error) => {
                // Cleaning shortens the first cause, which leaves the second one a chance to show.
                let cause = self.runner.reporter.redactor().redact(&error.cause);
                error.cause = format!("{cause}; it could not be {what_was_done}: {second_error}");
                error
            }
        }
    }

    async fn roll_back(&self, ledger: &mut Ledger, base: &Record) -> Result<()> {
        let runner = self.runner;
        let target_revision = base.revision().number;
        let rollback_revision = self.next.number.saturating_add(1);
        let record = base.copy_to(RecordPosition {
            key: runner.key,
            number: rollback_revision,
            base: Some(base),
            overwrites: None,
            labels: &runner.options.labels,
        });
        let to = target_revision.into();
        let mut rollback = runner.candidate(record, Operation::Rollback { to })?;
        rollback.record.set_generation(ledger.generation);
        let has_lost_objects = self.leave_out_moved_objects(&mut rollback).await;

        ledger.atomic_rollback = Some(AtomicRollback {
            failed_inputs: InputDigests::of(self.release),
            target_revision,
            rollback_revision,
        });
        expect_hook_leftovers(ledger, &rollback.hooks);
        ledger.save(self.store).await?;

        let how = ApplyOptions {
            previous: &self.next.base_objects,
            attempted: &self.candidate.objects,
            may_recreate: runner.options.recreate,
            ..ApplyOptions::default()
        };
        runner.run(&mut rollback, &ledger.inventory, &how).await?;
        runner.mark_deployed(&mut rollback).await?;

        let mut older_records = self.next.older_records.clone();
        older_records.push(self.candidate.record.secret().clone());
        let max_history = runner.options.max_history.max(MIN_HISTORY_AFTER_ROLLBACK);
        runner.records.retire(&older_records, max_history).await?;

        if let Some(applied) = &mut ledger.applied
            && applied.installed.revision == target_revision
        {
            applied.installed = rollback.record.installed();
            applied.is_adopted = false;
        }
        let intent = ledger.intent;
        ledger.finish_operation(&rollback.objects);
        if has_lost_objects {
            // The cluster lacks part of this revision, so a return to it must be deployed in full.
            ledger.intent = intent;
        }
        ledger.save(self.store).await
    }

    /// Keeps a rollback from taking back the objects that the upgrade dropped and that another
    /// release has taken since. Returns whether there were any.
    async fn leave_out_moved_objects(&self, rollback: &mut Candidate) -> bool {
        let cluster = &self.runner.applier.cluster;
        let upgraded = self.candidate.objects.iter().map(ChartObject::reference);
        let upgraded: BTreeSet<_> = upgraded.collect();
        let mut moved = BTreeSet::new();
        for object in rollback.objects.iter().map(ChartObject::reference) {
            if !upgraded.contains(object)
                && let Ok(Some(live)) = cluster.find_live(object).await
                && owning_release(&live.json).is_some_and(|owner| owner != *self.runner.key)
            {
                moved.insert(object.clone());
            }
        }
        rollback
            .objects
            .retain(|object| !moved.contains(object.reference()));
        !moved.is_empty()
    }

    async fn clean_up(&self, ledger: &Ledger) -> Result<()> {
        self.runner
            .prune_all_but(&ledger.inventory, &[&self.next.base_objects])
            .await?;

        // An object that made room for one of those must hold its port or its host again.
        let applier = &self.runner.applier;
        for object in &self.next.base_objects {
            if !unique_values(&object.to_json()).is_empty()
                && let Some(target) = applier.cluster.resolve(object.reference()).await?
                && applier
                    .cluster
                    .find_live(object.reference())
                    .await?
                    .is_none()
            {
                let how = ApplyOptions::default();
                Box::pin(applier.apply(object, &target, &how)).await?;
            }
        }
        Ok(())
    }

    async fn uninstall(&self, ledger: &mut Ledger) -> Result<()> {
        let applier = &self.runner.applier;
        let record = &self.candidate.record;
        delete_hook_leftovers(&applier.cluster, ledger, LeftoverSelection::All).await?;
        let how = DeleteOptions {
            waits_for_all: true,
            record: Some(record),
            ..DeleteOptions::default()
        };
        applier
            .deleter
            .delete_all(ledger.inventory.iter().collect(), how)
            .await?;
        self.runner.records.delete(record.secret()).await?;

        // What was kept stays in the inventory, for the next try to prune or a removal to report.
        let kept = lock(applier.deleter.kept).clone();
        ledger.inventory.retain(|entry| {
            let object = &entry.object;
            let is_kept_secret =
                object.is_secret() && kept.iter().any(|kept| kept.name == object.name);
            entry.has_keep_policy || object.holds_data() || is_kept_secret
        });
        ledger.save(self.store).await
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::Recovery::*;
    use super::*;

    #[test]
    fn each_failure_has_one_recovery() {
        let plain = ReleaseOptions::default();
        let atomic = ReleaseOptions {
            atomic: true,
            ..ReleaseOptions::default()
        };
        let cleanup = ReleaseOptions {
            cleanup_on_fail: true,
            ..ReleaseOptions::default()
        };
        let both = ReleaseOptions {
            atomic: true,
            ..cleanup.clone()
        };
        let restore = Rollback { to: 1 };
        // The fourth column says whether the release has never run.
        let cases = [
            ("a plain install", &plain, Install, true, None),
            ("a plain upgrade", &plain, Upgrade, false, None),
            (
                "an atomic first install",
                &atomic,
                Install,
                true,
                Some(Uninstall),
            ),
            (
                "an atomic install over what ran",
                &atomic,
                Install,
                false,
                None,
            ),
            ("an atomic take-over", &atomic, TakeOver, false, None),
            ("an atomic upgrade", &atomic, Upgrade, false, Some(RollBack)),
            ("an atomic restore", &atomic, restore, false, None),
            (
                "an upgrade with cleanup",
                &cleanup,
                Upgrade,
                false,
                Some(CleanUp),
            ),
            ("an install with cleanup", &cleanup, Install, true, None),
            (
                "a rollback outranks cleanup",
                &both,
                Upgrade,
                false,
                Some(RollBack),
            ),
            (
                "a restore with cleanup",
                &both,
                restore,
                false,
                Some(CleanUp),
            ),
        ];
        for (case, options, operation, has_never_run, expected) in cases {
            assert_eq!(
                choose_recovery(options, operation, has_never_run),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_first_install_may_recreate_objects_after_enough_failures() {
        // The columns are `recover_after`, whether the release has never run, and its failures.
        let cases = [
            ("too few failures", 2, true, 1, false),
            ("enough failures", 2, true, 2, true),
            ("it has run before", 2, false, 9, false),
            ("turned off", 0, true, 9, false),
        ];
        for (case, recover_after, has_never_run, failures, expected) in cases {
            let options = ReleaseOptions {
                recover_after,
                ..ReleaseOptions::default()
            };
            assert_eq!(
                may_recreate_objects(&options, has_never_run, failures),
                expected,
                "{case}"
            );
        }
    }
}
