//! `bridge`: its flags.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use towline_agent::access;
use towline_link::net::HubUrl;
use towline_render::yaml;

use super::client::HubAddress;
use super::logs::{LogArgs, conclude, start};
use super::output::print;
use crate::bridge;

#[derive(clap::Args)]
pub struct Args {
    /// Print the CRDs and end; needs no cluster and no hub
    #[arg(long)]
    print_crds: bool,
    /// Of the management cluster [default: KUBECONFIG, then ~/.kube/config, then the pod's own credentials]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Dial this in place of the addresses in the operator config; repeatable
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
    /// How long the token of such a cluster can be used; one that expires is replaced
    #[arg(long, env = "TOWLINE_TOKEN_TTL", value_name = "DURATION", default_value = "7d", value_parser = super::at_least_a_second)]
    token_ttl: Duration,
    #[command(flatten)]
    logs: LogArgs,
}

pub async fn run(hub: HubAddress, args: Args) -> anyhow::Result<()> {
    if args.print_crds {
        return bridge::crds().iter().try_for_each(|crd| {
            print(format!("---\n{}", serde_saphyr::to_string(crd)?.trim_end()))
        });
    }
    let shutdown = start(&args.logs)?;
    let hub = HubAddress {
        urls: args.hubs,
        ..hub
    };
    let serve = async {
        let text = args
            .agent_values
            .as_deref()
            .map(|path| super::files::read_text(path, 1 << 20))
            .transpose()?;
        let agent_values =
            yaml::parse_mapping(&text.unwrap_or_default(), &mut yaml::Budget::default())
                .context("--agent-values")?;
        let settings = bridge::Settings {
            agent_values: agent_values.into(),
            token_ttl: args.token_ttl,
        };
        hub.urls()?;
        let api = access::for_person(args.kubeconfig.as_deref()).await?;
        shutdown
            .run_until_cancelled(bridge::run(&hub, api, settings))
            .await
            .unwrap_or(Ok(()))
    };
    conclude(serve.await, &args.logs)
}
