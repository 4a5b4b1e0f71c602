//! `token`.

use std::time::Duration;

use towline_console::display::timestamp;
use towline_link::trust::JoinToken;
use towline_link::wire::v1::{CreateTokenRequest, RevokeTokenRequest};
use towline_model::text::counted;
use towline_model::{ClusterName, parse_label};

use super::client::{Client, HubAddress, answer};
use super::get::{self, Format};
use super::kinds::Kind;
use super::output::{print, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a join token, alone, on standard output
    Create {
        /// A label for each cluster that joins with it; repeatable
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label, value_delimiter = ',')]
        labels: Vec<(String, String)>,
        /// How long it can be used
        #[arg(long, default_value = "1h", value_parser = super::at_least_a_second)]
        ttl: Duration,
        /// How many clusters it enrols
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        uses: u32,
        /// The only name that it enrols; it also replaces a site that has this name
        #[arg(long, value_name = "NAME")]
        cluster: Option<ClusterName>,
        /// With `manual`, a site that uses it waits for `towline cluster approve`
        #[arg(long, default_value = "automatic", value_parser = ["automatic", "manual"], ignore_case = true)]
        approval: String,
    },
    /// List tokens, without their secrets
    List {
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// End a token; clusters that have used it are not affected
    Revoke {
        /// Its id, or the token itself
        id: String,
    },
}

pub async fn run(hub: &HubAddress, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create {
            labels,
            ttl,
            uses,
            cluster,
            approval,
        } => {
            let cluster = cluster.map(|name| name.to_string()).unwrap_or_default();
            let request = CreateTokenRequest {
                labels: labels.into_iter().collect(),
                ttl_seconds: ttl.as_secs(),
                uses,
                cluster,
                needs_approval: approval.eq_ignore_ascii_case("manual"),
            };
            create(&mut hub.connect().await?, request).await
        }
        Command::List { output } => get::run(hub, get::Args::all(Kind::Token, output)).await,
        Command::Revoke { id } => {
            let id = id.parse::<JoinToken>().map_or(id, |token| token.id);
            answer(
                hub.connect()
                    .await?
                    .0
                    .revoke_token(RevokeTokenRequest { id: id.clone() }),
            )
            .await?;
            print(format!("token/{id} revoked"))
        }
    }
}

pub async fn create(client: &mut Client, request: CreateTokenRequest) -> anyhow::Result<()> {
    let created = answer(client.0.create_token(request)).await?;
    let details = created.details.unwrap_or_default();
    let name = if details.cluster.is_empty() {
        "NAME"
    } else {
        &details.cluster
    };
    let clusters = counted(details.uses as usize, "cluster");
    let expires = timestamp(details.expires).unwrap_or_default();
    say(format!(
        "token {} enrols {clusters} until {expires}. At the site, run:",
        details.id
    ));
    say(install_command(&created.hub_urls, name, &created.token));
    print(created.token)
}

fn install_command(hubs: &[String], cluster: &str, token: &str) -> String {
    // A shell would take the brackets of an IPv6 address for a pattern, and Helm a comma for the next value.
    let hub = format!("hub.url={}", hubs.join("\\,"));
    let hub = if hub.contains(['[', ',']) {
        format!("'{hub}'")
    } else {
        hub
    };
    format!(
        "  helm install towline ./agent-chart --namespace towline-system --create-namespace \
         --set {hub} --set clusterName={cluster} --set token={token}"
    )
}
