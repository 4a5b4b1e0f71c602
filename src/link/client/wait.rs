//! `wait`. It outlasts a restart of the hub.

use std::str::FromStr;
use std::time::Duration;

use anyhow::bail;
use tokio::time::Instant;
use towline_link::wire::v1::{self, ListProfilesRequest, ListReleasesRequest};
use towline_model::text::counted;
use towline_model::{ClusterName, ProfileName, Selector};

use super::client::{Client, HubAddress, Unreachable, items};
use super::kinds::{self, Kind};
use super::output::{print, say};
use super::usage;

const INTERVAL: Duration = Duration::from_millis(200);
/// Even `--timeout 0` looks once.
const LEAST_TIME_FOR_A_LOOK: Duration = Duration::from_secs(5);
const RELEASES_SHOWN: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Condition {
    /// A cluster's agent is connected
    Connected,
    /// At least one cluster matches the profile, and all that do are on its current version
    Applied,
    /// Applied, and every one of them connected and healthy
    Healthy,
    /// The profile is deleted, and uninstalled everywhere
    Deleted,
}

#[derive(clap::Args)]
pub struct Args {
    /// cluster/NAME, profile/NAME, or just `clusters`
    #[arg(value_name = "KIND/NAME", required = true)]
    words: Vec<String>,
    #[arg(long = "for", value_name = "CONDITION", ignore_case = true)]
    condition: Condition,
    #[arg(long, default_value = "5m", value_parser = super::duration)]
    timeout: Duration,
    /// A Profile's namespace
    #[arg(short, long)]
    namespace: Option<towline_model::Namespace>,
    #[command(flatten)]
    scope: Scope,
}

/// Which clusters count.
#[derive(clap::Args)]
struct Scope {
    /// Count only the clusters with these labels
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Count only the clusters that are connected
    #[arg(long)]
    connected_only: bool,
    /// How many of them are enough, such as 98% or 40 [default: all]
    #[arg(long, value_name = "N|N%")]
    min: Option<Least>,
}

#[derive(Debug, Clone, Copy)]
enum Least {
    Count(u32),
    /// In millionths, so that no rounding lets one cluster too few pass.
    Share(u64),
}

impl FromStr for Least {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let least = match text.strip_suffix('%') {
            Some(number) => number
                .parse::<f64>()
                .ok()
                .filter(|percent| *percent > 0.0 && *percent <= 100.0)
                .map(|percent| Self::Share((percent * 1e4).round() as u64)),
            None => text
                .parse()
                .ok()
                .filter(|count| *count > 0)
                .map(Self::Count),
        };
        least.ok_or("expected a number of clusters from 1, or a percentage above 0% and up to 100%")
    }
}

impl Scope {
    fn selector(&self) -> String {
        self.selector
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default()
    }

    fn needed(&self, total: u32) -> u32 {
        let needed = match self.min {
            Some(Least::Count(count)) => count,
            Some(Least::Share(millionths)) => {
                (u64::from(total) * millionths).div_ceil(1_000_000) as u32
            }
            None => total,
        };
        needed.max(1)
    }
}

/// Why the wait goes on.
#[derive(Default)]
struct Unmet {
    summary: String,
    details: Vec<String>,
}

impl Unmet {
    fn because(summary: impl ToString) -> Option<Self> {
        Some(Self {
            summary: summary.to_string(),
            details: Vec::new(),
        })
    }
}

