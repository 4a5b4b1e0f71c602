//! A cluster or a profile as a tree, for the terminal and the web page. What is well is folded, and what is alike is grouped.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use towline_link::wire::v1;
use towline_model::text::counted;
use towline_model::{Health, ReleaseState};

use super::display;

/// More healthy siblings than this become one line, which names as many.
const FEW: usize = 5;
const CLUSTERS_NAMED: usize = 3;

#[derive(Debug, Clone)]
pub struct Branch {
    pub name: String,
    pub health: Health,
    pub reason: String,
    /// 0 if it is not known.
    pub since: i64,
    pub message: String,
    pub children: Vec<Branch>,
    pub subject: Subject,
}

#[derive(Debug, Clone)]
pub enum Subject {
    Other,
    Profile(String),
    Clusters(Vec<String>),
}

/// The first word such as `ImagePullBackOff`, after the names of objects that a message starts with.
pub fn reason_in(message: &str) -> Option<String> {
    static WORD: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(
            r"\b(\w+BackOff|Err[A-Z]\w+|\w+[a-z](Error|Exceeded)|OOMKilled|InvalidImageName|Unschedulable|Evicted)\b",
        )
        .ok()
    });
    Some(WORD.as_ref()?.find(message)?.as_str().to_owned())
}

/// A message without what differs between sites that have the same trouble: their names, ages and pods' suffixes.
pub fn gist(message: &str, cluster: &str) -> String {
    static PARTICULARS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"\b[0-9]+[smhd]\b|(-[bcdfghjklmnpqrstvwxz2456789]{6,10})?-[bcdfghjklmnpqrstvwxz2456789]{5}\b").ok()
    });
    let is_name = |word: &&str| word.trim_matches(|c: char| !c.is_alphanumeric()) == cluster;
    let message = Vec::from_iter(message.split(' ').filter(|word| !is_name(word))).join(" ");
    PARTICULARS.as_ref().map_or_else(
        || message.clone(),
        |pattern| pattern.replace_all(&message, "").into_owned(),
    )
}

fn some_of(names: impl ExactSizeIterator<Item: AsRef<str>>, limit: usize) -> String {
    let more = if names.len() > limit { ", ..." } else { "" };
    Vec::from_iter(names.take(limit).map(|name| name.as_ref().to_owned())).join(", ") + more
}

impl Branch {
    fn leaf(name: String, health: Health, since: i64, message: String) -> Self {
        let reason = reason_in(&message)
            .filter(|_| health != Health::Healthy)
            .unwrap_or_else(|| health.to_string());
        Self {
            name,
            health,
            reason,
            since,
            message,
            children: Vec::new(),
            subject: Subject::Other,
        }
    }

    /// It is as its worst child: since the first that became so, or if all are well, since the last.
    fn over(name: String, mut children: Vec<Self>) -> Self {
        // A failure that is known matters more than a site that is silent.
        children.sort_by_key(|child| {
            Reverse((
                matches!(child.health, Health::Degraded | Health::Missing),
                child.health,
            ))
        });
        let health = children
            .first()
            .map_or(Health::Healthy, |worst| worst.health);
        let times = children
            .iter()
            .filter(|child| child.health == health && child.since > 0)
            .map(|child| child.since);
        let since = if health == Health::Healthy {
            times.max()
        } else {
            times.min()
        }
        .unwrap_or(0);
        let reason = children
            .first()
            .filter(|_| health != Health::Healthy)
            .map_or(health.to_string(), |worst| worst.reason.clone());
        Self {
            name,
            health,
            reason,
            since,
            message: String::new(),
            children,
            subject: Subject::Other,
        }
    }

