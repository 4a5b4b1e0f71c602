//! `towline bundle create` writes a bundle for one cluster.

use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::DecimalBytes;
use towline_artifacts::OutputFile;
use towline_artifacts::bundling::{
    AgentPackage, BundleOptions, CreatedBundle, ImageOptions, create_bundle,
};
use towline_artifacts::images::{ImageMirror, normalised};
use towline_link::client::HubAddress;
use towline_model::ClusterName;
use towline_model::text::counted;

use crate::cli::input::files::read_chart_archive;
use crate::cli::input::passphrase::PassphraseArgs;
use crate::cli::input::{RegistryArgs, WorkloadArgs};
use crate::cli::output::{TerminalProgress, say, warn};

#[derive(clap::Args)]
pub struct CreateBundleArgs {
    #[arg(long, value_name = "NAME")]
    cluster: ClusterName,
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Add every image that the cluster's charts name, also in arguments, variables and
    /// configuration
    #[arg(long)]
    images: bool,
    /// Also add the charts and images that the site has already, according to its last receipt
    #[arg(long)]
    full: bool,
    /// Add this image too; repeatable
    #[arg(long, value_name = "NAME", value_parser = normalised, requires = "images")]
    image: Vec<String>,
    /// Do not add this image; repeatable
    #[arg(long, value_name = "NAME", value_parser = normalised, requires = "images")]
    exclude_image: Vec<String>,
    /// Pull images whose names start with FROM from TO; repeatable
    #[arg(long, value_name = "FROM=TO")]
    image_mirror: Vec<ImageMirror>,
    /// Add agent-chart, as a folder or an archive, so that the bundle can install the agent
    #[arg(long, value_name = "CHART", requires = "agent_image")]
    agent_chart: Option<PathBuf>,
    /// The agent's image, to add together with --agent-chart
    #[arg(long, value_name = "NAME", value_parser = normalised, requires = "agent_chart")]
    agent_image: Option<String>,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    registries: RegistryArgs,
    #[command(flatten)]
    passphrase: PassphraseArgs,
}

impl CreateBundleArgs {
    /// Reads the passphrase and the agent's chart, if the flags name them.
    fn into_options(self) -> anyhow::Result<BundleOptions> {
        let passphrase = self.passphrase.read_for_encryption()?;
        let agent = match (&self.agent_chart, self.agent_image) {
            (Some(chart), Some(image)) => Some(read_agent_package(chart, image)?),
            _ => None,
        };
        Ok(BundleOptions {
            cluster: self.cluster,
            path: self.output,
            is_full: self.full,
            passphrase,
            agent,
            images: ImageOptions {
                search_releases: self.images,
                added: self.image,
                excluded: self.exclude_image,
                mirrors: self.image_mirror,
                insecure_registries: self.registries.insecure_registry,
            },
            workload: self.workload.options(),
        })
    }
}

fn read_agent_package(chart: &Path, image: String) -> anyhow::Result<AgentPackage> {
    let archive =
        read_chart_archive(chart).with_context(|| format!("cannot load {}", chart.display()))?;
    Ok(AgentPackage {
        chart_archive: archive.into(),
        image,
    })
}

pub async fn run(hub: &HubAddress, args: CreateBundleArgs) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    // The file is created first, so that a wrong path fails before any long work.
    let output = OutputFile::create(&args.output)?;
    let options = args.into_options()?;

    let progress = TerminalProgress::default();
    let bundle = create_bundle(&mut client, &options, output, &progress).await?;
    report(&bundle, &options.path);
    Ok(())
}

/// Writes to standard error alone, since the bundle itself may have gone to standard output.
fn report(bundle: &CreatedBundle, path: &Path) {
    let manifest = &bundle.manifest;
    if !manifest.encrypted {
        warn(
            "its values are not encrypted, since the hub has no receipt from the site yet; see \
             --passphrase-file",
        );
    }
    say(format!(
        "wrote assignment {} of {} to {}: {}, {}, {} of content",
        manifest.stamp.counter,
        manifest.cluster,
        path.display(),
        counted(bundle.release_count, "release"),
        counted(manifest.contents.images.len(), "image"),
        DecimalBytes(bundle.content_bytes)
    ));
    if !bundle.gaps.doubts.is_empty() {
        warn(
            "it may be incomplete, as said above; --image or the annotation towline.dev/images \
             adds an image",
        );
    }
}
