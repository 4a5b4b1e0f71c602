//! The commands. Results go to stdout and everything else to stderr.

mod authority;
mod backup;
mod bridge;
mod bundle;
mod chart;
mod clusters;
mod confirm;
mod connect;
mod daemons;
mod describe;
mod diff;
mod examples;
mod files;
mod get;
mod health;
mod images;
mod kinds;
mod logs;
mod manifests;
mod operator;
mod output;
mod passphrase;
mod place;
mod probe;
mod rollout;
mod rows;
mod site;
mod status;
mod template;
mod token;
mod ui;
mod values;
mod wait;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use towline_link::client::{self, HubAddress};
use towline_link::net::WebCa;

/// Keeps Helm charts installed and healthy on fleets of Kubernetes clusters that nobody can dial into
#[derive(Parser)]
#[command(name = "towline", version, max_term_width = 120)]
struct Cli {
    /// The operator config that says how to reach the hub [default: ~/.config/towline/config.yaml]
    #[arg(long, global = true, env = "TOWLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// CA certificates in PEM to trust beside the system's, for a wss:// hub or an https:// proxy
    #[arg(long, global = true, env = "TOWLINE_WEB_CA", value_name = "FILE")]
    web_ca: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Networked(Networked),
    /// Print what a chart renders to, as `helm template` does; needs no hub and no cluster
    Template(template::Args),
    /// Judge the health of one object, as an agent would; needs no hub and no cluster
    Health(health::Args),
    /// Ask the agent in this pod whether it is ready or alive, for Kubernetes' probes
    #[command(hide = true)]
    Probe(probe::Args),
    /// Print completions for a shell to source
    Completion { shell: clap_complete::Shell },
    /// Print the version
    Version,
    /// The agent's child process, and no part of the command line
    #[command(hide = true)]
    RenderForAgent,
    /// The process that runs a health script, and no part of the command line
    #[command(hide = true)]
    RunHealthScript,
}

#[derive(Subcommand)]
enum Networked {
    /// Run the hub
    Hub(daemons::HubCommand),
    /// Run the agent of one cluster
    Agent(daemons::AgentArgs),
    /// Keep the hub in step with a management cluster
    Bridge(bridge::Args),
    /// Make, list and revoke join tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Make, list and revoke named operator configs
    #[command(subcommand)]
    Operator(operator::Command),
    /// Store manifests at the hub, all or none
    Apply(manifests::ApplyArgs),
    /// Check manifests, with no hub
    Validate(files::FileArgs),
    /// Show which clusters and objects an apply would change; exits with 1 if any, and with 2 on an error
    Diff(diff::Args),
    /// Withdraw a profile, revoke a cluster or forget another object
    Delete(manifests::DeleteArgs),
    /// Set and remove a cluster's labels
    Label(clusters::LabelArgs),
    /// List clusters, profiles, releases, charts, events, tokens or any kind that was applied
    Get(get::Args),
    /// Show a cluster or a profile, with its releases and what is wrong with them
    Describe(describe::Args),
    /// Serve the fleet's web page on this machine, and print its URL
    Ui(ui::Args),
    /// Run kubectl or helm on a cluster, through its agent, if its site allows that
    Connect(connect::Args),
    /// Wait for a cluster to connect, or for a profile to be applied, healthy or deleted
    Wait(wait::Args),
    /// Work with the hub's catalog of charts
    #[command(subcommand)]
    Chart(chart::Command),
    /// Follow and steer the spread of a profile's changes
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Keep a cluster at its present assignment
    Pause(clusters::Choice),
    /// Let a paused or held cluster take this hub's assignments
    Resume(clusters::Choice),
    /// At a site: show the link, the stored assignment and each release's health
    Status(status::Args),
    /// Admit a site that waits, register an offline one, or let another take a site's name
    #[command(subcommand)]
    Cluster(clusters::Command),
    /// Serve a site that never connects, by signed files
    #[command(subcommand)]
    Bundle(bundle::Command),
    /// List the images that a cluster or a profile needs, to feed a mirror
    Images(images::Args),
    /// Save a running hub, with its keys
    Backup(backup::BackupArgs),
    /// Make a hub's data directory, and fill its database, from a backup
    Restore(backup::RestoreArgs),
    /// Rotate the hub's certificate authority
    #[command(subcommand)]
    Ca(authority::Command),
    /// At a site: hold or roll back a release, or install the agent
    #[command(subcommand)]
    Site(site::Command),
}

/// A failure that needs no further word.
#[derive(Debug, thiserror::Error)]
#[error("it failed")]
struct AlreadySaid;

/// How a command that we ran has ended.
#[derive(Debug, thiserror::Error)]
#[error("it exited with {0}")]
struct Exit(u8);

/// A wrong call that the argument parser could not see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