    /// As a Kubernetes condition has it.
    pub fn ready(&self) -> &'static str {
        match self.health {
            Health::Healthy => "True",
            Health::Unknown => "Unknown",
            _ => "False",
        }
    }

    /// Well, and with nothing to say.
    pub fn is_quiet(&self) -> bool {
        self.health == Health::Healthy
            && self.reason == "Healthy"
            && self.children.iter().all(Self::is_quiet)
    }

    fn short_name(&self) -> &str {
        self.name
            .split_once('/')
            .map_or(&self.name, |(_, rest)| rest)
    }

    /// What a folded branch says in place of its children.
    pub fn summary(&self) -> String {
        if self.message.is_empty() {
            some_of(self.children.iter().map(Self::short_name), FEW)
        } else {
            self.message.clone()
        }
    }

    /// Only its children are folded, never itself.
    pub fn fold(&mut self) {
        for child in &mut self.children {
            if child.is_quiet() {
                child.message = child.summary();
                child.children.clear();
            }
            child.fold();
        }
        for kind in ["node", "profile", "release"] {
            let is_alike =
                |child: &Self| child.is_quiet() && child.name.starts_with(&format!("{kind}/"));
            if self.children.iter().filter(|child| is_alike(child)).count() > FEW {
                let alike = Vec::from_iter(self.children.extract_if(.., |child| is_alike(child)));
                let group = Self::over(counted(alike.len(), kind), alike);
                self.children.push(Self {
                    message: group.summary(),
                    children: Vec::new(),
                    ..group
                });
            }
        }
    }
}

fn release(release: &v1::Release) -> Branch {
    let state = display::state(release);
    let health = display::health(release.health());
    let finding = |finding: &v1::Finding| {
        Branch::leaf(
            finding.object.clone(),
            display::health(finding.health()),
            finding.since,
            finding.message.clone(),
        )
    };
    let name = format!("release/{} {}", display::key(release), release.version)
        .trim_end()
        .to_owned();
    let mut branch = Branch::leaf(name, health, release.since, release.message.clone());
    branch.children = release.findings.iter().map(finding).collect();
    (branch.health, branch.reason) = match state {
        _ if health == Health::Unknown => (health, "Unknown".to_owned()),
        ReleaseState::Applied if release.drifted && health == Health::Healthy => {
            (health, "Drifted".to_owned())
        }
        ReleaseState::Applied => (health, branch.reason),
        ReleaseState::Orphaned => (health, state.to_string()),
        ReleaseState::Failed | ReleaseState::Blocked => (Health::Degraded, state.to_string()),
        _ => (Health::Progressing, state.to_string()),
    };
    branch
}

/// Its objects say the same, one by one.
fn without_repeats(mut branch: Branch) -> Branch {
    if branch
        .children
        .first()
        .is_some_and(|first| branch.message.starts_with(&first.name))
        && !branch.message.contains("drifted")
    {
        branch.message.clear();
    }
    branch
}

fn nodes(census: &v1::Census, is_current: bool) -> Branch {
    let node = |node: &v1::Node| {
        let (health, message) = if node.ready {
            (Health::Healthy, "")
        } else {
            (Health::Degraded, node.message.as_str())
        };
        let branch = Branch::leaf(
            format!("node/{}", node.name),
            health,
            node.since,
            message.to_owned(),
        );
        let reason = if node.reason.is_empty() {
            "NotReady"
        } else {
            &node.reason
        };
        if node.ready {
            branch
        } else {
            Branch {
                reason: reason.to_owned(),
                ..branch
            }
        }
    };
    let mut branch = Branch::over("nodes".to_owned(), census.nodes.iter().map(node).collect());
    branch.message = format!("{} of {} ready", census.ready_nodes, census.node_count);
    match census.gaps.iter().find(|gap| gap.contains("nodes")) {
        Some(gap) => Branch::leaf(branch.name, Health::Unknown, 0, gap.clone()),
        None if is_current => branch,
        None => Branch::leaf(
            branch.name,
            Health::Unknown,
            0,
            format!("{} at the last report", branch.message),
        ),
    }
}

/// `releases` arrive sorted, so those of one profile stand together.
pub fn of_cluster(
    cluster: &v1::Cluster,
    census: Option<&v1::Census>,
    releases: &[v1::Release],
) -> Branch {
    let profile = |own: &[v1::Release]| Branch {
        subject: Subject::Profile(own[0].profile.clone()),
        ..Branch::over(
            format!("profile/{}", own[0].profile),
            own.iter().map(release).map(without_repeats).collect(),
        )
    };
    let profiles = releases
        .chunk_by(|left, right| left.profile == right.profile)
        .map(profile);
    let mut root = Branch::over(format!("cluster/{}", cluster.name), profiles.collect());
    if !cluster.connected {
        let reason = if cluster.offline {
            "Offline"
        } else {
            "Disconnected"
        };
        root.health = Health::Unknown;
        root.reason = reason.to_owned();
        root.since = cluster.last_seen;
    }
    root.children
        .splice(..0, census.map(|census| nodes(census, cluster.connected)));
    root
}

