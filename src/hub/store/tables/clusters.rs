//! Clusters, their plans and what they have reported. A transaction edits them in memory, and writes the difference in
//! batches when it commits.

use std::sync::Arc;

use towline_model::{Assignment, ClusterName, ReleaseStatuses, Report, Stamp};

use super::db::args;
use super::tables::{CENSUSES, CLUSTERS, INVENTORIES, PLACEMENTS, STATUSES};
use super::{Cluster, CredentialKind, Placement, Result, Tx, mirror};

/// All that the hub holds about one cluster. It is never changed in place, so one that is the same `Arc` is unchanged.
#[derive(Clone)]
pub struct Row {
    pub cluster: Arc<Cluster>,
    pub placement: Arc<Placement>,
    pub statuses: Arc<ReleaseStatuses>,
}

impl Row {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            placement: Arc::default(),
            statuses: Arc::default(),
        }
    }

    pub(super) fn concerns_its_agent(&self, before: &Self) -> bool {
        let old = &before.cluster;
        let new = &self.cluster;
        self.placement.stamp != before.placement.stamp
            || (old.key, old.held, &old.link) != (new.key, new.held, &new.link)
    }
}

impl Tx {
    pub fn row(&self, name: &ClusterName) -> Option<Arc<Row>> {
        self.edits
            .get(name)
            .cloned()
            .unwrap_or_else(|| self.mirror.row(name))
    }

    /// By name.
    pub fn rows(&self) -> Vec<Arc<Row>> {
        let mut rows = self.mirror.rows();
        if !self.edits.is_empty() {
            rows.retain(|row| !self.edits.contains_key(&row.cluster.name));
            rows.extend(self.edits.values().flatten().cloned());
            rows.sort_by(|left, right| left.cluster.name.cmp(&right.cluster.name));
        }
        rows
    }

    pub fn find(&self, name: &str) -> Option<Arc<Row>> {
        self.row(&name.parse().ok()?)
    }

    pub fn cluster(&self, name: &str) -> Option<Cluster> {
        self.find(name).map(|row| Cluster::clone(&row.cluster))
    }

    fn edit(&mut self, name: &ClusterName, change: impl FnOnce(&mut Row)) {
        if let Some(mut row) = self.row(name) {
            change(Arc::make_mut(&mut row));
            self.edits.insert(name.clone(), Some(row));
        }
    }

    pub fn save_cluster(&mut self, cluster: Cluster) {
        let name = cluster.name.clone();
        match self.row(&name) {
            Some(row) if *row.cluster == cluster => {}
            Some(_) => self.edit(&name, |row| row.cluster = cluster.into()),
            None => {
                _ = self
                    .edits
                    .insert(name, Some(Arc::new(Row::new(cluster.into()))))
            }
        }
    }

    /// Forgets all that a site has said, since another is to take its name.
    pub async fn forget_site(&mut self, name: &ClusterName) -> Result<()> {
        self.edit(name, |row| row.statuses = Arc::default());
        self.forget_unconfirmed(CredentialKind::Cluster, name.as_str())
            .await?;
        self.delete_keys(&CENSUSES, args![name.as_str()]).await?;
        self.delete_keys(&INVENTORIES, args![name.as_str()]).await
    }

    /// Its plan and statuses go with it.
    pub async fn delete_cluster(&mut self, name: &ClusterName) -> Result<()> {
        self.forget_site(name).await?;
        self.edits.insert(name.clone(), None);
        self.note_revocation().await
    }

    pub async fn assignment(&mut self, row: &Row) -> Result<Assignment> {
        Ok(row
            .placement
            .assignment(&*self.whole(&row.placement.shape).await?))
    }

    pub fn save_placement(&mut self, row: &Row, placement: Placement) {
        if placement.stamp != row.placement.stamp {
            self.mark_issued(&row.cluster.name, &placement.stamp);
        }
        self.edit(&row.cluster.name, |row| row.placement = placement.into());
    }

    pub fn mark_issued(&mut self, cluster: &ClusterName, stamp: &Stamp) {
        self.issued
            .push(args![cluster.as_str(), stamp.counter as i64, &stamp.id]);
    }

    pub async fn was_issued(&mut self, cluster: &ClusterName, stamp: &Stamp) -> Result<bool> {
        let sql = "SELECT counter FROM issued_assignments WHERE cluster = $1 AND counter = $2 AND id = $3";
        Ok(self
            .db
            .value::<i64>(
                sql,
                args![cluster.as_str(), stamp.counter as i64, &stamp.id],
            )
            .await?
            .is_some())
    }

