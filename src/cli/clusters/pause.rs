//! `towline pause` keeps clusters at their present assignment. `towline resume` ends that, and also
//! ends the hold that a hub puts on a site whose history it has lost.

use towline_console::display;
use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::{self, PauseClustersRequest, ResumeClustersRequest};

use super::choice::ClusterChoice;
use crate::cli::manifests::diff::print_unified_diff;
use crate::cli::output::changes::{describe_change, print_removed_objects};
use crate::cli::output::{dry_run_suffix, print, say, say_each};

// The flags of both commands.
#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    clusters: ClusterChoice,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// For resume: go ahead even if this uninstalls more than 10 releases that no earlier command
    /// has confirmed
    #[arg(short, long)]
    yes: bool,
}

pub async fn pause(hub: &HubAddress, args: PauseArgs) -> anyhow::Result<()> {
    let request = PauseClustersRequest {
        names: args.clusters.names()?,
        all: args.clusters.all,
        selector: args.clusters.selector_text(),
        dry_run: args.dry_run,
    };
    let mut client = hub.connect().await?;
    let response = call(client.admin().pause_clusters(request)).await?;

    if response.names.is_empty() {
        say("nothing to pause: all of these clusters are paused");
    }
    let suffix = dry_run_suffix(args.dry_run);
    for name in &response.names {
        print(format!("cluster/{name} paused{suffix}"))?;
    }
    Ok(())
}

pub async fn resume(hub: &HubAddress, args: PauseArgs) -> anyhow::Result<()> {
    let request = ResumeClustersRequest {
        names: args.clusters.names()?,
        all: args.clusters.all,
        selector: args.clusters.selector_text(),
        dry_run: args.dry_run,
        confirmed: args.yes,
    };
    let mut client = hub.connect().await?;
    let response = call(client.admin().resume_clusters(request)).await?;

    say_each(&response.removals);
    if response.clusters.is_empty() {
        say("nothing to resume: none of these clusters is paused or held");
    }
    let suffix = dry_run_suffix(args.dry_run);
    for cluster in &response.clusters {
        print(format!("cluster/{} resumed{suffix}", cluster.name))?;
        for release in &cluster.releases {
            let key = display::release_key(release);
            print(format!("  {key}: {}", effect_of_resuming(release)))?;
            print_preview(release, &response.previews)?;
        }
        for change in &cluster.changes {
            print(format!("  {}", describe_change(change)))?;
            if args.dry_run {
                print_removed_objects(change, "    ")?;
            }
        }
    }
    Ok(())
}

/// Prints what the agent said that an assigned release would change, if it was asked.
fn print_preview(release: &v1::Release, previews: &[v1::ReleaseChange]) -> anyhow::Result<()> {
    let preview = previews.iter().find(|preview| {
        preview.key == release.key
            && preview.profile == release.profile
            && preview.clusters.contains(&release.cluster)
    });
    match preview {
        Some(preview) if !preview.diff.is_empty() => print_unified_diff(&preview.diff),
        Some(preview) if release.generation != 0 => print(format!("    {}", preview.note)),
        _ => Ok(()),
    }
}

/// Compares what this hub assigns to a release with what its site has installed.
fn effect_of_resuming(release: &v1::Release) -> String {
    if release.state() == v1::State::Orphaned {
        return "is left running".to_owned();
    }
    if release.generation == 0 {
        return format!("is not assigned yet: {}", release.message);
    }
    // A removal has no chart.
    if release.digest.is_empty() {
        return "is uninstalled".to_owned();
    }

    let wanted = format!("{} {}", release.chart, release.version);
    let Some(installed) = &release.installed else {
        return format!("is installed as {wanted}");
    };
    if installed.chart == release.chart && installed.version == release.version {
        format!("stays at {wanted}, and is upgraded if this hub's values differ")
    } else {
        format!(
            "goes from {} {} to {wanted}, with this hub's values",
            installed.chart, installed.version
        )
    }
}
