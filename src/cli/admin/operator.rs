//! `operator`.

use towline_link::trust::{OperatorConfig, PrivateKey};
use towline_link::wire::v1::{CreateOperatorRequest, RevokeOperatorRequest};
use towline_model::{OperatorName, OperatorRole};

use super::client::{HubAddress, answer};
use super::get::{self, Format};
use super::kinds::Kind;
use super::output::{print, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a config for a person or a pipeline; its key is made here, and the hub never sees it
    Create {
        name: OperatorName,
        /// viewer reads all but values; operator also changes the fleet; admin also has operators, keys and backups
        #[arg(long, value_name = "admin|operator|viewer")]
        role: OperatorRole,
    },
    /// List operators and their roles
    List {
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// End an operator's config
    Revoke { name: OperatorName },
}

pub async fn run(hub: &HubAddress, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { name, role } => {
            let key = PrivateKey::generate()?;
            let request = CreateOperatorRequest {
                name: name.to_string(),
                role: role.to_string(),
                signing_request: key.signing_request()?.into(),
            };
            let created = answer(hub.connect().await?.0.create_operator(request)).await?;
            // This caller may know a way to the hub that the hub does not.
            let mut hubs = created.hub_urls;
            hubs.extend(Vec::from_iter(
                hub.urls()?
                    .iter()
                    .map(ToString::to_string)
                    .filter(|url| !hubs.contains(url)),
            ));
            let config = OperatorConfig::new(hubs, created.ca_pem, created.certificate_pem, key);
            say(format!(
                "operator/{name} created with the role {role}; this is the only copy of its config"
            ));
            print(serde_saphyr::to_string(&config)?.trim_end())
        }
        Command::List { output } => get::run(hub, get::Args::all(Kind::Operator, output)).await,
        Command::Revoke { name } => {
            answer(
                hub.connect()
                    .await?
                    .0
                    .revoke_operator(RevokeOperatorRequest {
                        name: name.to_string(),
                    }),
            )
            .await?;
            print(format!("operator/{name} revoked"))
        }
    }
}