    /// The ids of a cluster's latest assignments, and of the one that it last reported if this hub issued that.
    /// Every bundle carries them, so this is where a bundle for an unconfirmed site is refused.
    pub async fn lineage(&mut self, cluster: &Cluster, limit: i64) -> Result<Vec<String>> {
        self.require_confirmed_site(cluster).await?;
        let sql = "SELECT id FROM issued_assignments WHERE cluster = $1 ORDER BY id = $2 DESC, counter DESC LIMIT $3";
        let issued: Vec<(String,)> = self
            .db
            .all(
                sql,
                args![cluster.name.as_str(), &cluster.reported.id, limit],
            )
            .await?;
        let mut ids = Vec::from_iter(issued.into_iter().map(|(id,)| id));
        // The table may have lost rows, but a site that is not held has reported an assignment of this hub's.
        let assigned = self
            .row(&cluster.name)
            .map(|row| row.placement.stamp.clone());
        let reported = Some(cluster.reported.clone()).filter(|_| !cluster.held);
        for stamp in assigned.into_iter().chain(reported) {
            if stamp.counter > 0 && !ids.contains(&stamp.id) {
                ids.insert(0, stamp.id);
            }
        }
        ids.truncate(limit as usize);
        Ok(ids)
    }

    /// Of all that were ever issued under its name.
    pub async fn highest_counter(&mut self, cluster: &ClusterName) -> Result<u64> {
        let sql = "SELECT COALESCE(MAX(counter), 0) FROM issued_assignments WHERE cluster = $1";
        Ok(self
            .db
            .value::<i64>(sql, args![cluster.as_str()])
            .await?
            .unwrap_or(0) as u64)
    }

    pub fn save_statuses(&mut self, cluster: &ClusterName, report: &Report, now: i64) {
        if report.complete || !report.releases.is_empty() || !report.gone.is_empty() {
            self.edit(cluster, |row| {
                let mut statuses = if report.complete {
                    ReleaseStatuses::new()
                } else {
                    ReleaseStatuses::clone(&row.statuses)
                };
                report.gone.iter().for_each(|key| _ = statuses.remove(key));
                for (key, status) in &report.releases {
                    statuses.insert(
                        key.clone(),
                        status.clone().following(row.statuses.get(key), now),
                    );
                }
                row.statuses = statuses.into();
            });
        }
    }

    pub(super) fn row_subjects(&self) -> i64 {
        let has_deletions = self.edits.values().any(Option::is_none);
        (if self.edits.is_empty() {
            0
        } else {
            mirror::ROWS
        }) | (if has_deletions { mirror::DELETIONS } else { 0 })
    }

    pub(super) async fn write_rows(&mut self, version: i64) -> Result<()> {
        let [mut clusters, mut placements, mut statuses] = [(); 3].map(|()| Vec::new());
        let mut deleted = Vec::new();
        let none = Arc::<ReleaseStatuses>::default();
        for (name, new) in &self.edits {
            let old = self.mirror.row(name);
            let name = name.as_str();
            let [before, after] =
                [&old, new].map(|row| row.as_ref().map_or(&none, |row| &row.statuses));
            if !Arc::ptr_eq(before, after) {
                for (key, status) in after
                    .iter()
                    .filter(|(key, status)| before.get(key) != Some(status))
                {
                    statuses.push(args![
                        key.namespace.as_str(),
                        key.name.as_str(),
                        name,
                        version,
                        serde_json::to_string(status)?
                    ]);
                }
                let gone = before.keys().filter(|key| !after.contains_key(key));
                statuses.extend(gone.map(|key| {
                    args![key.namespace.as_str(), key.name.as_str(), name, version, ""]
                }));
            }
            let Some(Row {
                cluster, placement, ..
            }) = new.as_deref()
            else {
                deleted.push(name.into());
                continue;
            };
            if old
                .as_ref()
                .is_none_or(|old| !Arc::ptr_eq(&old.cluster, cluster))
            {
                clusters.push(args![name, version, serde_json::to_string(cluster)?]);
            }
            if old.is_none_or(|old| !Arc::ptr_eq(&old.placement, placement)) {
                placements.push(args![
                    name,
                    version,
                    placement.shape.digest,
                    serde_json::to_string(placement)?
                ]);
            }
        }
        self.put_rows(&CLUSTERS, clusters).await?;
        self.put_rows(&PLACEMENTS, placements).await?;
        self.put_rows(&STATUSES, statuses).await?;
        self.delete_keys(&CLUSTERS, deleted.clone()).await?;
        self.delete_keys(&PLACEMENTS, deleted).await?;
        let insert = "INSERT INTO issued_assignments (cluster, counter, id) VALUES .. ON CONFLICT DO NOTHING";
        self.db
            .run_many(insert, std::mem::take(&mut self.issued))
            .await
    }
}
