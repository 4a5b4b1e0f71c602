//! `towline diff` shows what an `apply` would change, at the hub and in the clusters.

use std::io::IsTerminal;

use towline_console::display::escape_control_characters;
use towline_link::client::{HubAddress, call};
use towline_link::wire::v1::{DiffRequest, ReleaseChange};

use super::SetArgs;
use crate::cli::exit::{SilentFailure, usage_error};
use crate::cli::input::manifest_files::ManifestFileArgs;
use crate::cli::output::changes::{describe_change_with_clusters, print_removed_objects};
use crate::cli::output::{StdoutClosed, print, print_verbatim, warn};

/// The protocol's outcome for an object that the hub has in just this form.
const OUTCOME_UNCHANGED: &str = "unchanged";

const BOLD: &str = "\x1b[1m";
const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";
const CYAN: &str = "\x1b[36m";
const RESET: &str = "\x1b[0m";

#[derive(clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    files: ManifestFileArgs,
    #[command(flatten)]
    set: SetArgs,
    /// How many connected agents to ask for a diff of objects; the other clusters' releases are
    /// still listed
    #[arg(long, default_value_t = 200, value_name = "N")]
    max_clusters: u32,
}

/// As with `kubectl diff`, the exit code 1 means that there are differences. Every error therefore
/// has to exit with 2, as a usage error does.
pub async fn run(hub: &HubAddress, args: DiffArgs) -> anyhow::Result<()> {
    match print_differences(hub, args).await {
        Ok(false) => Ok(()),
        Ok(true) => Err(SilentFailure.into()),
        // Only differences are ever printed, so there was at least one.
        Err(error) if error.is::<StdoutClosed>() => Err(SilentFailure.into()),
        Err(error) => Err(usage_error(format!("{error:#}"))),
    }
}

/// Returns whether there are any.
async fn print_differences(hub: &HubAddress, args: DiffArgs) -> anyhow::Result<bool> {
    let request = DiffRequest {
        files: args.files.read_for_hub()?,
        max_clusters: args.max_clusters,
        set: args.set.into_choice(),
    };
    let mut client = hub.connect().await?;
    let response = call(client.admin().diff(request)).await?;
    for warning in &response.warnings {
        warn(warning);
    }

    let mut changed_objects = response.objects;
    changed_objects.retain(|object| object.outcome != OUTCOME_UNCHANGED);
    for changed in &changed_objects {
        print(format!("{} would be {}", changed.object, changed.outcome))?;
    }
    for change in &response.changes {
        print_release_change(change)?;
    }
    Ok(!changed_objects.is_empty() || !response.changes.is_empty())
}

fn print_release_change(change: &ReleaseChange) -> anyhow::Result<()> {
    print(format!("\n{}", describe_change_with_clusters(change)))?;
    if change.diff.is_empty() {
        return print_removed_objects(change, "  ");
    }
    print_unified_diff(&change.diff)
}

/// Prints a diff, in colour on a terminal.
pub fn print_unified_diff(diff: &str) -> anyhow::Result<()> {
    let use_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    for line in diff.lines() {
        match colour_of(line) {
            Some(colour) if use_colour => {
                print_verbatim(&[colour, &escape_control_characters(line), RESET, "\n"])?
            }
            _ => print(line)?,
        }
    }
    Ok(())
}

/// Returns the escape sequence for a line of a unified diff, or `None` for a line of context.
fn colour_of(line: &str) -> Option<&'static str> {
    if line.starts_with("+++") || line.starts_with("---") {
        return Some(BOLD);
    }
    match line.chars().next()? {
        '+' => Some(GREEN),
        '-' => Some(RED),
        '@' => Some(CYAN),
        _ => None,
    }
}
