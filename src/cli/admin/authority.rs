//! `towline ca` lists, rotates and retires the hub's certificate authorities.

use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::ManageAuthoritiesRequest;

use crate::cli::output::{print, say, table};

const MAX_CLUSTERS_NAMED: usize = 10;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum CaCommand {
    /// List the CAs, with the sites that still depend on an earlier one
    Status,
    /// Make a new CA; each site moves to it when it next connects, and the earlier ones still work
    Rotate,
    /// Stop accepting the earlier CAs, with their tokens and operator configs
    Retire {
        /// Retire them even if that locks out sites, or this operator config
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(hub: &HubAddress, command: CaCommand) -> anyhow::Result<()> {
    let mut request = ManageAuthoritiesRequest::default();
    match command {
        CaCommand::Status => {}
        CaCommand::Rotate => request.rotate = true,
        CaCommand::Retire { force } => {
            request.retire = true;
            request.force = force;
        }
    }
    let mut client = hub.connect().await?;
    let response = call(client.admin().manage_authorities(request)).await?;

    if request.rotate {
        say(
            "take a new backup, get a new operator config with `towline hub admin-config`, and run \
             `towline ca retire` once all sites have moved",
        );
    }

    let mut rows = Vec::new();
    for (index, authority) in response.authorities.iter().enumerate() {
        // The hub lists the current CA last.
        let is_current = index + 1 == response.authorities.len();
        let clusters = &authority.clusters;
        let state = if is_current { "current" } else { "earlier" };
        let waiting_for = if is_current {
            String::new()
        } else {
            clusters[..clusters.len().min(MAX_CLUSTERS_NAMED)].join(",")
        };
        rows.push(vec![
            authority.fingerprint.clone(),
            state.to_owned(),
            clusters.len().to_string(),
            waiting_for,
        ]);
    }
    let headings = ["FINGERPRINT", "STATE", "SITES", "WAITING FOR"];
    print(table(&headings, rows))
}
