//! Acknowledges several receipts over one connection. One that is bad does not stop the others.
//!
//! A receipt holds a site's whole status, so only the newest of each site goes to the hub. That
//! also makes the command safe to repeat, since the hub refuses a receipt that is older than its
//! last.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use towline_link::bundle::Receipt;
use towline_link::client::{ClientError, HubAddress, call};
use towline_link::wire::v1::{AcknowledgeReceiptRequest, AcknowledgeReceiptResponse};
use towline_model::text::counted;
use towline_model::{ClusterName, Digest};

use super::receipt::print_acknowledgement;
use super::receipt_files::{is_folder, read_receipt, receipts_in};
use crate::cli::output::say;

/// A receipt whose signature holds. Only the hub knows whether its signer is the site.
struct OpenedReceipt {
    path: PathBuf,
    bytes: Vec<u8>,
    cluster: ClusterName,
    signer: Digest,
    /// The assignment's counter and the sequence, by which the hub orders a site's receipts.
    position: (u64, u64),
    created: jiff::Timestamp,
}

/// A receipt that has gone to the hub.
struct SentReceipt<'a> {
    receipt: &'a OpenedReceipt,
    is_recorded: bool,
}

/// Prints each failure as it happens, and counts them.
#[derive(Default)]
struct Failures(usize);

impl Failures {
    fn report(&mut self, path: &Path, error: &anyhow::Error) {
        say(format!(
            "error: cannot acknowledge {}: {error:#}",
            path.display()
        ));
        self.0 += 1;
    }
}

/// Acknowledges the receipts in `paths`, each of which is a file, a folder or `-`.
pub async fn acknowledge_all(
    hub: &HubAddress,
    paths: &[PathBuf],
    force: bool,
) -> anyhow::Result<()> {
    let mut failures = Failures::default();
    let mut receipts = open_all(paths, &mut failures);
    receipts.sort_by_key(|one| (one.cluster.clone(), Reverse((one.position, one.created))));

    let mut responses = Vec::new();
    let sending = send_newest(hub, &receipts, force, &mut responses, &mut failures).await;
    // Printing comes last, so that a closed pipe cannot leave receipts unsent.
    let printing = responses.iter().try_for_each(print_acknowledgement);
    sending?;
    ensure!(
        failures.0 == 0,
        "{} could not be acknowledged",
        counted(failures.0, "path")
    );
    printing
}

fn open_all(paths: &[PathBuf], failures: &mut Failures) -> Vec<OpenedReceipt> {
    let mut files = Vec::new();
    for path in paths {
        if !is_folder(path) {
            files.push(path.clone());
            continue;
        }
        match receipts_in(path) {
            Ok(found) => files.extend(found),
            Err(error) => failures.report(path, &error),
        }
    }

    let mut receipts = Vec::new();
    for file in files {
        match open(&file) {
            Ok(receipt) => receipts.push(receipt),
            Err(error) => failures.report(&file, &error),
        }
    }
    receipts
}

fn open(path: &Path) -> anyhow::Result<OpenedReceipt> {
    let bytes = read_receipt(path)?;
    let (receipt, key) = Receipt::open(&bytes)?;
    Ok(OpenedReceipt {
        path: path.to_owned(),
        bytes,
        cluster: receipt.cluster,
        signer: key.fingerprint(),
        position: (receipt.assignment.counter, receipt.sequence),
        created: receipt.created,
    })
}

/// Sends the `receipts` that no other replaces. Each site's newest must come first. It stops early
/// only if the hub cannot be used at all.
async fn send_newest(
    hub: &HubAddress,
    receipts: &[OpenedReceipt],
    force: bool,
    responses: &mut Vec<AcknowledgeReceiptResponse>,
    failures: &mut Failures,
) -> anyhow::Result<()> {
    if receipts.is_empty() {
        return Ok(());
    }
    let mut client = hub.connect().await?;
    let mut sent_by_cluster = BTreeMap::<_, Vec<SentReceipt>>::new();
    for receipt in receipts {
        let path = receipt.path.display();
        let sent = sent_by_cluster.entry(&receipt.cluster).or_default();
        if let Some(newer) = sent.iter().find(|newer| newer.replaces(receipt)) {
            say(format!(
                "skipped {path}: {} is the newest receipt of cluster/{}",
                newer.receipt.path.display(),
                receipt.cluster
            ));
            continue;
        }

        let request = AcknowledgeReceiptRequest {
            receipt: receipt.bytes.clone().into(),
            force,
        };
        let answer = call(client.admin().acknowledge_receipt(request)).await;
        sent.push(SentReceipt {
            receipt,
            is_recorded: answer.is_ok(),
        });
        match answer {
            Ok(response) => responses.push(response),
            Err(error @ ClientError::Refused(_)) => failures.report(&receipt.path, &error.into()),
            Err(error) => {
                return Err(error).with_context(|| {
                    format!("cannot acknowledge {path}, or any receipt after it")
                });
            }
        }
    }
    Ok(())
}

impl SentReceipt<'_> {
    /// Returns whether the hub has no use for `other`, which is of the same cluster and sorts later.
    fn replaces(&self, other: &OpenedReceipt) -> bool {
        if self.receipt.signer == other.signer {
            return true;
        }
        // Anyone can sign a receipt with a key of their own, and a reinstalled site counts from
        // zero again. Neither may hide a receipt that the hub should judge.
        self.is_recorded && other.created < self.receipt.created
    }
}
