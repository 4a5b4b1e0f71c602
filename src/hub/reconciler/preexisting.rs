//! Finds the releases that a site runs before any revision has assigned them. A revision that adopts
//! one must not count as having introduced it, or an undo would uninstall it.

use std::collections::BTreeSet;

use towline_model::{MAX_UNMANAGED_LISTED, ReleaseKey, ReleaseState};

use crate::store::{self, ClusterRow, Tx};

/// Returns those of `releases` that the site may run already, as orphans or installed by other
/// means.
pub(super) async fn preexisting_releases(
    tx: &mut Tx,
    row: &ClusterRow,
    releases: &BTreeSet<ReleaseKey>,
) -> store::Result<BTreeSet<ReleaseKey>> {
    if releases.is_empty() {
        return Ok(BTreeSet::new());
    }

    let assignment = &row.plan.shared.outline.assignment;
    let mut running = BTreeSet::new();
    for (key, status) in row.statuses.iter() {
        let is_running = status.state != ReleaseState::Removed
            && (status.state == ReleaseState::Orphaned || status.installed.is_some());
        if is_running && assignment.release(key).is_none() {
            running.insert(key.clone());
        }
    }

    let mut is_census_truncated = false;
    if row.cluster.census_digest.is_some()
        && let Some(census) = tx.census(&row.cluster.name).await?
    {
        is_census_truncated = census.unmanaged.len() >= MAX_UNMANAGED_LISTED;
        running.extend(census.unmanaged.into_iter().map(|release| release.key));
    }

    // The hub does not know which objects an orphaned release of plain manifests has.
    let has_unknown_objects = running.iter().any(ReleaseKey::is_resources);
    let may_be_running = |key: &&ReleaseKey| {
        if key.is_resources() {
            has_unknown_objects
        } else {
            is_census_truncated || running.contains(key)
        }
    };
    Ok(releases.iter().filter(may_be_running).cloned().collect())
}
