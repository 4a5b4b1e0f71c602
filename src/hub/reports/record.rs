//! Writes one cluster's report into a change.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_link::trust::{Peer, Recipient};
use towline_link::wire;
use towline_model::{ClusterFacts, Digest, JournalEntry, ReleaseState, Report, Stamp};

use super::pending::{PendingReport, check_status_count};
use super::{alerts, warnings};
use crate::access::require_cluster_key;
use crate::error::{Error, LinkError, Result};
use crate::reconciler::{Change, Reconciler};
use crate::store::{self, CloneSighting, Cluster, ClusterRow, Event, Tx};

/// What became of one report in a transaction that is still usable.
pub enum ReportOutcome {
    Stored,
    /// The report is stored, and the caller has to plan the cluster again.
    NeedsReplanning,
    /// The site is at fault, and nothing of its report is stored.
    Refused(Error),
}

/// Stores a report from a link or a receipt. `row` is the cluster as it was. `cluster` is a copy of
/// `row.cluster` with the caller's own changes, and is saved here.
pub async fn record_report(
    change: &mut Change,
    row: &ClusterRow,
    mut cluster: Cluster,
    pending: &PendingReport,
) -> store::Result<ReportOutcome> {
    let old = &row.cluster;
    let report = &pending.report;
    // A hello and a receipt are complete. All other reports follow a hello that passed this check.
    if report.is_complete {
        match change.tx.require_confirmed_site(old).await {
            Ok(()) => {}
            Err(refusal @ store::Error::Unconfirmed(..)) => {
                return Ok(ReportOutcome::Refused(refusal.into()));
            }
            Err(error) => return Err(error),
        }
    }
    if let Err(refusal) = check_growth(row, report) {
        return Ok(ReportOutcome::Refused(refusal.into()));
    }

    // A site that runs an assignment from another history gets no other until an operator says so.
    if !is_known_stamp(&mut change.tx, row, &report.stamp).await? {
        cluster.held = true;
    }
    update_facts(&mut cluster, pending, change.now());
    save_inventory(&mut change.tx, &mut cluster, pending).await?;
    if let Some(census) = &pending.census {
        cluster.census_digest = Some(wire::digest_of_census(census));
        change.tx.save_census(&cluster.name, census).await?;
    }
    add_journal_events(change, old, &pending.journal).await?;
    add_new_warnings(change, old, &cluster).await?;

    let has_removed = !cluster.held && has_release_in(report, ReleaseState::Removed);
    if has_removed {
        note_finished_removals(change, row, report);
    }
    // A profile may ask for an orphan to be uninstalled.
    let has_orphans = !cluster.held && has_release_in(report, ReleaseState::Orphaned);
    let needs_replanning =
        has_removed || has_orphans || cluster.attributes.facts != old.attributes.facts;

    let now = change.now();
    change.tx.save_statuses(&old.name, report, now);
    change.tx.save_cluster(cluster);
    if let Some(new_row) = change.tx.row(&old.name) {
        for event in alerts::health_events(row, &new_row, report, now) {
            change.add_event(event);
        }
    }

    Ok(if needs_replanning {
        ReportOutcome::NeedsReplanning
    } else {
        ReportOutcome::Stored
    })
}

fn has_release_in(report: &Report, state: ReleaseState) -> bool {
    report.releases.values().any(|status| status.state == state)
}

/// Refuses a partial report that adds statuses to the stored ones beyond the limit. A complete
/// report replaces them all, and was checked as it arrived.
fn check_growth(row: &ClusterRow, report: &Report) -> Result<(), LinkError> {
    if report.is_complete {
        return Ok(());
    }
    let added = report
        .releases
        .keys()
        .filter(|key| !row.statuses.contains_key(key))
        .count();
    if added == 0 {
        return Ok(());
    }

    let removed: BTreeSet<_> = report
        .gone
        .iter()
        .filter(|key| row.statuses.contains_key(key) && !report.releases.contains_key(*key))
        .collect();
    check_status_count(row.statuses.len() + added - removed.len())
}

/// Returns whether this hub issued the assignment that a site reports, or has judged it before.
async fn is_known_stamp(tx: &mut Tx, row: &ClusterRow, stamp: &Stamp) -> store::Result<bool> {
    let has_no_assignment = stamp.counter == 0;
    if has_no_assignment || *stamp == row.plan.stamp || *stamp == row.cluster.reported {
        return Ok(true);
    }
    tx.was_issued(&row.cluster.name, stamp).await
}

