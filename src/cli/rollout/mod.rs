//! `towline rollout` shows and steers the spread of a profile's revisions over its clusters.
//!
//! This file has the flags and the actions. `status` shows and follows the stages, and `history`
//! lists the revisions.

mod history;
mod status;

use std::time::Duration;

use towline_link::client::{HubAddress, HubClient, call};
use towline_link::wire::v1::{RolloutAction, SteerRolloutRequest};
use towline_model::Namespace;

use super::input::duration::parse_duration;
use super::input::kinds::qualified_profile_name;
use super::output::{DocumentFormat, print, say_each};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum RolloutCommand {
    /// Show each stage, and follow the rollout to its end; fails if the rollout fails, or if it
    /// waits for an operator and standard error is not a terminal
    Status(RolloutStatusArgs),
    /// List the profile's revisions
    History {
        #[command(flatten)]
        profile: ProfileArgs,
        #[arg(short, long)]
        output: Option<DocumentFormat>,
    },
    /// Give no further cluster a new revision
    Pause(ProfileArgs),
    /// End an operator's pause
    Resume(SteerArgs),
    /// Let the next stage that needs approval start, once the stages before it have finished
    Approve(SteerArgs),
    /// Skip the remaining stages, soaks and approvals, and give the revision to every cluster
    Promote(SteerArgs),
    /// Go back to the previous revision on every cluster at once; anything that already ran before
    /// the undone revision is not uninstalled
    Undo(SteerArgs),
    /// Try a failed or undone revision again
    Retry(SteerArgs),
}

#[derive(clap::Args)]
pub struct ProfileArgs {
    /// NAME, profile/NAME, or NAMESPACE/NAME for a Profile
    profile: String,
    /// A Profile's namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
}

impl ProfileArgs {
    /// Returns the profile's name as the hub knows it.
    fn name(&self) -> String {
        let given = self.profile.as_str();
        let without_kind = given
            .strip_prefix("profile/")
            .or(given.strip_prefix("clusterprofile/"))
            .unwrap_or(given);
        qualified_profile_name(without_kind, self.namespace.as_ref())
    }
}

#[derive(clap::Args)]
pub struct RolloutStatusArgs {
    #[command(flatten)]
    profile: ProfileArgs,
    /// Follow the rollout; with `false`, show its status once and succeed
    #[arg(
        short,
        long,
        default_value_t = true,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        action = clap::ArgAction::Set
    )]
    watch: bool,
    /// How long to follow the rollout [default: for as long as it takes]
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print the status once in this format, for a script
    #[arg(short, long)]
    output: Option<DocumentFormat>,
}

// The flags of the actions that can lead to removals.
#[derive(clap::Args)]
pub struct SteerArgs {
    #[command(flatten)]
    profile: ProfileArgs,
    /// Go ahead even if this uninstalls more than 10 releases that no earlier command has confirmed
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(hub: &HubAddress, command: RolloutCommand) -> anyhow::Result<()> {
    let client = &mut hub.connect().await?;
    match command {
        RolloutCommand::Status(args) if args.watch && args.output.is_none() => {
            status::follow(hub, client, &args.profile.name(), args.timeout).await
        }
        RolloutCommand::Status(args) => {
            status::print_once(client, &args.profile.name(), args.output).await
        }
        RolloutCommand::History { profile, output } => {
            history::print_history(&client.rollout(&profile.name()).await?, output)
        }
        RolloutCommand::Pause(profile) => {
            let args = SteerArgs {
                profile,
                yes: false,
            };
            steer(client, RolloutAction::Pause, args).await
        }
        RolloutCommand::Resume(args) => steer(client, RolloutAction::Resume, args).await,
        RolloutCommand::Approve(args) => steer(client, RolloutAction::Approve, args).await,
        RolloutCommand::Promote(args) => steer(client, RolloutAction::Promote, args).await,
        RolloutCommand::Undo(args) => steer(client, RolloutAction::Undo, args).await,
        RolloutCommand::Retry(args) => steer(client, RolloutAction::Retry, args).await,
    }
}

async fn steer(
    client: &mut HubClient,
    action: RolloutAction,
    args: SteerArgs,
) -> anyhow::Result<()> {
    let profile = args.profile.name();
    let request = SteerRolloutRequest {
        profile: profile.clone(),
        action: action.into(),
        confirmed: args.yes,
    };
    let response = call(client.admin().steer_rollout(request)).await?;
    say_each(&response.removals);
    print(format!("profile/{profile} {}", response.message))
}
