//! `towline unblock` carries out the remedy that the status of a stuck release names.

use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::UnblockReleaseRequest;
use towline_model::text::counted;
use towline_model::{AssignedRemedy, ClusterName, Invalid, ReleaseKey, Remedy};

use crate::cli::output::{dry_run_suffix, print, say, say_each};

#[derive(clap::Args)]
pub struct UnblockArgs {
    /// The release, as its status names it
    #[arg(value_name = "NAMESPACE/NAME", value_parser = parse_release)]
    release: ReleaseKey,
    /// A cluster on which it is stuck; repeatable
    #[arg(
        long = "cluster",
        value_name = "NAME",
        value_delimiter = ',',
        required_unless_present = "all",
        conflicts_with = "all"
    )]
    clusters: Vec<ClusterName>,
    /// Every cluster on which it is Failed, Blocked or Removing
    #[arg(long)]
    all: bool,
    /// Go on without the chart's hooks
    #[arg(long)]
    skip_hooks: bool,
    /// Go on without the profile's checks
    #[arg(long)]
    skip_checks: bool,
    /// Take this finalizer off the deleted objects that the release waits for; repeatable
    #[arg(long = "remove-finalizer", value_name = "NAME")]
    remove_finalizers: Vec<String>,
    /// Delete this webhook configuration if it blocks the release by not answering; repeatable
    #[arg(long = "delete-webhook", value_name = "NAME")]
    delete_webhooks: Vec<String>,
    /// Set aside a Helm record that is damaged or pending, or an older copy of the agent's state
    #[arg(long)]
    discard_state: bool,
    /// End a removal, and leave in the cluster whatever is still there
    #[arg(long)]
    abandon: bool,
    /// Say which clusters would get the remedy, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn parse_release(text: &str) -> Result<ReleaseKey, Invalid> {
    let Some((namespace, name)) = text.split_once('/') else {
        return Err(Invalid(
            "give the release with its namespace, such as shop/till".to_owned(),
        ));
    };
    ReleaseKey::parse(namespace, name)
}

pub async fn run(hub: &HubAddress, args: UnblockArgs) -> anyhow::Result<()> {
    let order = AssignedRemedy {
        key: args.release,
        remedy: Remedy {
            skip_hooks: args.skip_hooks,
            skip_checks: args.skip_checks,
            remove_finalizers: args.remove_finalizers.into_iter().collect(),
            delete_webhooks: args.delete_webhooks.into_iter().collect(),
            discard_state: args.discard_state,
            abandon: args.abandon,
        },
    };
    let request = UnblockReleaseRequest {
        names: args.clusters.iter().map(ToString::to_string).collect(),
        all: args.all,
        remedy: Some((&order).into()),
        dry_run: args.dry_run,
    };
    let mut client = hub.connect().await?;
    let response = call(client.admin().unblock_release(request)).await?;

    let key = &order.key;
    let suffix = dry_run_suffix(args.dry_run);
    for name in &response.names {
        print(format!("release/{key} unblocked on cluster/{name}{suffix}"))?;
    }
    if !response.refusals.is_empty() {
        say_each(&response.refusals);
        anyhow::bail!("left out {}", counted(response.refusals.len(), "cluster"));
    }
    if response.names.is_empty() {
        say(format!(
            "nothing to unblock: no cluster reports {key} as Failed, Blocked or Removing"
        ));
    }
    Ok(())
}
