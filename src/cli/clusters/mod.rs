//! The commands that act on clusters. This file has `towline cluster`, which admits, registers and
//! resets sites, and confirms removals that the hub has withheld.

mod choice;
pub mod connect;
pub mod label;
pub mod pause;
pub mod pin;
pub mod unblock;

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use towline_link::client::{HubAddress, HubClient, call};
use towline_link::wire::v1::{
    ConfirmRemovalsRequest, CreateClusterRequest, CreateTokenRequest, JudgeApplicantsRequest,
    ResetClusterRequest,
};
use towline_model::{ClusterName, parse_label};

use super::admin::token;
use super::input::duration::at_least_a_second;
use super::output::{dry_run_suffix, print, say, say_each};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum ClusterCommand {
    /// Admit sites that wait for approval, or approve the name that a site chose, so that it may
    /// select Secrets; first compare the keys that `towline get clusters` shows
    Approve(ApplicantArgs),
    /// Turn away sites that wait for approval, and revoke their keys
    Reject(ApplicantArgs),
    /// Carry out the removals that the hub has withheld, which `towline get clusters` shows
    ConfirmRemovals(ConfirmRemovalsArgs),
    /// Register a site that never connects; a site that connects needs only a token
    Create(CreateClusterArgs),
    /// Revoke a site's key, keep its labels, and print a token for its replacement
    Reset {
        name: ClusterName,
        /// How long the token can be used
        #[arg(long, default_value = "1h", value_parser = at_least_a_second)]
        ttl: Duration,
    },
}

#[derive(clap::Args)]
pub struct ApplicantArgs {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<ClusterName>,
    /// Only the site whose key fingerprint is this, or starts with this
    #[arg(long, value_name = "FINGERPRINT", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
}

#[derive(clap::Args)]
pub struct ConfirmRemovalsArgs {
    #[arg(
        value_name = "NAME",
        required_unless_present = "all",
        conflicts_with = "all"
    )]
    names: Vec<ClusterName>,
    /// Every cluster
    #[arg(long)]
    all: bool,
    /// Only the removals of this profile, which is NAMESPACE/NAME for a Profile
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    profile: Option<String>,
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct CreateClusterArgs {
    name: ClusterName,
    // Only offline sites are created this way. The flag makes the caller say so.
    #[arg(long, required = true)]
    offline: bool,
    /// A label for the cluster; repeatable
    #[arg(
        long = "label",
        value_name = "KEY=VALUE",
        value_parser = parse_label,
        value_delimiter = ','
    )]
    labels: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ApplicantDecision {
    Approve,
    Reject,
}

pub async fn run(hub: &HubAddress, command: ClusterCommand) -> anyhow::Result<()> {
    let client = &mut hub.connect().await?;
    match command {
        ClusterCommand::Approve(args) => decide(client, args, ApplicantDecision::Approve).await,
        ClusterCommand::Reject(args) => decide(client, args, ApplicantDecision::Reject).await,
        ClusterCommand::ConfirmRemovals(args) => confirm_removals(client, args).await,
        ClusterCommand::Create(args) => create(client, args).await,
        ClusterCommand::Reset { name, ttl } => reset(client, &name, ttl).await,
    }
}

async fn decide(
    client: &mut HubClient,
    args: ApplicantArgs,
    decision: ApplicantDecision,
) -> anyhow::Result<()> {
    let request = JudgeApplicantsRequest {
        names: args.names.iter().map(ToString::to_string).collect(),
        key: args.key.unwrap_or_default(),
        reject: decision == ApplicantDecision::Reject,
    };
    let response = call(client.admin().judge_applicants(request)).await?;

    say_each(&response.removals);
    let outcome = match decision {
        ApplicantDecision::Approve => "approved",
        ApplicantDecision::Reject => "rejected",
    };
    for applicant in &response.applicants {
        print(format!(
            "cluster/{} {outcome} with the key {}",
            applicant.name, applicant.key_fingerprint
        ))?;
    }
    Ok(())
}

async fn confirm_removals(client: &mut HubClient, args: ConfirmRemovalsArgs) -> anyhow::Result<()> {
    let request = ConfirmRemovalsRequest {
        names: args.names.iter().map(ToString::to_string).collect(),
        all: args.all,
        profile: args.profile.unwrap_or_default(),
        dry_run: args.dry_run,
    };
    let response = call(client.admin().confirm_removals(request)).await?;

    if response.names.is_empty() {
        say("nothing to confirm: no such removal is withheld");
    }
    say_each(&response.removals);
    let suffix = dry_run_suffix(args.dry_run);
    for name in &response.names {
        print(format!("cluster/{name} confirmed{suffix}"))?;
    }
    Ok(())
}

async fn create(client: &mut HubClient, args: CreateClusterArgs) -> anyhow::Result<()> {
    let request = CreateClusterRequest {
        name: args.name.to_string(),
        labels: args.labels.into_iter().collect(),
    };
    call(client.admin().create_cluster(request)).await?;
    print(format!("cluster/{} created", args.name))
}

async fn reset(
    client: &mut HubClient,
    name: &ClusterName,
    token_ttl: Duration,
) -> anyhow::Result<()> {
    let request = ResetClusterRequest {
        name: name.to_string(),
    };
    call(client.admin().reset_cluster(request)).await?;
    say(format!(
        "cluster/{name} reset; an offline replacement needs no token, and its next bundle is \
         complete"
    ));

    let request = CreateTokenRequest {
        ttl_seconds: token_ttl.as_secs(),
        uses: 1,
        cluster: name.to_string(),
        ..CreateTokenRequest::default()
    };
    token::create_and_print(client, request).await
}
