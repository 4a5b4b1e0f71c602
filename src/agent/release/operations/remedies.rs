//! The steps that only an operator's remedy brings about, and the remedies that errors suggest.

use jiff::Timestamp;
use towline_model::{ReleaseKey, ReleaseOptions, Remedy};

use crate::release::attempt::Reporter;
use crate::release::error::{Error, Result};
use crate::release::helm::{ReleaseRecords, Revision, RevisionStatus};
use crate::release::kubernetes::StateStore;
use crate::release::state::{Ledger, RecordCopy};

/// Returns the options with which a release is deployed or removed while it has this remedy.
pub fn options_with_remedy(options: &ReleaseOptions, remedy: &Remedy) -> ReleaseOptions {
    let mut options = options.clone();
    if remedy.skip_hooks {
        options.skip_install_hooks = true;
        options.skip_upgrade_hooks = true;
        options.skip_uninstall_hooks = true;
        options.run_tests = false;
    }
    options
}

/// Adds to a hook's error that the hooks could be skipped, unless it has a closer remedy.
pub fn suggest_skipping_hooks(error: Error) -> Error {
    if error.remedy.is_some() {
        return error;
    }
    error.with_remedy(Remedy {
        skip_hooks: true,
        ..Remedy::default()
    })
}

/// Deletes the Helm records that cannot be read, and marks a person's unfinished operation as
/// failed. The release's objects stay, and the next revision takes them over.
pub async fn discard_obstructing_records(
    records: &ReleaseRecords,
    reporter: &Reporter<'_>,
) -> Result<()> {
    for listed in &records.history().await?.records {
        let revision = Revision::of(listed);
        let outcome = match records.read(listed).await {
            Ok(record) if record.objects(records.key()).is_err() => None,
            Ok(record) => Some(record),
            Err(error) if error.has_discardable_state() => None,
            Err(error) => return Err(error),
        };
        match outcome {
            None => {
                records.delete(listed).await?;
                let message = format!("deleted the damaged record of revision {}", revision.number);
                reporter.event("Discarded", &message);
            }
            Some(mut record) if revision.is_helm_command_running(Timestamp::now()) => {
                let description = Some("Given up by an operator");
                records
                    .write(&mut record, RevisionStatus::Failed, description)
                    .await?;
                let message = format!("marked the pending revision {} as failed", revision.number);
                reporter.event("Discarded", &message);
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Deletes the agent's state about a release, whatever that holds. It touches nothing else, so no
/// lack of rights and no broken API can hold it up.
pub async fn forget_release(store: &StateStore, key: &ReleaseKey) -> Result<()> {
    RecordCopy::new(store, key).delete().await?;
    Ledger::delete_unread(store, key).await
}
