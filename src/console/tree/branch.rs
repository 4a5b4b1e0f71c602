//! One line of a tree with the lines below it, and how healthy lines are folded away.

use std::cmp::Reverse;

use towline_model::Health;
use towline_model::text::counted;

/// If there are more healthy siblings than this, they are folded into one line. That line names
/// this many of them.
const MAX_HEALTHY_SIBLINGS: usize = 5;

/// One line of a tree, with the lines below it.
#[derive(Debug, Clone)]
pub struct Branch {
    /// What the line is about, such as `profile/web`.
    pub name: String,
    pub health: Health,
    /// One word for its condition, such as `Healthy`, `Drifted` or `ImagePullBackOff`.
    pub reason: String,
    /// Since when it has had this health, in Unix seconds, or 0 if that is not known.
    pub since: i64,
    /// The details, which may be empty. They can come from a cluster, and are not escaped.
    pub message: String,
    pub children: Vec<Branch>,
    pub subject: BranchSubject,
}

/// What a branch stands for. That decides which branches fold together, and where the web page's
/// links lead.
#[derive(Debug, Clone)]
pub enum BranchSubject {
    Node,
    /// The profile that has this name.
    Profile(String),
    Release,
    /// The clusters with these names, on which a release is in the same state.
    Clusters(Vec<String>),
    Other,
}

impl BranchSubject {
    /// Returns the noun by which branches of this kind are counted, if they can fold together.
    fn noun(&self) -> Option<&'static str> {
        match self {
            Self::Node => Some("node"),
            Self::Profile(_) => Some("profile"),
            Self::Release => Some("release"),
            Self::Clusters(_) | Self::Other => None,
        }
    }
}

impl Branch {
    /// Makes a branch without children, whose reason is its health.
    pub(super) fn leaf(name: String, health: Health, since: i64, message: String) -> Self {
        Self {
            name,
            health,
            reason: health.to_string(),
            since,
            message,
            children: Vec::new(),
            subject: BranchSubject::Other,
        }
    }

    /// Shows Kubernetes' reason in place of the health, unless it is empty or all is well.
    pub(super) fn set_failure_reason(&mut self, reason: &str) {
        if !reason.is_empty() && self.health != Health::Healthy {
            self.reason = reason.to_owned();
        }
    }

    /// Makes a branch that has the health and the reason of its worst child, which comes first.
    pub(super) fn parent(name: String, mut children: Vec<Self>) -> Self {
        children.sort_by_key(|child| {
            // A failure that is known matters more than a site that is silent.
            let is_known_failure = matches!(child.health, Health::Degraded | Health::Missing);
            Reverse((is_known_failure, child.health))
        });

        let health = children
            .first()
            .map_or(Health::Healthy, |worst| worst.health);
        let reason = match children.first() {
            Some(worst) if health != Health::Healthy => worst.reason.clone(),
            _ => health.to_string(),
        };
        let times = children
            .iter()
            .filter(|child| child.health == health)
            .map(|child| child.since);
        Self {
            name,
            health,
            reason,
            since: since_of_group(health, times),
            message: String::new(),
            children,
            subject: BranchSubject::Other,
        }
    }

    /// Returns the health as the status of a Kubernetes condition: `True`, `False` or `Unknown`.
    pub fn ready_status(&self) -> &'static str {
        match self.health {
            Health::Healthy => "True",
            Health::Unknown => "Unknown",
            _ => "False",
        }
    }

    /// Returns whether this branch and all below it are healthy and have no other reason, such as
    /// `Drifted`, to be looked at.
    pub fn needs_no_attention(&self) -> bool {
        self.health == Health::Healthy
            && self.reason == Health::Healthy.to_string()
            && self.children.iter().all(Self::needs_no_attention)
    }

    /// Returns what this branch says when it is folded: its message, or else its children's names.
    pub fn summary(&self) -> String {
        if !self.message.is_empty() {
            return self.message.clone();
        }
        let names = self.children.iter().map(Self::name_without_kind);
        list_with_ellipsis(names, MAX_HEALTHY_SIBLINGS)
    }

    /// Folds away the details of everything below this branch that needs no attention.
    pub fn fold(&mut self) {
        for child in &mut self.children {
            if child.needs_no_attention() {
                child.collapse();
            }
            child.fold();
        }
        for noun in ["node", "profile", "release"] {
            self.merge_healthy_children(noun);
        }
    }

    /// Replaces this branch's children with their summary.
    fn collapse(&mut self) {
        self.message = self.summary();
        self.children.clear();
    }

    /// Replaces the healthy children of one kind with a single line, if there are many.
    fn merge_healthy_children(&mut self, noun: &str) {
        let is_mergeable =
            |child: &Self| child.subject.noun() == Some(noun) && child.needs_no_attention();
        let count = self
            .children
            .iter()
            .filter(|child| is_mergeable(child))
            .count();
        if count <= MAX_HEALTHY_SIBLINGS {
            return;
        }

        let merged = self
            .children
            .extract_if(.., |child| is_mergeable(child))
            .collect();
        let mut group = Self::parent(counted(count, noun), merged);
        group.collapse();
        self.children.push(group);
    }

    /// Returns `web` for `profile/web`.
    fn name_without_kind(&self) -> &str {
        match self.name.split_once('/') {
            Some((_kind, name)) => name,
            None => &self.name,
        }
    }
}

/// Returns since when a group has had its health, given the times of the members that have it. It
/// is unhealthy since the first of them was, and healthy since the last was. A time of 0 is
/// unknown.
pub fn since_of_group(health: Health, member_times: impl Iterator<Item = i64>) -> i64 {
    let known_times = member_times.filter(|time| *time > 0);
    let since = if health == Health::Healthy {
        known_times.max()
    } else {
        known_times.min()
    };
    since.unwrap_or(0)
}

/// Lists at most `limit` names, as in `a, b, ...`.
pub fn list_with_ellipsis<'a>(
    names: impl ExactSizeIterator<Item = &'a str>,
    limit: usize,
) -> String {
    let has_more = names.len() > limit;
    let mut shown: Vec<&str> = names.take(limit).collect();
    if has_more {
        shown.push("...");
    }
    shown.join(", ")
}
