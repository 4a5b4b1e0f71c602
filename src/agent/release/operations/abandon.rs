//! Lets go of a release without uninstalling it.

use super::candidate::Operation;
use super::runner::OperationRunner;
use crate::release::error::Result;
use crate::release::helm::{RecordPosition, ReleaseRecords, Revision, RevisionStatus};
use crate::release::kubernetes::StateStore;
use crate::release::objects::ApplyOptions;
use crate::release::own_release::is_on_trial;
use crate::release::state::{Intent, Ledger, RecordCopy};

/// Ends a deployment that was begun and that nobody is going to finish, if there is one.
///
/// Its record is marked as failed, since Helm refuses to work on a release that is left pending. An
/// upgrade of the agent's own release is also rolled back.
pub async fn abandon(runner: &OperationRunner<'_>, ledger: &Ledger) -> Result<()> {
    runner.reporter.add_stored_masks(ledger.masks.as_ref());
    if !matches!(ledger.intent, Some(Intent::Deploy { .. })) {
        return Ok(());
    }
    if !runner.scope.is_own_release(runner.key) {
        return fail_pending_record(runner.records).await;
    }
    Box::pin(roll_back_own_upgrade(runner, ledger))
        .await
        .map_err(|error| runner.reporter.finish_error(error))
}

/// Abandons any deployment, and then deletes the agent's state about the release, which goes on
/// running.
pub async fn disown(
    runner: &OperationRunner<'_>,
    store: &StateStore,
    ledger: Ledger,
) -> Result<()> {
    abandon(runner, &ledger).await?;
    RecordCopy::new(store, runner.key).delete().await?;
    ledger.delete(store).await
}

async fn fail_pending_record(records: &ReleaseRecords) -> Result<()> {
    let history = records.history().await?;
    let Some(latest) = history.records.last() else {
        return Ok(());
    };
    let revision = Revision::of(latest);
    if revision.is_by_towline && revision.status.is_under_way() {
        let mut record = records.read(latest).await?;
        records
            .write(&mut record, RevisionStatus::Failed, Some("Interrupted"))
            .await?;
    }
    Ok(())
}

async fn roll_back_own_upgrade(runner: &OperationRunner<'_>, ledger: &Ledger) -> Result<()> {
    let records = runner.records;
    if !is_on_trial(runner.applier.cluster.agent_api, runner.key).await? {
        return Ok(());
    }
    fail_pending_record(records).await?;

    let history = records.history().await?;
    let (Some(running), Some(latest)) = (history.running_record(), history.latest_revision())
    else {
        return Ok(());
    };
    let base = records.read(running).await?;
    let record = base.copy_to(RecordPosition {
        key: runner.key,
        number: latest.number.saturating_add(1),
        base: Some(&base),
        overwrites: None,
        labels: &runner.options.labels,
    });
    let mut rollback = runner.candidate(record, Operation::Rollback { to: base.number() })?;
    runner
        .run(&mut rollback, &ledger.inventory, &ApplyOptions::default())
        .await?;
    runner.mark_deployed(&mut rollback).await?;
    records
        .retire(&history.records, runner.options.max_history)
        .await
}
