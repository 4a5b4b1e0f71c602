//! `towline pin` keeps one profile's releases as they are on some clusters, and `towline unpin` lets
//! those catch up.

use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::PinProfileRequest;
use towline_model::Namespace;

use super::choice::ClusterChoice;
use crate::cli::input::kinds::qualified_profile_name;
use crate::cli::output::changes::describe_change;
use crate::cli::output::{dry_run_suffix, print, say, say_each};

// The flags of both commands.
#[derive(clap::Args)]
pub struct PinArgs {
    #[command(flatten)]
    clusters: ClusterChoice,
    /// The profile, as NAME, or NAMESPACE/NAME for a Profile
    #[arg(long)]
    profile: String,
    /// A Profile's namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// For unpin: go ahead even if this uninstalls more than 10 releases that no earlier command
    /// has confirmed
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PinAction {
    Pin,
    Unpin,
}

pub async fn run(hub: &HubAddress, action: PinAction, args: PinArgs) -> anyhow::Result<()> {
    let profile = qualified_profile_name(&args.profile, args.namespace.as_ref());
    let request = PinProfileRequest {
        profile: profile.clone(),
        names: args.clusters.names()?,
        all: args.clusters.all,
        selector: args.clusters.selector_text(),
        unpin: action == PinAction::Unpin,
        dry_run: args.dry_run,
        confirmed: args.yes,
    };
    let mut client = hub.connect().await?;
    let response = call(client.admin().pin_profile(request)).await?;

    let (verb, already) = match action {
        PinAction::Pin => ("pin", "all"),
        PinAction::Unpin => ("unpin", "none"),
    };
    say_each(&response.removals);
    if response.clusters.is_empty() {
        say(format!(
            "nothing to {verb}: profile/{profile} is pinned on {already} of these clusters"
        ));
    }
    let suffix = dry_run_suffix(args.dry_run);
    for cluster in &response.clusters {
        let name = &cluster.name;
        print(format!(
            "cluster/{name} {verb}ned for profile/{profile}{suffix}"
        ))?;
        for change in &cluster.changes {
            print(format!("  {}", describe_change(change)))?;
        }
    }
    Ok(())
}
