//! `status`: a site, as its own agent sees it.

use serde_json::json;
use towline_agent::notice;
use towline_console::display::{or_none, since, timestamp};
use towline_model::{
    Health, ReleaseKey, ReleaseState, ReleaseStatus, TOWLINE_API_VERSION, with_log,
};

use super::output::{facts, print, print_object, table};
use super::place::AgentPlace;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: AgentPlace,
    #[arg(short, long, value_parser = ["json", "yaml"])]
    output: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let agent = args.place.find().await?;
    let (mut notice, is_running) = notice::read(&agent.api, &agent.home)
        .await?
        .ok_or_else(|| agent.missing())?;
    let key = notice.key.map(String::from);
    notice
        .releases
        .retain(|(_, status)| status.state != ReleaseState::Removed);
    for (_, status) in &mut notice.releases {
        status.message = with_log(&status.message, &status.log);
    }
    if !is_running {
        notice.link = notice::LinkState {
            hub: notice.link.hub,
            offline: notice.link.offline,
            problem: "no agent is running".to_owned(),
            ..Default::default()
        };
        for (_, status) in &mut notice.releases {
            status.message = format!("no agent is running; it was last {}", status.health);
            status.health = Health::Unknown;
        }
    }
    notice.link.since = notice
        .link
        .since
        .and_then(|time| timestamp(time.as_second()));
    let Some(format) = args.output else {
        return print(describe(&notice, is_running, key));
    };
    let object = json!({
        "apiVersion": TOWLINE_API_VERSION, "kind": "Site", "metadata": {"name": notice.cluster},
        "status": {
            "agent": {"running": is_running, "version": notice.version, "instance": notice.instance},
            "link": notice.link, "keyFingerprint": key, "bundleKey": notice.bundle_key, "assignment": notice.assignment,
            "warnings": Vec::from_iter(Some(&notice.backlog).filter(|warning| !warning.is_empty())),
            "releases": Vec::from_iter(notice.releases.iter().map(release_json)),
        },
    });
    print_object(&object, &format)
}

fn release_json((key, status): &(ReleaseKey, ReleaseStatus)) -> serde_json::Value {
    json!({
        "namespace": key.namespace, "name": key.name, "profile": status.profile, "state": status.state,
        "health": status.health, "message": status.message, "drifted": status.drifted, "held": status.held, "installed": status.installed,
    })
}

fn describe(notice: &notice::Notice, is_running: bool, key: Option<String>) -> String {
    let link = &notice.link;
    let duration = link
        .since
        .map(|time| format!(" for {}", since(time.as_second())))
        .unwrap_or_default();
    let link = match link.problem.as_str() {
        _ if link.connected => format!("connected to {}{duration}", link.hub),
        "" if link.offline => "none; this site is served by bundles".to_owned(),
        "" => format!("down{duration}"),
        problem => format!("down{duration}: {problem}"),
    };
    let agent = format!("{} on {}", notice.version, notice.instance);
    let stamp = &notice.assignment;
    let summary = [
        ("Cluster", notice.cluster.to_string()),
        (
            "Agent",
            if is_running {
                agent
            } else {
                format!("not running; the last was {agent}")
            },
        ),
        ("Link", link),
        ("Key", or_none(key.unwrap_or_default())),
        (
            "Assignment",
            or_none(if stamp.counter == 0 {
                String::new()
            } else {
                format!("{} ({})", stamp.counter, stamp.id)
            }),
        ),
    ];
    let warning =
        Some(("Warning", notice.backlog.clone())).filter(|(_, warning)| !warning.is_empty());
    let heading = [
        "NAMESPACE",
        "NAME",
        "PROFILE",
        "VERSION",
        "STATE",
        "HEALTH",
        "MESSAGE",
    ]
    .map(str::to_owned)
    .to_vec();
    let row = |(key, status): &(ReleaseKey, ReleaseStatus)| {
        let version = status
            .installed
            .as_ref()
            .map(|installed| installed.version.clone())
            .unwrap_or_default();
        let cells: [&dyn ToString; 7] = [
            &key.namespace,
            &key.name,
            &status.profile,
            &version,
            &status.state,
            &status.health,
            &status.message,
        ];
        cells.map(ToString::to_string).to_vec()
    };
    let releases = match notice.releases.is_empty() {
        true => "No releases.".to_owned(),
        false => table([heading].into_iter().chain(notice.releases.iter().map(row))),
    };
    format!(
        "{}\n\n{releases}",
        facts(summary.into_iter().chain(warning))
    )
}
