//! Finds the releases that a site runs before any revision has assigned them. A revision that adopts
//! one must not count as having introduced it, or an undo would uninstall it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use towline_model::{Census, ClusterName, MAX_UNMANAGED_LISTED, ReleaseKey, ReleaseState};

use super::planning::Planned;
use crate::store::{self, ClusterRow, Tx};

/// How many censuses are in memory at once.
const CENSUS_BATCH_SIZE: usize = 500;

/// Returns the releases that the plans introduce, and that their sites may run already. A cluster
/// that has none is left out.
pub(super) async fn preexisting_releases(
    tx: &mut Tx,
    plans: &[(Arc<ClusterRow>, Planned)],
) -> store::Result<BTreeMap<ClusterName, BTreeSet<ReleaseKey>>> {
    let mut introducing: Vec<_> = plans.iter().collect();
    introducing.retain(|(_, planned)| !planned.outcome.introduced_releases.is_empty());

    let mut preexisting = BTreeMap::new();
    for batch in introducing.chunks(CENSUS_BATCH_SIZE) {
        let clusters = batch.iter().map(|(row, _)| &row.cluster);
        let with_census = clusters.filter(|cluster| cluster.census_digest.is_some());
        let names: Vec<_> = with_census.map(|cluster| &cluster.name).collect();
        let mut censuses = tx.censuses(&names).await?;
        for (row, planned) in batch {
            let name = &row.cluster.name;
            let introduced = &planned.outcome.introduced_releases;
            let releases = possibly_running(row, censuses.remove(name), introduced);
            if !releases.is_empty() {
                preexisting.insert(name.clone(), releases);
            }
        }
    }
    Ok(preexisting)
}

/// Returns those of `releases` that the site may run already, as orphans or installed by other
/// means.
fn possibly_running(
    row: &ClusterRow,
    census: Option<Census>,
    releases: &BTreeSet<ReleaseKey>,
) -> BTreeSet<ReleaseKey> {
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
    if let Some(census) = census {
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
    releases.iter().filter(may_be_running).cloned().collect()
}
