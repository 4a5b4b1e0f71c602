//! Finds the clusters that another writer has deleted.
//!
//! A deleted cluster leaves no row behind. So the database counts its clusters in ranges of names,
//! and sends the names only of a range in which some are missing.

use std::collections::HashSet;

use towline_model::ClusterName;

use super::{ClusterCache, ClusterEdits, read_lock};
use crate::store::Result;
use crate::store::connection::{SqlTx, args};

const NAMES_IN_RANGE: usize = 4_000;

impl ClusterCache {
    /// Adds a deletion to `edits` for each cached cluster that the database no longer has. `edits`
    /// must have every cluster that is new.
    pub(super) async fn add_deletions(
        &self,
        db: &mut SqlTx,
        edits: &mut ClusterEdits,
    ) -> Result<()> {
        for range in self.known_names(edits).chunks(NAMES_IN_RANGE) {
            let bounds = args![range[0].as_str(), range[range.len() - 1].as_str()];
            let count = "SELECT COUNT(*) FROM clusters WHERE name BETWEEN $1 AND $2";
            if db.fetch_int(count, bounds.clone()).await? == range.len() as i64 {
                continue;
            }

            let select = "SELECT name FROM clusters WHERE name BETWEEN $1 AND $2";
            let stored: Vec<(String,)> = db.fetch_all(select, bounds).await?;
            let stored: HashSet<String> = stored.into_iter().map(|(name,)| name).collect();
            for name in range {
                if !stored.contains(name.as_str()) {
                    edits.insert(name.clone(), None);
                }
            }
        }
        Ok(())
    }

    /// Returns the names of the cached clusters and of the new ones, sorted.
    fn known_names(&self, edits: &ClusterEdits) -> Vec<ClusterName> {
        let rows = read_lock(&self.rows);
        let new_names = edits.keys().filter(|name| !rows.by_name.contains_key(name));
        let mut names: Vec<_> = rows.by_name.keys().chain(new_names).cloned().collect();
        names.sort();
        names
    }
}