/// Copies what the agent says of itself and of its cluster into the cluster's record.
fn update_facts(cluster: &mut Cluster, pending: &PendingReport, now: i64) {
    // Nearly every report repeats the facts of the one before, which are then not copied.
    let reported_facts = &pending.report.facts;
    if cluster.attributes.facts != *reported_facts || reported_facts.kubernetes_version.is_empty() {
        let facts_of_hello = ClusterFacts {
            kubernetes_version: pending.agent.kubernetes_version.clone(),
            ..ClusterFacts::default()
        };
        let facts = cluster.attributes.facts.updated_with(&facts_of_hello);
        cluster.attributes.facts = facts.updated_with(reported_facts);
    }
    if cluster.agent != pending.agent {
        cluster.agent = pending.agent.clone();
    }
    let version = &cluster.attributes.facts.kubernetes_version;
    cluster.agent.kubernetes_version.clone_from(version);
    cluster.reported.clone_from(&pending.report.stamp);
    cluster.sequence = pending.journal_sequence;
    cluster.last_seen = Some(now);
}

/// Stores a new key for bundles or a new list of APIs. The cluster's record has a digest of each,
/// which spares most connections a read of the inventory.
async fn save_inventory(
    tx: &mut Tx,
    cluster: &mut Cluster,
    pending: &PendingReport,
) -> store::Result<()> {
    let new_recipient = pending.bundle_recipient.as_ref().filter(|key| {
        cluster.recipient_digest != Some(Digest::of(key.as_bytes()))
            && key.parse::<Recipient>().is_ok()
    });
    if new_recipient.is_none() && pending.api_versions.is_none() {
        return Ok(());
    }

    let mut inventory = tx.inventory(&cluster.name).await?;
    if let Some(key) = new_recipient {
        inventory.recipient = key.clone();
        cluster.recipient_digest = Some(Digest::of(key.as_bytes()));
    }
    if let Some(api_versions) = &pending.api_versions {
        inventory.api_versions = api_versions.clone();
        cluster.apis_digest = wire::digest_of_api_versions(api_versions);
    }
    tx.save_inventory(&cluster.name, &inventory).await
}

/// Adds an event for each entry of the site's journal that the hub has not heard of.
async fn add_journal_events(
    change: &mut Change,
    old: &Cluster,
    journal: &[JournalEntry],
) -> store::Result<()> {
    for entry in journal.iter().filter(|entry| entry.sequence > old.sequence) {
        let message = describe_journal_entry(entry);
        let event = Event::new(
            change.now(),
            old.name.as_str(),
            entry.warning,
            &entry.reason,
            &message,
        );
        // A site that has just enrolled may have sent the same entry under its previous key.
        let is_repeat = old.sequence == 0 && change.tx.has_event(&event).await?;
        if !is_repeat {
            change.tx.add_event(event);
        }
    }
    Ok(())
}

fn describe_journal_entry(entry: &JournalEntry) -> String {
    let time = jiff::Timestamp::from_second(entry.time).unwrap_or_default();
    let repeats = if entry.count > 1 {
        format!("{} times, last ", entry.count)
    } else {
        String::new()
    };
    format!(
        "while away: {} ({repeats}at {time} by the site's clock)",
        entry.message
    )
}

/// Adds an event for a hold or a clock skew that has just begun.
async fn add_new_warnings(change: &mut Change, old: &Cluster, new: &Cluster) -> store::Result<()> {
    let name = new.name.as_str();
    if new.held && !old.held {
        change
            .warn(name, "Held", &warnings::hold(&new.name))
            .await?;
    }
    if warnings::clock_skew(&old.agent).is_none()
        && let Some(warning) = warnings::clock_skew(&new.agent)
    {
        change.warn(name, "ClockSkew", &warning).await?;
    }
    Ok(())
}

/// Adds an event for each removal that the report acknowledges.
fn note_finished_removals(change: &mut Change, row: &ClusterRow, report: &Report) {
    let assignment = &row.plan.shared.outline.assignment;
    // The generations of the removals follow those of the releases.
    let generations = row.plan.generations.iter().skip(assignment.releases.len());
    for (removal, generation) in assignment.removals.iter().zip(generations) {
        if let Some(status) = report.releases.get(&removal.key)
            && status.acknowledges_removal(*generation)
        {
            let message = format!(
                "release {} of profile {}: {}",
                removal.key, removal.profile, status.message
            );
            change.note(row.cluster.name.as_str(), "Uninstalled", &message);
        }
    }
}

/// Tells operators that a second agent, named `instance`, connected with the identity of `peer`.
pub async fn record_clone(reconciler: &Arc<Reconciler>, peer: &Peer, instance: &str) -> Result<()> {
    let mut change = reconciler.begin().await?;
    let key = peer.key.fingerprint();
    let row = require_cluster_key(change.tx.find_row(&peer.name), &peer.name, key)?;

    let sighting = CloneSighting {
        time: change.now(),
        instance: instance.to_owned(),
    };
    let warning = warnings::clone_refused(&sighting);
    change.tx.save_cluster(Cluster {
        clone_sighting: Some(sighting),
        ..Cluster::clone(&row.cluster)
    });
    change.warn(&peer.name, "CloneRefused", &warning).await?;
    change.commit().await
}
