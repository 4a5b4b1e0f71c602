//! `chart push`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use bytes::Bytes;
use towline_link::wire::v1::PushChartRequest;
use towline_model::{Digest, MAX_CHART_BYTES, Repository};
use towline_render::chart::{self, Chart};

use super::client::{HubAddress, answer};
use super::files::read_limited;
use super::output::{print, say};

const PART_BYTES: usize = 256 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put a chart in the hub's catalog as if it had been fetched from a repository
    Push {
        /// A chart archive, or a chart's folder
        #[arg(value_name = "FILE.tgz|DIR")]
        chart: PathBuf,
        /// The repositoryURL that profiles give for it; the hub need not be able to reach it
        #[arg(long, value_name = "URL")]
        repository: String,
    },
}

pub fn load(path: &Path) -> anyhow::Result<Bytes> {
    let archive = if path.is_dir() {
        chart::pack(path)?
    } else {
        read_limited(path, MAX_CHART_BYTES)?
    };
    Chart::load(&archive)?;
    Ok(archive.into())
}

pub async fn run(
    hub: &HubAddress,
    Command::Push { chart, repository }: Command,
) -> anyhow::Result<()> {
    // Parsed here, because the argument parser would echo a URL that holds a password.
    let repository = repository
        .parse::<Repository>()
        .map_err(|error| super::Usage(format!("--repository: {error}")))?
        .to_string();
    let archive = load(&chart).with_context(|| format!("cannot push {}", chart.display()))?;
    let header = PushChartRequest {
        repository,
        digest: Digest::of(&archive).to_string(),
        data: Bytes::new(),
    };
    let parts = archive.chunks(PART_BYTES).map(|part| PushChartRequest {
        data: archive.slice_ref(part),
        ..PushChartRequest::default()
    });
    let messages: Vec<_> = [header].into_iter().chain(parts).collect();
    let pushed = answer(
        hub.connect()
            .await?
            .0
            .push_chart(futures::stream::iter(messages)),
    )
    .await?;
    pushed.removals.iter().for_each(say);
    let chart = pushed.chart.unwrap_or_default();
    if !pushed.replaced_digest.is_empty() {
        say(format!(
            "warning: this replaces other content ({}) under the same version; releases that use it will be upgraded",
            pushed.replaced_digest
        ));
    }
    print(format!(
        "chart/{} {} pushed to {} ({})",
        chart.name, chart.version, chart.source, chart.digest
    ))
}
