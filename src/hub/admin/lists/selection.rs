//! Picks the clusters that a list is about. In a watch it picks only those that have changed.

use std::collections::HashMap;
use std::sync::Arc;

use towline_model::{ClusterName, LabelSelector};

use crate::error::Result;
use crate::links::Connectivity;
use crate::store::{ClusterRow, Tx};

/// A cluster as it was at the last pass of a watch.
struct SeenCluster {
    row: Arc<ClusterRow>,
    is_connected: bool,
}

/// A request's filters on clusters.
pub struct ClusterSelection {
    /// The one cluster that is asked for, or an empty text for any.
    name: String,
    /// Only clusters whose names sort after this are picked, which is how a list is paged.
    after: String,
    selector: LabelSelector,
    /// This is `None` unless the list is watched.
    seen: Option<HashMap<ClusterName, SeenCluster>>,
}

impl ClusterSelection {
    /// Takes the fields of a request, in which an empty text means no filter.
    pub fn new(name: &str, after: &str, selector: &str) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            after: after.to_owned(),
            selector: selector.parse()?,
            seen: None,
        })
    }

    /// Makes each later [`Self::pick`] leave out the clusters that have not changed.
    pub fn pick_only_changes(&mut self) {
        self.seen = Some(HashMap::new());
    }

    /// Returns the clusters that an earlier pass saw and that no longer exist, and forgets them.
    pub fn take_deleted(&mut self, tx: &Tx) -> Vec<ClusterName> {
        let Some(seen) = &mut self.seen else {
            return Vec::new();
        };
        let deleted = seen.extract_if(|name, _| tx.row(name).is_none());
        deleted.map(|(name, _)| name).collect()
    }

    /// Returns at most `limit` rows, sorted by name.
    pub fn pick(
        &mut self,
        connectivity: &Connectivity,
        tx: &Tx,
        limit: usize,
    ) -> Vec<Arc<ClusterRow>> {
        let rows = if self.name.is_empty() {
            tx.rows()
        } else {
            tx.find_row(&self.name).into_iter().collect()
        };
        let start = rows.partition_point(|row| row.cluster.name.as_str() <= self.after.as_str());

        let mut picked = Vec::new();
        for row in &rows[start..] {
            if picked.len() == limit {
                break;
            }
            if self.note_if_changed(connectivity, row) && selects(&self.selector, row) {
                picked.push(row.clone());
            }
        }
        picked
    }

    /// Remembers the row, and returns whether it or its connection differs from the last pass.
    fn note_if_changed(&mut self, connectivity: &Connectivity, row: &Arc<ClusterRow>) -> bool {
        let Some(seen) = &mut self.seen else {
            return true;
        };
        let is_connected = connectivity.is_connected(&row.cluster);
        let current = SeenCluster {
            row: row.clone(),
            is_connected,
        };
        // The store replaces a row whenever it changes, so comparing pointers is enough.
        match seen.insert(row.cluster.name.clone(), current) {
            Some(old) => !Arc::ptr_eq(&old.row, row) || old.is_connected != is_connected,
            None => true,
        }
    }
}

/// Returns whether the selector matches the cluster. An empty one spares merging its labels.
pub fn selects(selector: &LabelSelector, row: &ClusterRow) -> bool {
    selector.is_empty() || selector.matches(&row.cluster.all_labels())
}

/// Converts a request's `limit`, in which zero means no limit.
pub fn limit_or_max(limit: u32) -> usize {
    match limit {
        0 => usize::MAX,
        limit => limit as usize,
    }
}
