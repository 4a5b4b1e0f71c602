//! `bundle import`. Every check comes before the first change, and every change can be repeated.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::DecimalBytes;
use serde_json::json;
use towline_agent::blobs::Blobs;
use towline_agent::delivered_images;
use towline_agent::mailbox::{self, Answer, Offer, Request};
use towline_agent::notice::{self, Notice};
use towline_artifacts::images::{self, Destination, Push, Registries};
use towline_link::bundle::{
    ASSIGNMENT_PATH, Bundle, Error, LOCKED_KEY_PATH, ReleaseListing, chart_path,
};
use towline_link::trust::{BundleKey, DecryptionKey};
use towline_model::text::counted;
use towline_model::{Image, ReleaseState};
use towline_render::chart::Chart;

use super::delivery::{DeliveryNote, require_delivered};
use super::{Output, PassphraseArgs, RegistryArgs, progress_bar};
use crate::cli::output::{print, say, table};
use crate::cli::place::{AgentPlace, LocalAgent, PATIENCE};
use crate::cli::site;
use crate::cli::values::ValueArgs;

/// The agent drops blobs that nothing refers to, and may do so just before it is told of them.
const TRIES: u32 = 3;

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// Push its images to this registry
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// Write its images to this archive, for `ctr images import` or k3s's images folder
    #[arg(long, value_name = "FILE")]
    image_archive: Option<PathBuf>,
    /// Go on without delivering its images, since the nodes get them another way
    #[arg(long, conflicts_with_all = ["registry", "image_archive", "images_only"])]
    images_delivered: bool,
    /// Verify it and say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until every release is applied and healthy
    #[arg(long)]
    wait: bool,
    /// How long to wait for the agent, and then for the releases [default: 30s for a running agent, else 10m]
    #[arg(long, value_parser = crate::cli::duration)]
    timeout: Option<Duration>,
    /// Deliver the images and stop; needs no cluster
    #[arg(long, requires = "key", conflicts_with_all = ["wait", "install_agent"])]
    images_only: bool,
    /// First install the agent that it holds, unless one is installed; -f and --set give it values
    #[arg(long, requires = "key")]
    install_agent: bool,
    /// The hub's `bundle key`, for those two; otherwise the agent's own counts
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    place: AgentPlace,
    #[command(flatten)]
    registries: RegistryArgs,
    #[command(flatten)]
    passphrase: PassphraseArgs,
    #[command(flatten, next_help_heading = "Values for --install-agent")]
    values: ValueArgs,
}

/// What is known of the site before anything changes.
#[derive(Default)]
struct Ground {
    agent: Option<LocalAgent>,
    /// `None` on a bare cluster.
    notice: Option<Notice>,
    images: Vec<Image>,
}

