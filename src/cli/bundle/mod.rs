//! `towline bundle` handles the files that go to a site that never connects, and come back from it.
//!
//! An operator runs `create` at the hub and carries the bundle to the site. There someone runs
//! `import` and then `receipt`, and the receipt goes back for `acknowledge`. The work is done by
//! `towline_artifacts::bundling` and `towline_agent::local`.

mod create;
mod import;
mod inspect;
mod listed_images;
mod receipt;
mod receipt_batch;
mod receipt_files;

use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::GetBundleKeyRequest;

use self::create::CreateBundleArgs;
use self::import::ImportBundleArgs;
use self::inspect::InspectBundleArgs;
use self::receipt::{AcknowledgeArgs, ReceiptArgs};
use super::input::HubAccessArgs;
use super::output::{print, say};
use super::runtime::block_on;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum BundleCommand {
    /// Print the public key that signs this hub's bundles, for the agent's --bundle-key
    Key(BundleKeyArgs),
    /// Write a cluster's signed assignment and charts, and perhaps its images
    Create(Box<CreateBundleArgs>),
    /// List and verify what a bundle holds; needs no hub and no cluster
    Inspect(InspectBundleArgs),
    /// At a site: verify a bundle, deliver its images and hand it to the agent
    Import(Box<ImportBundleArgs>),
    /// At a site: write its signed status, to take back to the hub
    Receipt(ReceiptArgs),
    /// Record sites' receipts
    Acknowledge(AcknowledgeArgs),
}

#[derive(clap::Args)]
pub struct BundleKeyArgs {
    /// Replace the key first; sites take up the new one with their next bundle
    #[arg(long)]
    rotate: bool,
}

pub fn run(command: BundleCommand, hub: &HubAccessArgs) -> anyhow::Result<()> {
    match command {
        BundleCommand::Key(args) => block_on(print_key(&hub.address()?, args)),
        BundleCommand::Create(args) => block_on(create::run(&hub.address()?, *args)),
        BundleCommand::Inspect(args) => inspect::run(&args),
        BundleCommand::Import(args) => block_on(import::run(&args)),
        BundleCommand::Receipt(args) => block_on(receipt::write(args)),
        BundleCommand::Acknowledge(args) => block_on(receipt::acknowledge(&hub.address()?, args)),
    }
}

async fn print_key(hub: &HubAddress, args: BundleKeyArgs) -> anyhow::Result<()> {
    let request = GetBundleKeyRequest {
        rotate: args.rotate,
    };
    let mut client = hub.connect().await?;
    let response = call(client.admin().get_bundle_key(request)).await?;
    if args.rotate {
        say(
            "the key is replaced; a site stops trusting the old one when it imports a bundle from \
             the new, or connects",
        );
    }
    print(response.key)
}
