//! `images`, and how `bundle create` learns what a site needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use towline_artifacts::images;
use towline_artifacts::images::{Certainty, Findings};
use towline_link::wire;
use towline_link::wire::v1::{ListWorkloadsRequest, PullChartRequest, Workload};
use towline_model::{ChartRef, Digest};
use towline_render::chart::Cluster;

use super::client::{Client, HubAddress, items};
use super::output::{print, say};

const FETCH_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true)))]
pub struct Args {
    /// All that this cluster is to run
    #[arg(long, value_name = "NAME", group = "subject")]
    cluster: Option<String>,
    /// This profile, on each kind of cluster that it selects
    #[arg(long, value_name = "NAME", group = "subject")]
    profile: Option<String>,
    #[command(flatten)]
    rendering: RenderingArgs,
}

#[derive(clap::Args)]
pub struct RenderingArgs {
    /// Render for this Kubernetes version [default: the one that the site last reported]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// Go on without the releases that the hub cannot assign
    #[arg(long)]
    partial: bool,
}

/// Once the hub has the charts.
pub async fn workloads(
    client: &mut Client,
    request: ListWorkloadsRequest,
    args: &RenderingArgs,
) -> anyhow::Result<Vec<Workload>> {
    let started = Instant::now();
    let mut is_told = false;
    loop {
        let workloads = items(client.0.list_workloads(request.clone()), |item| {
            item.workload
        })
        .await?;
        if workloads.iter().any(|workload| workload.fetching) && started.elapsed() < FETCH_PATIENCE
        {
            if !std::mem::replace(&mut is_told, true) {
                say("waiting for the hub to fetch charts");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        }
        let unassigned =
            BTreeSet::from_iter(workloads.iter().flat_map(|workload| &workload.unassigned));
        if !unassigned.is_empty() && !args.partial {
            let list: String = unassigned
                .iter()
                .map(|reason| format!("\n  {reason}"))
                .collect();
            bail!(
                "the hub cannot assign all that the profiles ask for; mend that, or pass --partial:{list}"
            );
        }
        unassigned
            .iter()
            .for_each(|reason| say(format!("warning: not as its profile asks: {reason}")));
        return Ok(workloads);
    }
}

pub async fn pull_chart(client: &mut Client, chart: &ChartRef) -> anyhow::Result<Vec<u8>> {
    let parts: Vec<Bytes> = items(
        client.0.pull_chart(PullChartRequest {
            digest: chart.digest.to_string(),
        }),
        |part| Some(part.data),
    )
    .await?;
    let archive = parts.concat();
    ensure!(
        Digest::of(&archive) == chart.digest,
        "the hub's copy of the chart {} {} is damaged; push it again",
        chart.name,
        chart.version
    );
    Ok(archive)
}

fn cluster_of(workload: &Workload, args: &RenderingArgs) -> anyhow::Result<Cluster> {
    let reported = Some(workload.kubernetes_version.as_str()).filter(|version| !version.is_empty());
    let mut cluster = Cluster::offline(args.kube_version.as_deref().or(reported), Vec::new())?;
    if !workload.api_versions.is_empty() {
        cluster.api_versions = workload.api_versions.clone();
    }
    match (&args.kube_version, reported) {
        // As the agent has it.
        (None, Some(_)) => cluster.plain_version.clear(),
        (None, None) => say(format!(
            "warning: no site has reported its Kubernetes version, so {} is assumed; see --kube-version",
            cluster.version
        )),
        _ => {}
    }
    Ok(cluster)
}

pub async fn needed(
    client: &mut Client,
    workload: &Workload,
    args: &RenderingArgs,
) -> anyhow::Result<Findings> {
    let cluster = Arc::new(cluster_of(workload, args)?);
    let mut releases = wire::decode_assignment(&workload.assignment)?.releases;
    let mut found = Findings::default();
    for name in &workload.images {
        found.declare(images::normalised(name).context("in the annotation towline.dev/images")?);
    }
    releases.sort_by_key(|release| release.chart.digest);
    for releases in releases.chunk_by(|left, right| left.chart == right.chart) {
        let archive = pull_chart(client, &releases[0].chart).await?;
        for release in releases {
            let explain = |error: anyhow::Error| {
                let cause = towline_agent::release::Redactor::for_release(release)
                    .clean(&format!("{error:#}"));
                anyhow::anyhow!(
                    "cannot find the images of {} in profile {}: {cause}",
                    release.key,
                    release.profile
                )
            };
            found.merge(
                images::needed_by(release, &archive, &cluster)
                    .await
                    .map_err(explain)?,
            );
        }
    }
    Ok(found)
}

pub async fn run(hub: &HubAddress, args: Args) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    let mut found = Findings::default();
    let request = ListWorkloadsRequest {
        cluster: args.cluster.unwrap_or_default(),
        profile: args.profile.unwrap_or_default(),
    };
    for workload in workloads(&mut client, request, &args.rendering).await? {
        found.merge(needed(&mut client, &workload, &args.rendering).await?);
    }
    for (name, image) in &found.images {
        if image.certainty == Certainty::Possible {
            say(format!("note: {name} is a guess; it is in {}", image.place));
        }
    }
    for doubt in found.doubts() {
        say(format!("warning: {doubt}"));
    }
    found.images.keys().try_for_each(print)
}
