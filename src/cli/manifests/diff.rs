//! `diff`, and the words for a change that has not been made.

use std::io::IsTerminal;

use towline_console::display::harmless;
use towline_link::wire::v1::{DiffRequest, ReleaseChange};
use towline_model::text::counted;

use super::client::{HubAddress, answer};
use super::files::FileArgs;
use super::output::{ReaderLeft, print, print_parts, say};
use super::{AlreadySaid, Usage, manifests};

const CLUSTERS_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    set: manifests::SetArgs,
    /// How many connected agents to ask for objects; the other clusters' releases are still listed
    #[arg(long, default_value_t = 200, value_name = "N")]
    max_clusters: u32,
}

/// What becomes of the release, without saying where.
pub fn headline(
    ReleaseChange {
        key,
        profile,
        effect,
        from,
        to,
        note,
        ..
    }: &ReleaseChange,
) -> String {
    let shortened = to
        .split_once(' ')
        .filter(|(name, _)| from.split(' ').next() == Some(name))
        .map_or(to.as_str(), |(_, version)| version);
    let charts = if from.is_empty() || to.is_empty() || from == to {
        from.max(to).clone()
    } else {
        format!("{from} -> {shortened}")
    };
    let key = key
        .as_ref()
        .map(|key| format!("{}/{}", key.namespace, key.name))
        .unwrap_or_default();
    format!(
        "{effect} {key} ({charts}) of profile/{profile}{}{note}",
        if note.is_empty() { "" } else { ": " }
    )
}

pub fn summary(change: &ReleaseChange) -> String {
    let (named, others) = change
        .clusters
        .split_at(change.clusters.len().min(CLUSTERS_NAMED));
    let others = if others.is_empty() {
        String::new()
    } else {
        format!(" and {} more", others.len())
    };
    format!(
        "{} ({}{others}) would {}",
        counted(change.clusters.len(), "cluster"),
        named.join(", "),
        headline(change)
    )
}

/// Its summary, and below that each object that would be deleted.
pub fn print_dry_run(change: &ReleaseChange) -> anyhow::Result<()> {
    print(summary(change))?;
    print_removed_objects(change, "  ")
}

pub fn print_removed_objects(change: &ReleaseChange, indent: &str) -> anyhow::Result<()> {
    change
        .removed_objects
        .iter()
        .try_for_each(|object| print(format!("{indent}{object} would be deleted")))
}

fn coloured(line: &str) -> String {
    let colour = match line.as_bytes() {
        [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => 1,
        [b'+', ..] => 32,
        [b'-', ..] => 31,
        [b'@', ..] => 36,
        _ => return line.to_owned(),
    };
    format!("\x1b[{colour}m{line}\x1b[0m")
}

/// Whether there are differences.
async fn show(
    hub: &HubAddress,
    Args {
        files,
        set,
        max_clusters,
    }: Args,
) -> anyhow::Result<bool> {
    let request = DiffRequest {
        files: manifests::for_hub(&files)?,
        max_clusters,
        set: set.choice(),
    };
    let response = answer(hub.connect().await?.0.diff(request)).await?;
    response
        .warnings
        .iter()
        .for_each(|warning| say(format!("warning: {warning}")));
    let changed = Vec::from_iter(
        response
            .objects
            .iter()
            .filter(|object| object.outcome != "unchanged"),
    );
    changed
        .iter()
        .try_for_each(|object| print(format!("{} would be {}", object.object, object.outcome)))?;
    let has_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    for change in &response.changes {
        print(format!("\n{}", summary(change)))?;
        if change.diff.is_empty() {
            print_removed_objects(change, "  ")?;
        }
        change.diff.lines().try_for_each(|line| {
            if has_colour {
                print_parts(&[&coloured(&harmless(line)), "\n"])
            } else {
                print(line)
            }
        })?;
    }
    Ok(!changed.is_empty() || !response.changes.is_empty())
}

/// As with `kubectl diff`, 1 means differences, so an error has to be 2.
pub async fn run(hub: &HubAddress, args: Args) -> anyhow::Result<()> {
    match show(hub, args).await {
        Ok(false) => Ok(()),
        Err(error) if !error.is::<ReaderLeft>() => Err(Usage(format!("{error:#}")).into()),
        _ => Err(AlreadySaid.into()),
    }
}
