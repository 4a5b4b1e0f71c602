//! The commands that are run at a site, with a kubeconfig and no hub. This file has `towline site`,
//! which holds and rolls back releases, and installs the agent.

pub mod status;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use towline_agent::local::{
    AgentInstallation, DEFAULT_AGENT_RELEASE, HoldAction, LocalError, ReleaseQuery, change_hold,
};
use towline_model::{Namespace, ReleaseName};

use super::exit::usage_error;
use super::input::AgentLocationArgs;
use super::input::duration::parse_duration;
use super::input::files::read_chart_archive;
use super::input::values::ValueArgs;
use super::output::{TerminalProgress, print};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum SiteCommand {
    /// Make the agent leave a release alone, until `towline site resume`
    Hold(SiteReleaseArgs),
    /// Put back a release's previous version, and hold it there
    Rollback(SiteReleaseArgs),
    /// Hand a held release back to the agent
    Resume(SiteReleaseArgs),
    /// Install agent-chart as a Helm release, unless it is installed; needs no Helm
    Install(SiteInstallArgs),
}

#[derive(clap::Args)]
pub struct SiteReleaseArgs {
    release: ReleaseName,
    /// The release's namespace, if several releases have this name
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// How long to wait for a rollback
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    agent: AgentLocationArgs,
}

#[derive(clap::Args)]
pub struct SiteInstallArgs {
    /// agent-chart, as a folder or an archive
    chart: PathBuf,
    /// The name of the release
    #[arg(long, default_value = DEFAULT_AGENT_RELEASE)]
    name: ReleaseName,
    #[command(flatten)]
    agent: AgentLocationArgs,
    #[command(flatten)]
    values: ValueArgs,
}

pub async fn run(command: SiteCommand) -> anyhow::Result<()> {
    match command {
        SiteCommand::Hold(args) => act_on_release(args, HoldAction::Hold).await,
        SiteCommand::Rollback(args) => act_on_release(args, HoldAction::Rollback).await,
        SiteCommand::Resume(args) => act_on_release(args, HoldAction::Resume).await,
        SiteCommand::Install(args) => install(args).await,
    }
}

async fn act_on_release(args: SiteReleaseArgs, action: HoldAction) -> anyhow::Result<()> {
    let locator = args.agent.locator();
    let query = ReleaseQuery {
        name: args.release,
        namespace: args.namespace,
    };
    let progress = TerminalProgress::default();
    let key = match change_hold(&locator, &query, action, args.timeout, &progress).await {
        Err(error @ LocalError::AmbiguousRelease(_)) => return Err(usage_error(error)),
        result => result?,
    };

    let outcome = match action {
        HoldAction::Hold => "held",
        HoldAction::Rollback => "rolled back, and held",
        HoldAction::Resume => "resumed",
    };
    print(format!("release/{key} {outcome}"))
}

async fn install(args: SiteInstallArgs) -> anyhow::Result<()> {
    let archive = read_chart_archive(&args.chart)
        .with_context(|| format!("cannot load {}", args.chart.display()))?;
    let agent = args.agent.locator().locate().await?;
    let values = args.values.to_json()?;

    let progress = TerminalProgress::default();
    let installing = agent.install(args.name, &archive, &values, &progress);
    print_installation(&installing.await?)
}

/// Prints whether the agent's release was installed, or was there already.
pub fn print_installation(installation: &AgentInstallation) -> anyhow::Result<()> {
    let outcome = if installation.is_new {
        "installed"
    } else {
        "is installed already, and was left alone"
    };
    print(format!("release/{} {outcome}", installation.release))
}
