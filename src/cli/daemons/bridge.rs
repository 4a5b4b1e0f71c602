//! `towline bridge` keeps the hub in step with the objects in a management cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio_util::sync::CancellationToken;
use towline_agent::access;
use towline_link::client::HubAddress;
use towline_link::net::HubUrl;
use towline_render::yaml;

use super::logs::LogArgs;
use super::run_daemon;
use crate::bridge;
use crate::cli::input::HubAccessArgs;
use crate::cli::input::duration::at_least_a_second;
use crate::cli::input::files::read_text;
use crate::cli::output::print;
use crate::cli::runtime::block_on;

const MAX_AGENT_VALUES_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct BridgeArgs {
    /// Print the CRDs and end; needs no cluster and no hub
    #[arg(long)]
    print_crds: bool,
    /// The management cluster's kubeconfig [default: KUBECONFIG, then ~/.kube/config, then the
    /// pod's own credentials]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Dial this hub address in place of those in the operator config; repeatable
    #[arg(
        long = "hub",
        env = "TOWLINE_HUB",
        value_name = "https://HOST:PORT",
        value_delimiter = ','
    )]
    hubs: Vec<HubUrl>,
    /// Values of agent-chart for the clusters that ask for the agent, such as its image
    #[arg(long, env = "TOWLINE_AGENT_VALUES", value_name = "FILE")]
    agent_values: Option<PathBuf>,
    /// How long the join token of a cluster that asks for the agent can be used; an expired one is
    /// replaced
    #[arg(
        long,
        env = "TOWLINE_TOKEN_TTL",
        value_name = "DURATION",
        default_value = "7d",
        value_parser = at_least_a_second
    )]
    token_ttl: Duration,
    #[command(flatten)]
    logs: LogArgs,
}

pub fn run(args: BridgeArgs, hub: &HubAccessArgs) -> anyhow::Result<()> {
    if args.print_crds {
        return print_crds();
    }
    let mut hub = hub.address()?;
    hub.urls = args.hubs.clone();
    // A bar would garble the log.
    hub.plan_display = None;
    block_on(run_daemon(args.logs, async |shutdown| {
        serve(&hub, &args, shutdown).await
    }))
}

fn print_crds() -> anyhow::Result<()> {
    for crd in bridge::crds() {
        let yaml = serde_saphyr::to_string(&crd)?;
        print(format!("---\n{}", yaml.trim_end()))?;
    }
    Ok(())
}

async fn serve(
    hub: &HubAddress,
    args: &BridgeArgs,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let settings = bridge::BridgeSettings {
        agent_values: read_agent_values(args.agent_values.as_deref())?,
        token_ttl: args.token_ttl,
    };
    // The bridge waits for a hub that is down, but a broken operator config has to fail at once.
    hub.configured_urls()?;
    let api = access::command_client(args.kubeconfig.as_deref())?;

    let running = bridge::run(hub, api, settings);
    let result = shutdown.run_until_cancelled(running).await;
    result.unwrap_or(Ok(()))
}

fn read_agent_values(path: Option<&Path>) -> anyhow::Result<serde_json::Value> {
    let text = match path {
        Some(path) => read_text(path, MAX_AGENT_VALUES_BYTES)?,
        None => String::new(),
    };
    let values = yaml::parse_mapping(&text, &mut yaml::Budget::default());
    Ok(values.context("--agent-values")?.into())
}
