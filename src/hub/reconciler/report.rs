//! Counts the losses of a change, and puts them into words. The text stays short however large the
//! fleet is.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::ClusterName;
use towline_model::text::{counted, list_at_most, one_line};
use towline_plan::{Loss, LossExtent, LossVerdict};

/// A refusal's text travels twice in HTTP/2 headers, and may take three times its length there.
const MAX_LIST_BYTES: usize = 2_400;
const MAX_LINE_BYTES: usize = 800;
const MAX_CLUSTERS_NAMED: usize = 5;
const MAX_OBJECTS_NAMED: usize = 10;

/// Whether a text says what a change does, or what it would do.
#[derive(Clone, Copy)]
pub enum Wording {
    Actual,
    DryRun,
}

/// Losses, each with the clusters that have it.
#[derive(Default)]
pub struct LossTally {
    clusters_by_loss: BTreeMap<Loss, BTreeSet<ClusterName>>,
}

impl LossTally {
    pub fn add(&mut self, cluster: &ClusterName, loss: &Loss) {
        let mut loss = loss.clone();
        if loss.verdict == LossVerdict::AcceptedEarlier {
            // One change may defer a loss, and then start the rollout on this cluster itself. That
            // is still one loss.
            loss.verdict = LossVerdict::New;
            let deferred = Loss {
                is_deferred: true,
                ..loss.clone()
            };
            self.remove(cluster, &deferred);
        }
        let clusters = self.clusters_by_loss.entry(loss).or_default();
        clusters.insert(cluster.clone());
    }

    fn remove(&mut self, cluster: &ClusterName, loss: &Loss) {
        let Some(clusters) = self.clusters_by_loss.get_mut(loss) else {
            return;
        };
        clusters.remove(cluster);
        if clusters.is_empty() {
            self.clusters_by_loss.remove(loss);
        }
    }

    fn uninstalls(&self) -> impl Iterator<Item = (&Loss, &BTreeSet<ClusterName>)> {
        self.clusters_by_loss
            .iter()
            .filter(|(loss, _)| loss.is_uninstall())
    }

    /// Counts each release once for each cluster that loses it.
    pub fn count_uninstalls(&self) -> usize {
        let mut distinct = BTreeSet::new();
        for (loss, clusters) in self.uninstalls() {
            distinct.extend(clusters.iter().map(|cluster| (cluster, &loss.key)));
        }
        distinct.len()
    }

    pub fn count_clusters_with_uninstalls(&self) -> usize {
        let clusters = self.uninstalls().flat_map(|(_, clusters)| clusters);
        clusters.collect::<BTreeSet<_>>().len()
    }

    /// Counts the clusters that lose a release or single objects.
    pub fn count_clusters(&self) -> usize {
        let clusters = self.clusters_by_loss.values().flatten();
        clusters.collect::<BTreeSet<_>>().len()
    }

    /// Returns the cluster's name if all losses are on one cluster.
    pub fn only_cluster(&self) -> Option<&str> {
        let mut clusters = self.clusters_by_loss.values().flatten();
        let first = clusters.next()?;
        let is_only = clusters.all(|other| other == first);
        is_only.then(|| first.as_str())
    }

    /// Returns a heading and the list for losses that go ahead, or nothing if there are none.
    pub fn describe_as_removed(&self, wording: Wording) -> Vec<String> {
        let uninstalls = self.count_uninstalls();
        let heading = if uninstalls > 0 {
            let verb = match wording {
                Wording::Actual => "uninstalls",
                Wording::DryRun => "would uninstall",
            };
            let clusters = counted(self.count_clusters_with_uninstalls(), "cluster");
            format!("this {verb} releases from {clusters}, {uninstalls} in all:")
        } else {
            let verb = match wording {
                Wording::Actual => "deletes",
                Wording::DryRun => "would delete",
            };
            let clusters = counted(self.count_clusters(), "cluster");
            format!("this {verb} objects from {clusters}:")
        };
        self.lines_under(heading)
    }

    /// Returns a heading and the list for losses that are withheld, or nothing if there are none.
    pub fn describe_as_withheld(&self, wording: Wording) -> Vec<String> {
        let verb = match wording {
            Wording::Actual => "are",
            Wording::DryRun => "would be",
        };
        let clusters = counted(self.count_clusters(), "cluster");
        let argument = self.only_cluster().unwrap_or("--all");
        self.lines_under(format!(
            "these {verb} kept running on {clusters} until a profile lists them, or \
             `towline cluster confirm-removals {argument}` removes them:"
        ))
    }

    fn lines_under(&self, heading: String) -> Vec<String> {
        if self.clusters_by_loss.is_empty() {
            return Vec::new();
        }
        let mut lines = vec![heading];
        lines.extend(self.lines());
        lines
    }

    /// Returns an indented line for each loss that fits, with whole releases first.
    pub fn lines(&self) -> Vec<String> {
        let mut losses: Vec<_> = self.clusters_by_loss.iter().collect();
        losses.sort_by_key(|(loss, _)| !loss.is_uninstall());

        let mut lines = Vec::new();
        let mut bytes = 0;
        for (loss, clusters) in losses {
            let line = format!("  {}", one_line(&describe(loss, clusters), MAX_LINE_BYTES));
            bytes += line.len();
            if bytes > MAX_LIST_BYTES {
                let left_out = self.clusters_by_loss.len() - lines.len();
                lines.push(format!("  and {left_out} more"));
                break;
            }
            lines.push(line);
        }
        lines
    }
}

fn describe(loss: &Loss, clusters: &BTreeSet<ClusterName>) -> String {
    let Loss { profile, key, .. } = loss;
    let objects = list_at_most(loss.objects.iter(), MAX_OBJECTS_NAMED);
    let what = match &loss.extent {
        LossExtent::Release if loss.objects.is_empty() => key.to_string(),
        LossExtent::Release => format!("{key} ({objects})"),
        LossExtent::EmptySource(_) | LossExtent::Objects => format!("{objects} in {key}"),
    };
    let clusters = list_at_most(clusters.iter(), MAX_CLUSTERS_NAMED);

    let mut line = format!("{what} of profile/{profile}, on {clusters}");
    if let LossExtent::EmptySource(source) = &loss.extent {
        line.push_str(&format!(", as {source} gives no object"));
    }
    if let LossVerdict::Withheld(reason) = loss.verdict {
        line.push_str(&format!(", since {reason}"));
    } else if loss.is_deferred {
        line.push_str(", once the rollout or the pause lets it");
    }
    line
}
