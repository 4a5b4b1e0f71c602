//! `towline token` makes, lists and revokes the tokens with which sites enrol.

use std::time::Duration;

use towline_console::display::timestamp;
use towline_link::client::{HubAddress, HubClient, call};
use towline_link::trust::JoinToken;
use towline_link::wire::v1::{CreateTokenRequest, RevokeTokenRequest};
use towline_model::text::counted;
use towline_model::{ClusterName, parse_label};

use crate::cli::get::{self, ListFormat};
use crate::cli::input::duration::at_least_a_second;
use crate::cli::input::kinds::ObjectKind;
use crate::cli::output::{print, say};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum TokenCommand {
    /// Print a join token, alone, on standard output
    Create(CreateTokenArgs),
    /// List tokens, without their secrets
    List {
        #[arg(short, long)]
        output: Option<ListFormat>,
    },
    /// Revoke a token; clusters that have used it are not affected
    Revoke {
        /// The token's id, or the token itself
        id: String,
    },
}

#[derive(clap::Args)]
pub struct CreateTokenArgs {
    /// A label for each cluster that joins with the token; repeatable
    #[arg(
        long = "label",
        value_name = "KEY=VALUE",
        value_parser = parse_label,
        value_delimiter = ','
    )]
    labels: Vec<(String, String)>,
    /// How long the token can be used
    #[arg(long, default_value = "1h", value_parser = at_least_a_second)]
    ttl: Duration,
    /// How many clusters may enrol with the token
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// Enrol only a cluster of this name, replacing any site that has the name now
    #[arg(long, value_name = "NAME")]
    cluster: Option<ClusterName>,
    /// With `manual`, a site that uses the token waits for `towline cluster approve`
    #[arg(long, default_value = "automatic", ignore_case = true)]
    approval: Approval,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Approval {
    Automatic,
    Manual,
}

pub async fn run(hub: &HubAddress, command: TokenCommand) -> anyhow::Result<()> {
    match command {
        TokenCommand::Create(args) => {
            let cluster = args.cluster.map(|name| name.to_string());
            let request = CreateTokenRequest {
                labels: args.labels.into_iter().collect(),
                ttl_seconds: args.ttl.as_secs(),
                uses: args.uses,
                cluster: cluster.unwrap_or_default(),
                needs_approval: args.approval == Approval::Manual,
            };
            create_and_print(&mut hub.connect().await?, request).await
        }
        TokenCommand::List { output } => get::list_all(hub, ObjectKind::Token, output).await,
        TokenCommand::Revoke { id } => revoke(hub, id).await,
    }
}

/// Prints a new token alone on standard output, and how to use it on standard error.
pub async fn create_and_print(
    client: &mut HubClient,
    request: CreateTokenRequest,
) -> anyhow::Result<()> {
    let created = call(client.admin().create_token(request)).await?;
    let details = created.details.unwrap_or_default();
    say(format!(
        "token {} enrols {} until {}. At the site, run:",
        details.id,
        counted(details.uses as usize, "cluster"),
        timestamp(details.expires).unwrap_or_default()
    ));

    let cluster = match details.cluster.as_str() {
        "" => "NAME",
        name => name,
    };
    let command = helm_install_command(&created.hub_urls, cluster, &created.token);
    say(format!("  {command}"));
    print(created.token)
}

fn helm_install_command(hub_urls: &[String], cluster: &str, token: &str) -> String {
    // Helm would take a bare comma for the start of the next value.
    let mut hub_value = format!("hub.url={}", hub_urls.join("\\,"));
    // A shell would drop that backslash, and take the brackets of an IPv6 address for a pattern.
    if hub_value.contains(['[', ',']) {
        hub_value = format!("'{hub_value}'");
    }
    format!(
        "helm install towline ./agent-chart --namespace towline-system --create-namespace \
         --set {hub_value} --set clusterName={cluster} --set token={token}"
    )
}

async fn revoke(hub: &HubAddress, id_or_token: String) -> anyhow::Result<()> {
    let id = match id_or_token.parse::<JoinToken>() {
        Ok(token) => token.id,
        Err(_) => id_or_token,
    };
    let request = RevokeTokenRequest { id: id.clone() };
    let mut client = hub.connect().await?;
    call(client.admin().revoke_token(request)).await?;
    print(format!("token/{id} revoked"))
}
