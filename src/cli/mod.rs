//! The commands. Results go to stdout and everything else to stderr.

mod chart;
mod client;
mod clusters;
mod daemons;
mod describe;
mod files;
mod get;
mod kinds;
mod manifests;
mod output;
mod rows;
mod token;
mod wait;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use client::Hub;

/// Keeps Helm charts installed and healthy on fleets of Kubernetes clusters that nobody can dial into
#[derive(Parser)]
#[command(name = "towline", version, max_term_width = 120)]
struct Cli {
    /// The operator config that says how to reach the hub [default: ~/.config/towline/config.yaml]
    #[arg(long, global = true, env = "TOWLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the hub
    Hub(daemons::HubCommand),
    /// Run the agent of one cluster
    Agent(daemons::AgentArgs),
    /// Make, list and revoke join tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Store manifests at the hub, all or none
    Apply(manifests::ApplyArgs),
    /// Check manifests, with no hub
    Validate(files::FileArgs),
    /// Withdraw a profile, revoke a cluster or forget a Secret
    Delete(manifests::DeleteArgs),
    /// Set and remove a cluster's labels
    Label(clusters::LabelArgs),
    /// List clusters, profiles, releases, charts, secrets, tokens or events
    Get(get::Args),
    /// Show a cluster or a profile, with its releases and what is wrong with them
    Describe(describe::Args),
    /// Wait for a cluster to connect, or for a profile to be applied, healthy or deleted
    Wait(wait::Args),
    /// Work with the hub's catalog of charts
    #[command(subcommand)]
    Chart(chart::Command),
    /// Let a held cluster take this hub's assignments
    Resume(clusters::ResumeArgs),
}

/// A wrong call that the argument parser could not see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

fn usage<T>(message: impl Into<String>) -> anyhow::Result<T> {
    Err(Usage(message.into()).into())
}

fn duration(text: &str) -> Result<Duration, crate::model::Invalid> {
    crate::model::text::parse_duration(text)
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let parsed = duration(text).map_err(|error| error.0)?;
    if parsed.as_secs() == 0 { Err("it must be at least 1s".to_owned()) } else { Ok(parsed) }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    crate::net::install_crypto();
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if !matches!(cli.command, Command::Hub(_)) {
        builder.worker_threads(2);
    }
    let result = builder.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // Lets tasks drop what they hold, such as a child process, but does not wait out a blocked thread.
        runtime.shutdown_timeout(Duration::from_secs(1));
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            output::say(format!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

async fn run(Cli { config, command }: Cli) -> anyhow::Result<()> {
    let hub = Hub::new(config);
    match command {
        Command::Hub(command) => daemons::hub(command).await,
        Command::Agent(args) => daemons::agent(args).await,
        Command::Token(command) => token::run(&hub, command).await,
        Command::Apply(args) => manifests::apply(&hub, args).await,
        Command::Validate(args) => manifests::validate(&args),
        Command::Delete(args) => manifests::delete(&hub, args).await,
        Command::Label(args) => clusters::label(&hub, args).await,
        Command::Get(args) => get::run(&hub, args).await,
        Command::Describe(args) => describe::run(&hub, args).await,
        Command::Wait(args) => wait::run(&hub, args).await,
        Command::Chart(command) => chart::run(&hub, command).await,
        Command::Resume(args) => clusters::resume(&hub, args).await,
    }
}

#[test]
fn the_command_line_is_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
