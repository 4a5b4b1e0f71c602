//! `towline chart push` gives the hub a chart that it cannot fetch itself.

use std::path::PathBuf;

use anyhow::Context;
use towline_link::client::HubAddress;
use towline_model::Repository;

use crate::cli::exit::usage_error;
use crate::cli::input::files::read_chart_archive;
use crate::cli::output::{print, say_each, warn};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum ChartCommand {
    /// Put a chart in the hub's catalog as if it had been fetched from a repository
    Push {
        /// A chart archive, or a chart's folder
        #[arg(value_name = "FILE.tgz|DIR")]
        chart: PathBuf,
        /// The repositoryURL that profiles give for the chart; the hub need not be able to reach it
        #[arg(long, value_name = "URL")]
        repository: String,
    },
}

pub async fn run(hub: &HubAddress, command: ChartCommand) -> anyhow::Result<()> {
    let ChartCommand::Push { chart, repository } = command;
    // The URL is parsed here, because clap's error would show a password in it.
    let repository: Repository = repository
        .parse()
        .map_err(|error| usage_error(format!("--repository: {error}")))?;
    let archive =
        read_chart_archive(&chart).with_context(|| format!("cannot push {}", chart.display()))?;

    let mut client = hub.connect().await?;
    let response = client.push_chart(&repository, &archive).await?;

    say_each(&response.removals);
    if !response.replaced_digest.is_empty() {
        warn(format!(
            "this replaces other content ({}) under the same version; releases that use it will be \
             upgraded",
            response.replaced_digest
        ));
    }
    let pushed = response.chart.unwrap_or_default();
    print(format!(
        "chart/{} {} pushed to {} ({})",
        pushed.name, pushed.version, pushed.source, pushed.digest
    ))
}