/// One line for all the clusters on which a release fares alike, the worst and the commonest first.
pub fn of_profile(name: &str, releases: &[v1::Release]) -> Branch {
    let mut by_key = BTreeMap::<String, BTreeMap<_, Vec<&v1::Release>>>::new();
    for release in releases {
        let fate = (
            &release.version,
            release.state,
            release.health,
            gist(&release.message, &release.cluster),
        );
        by_key
            .entry(display::key(release))
            .or_default()
            .entry(fate)
            .or_default()
            .push(release);
    }
    let group = |members: Vec<&v1::Release>| {
        let first = release(members[0]);
        let clusters = Vec::from_iter(members.iter().map(|one| one.cluster.clone()));
        let name = format!(
            "{}: {}",
            counted(members.len(), "cluster"),
            some_of(clusters.iter(), CLUSTERS_NAMED)
        );
        let times = members
            .iter()
            .map(|one| one.since)
            .filter(|since| *since > 0);
        let since = if first.health == Health::Healthy {
            times.max()
        } else {
            times.min()
        }
        .unwrap_or(0);
        let message = if first.message.is_empty() {
            format!("version {}", members[0].version)
        } else {
            first.message.clone()
        };
        without_repeats(Branch {
            name,
            since,
            message,
            subject: Subject::Clusters(clusters),
            ..first
        })
    };
    let branch = |(key, groups): (String, BTreeMap<_, Vec<&v1::Release>>)| {
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|members| Reverse(members.len()));
        Branch::over(
            format!("release/{key}"),
            groups.into_iter().map(group).collect(),
        )
    };
    Branch::over(
        format!("profile/{name}"),
        by_key.into_iter().map(branch).collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release((cluster, profile, health, message): (&str, &str, v1::Health, &str)) -> v1::Release {
        v1::Release {
            key: Some(v1::ReleaseKey {
                namespace: "apps".to_owned(),
                name: profile.to_owned(),
            }),
            cluster: cluster.to_owned(),
            profile: profile.to_owned(),
            version: "1.0.0".to_owned(),
            state: v1::State::Applied.into(),
            health: health.into(),
            message: message.to_owned(),
            ..Default::default()
        }
    }

    fn lines(branch: &Branch) -> Vec<String> {
        Vec::from_iter(
            branch
                .children
                .iter()
                .map(|child| format!("{} {} {}", child.name, child.reason, child.message)),
        )
    }

    #[test]
    fn clusters_with_the_same_trouble_share_a_line() {
        let releases = [
            ("a", "web", v1::Health::Healthy, ""),
            (
                "b",
                "web",
                v1::Health::Degraded,
                "pod web-7c5ddbdf54-x2v9k: exit code 1",
            ),
            (
                "c",
                "web",
                v1::Health::Degraded,
                "pod web-7c5ddbdf54-q8hnm: ImagePullBackOff for 5m",
            ),
            (
                "d",
                "web",
                v1::Health::Degraded,
                "pod web-6f8b9d7c4-zzt7p: ImagePullBackOff for 90s",
            ),
            (
                "e",
                "web",
                v1::Health::Degraded,
                "pod web-7c5ddbdf54-x2v9k: exit code 2",
            ),
        ];
        assert_eq!(
            lines(&of_profile("web", &releases.map(release)).children[0]),
            [
                "2 clusters: c, d ImagePullBackOff pod web-7c5ddbdf54-q8hnm: ImagePullBackOff for 5m",
                "1 cluster: b Degraded pod web-7c5ddbdf54-x2v9k: exit code 1",
                "1 cluster: e Degraded pod web-7c5ddbdf54-x2v9k: exit code 2",
                "1 cluster: a Healthy version 1.0.0",
            ]
        );
    }

    #[test]
    fn many_healthy_profiles_fold_into_one_line() {
        let health = |name| {
            if name == "c" {
                v1::Health::Missing
            } else {
                v1::Health::Healthy
            }
        };
        let releases = ["a", "b", "c", "d", "e", "f", "g"]
            .map(|name| release(("shop", name, health(name), "")));
        let mut tree = of_cluster(
            &v1::Cluster {
                connected: true,
                ..Default::default()
            },
            None,
            &releases,
        );
        tree.fold();
        assert_eq!(
            lines(&tree),
            [
                "profile/c Missing ",
                "6 profiles Healthy a, b, d, e, f, ..."
            ]
        );
    }
}
