//! `towline wait` blocks until clusters are connected, or a profile has reached a condition.

use std::time::Duration;

use anyhow::bail;
use towline_link::client::HubAddress;
use towline_link::client::wait::{
    ClusterMinimum, ClusterScope, Unmet, WaitGoal, WaitOutcome, wait_for,
};
use towline_model::{Invalid, LabelSelector, Namespace};

use super::exit::usage_error;
use super::input::duration::parse_duration;
use super::input::kinds::{ObjectKind, qualified_profile_name, single_name, split_kind};
use super::output::{print, say};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum WaitCondition {
    /// A cluster's agent is connected
    Connected,
    /// At least one cluster matches the profile, and all that do are on its current version
    Applied,
    /// The profile is applied, and all its clusters are connected and healthy
    Healthy,
    /// The profile is deleted, and uninstalled everywhere
    Deleted,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// cluster/NAME, profile/NAME, or just `clusters`
    #[arg(value_name = "KIND/NAME", required = true)]
    words: Vec<String>,
    #[arg(long = "for", value_name = "CONDITION", ignore_case = true)]
    condition: WaitCondition,
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// A Profile's namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Count only the clusters with these labels
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
    /// Count only the clusters that are connected
    #[arg(long)]
    connected_only: bool,
    /// How many of the counted clusters must meet the condition, such as 98% or 40 [default: all]
    #[arg(long, value_name = "N|N%")]
    min: Option<ClusterMinimum>,
}

pub async fn run(hub: &HubAddress, args: WaitArgs) -> anyhow::Result<()> {
    let goal = parse_goal(&args)?;
    let scope = ClusterScope {
        selector: args.selector,
        connected_only: args.connected_only,
        minimum: args.min,
    };
    let on_change = |unmet: &Unmet| say(format!("waiting: {}", unmet.summary));
    let outcome = wait_for(hub, &goal, &scope, args.timeout, on_change).await?;

    let (subject, state) = match &goal {
        WaitGoal::FleetConnected => ("the fleet".to_owned(), "connected"),
        WaitGoal::ClusterConnected(name) => (format!("cluster/{name}"), "connected"),
        WaitGoal::ProfileApplied(name) => (format!("profile/{name}"), "applied"),
        WaitGoal::ProfileHealthy(name) => (format!("profile/{name}"), "healthy"),
        WaitGoal::ProfileDeleted(name) => (format!("profile/{name}"), "deleted"),
    };
    match outcome {
        WaitOutcome::Met => print(format!("{subject} is {state}")),
        WaitOutcome::TimedOut(unmet) => {
            let mut lines = vec![unmet.summary];
            lines.extend(unmet.details);
            bail!(
                "timed out after {:?} waiting for {subject} to be {state}: {}",
                args.timeout,
                lines.join("\n  ")
            )
        }
    }
}

fn parse_goal(args: &WaitArgs) -> anyhow::Result<WaitGoal> {
    let (kind, names) = split_kind(&args.words, &[ObjectKind::Cluster, ObjectKind::Profile])?;
    if kind == ObjectKind::Cluster && names.is_empty() {
        check_flags(kind, args)?;
        return Ok(WaitGoal::FleetConnected);
    }

    let name = single_name(kind, names)?;
    check_flags(kind, args)?;
    goal_for_name(&name, args).map_err(usage_error)
}

fn check_flags(kind: ObjectKind, args: &WaitArgs) -> anyhow::Result<()> {
    let is_for_clusters = args.condition == WaitCondition::Connected;
    if is_for_clusters != (kind == ObjectKind::Cluster) {
        return Err(usage_error(
            "a cluster takes --for=connected, and a profile --for=applied, healthy or deleted",
        ));
    }
    if is_for_clusters && args.connected_only {
        return Err(usage_error("--connected-only is for profiles"));
    }
    if args.condition == WaitCondition::Deleted && args.min.is_some() {
        return Err(usage_error(
            "a profile that is gone has no clusters for --min to count; use --connected-only",
        ));
    }
    Ok(())
}

fn goal_for_name(name: &str, args: &WaitArgs) -> Result<WaitGoal, Invalid> {
    let profile = qualified_profile_name(name, args.namespace.as_ref());
    Ok(match args.condition {
        WaitCondition::Connected => WaitGoal::ClusterConnected(name.parse()?),
        WaitCondition::Applied => WaitGoal::ProfileApplied(profile.parse()?),
        WaitCondition::Healthy => WaitGoal::ProfileHealthy(profile.parse()?),
        WaitCondition::Deleted => WaitGoal::ProfileDeleted(profile.parse()?),
    })
}
