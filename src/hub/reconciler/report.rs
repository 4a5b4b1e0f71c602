//! Puts the losses of a change into words. However large the fleet, the text stays short.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::ClusterName;
use towline_model::text::{counted, one_line, some_of};
use towline_plan::{Loss, LossExtent, LossVerdict};

/// A refusal's text travels in HTTP/2 headers, twice, and may take three times its length there.
const MAX_LIST_BYTES: usize = 2_400;
const MAX_LINE_BYTES: usize = 800;
const CLUSTERS_NAMED: usize = 5;
const OBJECTS_NAMED: usize = 10;

/// Losses, each with the clusters that have it.
#[derive(Default)]
pub struct Tally(BTreeMap<Loss, BTreeSet<ClusterName>>);

impl Tally {
    pub fn add(&mut self, cluster: &ClusterName, loss: &Loss) {
        let mut loss = loss.clone();
        if loss.verdict == LossVerdict::AcceptedEarlier {
            // A change may defer a loss, and then start the cluster's turn itself. That is still one loss.
            loss.verdict = LossVerdict::New;
            let deferred = Loss {
                is_deferred: true,
                ..loss.clone()
            };
            if self
                .0
                .get_mut(&deferred)
                .is_some_and(|clusters| clusters.remove(cluster) && clusters.is_empty())
            {
                self.0.remove(&deferred);
            }
        }
        self.0.entry(loss).or_default().insert(cluster.clone());
    }

    /// On all clusters together.
    pub fn uninstalls(&self) -> usize {
        let uninstalls = self.0.iter().filter(|(loss, _)| loss.is_uninstall());
        BTreeSet::from_iter(
            uninstalls
                .flat_map(|(loss, clusters)| clusters.iter().map(move |name| (name, &loss.key))),
        )
        .len()
    }

    pub fn clusters_with_uninstalls(&self) -> usize {
        BTreeSet::from_iter(
            self.0
                .iter()
                .filter(|(loss, _)| loss.is_uninstall())
                .flat_map(|(_, names)| names),
        )
        .len()
    }

    pub fn clusters(&self) -> usize {
        BTreeSet::from_iter(self.0.values().flatten()).len()
    }

    /// Empty unless there is exactly one.
    pub fn only_cluster(&self) -> &str {
        let mut names = self.0.values().flatten();
        names
            .next()
            .filter(|first| names.all(|other| other == *first))
            .map_or("", ClusterName::as_str)
    }

    /// A heading and the list, or nothing.
    pub fn as_removed(&self, is_dry_run: bool) -> Vec<String> {
        let uninstalls = self.uninstalls();
        let heading = if uninstalls > 0 {
            let verb = if is_dry_run {
                "would uninstall"
            } else {
                "uninstalls"
            };
            let clusters = counted(self.clusters_with_uninstalls(), "cluster");
            format!("this {verb} releases from {clusters}, {uninstalls} in all:")
        } else {
            let verb = if is_dry_run {
                "would delete"
            } else {
                "deletes"
            };
            format!(
                "this {verb} objects from {}:",
                counted(self.clusters(), "cluster")
            )
        };
        self.under(heading)
    }

    pub fn as_withheld(&self, is_dry_run: bool) -> Vec<String> {
        let verb = if is_dry_run { "would be" } else { "are" };
        let which = if self.only_cluster().is_empty() {
            "--all"
        } else {
            self.only_cluster()
        };
        self.under(format!(
            "these {verb} kept running on {} until a profile lists them, or `towline cluster confirm-removals {which}` \
             removes them:",
            counted(self.clusters(), "cluster")
        ))
    }

    fn under(&self, heading: String) -> Vec<String> {
        if self.0.is_empty() {
            Vec::new()
        } else {
            [vec![heading], self.lines()].concat()
        }
    }

    /// Indented, with whole releases first.
    pub fn lines(&self) -> Vec<String> {
        let mut losses = Vec::from_iter(&self.0);
        losses.sort_by_key(|(loss, _)| !loss.is_uninstall());
        let mut lines = Vec::new();
        let mut bytes = 0;
        for (loss, clusters) in losses {
            let line = format!("  {}", one_line(&describe(loss, clusters), MAX_LINE_BYTES));
            bytes += line.len();
            if bytes > MAX_LIST_BYTES {
                lines.push(format!("  and {} more", self.0.len() - lines.len()));
                break;
            }
            lines.push(line);
        }
        lines
    }
}

fn describe(loss: &Loss, clusters: &BTreeSet<ClusterName>) -> String {
    let Loss { profile, key, .. } = loss;
    let objects = some_of(loss.objects.iter(), OBJECTS_NAMED);
    let what = match &loss.extent {
        LossExtent::Release if loss.objects.is_empty() => key.to_string(),
        LossExtent::Release => format!("{key} ({objects})"),
        LossExtent::EmptySource(_) | LossExtent::Objects => format!("{objects} in {key}"),
    };
    let mut line = format!(
        "{what} of profile/{profile}, on {}",
        some_of(clusters.iter(), CLUSTERS_NAMED)
    );
    if let LossExtent::EmptySource(source) = &loss.extent {
        line.push_str(&format!(", as {source} gives no object"));
    }
    match loss.verdict {
        LossVerdict::Withheld(reason) => line.push_str(&format!(", since {reason}")),
        _ if loss.is_deferred => line.push_str(", once the rollout or the pause lets it"),
        _ => {}
    }
    line
}