pub async fn run(
    hub: &HubAddress,
    Args {
        words,
        condition,
        timeout,
        namespace,
        scope,
    }: Args,
) -> anyhow::Result<()> {
    let (kind, name) = match kinds::split(&words, &[Kind::Cluster, Kind::Profile])? {
        (Kind::Cluster, names) if names.is_empty() => (Kind::Cluster, String::new()),
        _ => kinds::one(&words, &[Kind::Cluster, Kind::Profile])?,
    };
    let name = kinds::profile_name(&name, namespace.as_ref().filter(|_| kind == Kind::Profile));
    match (kind, condition) {
        _ if (kind == Kind::Cluster) != (condition == Condition::Connected) => {
            return usage(
                "a cluster takes --for=connected, and a profile --for=applied, healthy or deleted",
            );
        }
        (_, Condition::Connected) if scope.connected_only => {
            return usage("--connected-only is for profiles");
        }
        (_, Condition::Deleted) if scope.min.is_some() => {
            return usage(
                "a profile that is gone has no clusters for --min to count; use --connected-only",
            );
        }
        (Kind::Cluster, _) if name.is_empty() => Ok(()),
        (Kind::Cluster, _) => name.parse::<ClusterName>().map(drop),
        _ => name.parse::<ProfileName>().map(drop),
    }
    .map_err(|error| super::Usage(error.0))?;
    let subject = if name.is_empty() {
        "the fleet".to_owned()
    } else {
        format!("{}/{name}", kind.name())
    };
    let goal = format!("{condition:?}").to_lowercase();
    let deadline = Instant::now() + timeout;
    let mut client = None;
    let mut last = Unmet::default();
    loop {
        let looking = async {
            let mut connected = match client.take() {
                Some(connected) => connected,
                None => hub.connect().await?,
            };
            let unmet = look(&mut connected, &name, condition, &scope).await?;
            client = Some(connected);
            anyhow::Ok(unmet)
        };
        let unmet = match tokio::time::timeout_at(
            deadline.max(Instant::now() + LEAST_TIME_FOR_A_LOOK),
            looking,
        )
        .await
        {
            Ok(Err(error)) if error.is::<Unreachable>() => Unmet::because(error),
            Ok(result) => result?,
            Err(_) => Unmet::because("the hub does not answer"),
        };
        let Some(unmet) = unmet else {
            return print(format!("{subject} is {goal}"));
        };
        if Instant::now() >= deadline {
            let details: String = unmet
                .details
                .iter()
                .map(|detail| format!("\n  {detail}"))
                .collect();
            bail!(
                "timed out after {timeout:?} waiting for {subject} to be {goal}: {}{details}",
                unmet.summary
            );
        }
        if unmet.summary != last.summary {
            say(format!("waiting: {}", unmet.summary));
        }
        last = unmet;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn look_at_clusters(
    client: &mut Client,
    name: &str,
    scope: &Scope,
) -> anyhow::Result<Option<Unmet>> {
    let sites = client.sites(name, &scope.selector()).await?;
    let total = sites.len() as u32;
    let absent = Vec::from_iter(sites.iter().filter(|site| !site.cluster.connected));
    Ok(match (name, &absent[..]) {
        _ if total - absent.len() as u32 >= scope.needed(total) => None,
        ("", _) => Some(Unmet {
            summary: format!(
                "{} of {} connected",
                total - absent.len() as u32,
                counted(sites.len(), "cluster")
            ),
            details: absent
                .iter()
                .take(RELEASES_SHOWN)
                .map(|site| site.cluster.name.clone())
                .collect(),
        }),
        (_, [site]) if !site.applicants.is_empty() => {
            Unmet::because(format!("it waits for `towline cluster approve {name}`"))
        }
        (_, [_]) => Unmet::because("it has enrolled, and its agent is not connected"),
        _ => Unmet::because("it has not enrolled; `towline get events` shows refused attempts"),
    })
}

async fn look(
    client: &mut Client,
    name: &str,
    condition: Condition,
    scope: &Scope,
) -> anyhow::Result<Option<Unmet>> {
    if condition == Condition::Connected {
        return look_at_clusters(client, name, scope).await;
    }
    let selector = scope.selector();
    let connected_only = scope.connected_only;
    let request = ListProfilesRequest {
        name: name.to_owned(),
        cluster_selector: selector.clone(),
        connected_only,
        ..Default::default()
    };
    let summary = match (
        items(client.0.list_profiles(request), |item| item.profile)
            .await?
            .pop(),
        condition,
    ) {
        (Some(_), Condition::Deleted) => return Ok(Unmet::because("the profile still exists")),
        (None, Condition::Deleted) => None,
        (None, _) => return Ok(Unmet::because("the profile does not exist")),
        (Some(profile), _) if profile.matched == 0 => {
            let which = if connected_only {
                "connected cluster"
            } else {
                "cluster"
            };
            let also = if selector.is_empty() {
                String::new()
            } else {
                format!(" and {selector}")
            };
            return Ok(Unmet::because(format!(
                "no {which} matches its selector{also}"
            )));
        }
        (
            Some(v1::Profile {
                matched,
                applied,
                healthy,
                failed,
                unreachable,
                ..
            }),
            _,
        ) => {
            if scope.needed(matched)
                <= if condition == Condition::Applied {
                    applied
                } else {
                    healthy
                }
            {
                return Ok(None);
            }
            Some(format!(
                "of {}, {applied} applied, {healthy} healthy, {failed} failed, {unreachable} unreachable",
                counted(matched as usize, "cluster")
            ))
        }
    };
    let request = ListReleasesRequest {
        profile: name.to_owned(),
        unsettled: true,
        selector,
        connected_only,
        limit: RELEASES_SHOWN as u32,
        ..ListReleasesRequest::default()
    };
    let behind = client.releases(request).await?;
    let more = if behind.len() >= RELEASES_SHOWN {
        "at least "
    } else {
        ""
    };
    let summary = summary.or_else(|| {
        (!behind.is_empty()).then(|| {
            format!(
                "{more}{} still to be uninstalled",
                counted(behind.len(), "release")
            )
        })
    });
    let detail = |release: &v1::Release| {
        format!(
            "{} {}: {}, {}: {}",
            release.cluster,
            towline_console::display::key(release),
            towline_console::display::state(release),
            towline_console::display::health(release.health()),
            release.message
        )
    };
    Ok(summary.map(|summary| Unmet {
        summary,
        details: behind.iter().take(RELEASES_SHOWN).map(detail).collect(),
    }))
}

#[test]
fn a_share_is_rounded_up_and_is_never_nothing() {
    for (min, total, needed) in [
        ("98%", 1_500, 1_470),
        ("98%", 10, 10),
        ("99.9%", 1_000, 999),
        ("50%", 0, 1),
        ("40", 10, 40),
    ] {
        assert_eq!(
            Scope {
                selector: None,
                connected_only: false,
                min: min.parse().ok()
            }
            .needed(total),
            needed,
            "{min}"
        );
    }
}
