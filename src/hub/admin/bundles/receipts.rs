//! `bundle acknowledge`. A receipt is taken as a link that opened and closed at once.

use towline_link::bundle::Receipt;
use towline_link::wire;
use towline_link::wire::v1::{AcknowledgeReceiptRequest, AcknowledgeReceiptResponse, Hello};
use towline_model::{Digest, Operator, Report};

use crate::admin::common::find_cluster;
use crate::error::{BundleError, Result};
use crate::hub::Hub;
use crate::reconciler::Planning;
use crate::reports::{PendingReport, ReportOutcome, record_report};
use crate::store::{self, AcknowledgedReceipt, Cluster, Tx};

/// Stores what an offline site reports in a receipt. Its first receipt pins the site's key.
pub async fn acknowledge_receipt(
    hub: &Hub,
    operator: &Operator,
    request: AcknowledgeReceiptRequest,
) -> Result<AcknowledgeReceiptResponse> {
    let attempt = |planning| try_acknowledge_receipt(planning, hub, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_acknowledge_receipt(
    planning: Planning,
    hub: &Hub,
    operator: &Operator,
    request: AcknowledgeReceiptRequest,
) -> Result<AcknowledgeReceiptResponse> {
    let (receipt, public_key) = Receipt::open(&request.receipt)
        .map_err(|error| BundleError::UnreadableReceipt(error.to_string()))?;
    let key = public_key.fingerprint();
    let report = report_of(&receipt, hub.clock.now())?;

    let mut change = planning.begin().await?;
    let row = find_cluster(&change.tx, receipt.cluster.as_str())?;
    let name = row.cluster.name.as_str();
    check_signer(&mut change.tx, &receipt, &row.cluster, key).await?;
    let mut response = AcknowledgeReceiptResponse {
        cluster: name.to_owned(),
        key_fingerprint: key.to_string(),
        pinned: row.cluster.key.is_none(),
        repeated: is_repeat(&receipt, &row.cluster),
        removals: Vec::new(),
    };
    if response.repeated {
        return Ok(response);
    }
    if !request.force && is_outdated(&receipt, &row.cluster) {
        let cluster = row.cluster.name.clone();
        return Err(BundleError::ReceiptOutdated { cluster }.into());
    }

    if response.pinned {
        let message = format!("its first receipt pinned the key {key}");
        change.note(name, "Pinned", &message);
    }
    let message = format!("it has assignment {}", receipt.assignment.counter);
    change.note(name, "Receipt", &message);

    let mut cluster = Cluster::clone(&row.cluster);
    cluster.key = Some(key);
    let is_connected = hub.connectivity.is_connected(&cluster);
    cluster.offline = !is_connected;
    cluster.receipt = Some(AcknowledgedReceipt {
        acknowledged: change.now(),
        made: receipt.created.as_second(),
        sequence: receipt.sequence,
    });
    save_inventory(&mut change.tx, &mut cluster, receipt).await?;

    if is_connected {
        // The link's reports are newer than any receipt's.
        change.tx.save_cluster(cluster);
    } else {
        match record_report(&mut change, &row, cluster, &report).await? {
            ReportOutcome::Stored => {}
            ReportOutcome::NeedsReplanning => {
                change
                    .replan(std::slice::from_ref(&row.cluster.name))
                    .await?;
            }
            ReportOutcome::Refused(refusal) => return Err(refusal),
        }
    }

    response.removals = change.removals();
    let subject = format!("cluster/{name} with the key {key}");
    change
        .commit_as(operator, "bundle acknowledge", &subject)
        .await?;
    Ok(response)
}

/// Converts the receipt by way of a hello, since the protocol bounds all that a site says.
fn report_of(receipt: &Receipt, now: i64) -> Result<PendingReport> {
    let report = Report {
        stamp: receipt.assignment.clone(),
        is_complete: true,
        releases: receipt.releases.iter().cloned().collect(),
        gone: Vec::new(),
        facts: receipt.facts.clone(),
    };
    let hello = Hello {
        version: receipt.agent_version.clone(),
        capabilities: receipt.capabilities.clone(),
        instance: receipt.instance.clone(),
        kubernetes_version: receipt.kubernetes_version.clone(),
        // A receipt may have travelled for days, so its own time says nothing of the site's clock.
        time: now,
        report: Some((&report).into()),
        yields: false,
        recipient: receipt.recipient.clone(),
        sequence: receipt.sequence,
        journal: receipt.journal.iter().map(Into::into).collect(),
        partial: None,
        update_base: None,
    };
    let mut pending = PendingReport::from_hello(hello, now)?;
    pending.census = receipt.census.clone().map(wire::bounded_census);
    Ok(pending)
}

/// Fails unless `key` is the cluster's. A cluster with no key yet accepts one that is not revoked,
/// from a site that trusts this hub's bundles.
async fn check_signer(
    tx: &mut Tx,
    receipt: &Receipt,
    cluster: &Cluster,
    key: Digest,
) -> Result<()> {
    if let Some(pinned) = cluster.key {
        if pinned == key {
            return Ok(());
        }
        let cluster = cluster.name.clone();
        return Err(BundleError::ReceiptFromOtherKey {
            cluster,
            key,
            pinned,
        }
        .into());
    }

    if tx.is_revoked(key).await? {
        return Err(BundleError::ReceiptKeyRevoked { key }.into());
    }
    match receipt.bundle_key {
        Some(trusted) if tx.bundle_signer().await?.is_current_or_earlier_key(trusted) => Ok(()),
        _ => Err(BundleError::ReceiptForOtherHub.into()),
    }
}

fn is_repeat(receipt: &Receipt, cluster: &Cluster) -> bool {
    cluster.receipt.is_some_and(|last| {
        last.sequence == receipt.sequence && last.made == receipt.created.as_second()
    })
}

/// Returns whether the hub has heard something newer from the site than this receipt.
fn is_outdated(receipt: &Receipt, cluster: &Cluster) -> bool {
    // A receipt that came while the site was connected left the cluster's own sequence as it was.
    let last_receipt_sequence = cluster.receipt.map_or(0, |last| last.sequence);
    let newest_sequence = cluster.sequence.max(last_receipt_sequence);
    (receipt.assignment.counter, receipt.sequence) < (cluster.reported.counter, newest_sequence)
}

/// Stores which APIs the site serves, and which charts and images it holds.
async fn save_inventory(tx: &mut Tx, cluster: &mut Cluster, receipt: Receipt) -> store::Result<()> {
    let mut inventory = tx.inventory(&cluster.name).await?;
    inventory.api_versions = wire::bounded_api_versions(receipt.api_versions);
    inventory.artifacts = receipt.artifacts;
    cluster.apis_digest = wire::digest_of_api_versions(&inventory.api_versions);
    tx.save_inventory(&cluster.name, &inventory).await
}
