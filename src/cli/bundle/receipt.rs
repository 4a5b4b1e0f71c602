//! `bundle receipt` and `bundle acknowledge`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use towline_agent::mailbox::Request;
use towline_link::bundle::{MAX_RECEIPT_BYTES, Receipt};
use towline_link::wire::v1::AcknowledgeReceiptRequest;

use super::Output;
use crate::cli::client::{HubAddress, answer};
use crate::cli::files::read_limited;
use crate::cli::output::{print, say};
use crate::cli::place::{AgentPlace, PATIENCE};

#[derive(clap::Args)]
pub struct WriteArgs {
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    place: AgentPlace,
}

pub async fn write(args: WriteArgs) -> anyhow::Result<()> {
    let (output, mut file) = Output::create(&args.output)?;
    let (agent, _) = args.place.await_agent(PATIENCE).await?;
    let text = agent.ask(&Request::Receipt, PATIENCE).await?;
    let (receipt, key) = Receipt::open(text.as_bytes())?;
    file.write_all(text.as_bytes())?;
    output.finish(file)?;
    say(format!(
        "wrote the receipt of {} for assignment {}, signed by {}",
        receipt.cluster,
        receipt.assignment.counter,
        key.fingerprint()
    ));
    Ok(())
}

#[derive(clap::Args)]
pub struct AcknowledgeArgs {
    #[arg(value_name = "FILE|-")]
    file: PathBuf,
    /// Even if it is older than what the hub has heard, as after the site was restored from a snapshot
    #[arg(long)]
    force: bool,
}

pub async fn acknowledge(
    hub: &HubAddress,
    AcknowledgeArgs { file, force }: AcknowledgeArgs,
) -> anyhow::Result<()> {
    let send = async {
        let receipt = read_limited(&file, MAX_RECEIPT_BYTES)?;
        ensure!(
            receipt.len() <= MAX_RECEIPT_BYTES,
            "it is larger than any receipt, at over {} MiB",
            MAX_RECEIPT_BYTES >> 20
        );
        answer(
            hub.connect()
                .await?
                .0
                .acknowledge_receipt(AcknowledgeReceiptRequest {
                    receipt: receipt.into(),
                    force,
                }),
        )
        .await
    };
    let done = send
        .await
        .with_context(|| format!("cannot acknowledge {}", file.display()))?;
    done.removals.iter().for_each(say);
    if done.pinned {
        print(format!(
            "cluster/{} now has the key {}; `towline status` at the site shows the same",
            done.cluster, done.key_fingerprint
        ))?;
    }
    print(format!(
        "cluster/{} receipt {}",
        done.cluster,
        if done.repeated {
            "was acknowledged already"
        } else {
            "acknowledged"
        }
    ))
}
