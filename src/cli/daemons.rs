//! `hub` and `agent`: their flags, their logs and how they stop.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::at_least_a_second;
use super::output::print;
use crate::model::{ClusterName, Namespace};
use crate::net::HubUrl;
use crate::source::Mirror;
use crate::{agent, hub};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct HubCommand {
    #[command(subcommand)]
    subcommand: Option<HubSubcommand>,
    /// Holds the keys, the database and admin.yaml; made on the first start
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR", required = true)]
    data_dir: Option<PathBuf>,
    /// The one TLS port, for agents and operators
    #[arg(long, env = "TOWLINE_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8443")]
    listen: String,
    /// An address that agents and operators dial; repeatable
    #[arg(long, env = "TOWLINE_ADVERTISE", value_name = "HOST:PORT", value_delimiter = ',')]
    advertise: Vec<HubUrl>,
    /// Fetch repository URLs that start with FROM from TO; repeatable
    #[arg(long, env = "TOWLINE_CHART_MIRROR", value_name = "FROM=TO", value_delimiter = ',')]
    chart_mirror: Vec<Mirror>,
    /// How often version ranges are resolved again
    #[arg(long, env = "TOWLINE_CHART_REFRESH", value_name = "DURATION", default_value = "5m", value_parser = at_least_a_second)]
    chart_refresh: Duration,
    /// How often agents send a heartbeat; a link is dropped after 2.5 intervals of silence
    #[arg(long, env = "TOWLINE_HEARTBEAT", value_name = "DURATION", default_value = "20s", value_parser = heartbeat)]
    heartbeat: Duration,
    /// How long an agent's certificate lasts; it is renewed at half of that
    #[arg(long, env = "TOWLINE_CERTIFICATE_LIFETIME", value_name = "DURATION", default_value = "30d", value_parser = at_least_a_second)]
    certificate_lifetime: Duration,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(clap::Subcommand)]
enum HubSubcommand {
    /// Print a new admin config; works beside a running hub
    AdminConfig {
        #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
        /// Revoke every earlier admin config, admin.yaml included
        #[arg(long)]
        revoke_others: bool,
    },
}

fn heartbeat(text: &str) -> Result<Duration, String> {
    Some(at_least_a_second(text)?)
        .filter(|interval| interval.as_secs() <= 3_600)
        .ok_or_else(|| "it must be at most 1h".to_owned())
}

#[derive(clap::Args)]
pub struct AgentArgs {
    /// The hub's address; repeatable, and tried in order
    #[arg(long = "hub", env = "TOWLINE_HUB", value_name = "https://HOST:PORT", value_delimiter = ',', required = true)]
    hubs: Vec<HubUrl>,
    /// A join token; needed until the cluster has enrolled
    #[arg(long, env = "TOWLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// What the hub calls this cluster
    #[arg(long, env = "TOWLINE_CLUSTER_NAME", value_name = "NAME")]
    cluster_name: ClusterName,
    /// [default: the pod's own credentials]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the agent keeps its state; created if missing
    #[arg(long, env = "TOWLINE_NAMESPACE", default_value = "towline-system")]
    namespace: Namespace,
    /// Tells this process from others in what the hub shows [default: the host name]
    #[arg(long, env = "TOWLINE_INSTANCE", value_name = "NAME")]
    instance: Option<String>,
    /// Render charts with this Helm 4 instead of the built-in renderer
    #[arg(long, env = "TOWLINE_HELM_BINARY", value_name = "PATH")]
    helm_binary: Option<PathBuf>,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(clap::Args)]
struct LogArgs {
    /// error, warn, info or debug
    #[arg(long, env = "TOWLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

/// Starts the log, and returns what SIGTERM and SIGINT cancel.
fn start(logs: &LogArgs) -> anyhow::Result<CancellationToken> {
    // Libraries log whole requests and responses, and with them Secrets, so only our own lines are let through.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), logs.log_level);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false);
    tracing_subscriber::registry().with(format.log_internal_errors(false)).with(ours).try_init()?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        trigger.cancel();
    });
    Ok(shutdown)
}

pub async fn hub(command: HubCommand) -> anyhow::Result<()> {
    if let Some(HubSubcommand::AdminConfig { data_dir, revoke_others }) = command.subcommand {
        return print(hub::new_admin_config(&data_dir, revoke_others).await?.trim_end());
    }
    let HubCommand {
        data_dir,
        listen,
        advertise,
        chart_mirror,
        chart_refresh,
        heartbeat,
        certificate_lifetime,
        logs,
        ..
    } = command;
    let data_dir = data_dir.context("--data-dir is required")?;
    // Go programs take `:8443` for every address.
    let listen = if listen.starts_with(':') { format!("0.0.0.0{listen}") } else { listen };
    let settings = hub::Settings {
        data_dir,
        listen,
        advertise,
        mirrors: chart_mirror,
        chart_refresh,
        heartbeat,
        certificate_lifetime,
    };
    hub::run(settings, start(&logs)?).await
}

pub async fn agent(args: AgentArgs) -> anyhow::Result<()> {
    let AgentArgs { hubs, token, cluster_name, kubeconfig, namespace, instance, helm_binary, logs } = args;
    // Parsed here, because the argument parser would echo a token that is nearly right.
    let token = token.filter(|token| !token.is_empty()).map(|token| token.parse()).transpose()?;
    let instance = instance.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    agent::run(
        agent::Settings { hubs, token, cluster_name, kubeconfig, namespace, instance, helm_binary },
        start(&logs)?,
    )
    .await
}
