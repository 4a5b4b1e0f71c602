//! Notices when someone at the site has uninstalled a release that the agent only observes.

use crate::release::error::Result;
use crate::release::helm::{ReleaseRecords, Revision, RevisionStatus};
use crate::release::monitor::{Fingerprint, LatestRevision, Monitor, TrackedObject};

/// Returns once nothing is left of a release but what `helm uninstall` keeps.
///
/// Both its records and its `objects` must be gone. A release that has lost only one of the two is
/// broken, and must stay in sight.
pub async fn wait_until_uninstalled(
    monitor: &Monitor,
    records: &ReleaseRecords,
    objects: &[TrackedObject],
) -> Result<()> {
    let is_uninstalled = |latest: Revision| latest.status == RevisionStatus::Uninstalled;
    let is_gone = |object: &TrackedObject| {
        object.entry.has_keep_policy || object.fingerprint() == Some(Fingerprint::ABSENT)
    };

    let record_watch = monitor.watch_records(records.key());
    let mut changes = monitor.subscribe();
    loop {
        let are_records_gone = match record_watch.latest_revision(records.key()) {
            LatestRevision::Unknown => false,
            LatestRevision::NoRecords => true,
            LatestRevision::Is(latest) => is_uninstalled(latest),
        };
        // The records are listed too, since the watch may trail.
        if are_records_gone && objects.iter().all(is_gone) {
            let latest = records.history().await?.latest_revision();
            if latest.is_none_or(is_uninstalled) {
                return Ok(());
            }
        }
        _ = changes.changed().await;
    }
}
