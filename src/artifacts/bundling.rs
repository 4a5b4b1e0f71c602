//! `bundle create`. All digests are known and signed before the first byte is written, so nothing is held in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use indicatif::DecimalBytes;
use towline_artifacts::images::{self, Findings, Pulls, Registries, Resolved};
use towline_link::bundle::{
    self, ASSIGNMENT_PATH, AgentInstaller, BundleContents, BundlePart, BundleWriter, GAPS_PATH,
    ImageGaps, LOCKED_KEY_PATH, SignedManifest,
};
use towline_link::trust::DecryptionKey;
use towline_link::wire;
use towline_link::wire::v1::{ListWorkloadsRequest, SignBundleRequest, Workload};
use towline_model::text::counted;
use towline_model::{ClusterName, Digest, SiteArtifacts};

use super::{Output, PassphraseArgs, RegistryArgs, progress_bar};
use crate::cli::client::{Client, HubAddress, answer};
use crate::cli::images::{RenderingArgs, needed, pull_chart, workloads};
use crate::cli::output::say;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "NAME")]
    cluster: ClusterName,
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Add every image that its charts name, also in arguments, variables and configuration
    #[arg(long)]
    images: bool,
    /// Leave nothing out, whatever the site's last receipt shows it to have
    #[arg(long)]
    full: bool,
    /// Add this image too; repeatable
    #[arg(long, value_name = "NAME", value_parser = images::normalised, requires = "images")]
    image: Vec<String>,
    /// Do not add this image; repeatable
    #[arg(long, value_name = "NAME", value_parser = images::normalised, requires = "images")]
    exclude_image: Vec<String>,
    /// Pull images whose names start with FROM from TO; repeatable
    #[arg(long, value_name = "FROM=TO", value_parser = mirror)]
    image_mirror: Vec<(String, String)>,
    /// Add agent-chart, as a folder or an archive, so that the bundle can install the agent
    #[arg(long, value_name = "CHART", requires = "agent_image")]
    agent_chart: Option<PathBuf>,
    /// The image for that
    #[arg(long, value_name = "NAME", value_parser = images::normalised, requires = "agent_chart")]
    agent_image: Option<String>,
    #[command(flatten)]
    rendering: RenderingArgs,
    #[command(flatten)]
    registries: RegistryArgs,
    #[command(flatten)]
    passphrase: PassphraseArgs,
}

fn mirror(text: &str) -> Result<(String, String), &'static str> {
    let (from, to) = text
        .split_once('=')
        .ok_or("write FROM=TO, such as docker.io=mirror.example.com/hub")?;
    Ok([from, to]
        .map(|start| start.trim_end_matches('/').to_owned())
        .into())
}

async fn resolve_images(
    client: &mut Client,
    workload: &Workload,
    args: &Args,
) -> anyhow::Result<(Resolved, ImageGaps)> {
    let mut findings = if args.images {
        needed(client, workload, &args.rendering).await?
    } else {
        Findings::default()
    };
    for name in args.image.iter().chain(&args.agent_image) {
        findings.declare(name.clone());
    }
    let mut excluded = Vec::new();
    for name in &args.exclude_image {
        // An operator may have left a guess out because it is a secret, and no image.
        if findings
            .images
            .remove(name)
            .is_some_and(|found| found.is_plain)
        {
            excluded.push(name.clone());
        }
    }
    let pulls = Pulls::new(
        Registries::new(args.registries.insecure_registry.clone()),
        args.image_mirror.clone(),
    );
    let gathered = images::gather(pulls, &findings).await?;
    for sentence in gathered.dismissed.iter().chain(&gathered.doubts) {
        say(format!("warning: {sentence}"));
    }
    Ok((
        gathered.resolved,
        ImageGaps {
            excluded,
            doubts: gathered.doubts,
        },
    ))
}

