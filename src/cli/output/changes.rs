//! Describes a change to a release, for `diff`, for dry runs and for `resume`.

use towline_link::wire::v1::ReleaseChange;
use towline_model::text::counted;

use super::print;

const MAX_CLUSTERS_NAMED: usize = 20;

/// Says what becomes of the release, as in `upgrade shop/till (till 1.0 -> 1.1) of profile/till`.
pub fn describe_change(change: &ReleaseChange) -> String {
    let key = match &change.key {
        Some(key) => format!("{}/{}", key.namespace, key.name),
        None => String::new(),
    };
    let charts = describe_charts(&change.from, &change.to);
    let description = format!(
        "{} {key} ({charts}) of profile/{}",
        change.effect, change.profile
    );
    if change.note.is_empty() {
        description
    } else {
        format!("{description}: {}", change.note)
    }
}

/// `from` and `to` are each `NAME VERSION`, or empty if there is no chart before or after.
fn describe_charts(from: &str, to: &str) -> String {
    if from.is_empty() || from == to {
        return to.to_owned();
    }
    if to.is_empty() {
        return from.to_owned();
    }

    let old_name = from.split_once(' ').map_or(from, |(name, _)| name);
    match to.split_once(' ') {
        Some((name, version)) if name == old_name => format!("{from} -> {version}"),
        _ => format!("{from} -> {to}"),
    }
}

/// Says which clusters would see the change, and what it is.
pub fn describe_change_with_clusters(change: &ReleaseChange) -> String {
    let clusters = &change.clusters;
    let named = clusters.len().min(MAX_CLUSTERS_NAMED);
    let mut names = clusters[..named].join(", ");
    if clusters.len() > named {
        names += &format!(" and {} more", clusters.len() - named);
    }

    let count = counted(clusters.len(), "cluster");
    format!("{count} ({names}) would {}", describe_change(change))
}

/// Prints each change, and below it the objects that it would delete.
pub fn print_planned_changes(changes: &[ReleaseChange]) -> anyhow::Result<()> {
    for change in changes {
        print(describe_change_with_clusters(change))?;
        print_removed_objects(change, "  ")?;
    }
    Ok(())
}

/// Prints a line for each object that the change would delete.
pub fn print_removed_objects(change: &ReleaseChange, indent: &str) -> anyhow::Result<()> {
    for object in &change.removed_objects {
        print(format!("{indent}{object} would be deleted"))?;
    }
    Ok(())
}
