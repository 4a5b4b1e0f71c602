//! Picks the clusters that a list is about. In a watch it picks only those that have changed.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::coop::consume_budget;
use towline_model::{ClusterName, LabelSelector};

use crate::error::Result;
use crate::links::Connectivity;
use crate::store::{ClusterCache, ClusterRow, Tx};

/// How many rows are taken from the cache at a time for one page of a list.
const ROWS_AT_A_TIME: usize = 1_000;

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

    /// Returns rows, sorted by name, until they give at least `limit` items. `count_items` says how
    /// many a row gives, and a row that gives none is left out.
    ///
    /// The rows come from the cache, which the caller brings up to date by beginning a transaction.
    pub async fn pick(
        &mut self,
        connectivity: &Connectivity,
        limit: usize,
        count_items: impl Fn(&ClusterRow) -> usize,
    ) -> Vec<Arc<ClusterRow>> {
        // A list with no limit shows one moment, and a page need not copy the whole fleet.
        let step = limit.max(ROWS_AT_A_TIME);
        let mut after = self.after.clone();
        let mut picked = Vec::new();
        let mut item_count = 0;
        loop {
            let rows = self.rows_after(&connectivity.store.cache, &after, step);
            for row in &rows {
                if self.note_if_changed(connectivity, row)
                    && row.cluster.is_selected_by(&self.selector)
                {
                    let count = count_items(row);
                    if count > 0 {
                        picked.push(row.clone());
                    }
                    item_count += count;
                }
                if item_count >= limit {
                    return picked;
                }
                consume_budget().await;
            }
            match rows.last() {
                Some(last) if rows.len() == step => after = last.cluster.name.to_string(),
                _ => return picked,
            }
        }
    }

    fn rows_after(&self, cache: &ClusterCache, after: &str, limit: usize) -> Vec<Arc<ClusterRow>> {
        if self.name.is_empty() {
            return cache.rows_after(after, limit);
        }
        match self.name.parse() {
            Ok(name) if self.name.as_str() > after => cache.row(&name).into_iter().collect(),
            _ => Vec::new(),
        }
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

/// Converts a request's `limit`, in which zero means no limit.
pub fn limit_or_max(limit: u32) -> usize {
    match limit {
        0 => usize::MAX,
        limit => limit as usize,
    }
}
