//! `ca`.

use towline_link::wire::v1::ManageAuthoritiesRequest;

use super::client::{HubAddress, answer};
use super::output::{print, say, table};

const CLUSTERS_NAMED: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the CAs, with the sites that still depend on an earlier one
    Status,
    /// Make a new CA; each site moves to it when it next connects, and the earlier ones still work
    Rotate,
    /// Stop accepting the earlier CAs, with their tokens and operator configs
    Retire {
        /// Even if that locks out sites, or this operator config
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(hub: &HubAddress, command: Command) -> anyhow::Result<()> {
    let request = match command {
        Command::Status => ManageAuthoritiesRequest::default(),
        Command::Rotate => ManageAuthoritiesRequest {
            rotate: true,
            retire: false,
            force: false,
        },
        Command::Retire { force } => ManageAuthoritiesRequest {
            rotate: false,
            retire: true,
            force,
        },
    };
    let authorities = answer(hub.connect().await?.0.manage_authorities(request))
        .await?
        .authorities;
    let mut lines = vec![
        ["FINGERPRINT", "STATE", "SITES", "WAITING FOR"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for (index, authority) in authorities.iter().enumerate() {
        let (state, named) = if index + 1 == authorities.len() {
            ("current", 0)
        } else {
            ("earlier", authority.clusters.len().min(CLUSTERS_NAMED))
        };
        lines.push(vec![
            authority.fingerprint.clone(),
            state.to_owned(),
            authority.clusters.len().to_string(),
            authority.clusters[..named].join(","),
        ]);
    }
    if request.rotate {
        say(
            "take a new backup, get a new operator config with `towline hub admin-config`, and run `towline ca retire` once all sites have moved",
        );
    }
    print(table(lines))
}
