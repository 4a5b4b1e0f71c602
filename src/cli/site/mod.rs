//! `site`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use towline_agent::mailbox::Request;
use towline_agent::release::{AgentScope, Note, Redactor, Session, Site, Source};
use towline_model::{ChartRef, Digest, Namespace, Release, ReleaseKey, ReleaseName, Values};
use towline_render::chart::{Chart, Renderer};

use super::output::{print, say};
use super::place::{AgentPlace, LocalAgent, PATIENCE};
use super::values::ValueArgs;

pub const DEFAULT_RELEASE: &str = "towline";
/// Stands in a ledger for as long as an install takes.
const INSTALLER: &str = "towline-site-install";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a release out of the agent's hands
    Hold(ReleaseArgs),
    /// Put back a release's previous version, and hold it there
    Rollback(ReleaseArgs),
    /// Hand a held release back to the agent
    Resume(ReleaseArgs),
    /// Install agent-chart as a Helm release, unless it is installed; needs no Helm
    Install(InstallArgs),
}

#[derive(clap::Args)]
pub struct ReleaseArgs {
    release: ReleaseName,
    /// The release's namespace, if two have its name
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// How long to wait for a rollback
    #[arg(long, default_value = "10m", value_parser = super::duration)]
    timeout: Duration,
    #[command(flatten)]
    place: AgentPlace,
}

#[derive(clap::Args)]
pub struct InstallArgs {
    /// agent-chart, as a folder or an archive
    chart: PathBuf,
    /// The name of the release
    #[arg(long, default_value = DEFAULT_RELEASE)]
    name: ReleaseName,
    #[command(flatten)]
    place: AgentPlace,
    #[command(flatten)]
    values: ValueArgs,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Hold(args) => steer(args, Request::Hold, "held").await,
        Command::Rollback(args) => steer(args, Request::Rollback, "rolled back, and held").await,
        Command::Resume(args) => steer(args, Request::Resume, "resumed").await,
        Command::Install(InstallArgs {
            chart,
            name,
            place,
            values,
        }) => {
            let archive = super::chart::load(&chart)
                .with_context(|| format!("cannot load {}", chart.display()))?;
            install(&place.find().await?, name, &archive, &values.to_json()?).await
        }
    }
}

async fn steer(
    args: ReleaseArgs,
    request: fn(ReleaseKey) -> Request,
    done: &str,
) -> anyhow::Result<()> {
    args.place
        .await_agent(PATIENCE)
        .await?
        .0
        .ask(&Request::Refresh, PATIENCE)
        .await?;
    let (agent, notice) = args.place.await_agent(PATIENCE).await?;
    let is_meant = |key: &&ReleaseKey| {
        key.name == args.release
            && args
                .namespace
                .as_ref()
                .is_none_or(|namespace| key.namespace == *namespace)
    };
    let key = match Vec::from_iter(notice.releases.iter().map(|(key, _)| key).filter(is_meant))[..]
    {
        [key] => key,
        [] => bail!(
            "the agent has no release {}{}; `towline status` lists them",
            args.namespace
                .map(|name| format!("{name}/"))
                .unwrap_or_default(),
            args.release
        ),
        _ => {
            return super::usage(format!(
                "several namespaces have a release {}; choose one with -n",
                args.release
            ));
        }
    };
    let request = request(key.clone());
    agent.ask(&request, PATIENCE).await?;
    if !matches!(request, Request::Resume(_)) {
        agent.await_releases(Some(key), args.timeout).await?;
    }
    print(format!("release/{key} {done}"))
}

pub async fn install(
    place: &LocalAgent,
    name: ReleaseName,
    archive: &[u8],
    values: &serde_json::Value,
) -> anyhow::Result<()> {
    let metadata = Chart::load(archive)?.metadata;
    let chart = ChartRef {
        name: metadata.name,
        version: metadata.version,
        digest: Digest::of(archive),
        size: archive.len() as u64,
    };
    let key = ReleaseKey {
        namespace: place.home.clone(),
        name,
    };
    let release = Release {
        independent: true,
        ..Release::new(
            key,
            INSTALLER.parse()?,
            chart,
            Values::new(values.to_string()),
        )
    };
    let api = place.api.clone();
    api.ensure_namespace(place.home.as_str()).await?;
    let seat = AgentScope {
        home: place.home.clone(),
        instance: INSTALLER.to_owned(),
        own_release: None,
        namespaces: Vec::new(),
    };
    let site = Site::new(api, seat);
    let renderer = Renderer::new(None, None);
    let progress = |(Note::Step(note) | Note::Stalled(note)): Note| say(note);
    let session = Session::new(
        &site,
        &release.key,
        &release.options,
        Redactor::for_release(&release),
        &progress,
    );
    let is_new = session
        .bootstrap(
            &release,
            Source {
                archive,
                renderer: &renderer,
            },
        )
        .await?;
    print(format!(
        "release/{} {}",
        release.key,
        if is_new {
            "installed"
        } else {
            "is installed already, and was left alone"
        }
    ))
}
