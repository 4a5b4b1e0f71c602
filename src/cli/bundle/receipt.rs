//! `towline bundle receipt` writes a site's signed status to a file, and
//! `towline bundle acknowledge` gives that file to the hub.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use towline_agent::local::write_receipt;
use towline_link::bundle::MAX_RECEIPT_BYTES;
use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::{AcknowledgeReceiptRequest, AcknowledgeReceiptResponse};

use crate::cli::input::AgentLocationArgs;
use crate::cli::input::files::read_limited;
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
    #[arg(value_name = "FILE|-")]
    file: PathBuf,
    /// Record the receipt even if the hub has newer news of the site, as after the site was
    /// restored from a snapshot
    #[arg(long)]
    force: bool,
}

pub async fn acknowledge(hub: &HubAddress, args: AcknowledgeArgs) -> anyhow::Result<()> {
    let response = send_receipt(hub, &args)
        .await
        .with_context(|| format!("cannot acknowledge {}", args.file.display()))?;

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
    args: &AcknowledgeArgs,
) -> anyhow::Result<AcknowledgeReceiptResponse> {
    let receipt = read_limited(&args.file, MAX_RECEIPT_BYTES)?;
    ensure!(
        receipt.len() <= MAX_RECEIPT_BYTES,
        "it is larger than any receipt, at over {} MiB",
        MAX_RECEIPT_BYTES >> 20
    );

    let request = AcknowledgeReceiptRequest {
        receipt: receipt.into(),
        force: args.force,
    };
    let mut client = hub.connect().await?;
    Ok(call(client.admin().acknowledge_receipt(request)).await?)
}
