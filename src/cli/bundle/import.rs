//! `towline bundle import` verifies a bundle at its site, delivers its images, and hands it to the
//! agent.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use indicatif::DecimalBytes;
use serde_json::json;
use towline_agent::local::import::{
    CheckedImport, ImageDestinations, ImportEffect, ImportMode, ImportOptions, ImportOutcome,
    ImportPreview,
};
use towline_artifacts::images::TargetRegistry;
use towline_link::bundle::BundleManifest;
use towline_model::{ClusterName, ReleaseKey};

use crate::cli::exit::usage_error;
use crate::cli::input::duration::parse_duration;
use crate::cli::input::files::{open_bundle, read_bundle_key};
use crate::cli::input::passphrase::PassphraseArgs;
use crate::cli::input::values::ValueArgs;
use crate::cli::input::{AgentLocationArgs, RegistryArgs};
use crate::cli::output::{TerminalProgress, print, table_without_headings};
use crate::cli::site::print_installation;

#[derive(clap::Args)]
pub struct ImportBundleArgs {
    file: PathBuf,
    /// Push the bundle's images to this registry
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// Write the bundle's images to this archive, for `ctr images import` or k3s's images folder
    #[arg(long, value_name = "FILE")]
    image_archive: Option<PathBuf>,
    /// Go on without delivering the bundle's images, since the nodes get them another way
    #[arg(long, conflicts_with_all = ["registry", "image_archive", "images_only"])]
    images_delivered: bool,
    /// Verify the bundle and say what would change, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until every release is applied and healthy
    #[arg(long)]
    wait: bool,
    /// How long to wait for the agent, and then for the releases [default: 30s for a running agent,
    /// else 10m]
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Deliver the images and stop; needs no cluster
    #[arg(long, requires = "key", conflicts_with_all = ["wait", "install_agent"])]
    images_only: bool,
    /// First install the agent from the bundle, unless one is installed; -f and --set give it
    /// values
    #[arg(long, requires = "key")]
    install_agent: bool,
    /// A file with what `towline bundle key` prints, for --images-only and --install-agent;
    /// otherwise the key that the agent trusts is used
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    agent: AgentLocationArgs,
    #[command(flatten)]
    registries: RegistryArgs,
    #[command(flatten)]
    passphrase: PassphraseArgs,
    #[command(flatten, next_help_heading = "Values for --install-agent")]
    values: ValueArgs,
}

impl ImportBundleArgs {
    fn image_destinations(&self) -> anyhow::Result<ImageDestinations> {
        // The URL is parsed here, because clap's error would show a password in it.
        let registry = match self.registry.as_deref().map(str::parse::<TargetRegistry>) {
            Some(Ok(registry)) => Some(registry),
            Some(Err(error)) => return Err(usage_error(format!("--registry: {error}"))),
            None => None,
        };
        let destinations = ImageDestinations {
            registry,
            archive: self.image_archive.clone(),
            delivered_otherwise: self.images_delivered,
            insecure_registries: self.registries.insecure_registry.clone(),
        };
        if self.images_only && !destinations.has_any() {
            return Err(usage_error(
                "--images-only needs --registry or --image-archive",
            ));
        }
        Ok(destinations)
    }

    fn mode(&self) -> anyhow::Result<ImportMode> {
        let values = self.values.to_json()?;
        if self.install_agent {
            return Ok(ImportMode::InstallAgent { values });
        }
        if values != json!({}) {
            return Err(usage_error(
                "-f and --set need --install-agent; the values of releases come from the hub",
            ));
        }
        if self.images_only {
            Ok(ImportMode::ImagesOnly)
        } else {
            Ok(ImportMode::ToRunningAgent)
        }
    }
}

pub async fn run(args: &ImportBundleArgs) -> anyhow::Result<()> {
    let images = args.image_destinations()?;
    let mode = args.mode()?;
    let bundle = open_bundle(&args.file)
        .with_context(|| format!("cannot import {}", args.file.display()))?;
    let manifest = &bundle.signed.manifest;
    let options = ImportOptions {
        path: args.file.clone(),
        mode,
        key: read_bundle_key(args.key.as_deref())?,
        images,
        agent: args.agent.locator(),
        timeout: args.timeout,
    };

    let progress = TerminalProgress::default();
    let read_passphrase = || Ok(args.passphrase.read()?);
    let import = CheckedImport::check(&bundle, &options, read_passphrase, &progress).await?;
    if args.dry_run {
        print_preview(manifest, &import.preview())?;
        return Ok(import.require_image_destination()?);
    }

    // A closed standard output is no reason to leave a new agent without its assignment.
    let running = import.run(&progress, |installed| _ = print_installation(installed));
    let ImportOutcome::Accepted(agent) = running.await? else {
        return Ok(());
    };
    print(format!(
        "cluster/{} accepted assignment {}",
        manifest.cluster, manifest.stamp.counter
    ))?;

    if args.wait {
        let timeout = options.long_timeout();
        let held = agent.wait_for_releases(None, timeout, &progress).await?;
        print_healthy(&manifest.cluster, &held)?;
    }
    Ok(())
}

fn print_healthy(cluster: &ClusterName, held: &[ReleaseKey]) -> anyhow::Result<()> {
    if held.is_empty() {
        return print(format!("cluster/{cluster} is healthy"));
    }
    let held: Vec<_> = held.iter().map(ToString::to_string).collect();
    print(format!(
        "cluster/{cluster} is healthy, leaving aside what is held at the site: {}",
        held.join(", ")
    ))
}

fn print_preview(manifest: &BundleManifest, preview: &ImportPreview) -> anyhow::Result<()> {
    print(format!(
        "cluster/{} would go from assignment {} to {} (dry run)",
        manifest.cluster, preview.stored_counter, manifest.stamp.counter
    ))?;

    let mut rows = Vec::new();
    for (key, effect) in &preview.releases {
        rows.push(vec![format!("release/{key}"), describe_effect(effect)]);
    }
    for image in &preview.images {
        let state = if image.is_new {
            "is new"
        } else {
            "is at the site"
        };
        rows.push(vec![format!("image/{}", image.name), state.to_owned()]);
    }
    if !rows.is_empty() {
        print(table_without_headings(rows))?;
    }

    if let Some(bytes) = preview.push_bytes {
        let size = DecimalBytes(bytes);
        print(format!("the registry would be sent {size}"))?;
    }
    Ok(())
}

fn describe_effect(effect: &ImportEffect) -> String {
    match effect {
        ImportEffect::Held => "stays as it is, since it is held at the site".to_owned(),
        ImportEffect::AlreadyRemoved => "is gone already".to_owned(),
        ImportEffect::Uninstall => "is uninstalled".to_owned(),
        ImportEffect::Unchanged => "is unchanged".to_owned(),
        ImportEffect::Install(chart) => format!("is installed as {} {}", chart.name, chart.version),
        ImportEffect::Reconfigure(chart) => format!(
            "stays at {} {}, with changed values or options",
            chart.name, chart.version
        ),
        ImportEffect::ChangeChart {
            old_name,
            old_version,
            new,
        } => format!(
            "goes from {old_name} {old_version} to {} {}",
            new.name, new.version
        ),
    }
}
