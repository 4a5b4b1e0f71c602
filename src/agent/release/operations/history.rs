//! Reads Helm's records to find out what the next revision of a release starts from.

use std::time::Duration;

use jiff::Timestamp;
use towline_model::{Release, ReleaseOptions};

use crate::release::attempt::Reporter;
use crate::release::error::{Error, Result};
use crate::release::helm::decide::{self, NextStep};
use crate::release::helm::{
    ChartObject, History, NextRevision, Record, ReleaseRecords, Revision, RevisionStatus,
};
use crate::release::kubernetes::SecretMetadata;
use crate::release::state::{Intent, Ledger};

/// A history that is older than this is listed again. The wait for a chart can take days.
const MAX_HISTORY_AGE: Duration = Duration::from_secs(5);

/// Works out the next revision of `release`. The reporter learns the secrets of the running one.
///
/// Its only write is to close the record of an uninstall that was cut short.
pub async fn find_next_revision(
    records: &ReleaseRecords,
    reporter: &Reporter<'_>,
    options: &ReleaseOptions,
    ledger: &Ledger,
    release: &Release,
    mut history: History,
) -> Result<NextRevision> {
    if history.listed_at.elapsed() >= MAX_HISTORY_AGE {
        history = records.history().await?;
    }
    let now = Timestamp::now();
    if let Some(latest) = history.records.last_mut() {
        cancel_unfinished_uninstall(records, ledger, latest, now).await?;
    }

    let mut revisions = history.revisions();
    let replaces_rollback = match ledger.rollback_after(release) {
        Some(rollback) => decide::rewind_rollback(
            &mut revisions,
            rollback.target_revision,
            rollback.rollback_revision,
        ),
        None => false,
    };
    if decide::next_step(&revisions, now) == NextStep::WaitForHelm {
        let cause = "a Helm command has just begun to work on this release";
        return Err(Error::new("cannot start", cause));
    }
    let placement = decide::place_new_revision(&revisions);

    let mut older_records = history.records;
    let abandoned_records =
        older_records.split_off(older_records.len() - placement.abandoned_count);
    let mut stray_objects = Vec::new();
    if let Some(last_record) = older_records.last() {
        let last = revisions[older_records.len() - 1];
        if last.status == RevisionStatus::Uninstalled
            && options.refuse_used_name
            && ledger.has_no_operations()
        {
            return Err(Error::new(
                "cannot install, since an uninstalled release of this name has kept its history",
                "set installOptions.replace, or remove the history with `helm uninstall`",
            ));
        }
        if !last.is_by_towline && last.status.is_unfinished() {
            let record = records.read(last_record).await?;
            stray_objects = record.objects(records.key()).unwrap_or_default();
        }
    }

    let mut abandoned_objects = Vec::new();
    // A record that cannot be read must not stop the attempt that is about to replace it.
    if let Some(first) = abandoned_records.first()
        && let Ok(record) = records.read(first).await
    {
        abandoned_objects = record.objects(records.key()).unwrap_or_default();
    }

    let base_record = placement.base_index.map(|index| &older_records[index]);
    let (base, base_objects) = read_base(records, reporter, base_record).await?;
    Ok(NextRevision {
        number: placement.number,
        has_lost_records: base.is_none() && ledger.ran_without_records && ledger.intent.is_some(),
        base,
        base_objects,
        stray_objects,
        abandoned_records,
        abandoned_objects,
        older_records,
        replaces_rollback,
    })
}

/// Reads the running revision and its objects, if there is one. The reporter learns its secrets.
pub async fn read_base(
    records: &ReleaseRecords,
    reporter: &Reporter<'_>,
    running: Option<&SecretMetadata>,
) -> Result<(Option<Record>, Vec<ChartObject>)> {
    let Some(running) = running else {
        return Ok((None, Vec::new()));
    };
    let record = records.read(running).await?;
    let objects = record
        .objects(records.key())
        .map_err(Error::with_discardable_state)?;
    reporter.redactor().add_revision(&record, &objects);
    Ok((Some(record), objects))
}

/// Closes an uninstall that nobody is carrying on with, since the release is wanted again.
///
/// If its delete hooks have not cleaned up yet, the release is then upgraded. Otherwise it is
/// installed anew.
async fn cancel_unfinished_uninstall(
    records: &ReleaseRecords,
    ledger: &Ledger,
    latest_record: &mut SecretMetadata,
    now: Timestamp,
) -> Result<()> {
    let latest = Revision::of(latest_record);
    if latest.status != RevisionStatus::Uninstalling || latest.is_helm_command_running(now) {
        return Ok(());
    }
    let was_deployed = ledger
        .installed()
        .is_some_and(|installed| installed.revision == latest.number);
    let status = match ledger.intent {
        Some(Intent::Uninstall(progress)) if was_deployed && !progress.pre_delete_done => {
            RevisionStatus::Deployed
        }
        _ => RevisionStatus::Uninstalled,
    };

    let mut record = records.read(latest_record).await?;
    records
        .write(&mut record, status, Some("Deletion was called off"))
        .await?;
    *latest_record = record.secret().clone();
    Ok(())
}