fn usage<T>(message: impl Into<String>) -> anyhow::Result<T> {
    Err(Usage(message.into()).into())
}

fn duration(text: &str) -> Result<Duration, towline_model::Invalid> {
    towline_model::text::parse_duration(text)
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let parsed = duration(text).map_err(|error| error.0)?;
    if parsed.as_secs() == 0 {
        Err("it must be at least 1s".to_owned())
    } else {
        Ok(parsed)
    }
}

pub fn main() -> ExitCode {
    let Cli {
        config,
        web_ca,
        command,
    } = parse();
    let result = match command {
        // These start no runtime: a small chart renders in less time than that takes.
        Command::Template(args) => template::run(args),
        Command::RenderForAgent => towline_render::chart::serve_parent().map_err(Into::into),
        Command::RunHealthScript => towline_model::health::serve_parent().map_err(Into::into),
        Command::Health(args) => health::run(&args),
        Command::Probe(args) => probe::run(&args),
        Command::Completion { shell } => print_completion(shell),
        Command::Version => output::print(concat!("towline ", env!("CARGO_PKG_VERSION"))),
        Command::Networked(command) => run_networked(config, web_ca, command),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) if error.is::<AlreadySaid>() => ExitCode::FAILURE,
        Err(ref error) if let Some(Exit(code)) = error.downcast_ref() => ExitCode::from(*code),
        Err(error) => {
            output::say(format!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

/// Pod specs and compose files leave variables empty, and mean by that that they are not set.
fn parse() -> Cli {
    for (name, _) in std::env::vars_os()
        .filter(|(name, value)| value.is_empty() && name.to_string_lossy().starts_with("TOWLINE_"))
    {
        // SAFETY: no other thread has started yet.
        unsafe { std::env::remove_var(name) };
    }
    Cli::from_arg_matches(&examples::add_to(Cli::command()).get_matches())
        .unwrap_or_else(|error| error.exit())
}

fn print_completion(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "towline", &mut script);
    output::print_parts(&[String::from_utf8_lossy(&script)])
}

fn run_networked(
    config: Option<PathBuf>,
    web_ca: Option<PathBuf>,
    command: Networked,
) -> anyhow::Result<()> {
    towline_link::net::install_crypto();
    if matches!(command, Networked::Agent(_)) {
        // Before any thread starts.
        towline_render::heap::keep_small();
    }
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if !matches!(command, Networked::Hub(_)) {
        builder.worker_threads(2);
    }
    let runtime = builder.enable_all().build()?;
    let hub = HubAddress {
        config,
        web_ca: WebCa::read(web_ca.as_deref())?,
        urls: Vec::new(),
    };
    let result = runtime.block_on(run(hub, command));
    // Lets tasks drop what they hold, such as a child process, but does not wait out a blocked thread.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

async fn run(hub: HubAddress, command: Networked) -> anyhow::Result<()> {
    match command {
        Networked::Hub(command) => daemons::hub(command).await,
        Networked::Agent(args) => daemons::agent(args, &hub.web_ca).await,
        Networked::Bridge(args) => bridge::run(hub, args).await,
        Networked::Ui(args) => ui::run(&hub, args).await,
        Networked::Token(command) => token::run(&hub, command).await,
        Networked::Operator(command) => operator::run(&hub, command).await,
        Networked::Apply(args) => manifests::apply(&hub, args).await,
        Networked::Validate(args) => manifests::validate(&args),
        Networked::Delete(args) => manifests::delete(&hub, args).await,
        Networked::Label(args) => clusters::label(&hub, args).await,
        Networked::Get(args) => get::run(&hub, args).await,
        Networked::Describe(args) => describe::run(&hub, args).await,
        Networked::Connect(args) => connect::run(&hub, args).await,
        Networked::Wait(args) => wait::run(&hub, args).await,
        Networked::Chart(command) => chart::run(&hub, command).await,
        Networked::Diff(args) => diff::run(&hub, args).await,
        Networked::Rollout(command) => rollout::run(&hub, command).await,
        Networked::Pause(args) => clusters::pause(&hub, args).await,
        Networked::Resume(args) => clusters::resume(&hub, args).await,
        Networked::Cluster(command) => clusters::run(&hub, command).await,
        Networked::Bundle(command) => bundle::run(&hub, command).await,
        Networked::Images(args) => images::run(&hub, args).await,
        Networked::Status(args) => status::run(args).await,
        Networked::Backup(args) => backup::backup(&hub, args).await,
        Networked::Restore(args) => backup::restore(args).await,
        Networked::Ca(command) => authority::run(&hub, command).await,
        Networked::Site(command) => site::run(command).await,
    }
}

#[test]
fn the_command_line_is_consistent() {
    Cli::command().debug_assert();
}
