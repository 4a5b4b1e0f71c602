//! `towline describe` shows the facts about a cluster or a profile, and the tree of its releases.
//!
//! This file only lays them out. `towline_console::facts` and `towline_console::tree` choose what
//! is shown, both here and on the web page.

use towline_console::display::since;
use towline_console::facts::{cluster_facts, cluster_tree, profile_facts};
use towline_console::tree::{self, Branch};
use towline_link::client::{HubAddress, HubClient};
use towline_link::wire::v1::{ListReleasesRequest, ProfileVerdict};
use towline_model::Namespace;

use super::get::{Columns, Row, not_found_error, rows_to_table};
use super::input::kinds::{ObjectKind, qualified_profile_name, single_name, split_kind};
use super::output::{facts, print, table};

const EVENTS_SHOWN: u32 = 10;

#[derive(clap::Args)]
pub struct DescribeArgs {
    /// cluster NAME, or profile NAME
    #[arg(value_name = "KIND NAME", required = true)]
    words: Vec<String>,
    /// A Profile's namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Unfold the healthy branches too
    #[arg(long)]
    expand: bool,
}

pub async fn run(hub: &HubAddress, args: DescribeArgs) -> anyhow::Result<()> {
    let (kind, names) = split_kind(&args.words, &[ObjectKind::Cluster, ObjectKind::Profile])?;
    let name = single_name(kind, names)?;

    let mut client = hub.connect().await?;
    let sections = if kind == ObjectKind::Cluster {
        describe_cluster(&mut client, &name, &args).await?
    } else {
        let name = qualified_profile_name(&name, args.namespace.as_ref());
        describe_profile(&mut client, &name, &args).await?
    };
    print(sections.join("\n\n"))
}

async fn describe_cluster(
    client: &mut HubClient,
    name: &str,
    args: &DescribeArgs,
) -> anyhow::Result<Vec<String>> {
    let Some(site) = client.list_clusters_with_applicants(name, "").await?.pop() else {
        return Err(not_found_error(client, ObjectKind::Cluster, name).await);
    };
    let cluster = site.cluster;
    let tree = cluster_tree(client, &cluster).await?;
    let events = client.list_events(name, 0, EVENTS_SHOWN).await?;

    let mut sections = vec![facts(cluster_facts(&cluster)), draw_tree(tree, args)];
    if !cluster.profiles.is_empty() {
        let rows = cluster.profiles.iter().map(profile_verdict_row);
        sections.push(table(&["PROFILE", "APPLIES", "REVISION", "WHY"], rows));
    }
    if !events.is_empty() {
        let rows: Vec<Row> = events.into_iter().map(Row::from).collect();
        sections.push(rows_to_table(&rows, Columns::Default));
    }
    Ok(sections)
}

/// Says whether a profile applies to the cluster, and why.
fn profile_verdict_row(verdict: &ProfileVerdict) -> Vec<String> {
    let applies = if verdict.applies { "yes" } else { "no" };
    let revision = match verdict.revision {
        0 => String::new(),
        revision => revision.to_string(),
    };
    let mut why = verdict.reason.clone();
    if !verdict.behind.is_empty() {
        why += &format!("; {}", verdict.behind);
    }
    vec![verdict.profile.clone(), applies.to_owned(), revision, why]
}

async fn describe_profile(
    client: &mut HubClient,
    name: &str,
    args: &DescribeArgs,
) -> anyhow::Result<Vec<String>> {
    let profile = client.list_profiles(name, "").await?.pop();
    let request = ListReleasesRequest {
        profile: name.to_owned(),
        ..ListReleasesRequest::default()
    };
    let releases = client.list_releases(request).await?;

    let summary = match profile {
        Some(profile) => facts(profile_facts(profile)),
        None if releases.is_empty() => {
            return Err(not_found_error(client, ObjectKind::Profile, name).await);
        }
        None => format!("The hub has no profile {name}, and these of its releases remain."),
    };
    let tree = if releases.is_empty() {
        "No releases.".to_owned()
    } else {
        draw_tree(tree::of_profile(name, &releases), args)
    };
    Ok(vec![summary, tree])
}

fn draw_tree(mut root: Branch, args: &DescribeArgs) -> String {
    if !args.expand {
        root.fold();
    }
    let mut rows = Vec::new();
    add_branch_rows(&mut rows, &root, "", "");
    table(&["NAME", "READY", "REASON", "SINCE", "MESSAGE"], rows)
}

/// Adds a row for `branch`, whose name follows `prefix`, and rows for everything below it, which
/// start with `child_indent`.
fn add_branch_rows(rows: &mut Vec<Vec<String>>, branch: &Branch, prefix: &str, child_indent: &str) {
    let age = if branch.since > 0 {
        since(branch.since)
    } else {
        String::new()
    };
    rows.push(vec![
        format!("{prefix}{}", branch.name),
        branch.ready_status().to_owned(),
        branch.reason.clone(),
        age,
        branch.message.clone(),
    ]);

    for (index, child) in branch.children.iter().enumerate() {
        let is_last = index + 1 == branch.children.len();
        let connector = if is_last { "└─" } else { "├─" };
        let continuation = if is_last { "  " } else { "│ " };
        add_branch_rows(
            rows,
            child,
            &format!("{child_indent}{connector}"),
            &format!("{child_indent}{continuation}"),
        );
    }
}
