//! `towline status` shows a site as its own agent sees it.

use serde_json::{Value, json};
use towline_agent::local::LocalStatus;
use towline_agent::site_status::LinkState;
use towline_console::display::{or_none, since, timestamp};
use towline_model::{ReleaseKey, ReleaseStatus, TOWLINE_API_VERSION};

use crate::cli::input::AgentLocationArgs;
use crate::cli::output::{DocumentFormat, facts, print, print_document, table};

const HEADINGS: [&str; 7] = [
    "NAMESPACE",
    "NAME",
    "PROFILE",
    "VERSION",
    "STATE",
    "HEALTH",
    "MESSAGE",
];

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    agent: AgentLocationArgs,
    #[arg(short, long)]
    output: Option<DocumentFormat>,
}

pub async fn run(args: StatusArgs) -> anyhow::Result<()> {
    let agent = args.agent.locator().locate().await?;
    let status = agent.status().await?;
    match args.output {
        Some(format) => print_document(&status_json(&status), format),
        None => print(format!("{}\n\n{}", summary(&status), releases(&status))),
    }
}

fn status_json(status: &LocalStatus) -> Value {
    let published = &status.published;
    let mut link = published.link.clone();
    // Every time that towline prints is in whole seconds.
    link.since = link.since.and_then(|time| timestamp(time.as_second()));

    let mut warnings = Vec::new();
    if !published.storage_problem.is_empty() {
        warnings.push(&published.storage_problem);
    }
    let releases: Vec<_> = published.releases.iter().map(release_json).collect();

    json!({
        "apiVersion": TOWLINE_API_VERSION,
        "kind": "Site",
        "metadata": {"name": published.cluster},
        "status": {
            "agent": {
                "running": status.is_running,
                "version": published.version,
                "instance": published.instance,
            },
            "link": link,
            "keyFingerprint": published.key_fingerprint.map(String::from),
            "bundleKey": published.bundle_key,
            "assignment": published.assignment,
            "warnings": warnings,
            "releases": releases,
        },
    })
}

fn release_json((key, status): &(ReleaseKey, ReleaseStatus)) -> Value {
    json!({
        "namespace": key.namespace,
        "name": key.name,
        "profile": status.profile,
        "state": status.state,
        "health": status.health,
        "message": status.message,
        "drifted": status.drifted,
        "held": status.held,
        "installed": status.installed,
    })
}

fn summary(status: &LocalStatus) -> String {
    let published = &status.published;
    let mut agent = format!("{} on {}", published.version, published.instance);
    if !status.is_running {
        agent = format!("not running; the last was {agent}");
    }
    let key = published
        .key_fingerprint
        .map(String::from)
        .unwrap_or_default();
    let assignment = match published.assignment.counter {
        0 => String::new(),
        counter => format!("{counter} ({})", published.assignment.id),
    };

    let mut lines = vec![
        ("Cluster", published.cluster.to_string()),
        ("Agent", agent),
        ("Link", describe_link(&published.link)),
        ("Key", or_none(key)),
        ("Assignment", or_none(assignment)),
    ];
    if !published.storage_problem.is_empty() {
        lines.push(("Warning", published.storage_problem.clone()));
    }
    facts(lines)
}

fn describe_link(link: &LinkState) -> String {
    let duration = match link.since {
        Some(time) if time.as_second() > 0 => format!(" for {}", since(time.as_second())),
        _ => String::new(),
    };
    if link.connected {
        format!("connected to {}{duration}", link.hub)
    } else if !link.problem.is_empty() {
        format!("down{duration}: {}", link.problem)
    } else if link.offline {
        "none; this site is served by bundles".to_owned()
    } else {
        format!("down{duration}")
    }
}

fn releases(status: &LocalStatus) -> String {
    let releases = &status.published.releases;
    if releases.is_empty() {
        return "No releases.".to_owned();
    }
    table(&HEADINGS, releases.iter().map(release_row))
}

fn release_row((key, status): &(ReleaseKey, ReleaseStatus)) -> Vec<String> {
    let version = match &status.installed {
        Some(installed) => installed.version.clone(),
        None => String::new(),
    };
    vec![
        key.namespace.to_string(),
        key.name.to_string(),
        status.profile.to_string(),
        version,
        status.state.to_string(),
        status.health.to_string(),
        status.message.clone(),
    ]
}
