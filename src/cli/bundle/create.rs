//! `towline bundle create` writes a bundle for one cluster, or one for each that a selector matches.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::DecimalBytes;
use towline_artifacts::OutputFile;
use towline_artifacts::bundling::{
    AgentPackage, BundleMaker, BundleOptions, CreatedBundle, ImageOptions,
};
use towline_artifacts::images::{ImageMirror, normalised};
use towline_link::client::{HubAddress, HubClient};
use towline_model::text::{counted, list_at_most};
use towline_model::{ClusterName, LabelSelector, Platform};

use crate::cli::exit::usage_error;
use crate::cli::input::files::read_chart_archive;
use crate::cli::input::passphrase::PassphraseArgs;
use crate::cli::input::{RegistryArgs, WorkloadArgs};
use crate::cli::output::{TerminalProgress, say, warn};

const MAX_CLUSTERS_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct CreateBundleArgs {
    #[arg(long, value_name = "NAME", required_unless_present = "selector")]
    cluster: Option<ClusterName>,
    /// Write DIR/NAME.tar for each cluster with these labels
    #[arg(short = 'l', long, conflicts_with = "cluster")]
    selector: Option<LabelSelector>,
    #[arg(short, long, value_name = "FILE|DIR")]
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
    #[arg(long, value_name = "NAME", value_parser = normalised)]
    exclude_image: Vec<String>,
    /// Carry images only for this platform, such as linux/amd64; repeatable [default: those of the
    /// site's image store, or else all]
    #[arg(long, value_name = "OS/ARCH", value_delimiter = ',')]
    platform: Vec<Platform>,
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
    fn into_options(self, scratch_folder: PathBuf) -> anyhow::Result<BundleOptions> {
        let passphrase = self.passphrase.read_for_encryption()?;
        let agent = match (&self.agent_chart, self.agent_image) {
            (Some(chart), Some(image)) => Some(read_agent_package(chart, image)?),
            _ => None,
        };
        Ok(BundleOptions {
            makes_several: self.selector.is_some(),
            scratch_folder,
            is_full: self.full,
            passphrase,
            agent,
            images: ImageOptions {
                search_releases: self.images,
                added: self.image,
                excluded: self.exclude_image,
                platforms: self.platform,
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
    // An unset shell variable must not select the whole fleet.
    if args.selector.as_ref().is_some_and(LabelSelector::is_empty) {
        return Err(usage_error("the selector is empty"));
    }
    let mut client = hub.connect().await?;
    match args.cluster.clone() {
        Some(cluster) => create_one(&mut client, &cluster, args).await,
        None => create_for_fleet(&mut client, args).await,
    }
}

async fn create_one(
    client: &mut HubClient,
    cluster: &ClusterName,
    args: CreateBundleArgs,
) -> anyhow::Result<()> {
    // The file is created first, so that a wrong path fails before any long work.
    let path = args.output.clone();
    let output = OutputFile::create(&path)?;
    let options = args.into_options(output.get_ref().scratch_folder())?;

    let progress = TerminalProgress::default();
    let mut maker = BundleMaker::new(client, &options, &progress);
    report(&maker.create(cluster, &path, output).await?, &path);
    Ok(())
}

/// One cluster's failure does not keep the others from their bundles.
async fn create_for_fleet(client: &mut HubClient, args: CreateBundleArgs) -> anyhow::Result<()> {
    let selector = args
        .selector
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    let clusters = client.list_clusters("", &selector).await?;
    ensure!(!clusters.is_empty(), "no cluster matches {selector}");
    let folder = args.output.clone();
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let options = args.into_options(folder.clone())?;

    let progress = TerminalProgress::default();
    let mut maker = BundleMaker::new(client, &options, &progress);
    let mut failed = Vec::new();
    for cluster in &clusters {
        let name: ClusterName = cluster.name.parse()?;
        let path = folder.join(format!("{name}.tar"));
        let output = OutputFile::create(&path)?;
        match maker.create(&name, &path, output).await {
            Ok(bundle) => report(&bundle, &path),
            Err(error) => {
                say(format!(
                    "error: cluster/{name}: {:#}",
                    anyhow::Error::new(error)
                ));
                if path.exists() {
                    warn(format!("{} is from an earlier run", path.display()));
                }
                failed.push(name);
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "{} of {} got no bundle: {}",
        failed.len(),
        counted(clusters.len(), "cluster"),
        list_at_most(failed.iter(), MAX_CLUSTERS_NAMED)
    );
    Ok(())
}

/// Writes to standard error alone, since the bundle itself may have gone to standard output.
fn report(bundle: &CreatedBundle, path: &Path) {
    let manifest = &bundle.manifest;
    if !manifest.encrypted {
        warn(format!(
            "the values for {} are not encrypted, since the hub has no receipt from the site yet; \
             see --passphrase-file",
            manifest.cluster
        ));
    }
    say(format!(
        "wrote assignment {} of {} to {}: {}, {}, {} of content",
        manifest.stamp.counter,
        manifest.cluster,
        path.display(),
        counted(bundle.release_count, "release"),
        counted(bundle.image_count, "image"),
        DecimalBytes(bundle.content_bytes)
    ));
    if !bundle.gaps.doubts.is_empty() {
        warn(
            "it may be incomplete, as said above; --image or the annotation towline.dev/images \
             adds an image",
        );
    }
}
