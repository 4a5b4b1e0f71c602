//! `towline images` lists the images that a cluster or a profile needs.

use towline_artifacts::images::Certainty;
use towline_artifacts::workloads::find_all_images;
use towline_link::client::HubAddress;
use towline_link::wire::v1::ListWorkloadsRequest;

use super::input::WorkloadArgs;
use super::output::{TerminalProgress, print, say, warn};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true)))]
pub struct ImagesArgs {
    /// List the images of everything that this cluster is to run
    #[arg(long, value_name = "NAME", group = "subject")]
    cluster: Option<String>,
    /// List the images of this profile, on each kind of cluster that it selects
    #[arg(long, value_name = "NAME", group = "subject")]
    profile: Option<String>,
    #[command(flatten)]
    workload: WorkloadArgs,
}

pub async fn run(hub: &HubAddress, args: ImagesArgs) -> anyhow::Result<()> {
    let request = ListWorkloadsRequest {
        cluster: args.cluster.unwrap_or_default(),
        profile: args.profile.unwrap_or_default(),
    };
    let options = args.workload.options();
    let progress = TerminalProgress::default();
    let mut client = hub.connect().await?;
    let findings = find_all_images(&mut client, request, &options, &progress).await?;

    for (name, found) in &findings.images {
        if found.certainty == Certainty::Possible {
            say(format!(
                "note: {name} is a guess; it is in {}",
                found.location
            ));
        }
    }
    for doubt in findings.doubts() {
        warn(doubt);
    }
    for name in findings.images.keys() {
        print(name)?;
    }
    Ok(())
}
