//! Finds out whether an operation on a release has begun and has to be brought to its end.

use towline_model::Release;

use crate::release::error::Result;
use crate::release::helm::{History, ReleaseRecords, Revision, RevisionStatus};
use crate::release::state::Ledger;

/// What has become of the last operation that did not succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EarlierAttempt {
    /// There is none, or it was rolled back.
    None,
    /// It was cut short, or it was for this same order and failed after it had changed objects.
    Unfinished,
    /// It failed before it changed an object, or it was for another order.
    Ended,
}

pub async fn find_earlier_attempt(
    records: &ReleaseRecords,
    ledger: &Ledger,
    release: &Release,
    history: &History,
) -> Result<EarlierAttempt> {
    if ledger.intent.is_none() {
        return Ok(EarlierAttempt::None);
    }
    if ledger.is_uninstalling() {
        return Ok(EarlierAttempt::Unfinished);
    }
    let Some(latest) = history.records.last() else {
        return Ok(EarlierAttempt::Ended);
    };

    let revision = Revision::of(latest);
    let has_failed_on_this_order =
        revision.status == RevisionStatus::Failed && revision.generation >= release.generation;
    let is_unfinished = revision.is_by_towline
        && (revision.status.is_under_way()
            || (has_failed_on_this_order && !records.read(latest).await?.has_failed_pre_hook()));
    Ok(if is_unfinished {
        EarlierAttempt::Unfinished
    } else {
        EarlierAttempt::Ended
    })
}
