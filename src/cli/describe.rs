//! `describe`: the facts about a cluster or a profile, and its tree.

use towline_console::display::since;
use towline_console::facts::{cluster_facts, cluster_tree, profile_facts};
use towline_console::tree::{self, Branch};
use towline_link::wire::v1::{self, ListReleasesRequest};

use super::client::{Client, HubAddress};
use super::get::not_found;
use super::kinds::{self, Kind};
use super::output::{facts, print, table};
use super::rows::Row;

const EVENTS_SHOWN: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// cluster NAME, or profile NAME
    #[arg(value_name = "KIND NAME", required = true)]
    words: Vec<String>,
    /// A Profile's namespace
    #[arg(short, long)]
    namespace: Option<towline_model::Namespace>,
    /// Unfold the healthy branches too
    #[arg(long)]
    expand: bool,
}

pub async fn run(hub: &HubAddress, args: Args) -> anyhow::Result<()> {
    let (kind, name) = kinds::one(&args.words, &[Kind::Cluster, Kind::Profile])?;
    let mut client = hub.connect().await?;
    let sections = if kind == Kind::Cluster {
        cluster(&mut client, &name, args.expand).await?
    } else {
        profile(
            &mut client,
            &kinds::profile_name(&name, args.namespace.as_ref()),
            args.expand,
        )
        .await?
    };
    print(
        sections
            .into_iter()
            .filter(|section| !section.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n"),
    )
}

async fn cluster(
    client: &mut Client,
    name: &str,
    is_expanded: bool,
) -> anyhow::Result<Vec<String>> {
    let Some(site) = client.sites(name, "").await?.pop() else {
        return Err(not_found(client, Kind::Cluster, name).await);
    };
    let tree = draw(cluster_tree(client, &site.cluster).await?, is_expanded);
    let events = Vec::from_iter(
        client
            .events(name, 0, EVENTS_SHOWN)
            .await?
            .into_iter()
            .map(Row::from),
    );
    let events = if events.is_empty() {
        String::new()
    } else {
        super::get::tabulate(&events, None)
    };
    Ok(vec![
        facts(cluster_facts(&site.cluster)),
        tree,
        verdicts(&site.cluster.profiles),
        events,
    ])
}

fn verdicts(profiles: &[v1::ProfileVerdict]) -> String {
    let line = |v1::ProfileVerdict {
                    profile,
                    applies,
                    reason,
                    revision,
                    behind,
                }: &v1::ProfileVerdict| {
        let reason = if behind.is_empty() {
            reason.clone()
        } else {
            format!("{reason}; {behind}")
        };
        let revision = if *revision == 0 {
            String::new()
        } else {
            revision.to_string()
        };
        vec![
            profile.clone(),
            if *applies { "yes" } else { "no" }.to_owned(),
            revision,
            reason,
        ]
    };
    let heading = (!profiles.is_empty()).then(|| {
        ["PROFILE", "APPLIES", "REVISION", "WHY"]
            .map(str::to_owned)
            .to_vec()
    });
    table(heading.into_iter().chain(profiles.iter().map(line)))
}

async fn profile(
    client: &mut Client,
    name: &str,
    is_expanded: bool,
) -> anyhow::Result<Vec<String>> {
    let (profile, releases) = (
        client.profiles(name, "").await?.pop(),
        client
            .releases(ListReleasesRequest {
                profile: name.to_owned(),
                ..ListReleasesRequest::default()
            })
            .await?,
    );
    let summary = match profile {
        Some(profile) => facts(profile_facts(profile)),
        None if releases.is_empty() => return Err(not_found(client, Kind::Profile, name).await),
        None => format!("The hub has no profile {name}, and these of its releases remain."),
    };
    Ok(vec![
        summary,
        if releases.is_empty() {
            "No releases.".to_owned()
        } else {
            draw(tree::of_profile(name, &releases), is_expanded)
        },
    ])
}

fn draw(mut root: Branch, is_expanded: bool) -> String {
    fn add(lines: &mut Vec<Vec<String>>, branch: &Branch, twig: &str, indent: &str) {
        let time = if branch.since > 0 {
            since(branch.since)
        } else {
            String::new()
        };
        lines.push(vec![
            format!("{twig}{}", branch.name),
            branch.ready().to_owned(),
            branch.reason.clone(),
            time,
            branch.message.clone(),
        ]);
        for (index, child) in branch.children.iter().enumerate() {
            let (twig, below) = if index + 1 == branch.children.len() {
                ("└─", "  ")
            } else {
                ("├─", "│ ")
            };
            add(
                lines,
                child,
                &format!("{indent}{twig}"),
                &format!("{indent}{below}"),
            );
        }
    }
    if !is_expanded {
        root.fold();
    }
    let mut lines = vec![
        ["NAME", "READY", "REASON", "SINCE", "MESSAGE"]
            .map(str::to_owned)
            .to_vec(),
    ];
    add(&mut lines, &root, "", "");
    table(lines)
}
