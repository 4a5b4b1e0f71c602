//! `towline bundle receipt` writes a site's signed status to a file, and
//! `towline bundle acknowledge` gives that file to the hub. `receipt_batch` handles several.

use std::path::{Path, PathBuf};

use anyhow::Context;
use towline_agent::local::write_receipt;
use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::{AcknowledgeReceiptRequest, AcknowledgeReceiptResponse};

use super::receipt_batch::acknowledge_all;
use super::receipt_files::{is_folder, read_receipt};
use crate::cli::input::AgentLocationArgs;
use crate::cli::output::{TerminalProgress, print, say, say_each};

#[derive(clap::Args)]
pub struct ReceiptArgs {
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    agent: AgentLocationArgs,
}

pub async fn write(args: ReceiptArgs) -> anyhow::Result<()> {
    let progress = TerminalProgress::default();
    let written = write_receipt(&args.agent.locator(), &args.output, &progress).await?;
    say(format!(
        "wrote the receipt of {} for assignment {}, signed by {}",
        written.receipt.cluster, written.receipt.assignment.counter, written.signer
    ));
    Ok(())
}

#[derive(clap::Args)]
pub struct AcknowledgeArgs {
    /// Receipts, or folders whose .json files are receipts; the newest of each site is recorded
    #[arg(value_name = "FILE|DIR|-", required = true)]
    paths: Vec<PathBuf>,
    /// Record the receipt even if the hub has newer news of the site, as after the site was
    /// restored from a snapshot
    #[arg(long)]
    force: bool,
}

pub async fn acknowledge(hub: &HubAddress, args: AcknowledgeArgs) -> anyhow::Result<()> {
    let file = match args.paths.as_slice() {
        [file] if !is_folder(file) => file,
        paths => return acknowledge_all(hub, paths, args.force).await,
    };
    let response = send_receipt(hub, file, args.force)
        .await
        .with_context(|| format!("cannot acknowledge {}", file.display()))?;
    print_acknowledgement(&response)
}

/// Prints what the hub did with one receipt.
pub fn print_acknowledgement(response: &AcknowledgeReceiptResponse) -> anyhow::Result<()> {
    say_each(&response.removals);
    let cluster = &response.cluster;
    if response.pinned {
        print(format!(
            "cluster/{cluster} now has the key {}; `towline status` at the site shows the same",
            response.key_fingerprint
        ))?;
    }
    let outcome = if response.repeated {
        "was acknowledged already"
    } else {
        "acknowledged"
    };
    print(format!("cluster/{cluster} receipt {outcome}"))
}

async fn send_receipt(
    hub: &HubAddress,
    file: &Path,
    force: bool,
) -> anyhow::Result<AcknowledgeReceiptResponse> {
    let request = AcknowledgeReceiptRequest {
        receipt: read_receipt(file)?.into(),
        force,
    };
    let mut client = hub.connect().await?;
    Ok(call(client.admin().acknowledge_receipt(request)).await?)
}
