//! The stamps of the assignments that the hub has issued. By them the hub recognises a site whose
//! assignment it does not know. They outlast their cluster, so that counters keep rising when a
//! deleted site enrols again.

use std::collections::HashMap;

use towline_model::{ClusterName, Stamp};

use crate::store::connection::{Value, args};
use crate::store::{Cluster, Result, Tx};

fn issued_row(cluster: &ClusterName, stamp: &Stamp) -> Vec<Value> {
    args![cluster.as_str(), stamp.counter as i64, &stamp.id]
}

impl Tx {
    /// Records a stamp as issued to a cluster. Queries see it only after the commit.
    pub fn mark_issued(&mut self, cluster: &ClusterName, stamp: &Stamp) {
        self.pending_issued.push(issued_row(cluster, stamp));
    }

    /// Returns whether the hub remembers issuing this stamp to the cluster.
    pub async fn was_issued(&mut self, cluster: &ClusterName, stamp: &Stamp) -> Result<bool> {
        let select = "SELECT counter FROM issued_assignments \
            WHERE cluster = $1 AND counter = $2 AND id = $3";
        self.db.exists(select, issued_row(cluster, stamp)).await
    }

    /// Returns the highest counter that was ever issued under each of these names that had any.
    pub async fn highest_counters(
        &mut self,
        clusters: &[&ClusterName],
    ) -> Result<HashMap<String, u64>> {
        let select = "SELECT cluster, MAX(counter) FROM issued_assignments \
            WHERE cluster IN (VALUES ..) GROUP BY cluster";
        let names = clusters.iter().map(|name| args![name.as_str()]).collect();
        let mut counters = HashMap::new();
        for row in self.db.fetch_batched(select, names).await? {
            counters.insert(row.text(0)?.to_owned(), row.int(1)? as u64);
        }
        Ok(counters)
    }

    /// Returns up to `limit` ids of a cluster's latest assignments. They include the one that the
    /// site last reported, if this hub issued it.
    ///
    /// Every bundle carries these ids, so this is where a bundle for an unconfirmed site is
    /// refused.
    pub async fn recent_assignment_ids(
        &mut self,
        cluster: &Cluster,
        limit: i64,
    ) -> Result<Vec<String>> {
        self.require_confirmed_site(cluster).await?;

        let select = "SELECT id FROM issued_assignments WHERE cluster = $1 \
            ORDER BY id = $2 DESC, counter DESC LIMIT $3";
        let args = args![cluster.name.as_str(), &cluster.reported.id, limit];
        let rows: Vec<(String,)> = self.db.fetch_all(select, args).await?;
        let mut ids: Vec<String> = rows.into_iter().map(|(id,)| id).collect();

        // The table may have lost rows, but two stamps are known to be this hub's without it: the
        // current one, and the one that the site reported, unless the site is held.
        if let Some(row) = self.row(&cluster.name) {
            prepend_if_missing(&mut ids, &row.plan.stamp);
        }
        if !cluster.held {
            prepend_if_missing(&mut ids, &cluster.reported);
        }
        ids.truncate(limit as usize);
        Ok(ids)
    }

    /// Writes the stamps that this transaction has issued, as a step of its commit.
    pub(in crate::store) async fn write_issued_assignments(&mut self) -> Result<()> {
        let insert = "INSERT INTO issued_assignments (cluster, counter, id) VALUES .. \
            ON CONFLICT DO NOTHING";
        let rows = std::mem::take(&mut self.pending_issued);
        self.db.execute_batched(insert, rows).await
    }
}

fn prepend_if_missing(ids: &mut Vec<String>, stamp: &Stamp) {
    let is_real_assignment = stamp.counter > 0;
    if is_real_assignment && !ids.contains(&stamp.id) {
        ids.insert(0, stamp.id.clone());
    }
}