pub async fn run(hub: &HubAddress, args: Args) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    let mut at_hand = BTreeMap::new();
    let (output, file) = Output::create(&args.output)?;
    let mut one_time_key = String::new();
    if let Some(passphrase) = args.passphrase.read_new()? {
        let key = DecryptionKey::generate();
        at_hand.insert(LOCKED_KEY_PATH.to_owned(), key.lock(&passphrase)?);
        one_time_key = key.recipient();
    }
    let mut agent = None;
    if let Some((chart, image)) = args.agent_chart.as_ref().zip(args.agent_image.clone()) {
        let archive = crate::cli::chart::load(chart)
            .with_context(|| format!("cannot load {}", chart.display()))?;
        let kit = agent.insert(AgentInstaller {
            chart: Digest::of(&archive),
            image,
        });
        at_hand.insert(bundle::chart_path(kit.chart), archive.into());
    }

    let request = ListWorkloadsRequest {
        cluster: args.cluster.to_string(),
        profile: String::new(),
    };
    let workload = workloads(&mut client, request, &args.rendering)
        .await?
        .pop()
        .context("the hub sent no assignment")?;
    let assignment = wire::decode_assignment(&workload.assignment)?;
    let holdings = if args.full {
        SiteArtifacts::default()
    } else {
        serde_json::from_str(&workload.holdings_json)?
    };
    let (resolved, gaps) = resolve_images(&mut client, &workload, &args).await?;
    if gaps != ImageGaps::default() {
        at_hand.insert(GAPS_PATH.to_owned(), serde_json::to_vec(&gaps)?);
    }
    let blobs = resolved.parts(&holdings);
    if !resolved.images.is_empty() {
        let paths = BTreeSet::from_iter(blobs.iter().map(|part| part.path.as_str()));
        let whole = Vec::from_iter(
            resolved
                .images
                .iter()
                .filter(|image| images::is_whole(image, |path| paths.contains(path))),
        );
        at_hand.extend(
            images::layout_files(&whole)?.map(|(path, content)| (path.to_owned(), content)),
        );
    }
    let mut charts = BTreeMap::from_iter(
        assignment
            .releases
            .iter()
            .map(|release| (bundle::chart_path(release.chart.digest), &release.chart)),
    );
    charts.retain(|path, chart| {
        !holdings.charts.contains(&chart.digest) && !at_hand.contains_key(path)
    });

    let small = at_hand
        .iter()
        .map(|(path, content)| BundlePart::of(path, content));
    let parts = small
        .chain(charts.iter().map(|(path, chart)| BundlePart {
            path: path.clone(),
            size: chart.size,
            digest: chart.digest,
        }))
        .chain(blobs);
    let cargo = BundleContents {
        parts: parts.collect(),
        images: resolved.images.clone(),
        agent,
    };
    let request = SignBundleRequest {
        cluster: args.cluster.to_string(),
        stamp: Some((&assignment.stamp).into()),
        cargo_json: serde_json::to_string(&cargo)?,
        one_time_key,
    };
    let signed = answer(client.0.sign_bundle(request)).await?;
    let manifest = SignedManifest::open(&signed.manifest, &signed.signature)?.manifest;
    ensure!(
        manifest.cargo == cargo,
        "the hub is too old for what this bundle holds; upgrade it"
    );

    let bar = progress_bar(
        "writing",
        manifest
            .parts()
            .map(|part| part.size)
            .fold(0, u64::saturating_add),
    );
    let write = async {
        let mut writer = BundleWriter::start_bundle(file, &signed.manifest, &signed.signature)?;
        writer.add(ASSIGNMENT_PATH, &signed.assignment)?;
        for part in &cargo.parts {
            match (at_hand.get(&part.path), charts.get(&part.path)) {
                (Some(content), _) => writer
                    .add(&part.path, content)
                    .map(|()| bar.inc(part.size))?,
                (_, Some(chart)) => writer
                    .add(&part.path, &pull_chart(&mut client, chart).await?)
                    .map(|()| bar.inc(part.size))?,
                _ => {
                    resolved
                        .copy(part, &mut writer, |bytes| bar.inc(bytes))
                        .await?
                }
            }
        }
        anyhow::Ok(writer.finish()?)
    };
    output.finish(
        write
            .await
            .with_context(|| format!("cannot make {}", args.output.display()))?,
    )?;
    bar.finish_and_clear();
    if !manifest.encrypted {
        say(
            "warning: its values are not encrypted, since the hub has no receipt from the site yet; see --passphrase-file",
        );
    }
    say(format!(
        "wrote assignment {} of {} to {}: {}, {}, {} of content",
        manifest.stamp.counter,
        manifest.cluster,
        args.output.display(),
        counted(assignment.releases.len(), "release"),
        counted(cargo.images.len(), "image"),
        DecimalBytes(bar.length().unwrap_or(0))
    ));
    if !gaps.doubts.is_empty() {
        say(
            "warning: it may be incomplete, as said above; --image or the annotation towline.dev/images adds an image",
        );
    }
    Ok(())
}