impl Args {
    fn long_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(600))
    }

    async fn survey(&self) -> anyhow::Result<Ground> {
        let (agent, notice) = match self {
            Self {
                images_only: true, ..
            } => return Ok(Ground::default()),
            Self {
                install_agent: true,
                ..
            } => {
                let agent = self.place.find().await?;
                let notice = notice::read_last(&agent.store).await?;
                (agent, notice)
            }
            _ => self
                .place
                .await_agent(self.timeout.unwrap_or(PATIENCE))
                .await
                .map(|(agent, notice)| (agent, Some(notice)))?,
        };
        Ok(Ground {
            images: delivered_images(&agent.store).await?.0,
            agent: Some(agent),
            notice,
        })
    }

    /// Gives what the passphrase unlocks, if the site's own key will not do.
    async fn check(
        &self,
        bundle: &Bundle,
        ground: &Ground,
        given: Option<BundleKey>,
    ) -> anyhow::Result<Option<DecryptionKey>> {
        let signed = &bundle.signed;
        let manifest = &bundle.signed.manifest;
        given.map(|key| signed.check_signer(key)).transpose()?;
        let Some(agent) = &ground.agent else {
            return Ok(None);
        };
        if let Some(notice) = &ground.notice {
            let trusted = notice
                .bundle_key
                .or(given)
                .context("the agent has no bundle key: give it --bundle-key, or let it connect to its hub once")?;
            signed.check_site(trusted, &notice.cluster, &notice.assignment)?;
        }
        if self.install_agent && manifest.cargo.agent.is_none() {
            bail!("it holds no agent; make it with --agent-chart and --agent-image");
        }
        let blobs = Blobs::new(agent.store.clone());
        for chart in manifest
            .charts()
            .filter(|chart| bundle.place(&chart_path(chart.digest)).is_none())
        {
            if !blobs.is_complete(chart.into()).await? {
                bail!(Error::Lacking(format!(
                    "the chart {} {}",
                    chart.name, chart.version
                )));
            }
        }
        if !manifest.encrypted
            || ground
                .notice
                .as_ref()
                .is_some_and(|notice| manifest.recipient.as_ref() == Some(&notice.recipient))
        {
            return Ok(None);
        }
        let locked = bundle.read(LOCKED_KEY_PATH)?;
        let locked = locked.context("it is encrypted for another key than this site's; if the site is new, run `towline cluster reset` at the hub")?;
        let passphrase = self
            .passphrase
            .read()?
            .context("it needs its passphrase; pass --passphrase-file")?;
        DecryptionKey::unlock(&locked, &passphrase)
            .context("the passphrase is wrong")
            .map(Some)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Parsed here, because the argument parser would echo a URL that holds a password.
    let destination = args
        .registry
        .as_deref()
        .map(str::parse::<Destination>)
        .transpose();
    let destination =
        destination.map_err(|error| crate::cli::Usage(format!("--registry: {error}")))?;
    if args.images_only && destination.is_none() && args.image_archive.is_none() {
        return crate::cli::usage("--images-only needs --registry or --image-archive");
    }
    let values = args.values.to_json()?;
    if !args.install_agent && values != json!({}) {
        return crate::cli::usage(
            "-f and --set need --install-agent; the values of releases come from the hub",
        );
    }
    let failed = || format!("cannot import {}", args.file.display());
    let bundle = super::open(&args.file).with_context(failed)?;
    let given = args.key.as_deref().map(super::read_key).transpose()?;
    let ground = args.survey().await.with_context(failed)?;
    let manifest = &bundle.signed.manifest;
    let key = args
        .check(&bundle, &ground, given)
        .await
        .with_context(failed)?;
    let (whole, partial): (Vec<_>, Vec<_>) = manifest
        .cargo
        .images
        .iter()
        .partition(|image| images::is_whole(image, |path| bundle.place(path).is_some()));
    let delivers = destination.is_some() || args.image_archive.is_some();
    let note = DeliveryNote::read(&args.file, &bundle).filter(|_| !delivers);
    let was_pushed = note.as_ref().is_some_and(|note| note.in_registry);
    // Without a cluster there is no list to go by, and a registry answers for itself.
    let is_vouched_for = args.images_delivered
        || was_pushed
        || (destination.is_some() && args.image_archive.is_none());
    let goes_by_list = ground.agent.is_some() && !is_vouched_for;
    if let Some(image) = partial
        .iter()
        .find(|image| goes_by_list && !ground.images.contains(image))
    {
        return Err(Error::Lacking(format!(
            "all or part of the image {}",
            image.name
        )))
        .with_context(failed);
    }
    let mut registries = Registries::new(args.registries.insecure_registry.clone());
    let push = match &destination {
        Some(destination) => Push::plan(&bundle, &ground.images, destination, &mut registries)
            .await
            .with_context(failed)?,
        None => None,
    };
    super::verify(&bundle).with_context(failed)?;
    for doubt in bundle.gaps().with_context(failed)?.doubts {
        say(format!("warning: the bundle may be incomplete: {doubt}"));
    }
    if args.dry_run {
        preview(
            &bundle,
            ground.notice.as_ref(),
            push.as_ref(),
            &ground.images,
        )?;
    }
    if !delivers && !args.images_delivered && note.is_none() {
        require_delivered(&manifest.cargo.images, &ground.images).with_context(failed)?;
    }
    if args.dry_run {
        return Ok(());
    }

    if let Some(path) = &args.image_archive {
        write_archive(&bundle, &whole, path)?;
    }
    if let Some(push) = push {
        let bar = progress_bar("pushing", push.bytes());
        push.run(|bytes| bar.inc(bytes)).await?;
        bar.finish_and_clear();
        say(format!(
            "the registry has the bundle's {}",
            counted(manifest.cargo.images.len(), "image")
        ));
    }
    let Some(agent) = &ground.agent else {
        if let Err(error) = DeliveryNote::write(&args.file, &bundle, destination.is_some()) {
            let path = DeliveryNote::path(&args.file);
            say(format!(
                "cannot write {}: {error}; pass --images-delivered to the next import",
                path.display()
            ));
        }
        return Ok(());
    };
    if let (true, Some(kit), Some(key)) = (args.install_agent, &manifest.cargo.agent, given) {
        let chart = bundle
            .read(&chart_path(kit.chart))?
            .context("the bundle lacks the agent's chart")?;
        let image =
            images::as_chart_values(&kit.image, &Chart::load(&chart)?.metadata.app_version)?;
        let basics = json!({"clusterName": manifest.cluster, "bundleKey": key, "image": image});
        site::install(
            agent,
            site::DEFAULT_RELEASE.parse()?,
            &chart,
            &towline_render::yaml::layered(&[&basics, &values]).into(),
        )
        .await?;
        args.place.await_agent(args.long_timeout()).await?;
    }
    // An archive from `--images-only` is not recorded: the site may change to a registry, which then needs it all.
    let has_news = manifest
        .cargo
        .images
        .iter()
        .any(|image| !ground.images.contains(image));
    let is_recorded = (delivers && !manifest.cargo.images.is_empty())
        || (has_news && (was_pushed || args.images_delivered));
    let images_in_registry = is_recorded.then_some(destination.is_some() || was_pushed);
    hand_over(agent, &bundle, key, images_in_registry, args.long_timeout())
        .await
        .with_context(failed)?;
    print(format!(
        "cluster/{} accepted assignment {}",
        manifest.cluster, manifest.stamp.counter
    ))?;
    if args.wait {
        let held = agent
            .await_releases(None, args.long_timeout())
            .await?
            .join(", ");
        let exception = if held.is_empty() {
            ""
        } else {
            ", leaving aside what is held at the site: "
        };
        print(format!(
            "cluster/{} is healthy{exception}{held}",
            manifest.cluster
        ))?;
    }
    Ok(())
}

