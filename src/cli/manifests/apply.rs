//! `towline apply` stores manifests at the hub, all of them or none.

use anyhow::bail;
use towline_link::client::{ClientError, HubAddress, call};
use towline_link::wire::v1::ApplyRequest;

use super::SetArgs;
use crate::cli::input::manifest_files::ManifestFileArgs;
use crate::cli::output::changes::print_planned_changes;
use crate::cli::output::{dry_run_suffix, print, say_each, warn};

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    files: ManifestFileArgs,
    #[command(flatten)]
    set: SetArgs,
    /// Refuse if more releases than this would be uninstalled, on all clusters together, even with
    /// --yes
    #[arg(long, value_name = "N")]
    max_removals: Option<u32>,
    /// Say which clusters would gain, change or lose which releases, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if this uninstalls more than 10 releases, removes anything by a label, or
    /// empties a source of manifests
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(hub: &HubAddress, args: ApplyArgs) -> anyhow::Result<()> {
    let request = ApplyRequest {
        files: args.files.read_for_hub()?,
        dry_run: args.dry_run,
        confirmed: args.yes,
        set: args.set.into_choice(),
        max_removals: args.max_removals,
        labels_confirmed: false,
    };
    let mut client = hub.connect().await?;
    let response = match call(client.admin().apply(request)).await {
        Err(ClientError::Unreachable(cause)) if !args.dry_run => bail!(
            "{cause}; the hub has stored all of the manifests or none, and it is safe to run the \
             command again"
        ),
        outcome => outcome?,
    };

    for warning in &response.warnings {
        warn(warning);
    }
    say_each(&response.removals);

    let suffix = dry_run_suffix(args.dry_run);
    for applied in &response.objects {
        print(format!("{} {}{suffix}", applied.object, applied.outcome))?;
    }
    print_planned_changes(&response.changes)
}
