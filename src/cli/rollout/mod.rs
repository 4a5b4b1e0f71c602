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
    /// List the profile's revisions, with what changed, who changed it, and how each ended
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
    Promote {
        #[command(flatten)]
        args: SteerArgs,
        /// Ignore the sites' windows too, for all of the profile's changes so far
        #[arg(long)]
        now: bool,
    },
    /// Go back to the previous revision on every cluster at once; anything that already ran before
    /// the undone revision is not uninstalled, and a second undo changes nothing
    Undo {
        #[command(flatten)]
        args: SteerArgs,
        /// The revision to go back to [default: the last that reached every cluster]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        to_revision: Option<u64>,
    },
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

impl SteerArgs {
    fn request(&self, action: RolloutAction) -> SteerRolloutRequest {
        SteerRolloutRequest {
            profile: self.profile.name(),
            action: action.into(),
            confirmed: self.yes,
            revision: 0,
        }
    }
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
            steer(client, args.request(RolloutAction::Pause)).await
        }
        RolloutCommand::Resume(args) => steer(client, args.request(RolloutAction::Resume)).await,
        RolloutCommand::Approve(args) => steer(client, args.request(RolloutAction::Approve)).await,
        RolloutCommand::Promote { args, now } => {
            let action = if now {
                RolloutAction::PromoteNow
            } else {
                RolloutAction::Promote
            };
            steer(client, args.request(action)).await
        }
        RolloutCommand::Undo { args, to_revision } => {
            let request = match to_revision {
                Some(revision) => SteerRolloutRequest {
                    revision,
                    ..args.request(RolloutAction::UndoTo)
                },
                None => args.request(RolloutAction::Undo),
            };
            steer(client, request).await
        }
        RolloutCommand::Retry(args) => steer(client, args.request(RolloutAction::Retry)).await,
    }
}

async fn steer(client: &mut HubClient, request: SteerRolloutRequest) -> anyhow::Result<()> {
    let profile = request.profile.clone();
    let response = call(client.admin().steer_rollout(request)).await?;
    say_each(&response.removals);
    print(format!("profile/{profile} {}", response.message))
}