fn write_archive(bundle: &Bundle, images: &[&Image], path: &std::path::Path) -> anyhow::Result<()> {
    if images.is_empty() {
        say(format!(
            "the bundle brings no new image, so {} was not written",
            path.display()
        ));
        return Ok(());
    }
    let same = |found: std::io::Result<std::fs::Metadata>| {
        found.ok().map(|found| {
            (
                std::os::unix::fs::MetadataExt::dev(&found),
                std::os::unix::fs::MetadataExt::ino(&found),
            )
        })
    };
    anyhow::ensure!(
        same(path.metadata()) != same(bundle.file.metadata()),
        "--image-archive names the bundle itself"
    );
    let (output, file) = Output::create(path)?;
    let bar = progress_bar("writing", bundle.length);
    let written = images::write_archive(bundle, images, file, |bytes| bar.inc(bytes));
    output.finish(written.with_context(|| format!("cannot write {}", path.display()))?)?;
    bar.finish_and_clear();
    say(format!(
        "wrote {} to {}; each node needs it",
        counted(images.len(), "image"),
        path.display()
    ));
    Ok(())
}

async fn hand_over(
    agent: &LocalAgent,
    bundle: &Bundle,
    key: Option<DecryptionKey>,
    images_in_registry: Option<bool>,
    timeout: Duration,
) -> anyhow::Result<()> {
    let blobs = Blobs::new(agent.store.clone());
    let signature = String::from_utf8(bundle.signature_bytes.clone())?;
    let paths = BTreeSet::from_iter(
        bundle
            .signed
            .manifest
            .charts()
            .map(|chart| chart_path(chart.digest))
            .chain([ASSIGNMENT_PATH.to_owned()]),
    );
    let mut lacking = String::new();
    for _ in 0..TRIES {
        for path in &paths {
            if let Some(content) = bundle.read(path)? {
                blobs.write(&content).await?;
            }
        }
        let offer = Offer {
            manifest: blobs.write(&bundle.manifest_bytes).await?,
            signature: signature.clone(),
            key: key.clone(),
            images_in_registry,
        };
        match mailbox::ask(&agent.store, &Request::Import(offer), timeout).await? {
            Answer::Done(_) => return Ok(()),
            Answer::Refused(reason) => bail!("the agent refused it: {reason}"),
            Answer::Lacking(what) => lacking = what,
        }
    }
    bail!(Error::Lacking(lacking))
}

fn preview(
    bundle: &Bundle,
    notice: Option<&Notice>,
    push: Option<&Push>,
    delivered: &[Image],
) -> anyhow::Result<()> {
    let manifest = &bundle.signed.manifest;
    let row = |listing: &ReleaseListing| {
        let status = notice
            .and_then(|notice| notice.releases.iter().find(|(key, _)| *key == listing.key))
            .map(|(_, status)| status);
        let installed = status.and_then(|status| status.installed.as_ref());
        let change = match (&listing.chart, installed) {
            _ if status.is_some_and(|status| status.held) => {
                "stays as it is, since it is held at the site".to_owned()
            }
            (None, _) if status.is_none_or(|status| status.state == ReleaseState::Removed) => {
                "is gone already".to_owned()
            }
            (None, _) => "is uninstalled".to_owned(),
            _ if status.is_some_and(|status| status.generation == listing.generation) => {
                "is unchanged".to_owned()
            }
            (Some(chart), None) => format!("is installed as {} {}", chart.name, chart.version),
            (Some(chart), Some(old))
                if (&old.chart, &old.version) == (&chart.name, &chart.version) =>
            {
                format!(
                    "stays at {} {}, with changed values or options",
                    chart.name, chart.version
                )
            }
            (Some(chart), Some(old)) => {
                format!(
                    "goes from {} {} to {} {}",
                    old.chart, old.version, chart.name, chart.version
                )
            }
        };
        vec![format!("release/{}", listing.key), change]
    };
    let image = |image: &Image| {
        vec![
            format!("image/{}", image.name),
            if delivered.contains(image) {
                "is at the site"
            } else {
                "is new"
            }
            .to_owned(),
        ]
    };
    let stored = notice.map_or(0, |notice| notice.assignment.counter);
    print(format!(
        "cluster/{} would go from assignment {stored} to {} (dry run)",
        manifest.cluster, manifest.stamp.counter
    ))?;
    let rows = Vec::from_iter(
        manifest
            .releases
            .iter()
            .map(row)
            .chain(manifest.cargo.images.iter().map(image)),
    );
    if !rows.is_empty() {
        print(table(rows))?;
    }
    push.map_or(Ok(()), |push| {
        print(format!(
            "the registry would be sent {}",
            DecimalBytes(push.bytes())
        ))
    })
}
