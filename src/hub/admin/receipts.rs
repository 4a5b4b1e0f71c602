//! `bundle acknowledge`. A receipt is taken as a connection that opened and closed at once.

use std::sync::Arc;

use tonic::Status;
use towline_link::bundle::Receipt;
use towline_link::wire::{self, v1};
use towline_model::{Digest, Operator, Report};

use super::find_cluster;
use crate::change::Change;
use crate::reports::{self, Account};
use crate::store::{Cluster, Inventory, ReceiptMark};
use crate::{Hub, now};

/// By way of the protocol, which bounds all that a site says.
fn account(receipt: &Receipt) -> Result<Account, Status> {
    let releases = receipt.releases.iter().cloned().collect();
    let mut account = Account::from_hello(v1::Hello {
        version: receipt.agent_version.clone(),
        capabilities: receipt.capabilities.clone(),
        instance: receipt.instance.clone(),
        kubernetes_version: receipt.kubernetes_version.clone(),
        time: now(),
        report: Some(
            (&Report {
                stamp: receipt.assignment.clone(),
                complete: true,
                releases,
                gone: Vec::new(),
                facts: receipt.facts.clone(),
            })
                .into(),
        ),
        yields: false,
        recipient: receipt.recipient.clone(),
        sequence: receipt.sequence,
        journal: receipt.journal.iter().map(Into::into).collect(),
        partial: None,
    })?;
    account.census = receipt.census.clone().map(wire::bounded_census);
    Ok(account)
}

async fn check_origin(
    change: &mut Change,
    receipt: &Receipt,
    cluster: &Cluster,
    key: Digest,
) -> Result<(), Status> {
    let name = &cluster.name;
    let refusal = match cluster.key {
        Some(pinned) if pinned == key => return Ok(()),
        Some(pinned) => format!(
            "the receipt is signed by the key {key}, and {name} has the key {pinned}; \
             if the site was replaced, run `towline cluster reset {name}` first"
        ),
        None if change.tx.is_revoked(key).await? => format!(
            "the receipt's key {key} was revoked; to give the site a new one, delete its Secret towline.identity and restart its agent"
        ),
        None => match receipt.bundle_key {
            Some(trusted) if change.tx.signer().await?.has_had(trusted) => return Ok(()),
            _ => "the receipt is from a site that trusts another hub's bundle key".to_owned(),
        },
    };
    Err(Status::permission_denied(refusal))
}

pub async fn acknowledge(
    hub: &Arc<Hub>,
    by: &Operator,
    request: v1::AcknowledgeReceiptRequest,
) -> Result<v1::AcknowledgeReceiptResponse, Status> {
    let (receipt, key) = Receipt::open(&request.receipt)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let key = key.fingerprint();
    let name = receipt.cluster.as_str();
    let account = account(&receipt)?;
    let mut change = Change::begin(hub).await?;
    let row = find_cluster(&change.tx, name)?;
    let mut cluster = Cluster::clone(&row.cluster);
    check_origin(&mut change, &receipt, &cluster, key).await?;
    let mut response = v1::AcknowledgeReceiptResponse {
        cluster: name.to_owned(),
        key_fingerprint: key.to_string(),
        pinned: cluster.key.replace(key).is_none(),
        repeated: cluster.receipt.is_some_and(|last| {
            (last.sequence, last.made) == (receipt.sequence, receipt.made.as_second())
        }),
        removals: Vec::new(),
    };
    if response.repeated {
        return Ok(response);
    }
    let is_connected = hub.contact(&cluster).connected;
    // A receipt that came while the site was connected has left the cluster's own sequence as it was.
    let newest_sequence = cluster
        .sequence
        .max(cluster.receipt.map_or(0, |last| last.sequence));
    if !request.force
        && (receipt.assignment.counter, receipt.sequence)
            < (cluster.reported.counter, newest_sequence)
    {
        return Err(Status::failed_precondition(format!(
            "the receipt is older than what the hub has heard from {name}; if the site was restored from a snapshot, pass --force"
        )));
    }
    if response.pinned {
        change.note(
            name,
            "Pinned",
            &format!("its first receipt pinned the key {key}"),
        );
    }
    change.note(
        name,
        "Receipt",
        &format!("it has assignment {}", receipt.assignment.counter),
    );
    let inventory = Inventory {
        api_versions: wire::bounded_apis(receipt.api_versions),
        holdings: receipt.holdings,
        ..change.tx.inventory(&cluster.name).await?
    };
    cluster.apis_digest = wire::digest_of_apis(&inventory.api_versions);
    change.tx.save_inventory(&cluster.name, &inventory).await?;
    cluster.receipt = Some(ReceiptMark {
        acknowledged: now(),
        made: receipt.made.as_second(),
        sequence: receipt.sequence,
    });
    cluster.offline = !is_connected;
    match is_connected {
        // The link knows better.
        true => change.tx.save_cluster(cluster.clone()),
        false if reports::absorb(&mut change, &row, cluster.clone(), &account).await?? => {
            change.replan(&[cluster.name]).await?
        }
        false => {}
    }
    response.removals = change.guard.report();
    change
        .commit_as(
            by,
            "bundle acknowledge",
            &format!("cluster/{name} with the key {key}"),
        )
        .await?;
    Ok(response)
}
