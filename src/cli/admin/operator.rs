//! `towline operator` makes, lists and revokes the configs of named operators.

use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::RevokeOperatorRequest;
use towline_model::{OperatorName, OperatorRole};

use crate::cli::get::{self, ListFormat};
use crate::cli::input::kinds::ObjectKind;
use crate::cli::output::{print, say};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum OperatorCommand {
    /// Print a config for a person or a pipeline; its key is made here, and the hub never sees it
    Create {
        name: OperatorName,
        /// viewer reads everything but Helm values; operator also changes the fleet; admin also
        /// manages operators, keys and backups
        #[arg(long, value_name = "admin|operator|viewer")]
        role: OperatorRole,
    },
    /// List operators and their roles
    List {
        #[arg(short, long)]
        output: Option<ListFormat>,
    },
    /// Revoke an operator's config
    Revoke { name: OperatorName },
}

pub async fn run(hub: &HubAddress, command: OperatorCommand) -> anyhow::Result<()> {
    match command {
        OperatorCommand::Create { name, role } => create(hub, &name, role).await,
        OperatorCommand::List { output } => get::list_all(hub, ObjectKind::Operator, output).await,
        OperatorCommand::Revoke { name } => revoke(hub, &name).await,
    }
}

async fn create(hub: &HubAddress, name: &OperatorName, role: OperatorRole) -> anyhow::Result<()> {
    let config = hub.create_operator(name, role).await?;
    say(format!(
        "operator/{name} created with the role {role}; this is the only copy of its config"
    ));
    print(serde_saphyr::to_string(&config)?.trim_end())
}

async fn revoke(hub: &HubAddress, name: &OperatorName) -> anyhow::Result<()> {
    let request = RevokeOperatorRequest {
        name: name.to_string(),
    };
    let mut client = hub.connect().await?;
    call(client.admin().revoke_operator(request)).await?;
    print(format!("operator/{name} revoked"))
}
