//! Clusters, with their plans and their releases' statuses.
//!
//! These are read from the cache, and not from the database. A transaction collects its edits in
//! memory, and its commit writes the difference from the cache in batches.

use std::sync::Arc;

use towline_model::{ClusterName, ReleaseKey, Report};
use towline_plan::SharedStatuses;

use crate::store::commit_log::CommitFlags;
use crate::store::connection::{Record, Value, args};
use crate::store::schema::{CENSUSES, CLUSTER_PLANS, CLUSTERS, INVENTORIES, STATUSES};
use crate::store::{Cluster, ClusterPlan, ClusterRow, CredentialKind, Result, Tx};

const BODY_COLUMN: usize = 2;

/// Decodes a row of the table `clusters`.
pub(super) fn cluster_from_row(row: &Record) -> Result<Cluster> {
    Ok(serde_json::from_str(row.text(BODY_COLUMN)?)?)
}

fn cluster_to_row(cluster: &Cluster, version: i64) -> Result<Vec<Value>> {
    let body = serde_json::to_string(cluster)?;
    Ok(args![cluster.name.as_str(), version, body])
}

impl Tx {
    /// Returns a cluster's row, including this transaction's edits.
    pub fn row(&self, name: &ClusterName) -> Option<Arc<ClusterRow>> {
        match self.cluster_edits.get(name) {
            Some(edited) => edited.clone(),
            None => self.cache.row(name),
        }
    }

    /// Returns every cluster's row, including this transaction's edits, sorted by name.
    pub fn rows(&self) -> Vec<Arc<ClusterRow>> {
        let mut rows = self.cache.rows();
        if !self.cluster_edits.is_empty() {
            rows.retain(|row| !self.cluster_edits.contains_key(&row.cluster.name));
            rows.extend(self.cluster_edits.values().flatten().cloned());
            rows.sort_by(|a, b| a.cluster.name.cmp(&b.cluster.name));
        }
        rows
    }

    /// Returns the rows that this transaction has created or edited.
    pub fn edited_rows(&self) -> Vec<Arc<ClusterRow>> {
        self.cluster_edits.values().flatten().cloned().collect()
    }

    /// Returns a cluster's row by a name that has not been validated. An invalid name finds none.
    pub fn find_row(&self, name: &str) -> Option<Arc<ClusterRow>> {
        self.row(&name.parse().ok()?)
    }

    /// Returns a copy of a cluster's record, to change and pass to [`Self::save_cluster`].
    pub fn cluster(&self, name: &str) -> Option<Cluster> {
        self.find_row(name).map(|row| Cluster::clone(&row.cluster))
    }

    /// Edits a copy of a cluster's row. It does nothing if there is no such cluster.
    fn edit_row(&mut self, name: &ClusterName, edit: impl FnOnce(&mut ClusterRow)) {
        if let Some(mut row) = self.row(name) {
            edit(Arc::make_mut(&mut row));
            self.cluster_edits.insert(name.clone(), Some(row));
        }
    }

    /// Creates or replaces a cluster's record. Its plan and statuses stay as they are.
    pub fn save_cluster(&mut self, cluster: Cluster) {
        let name = cluster.name.clone();
        match self.row(&name) {
            Some(row) if *row.cluster == cluster => {}
            Some(_) => self.edit_row(&name, |row| row.cluster = Arc::new(cluster)),
            None => {
                let row = ClusterRow::new(Arc::new(cluster));
                self.cluster_edits.insert(name, Some(Arc::new(row)));
            }
        }
    }

    /// Replaces the plan of the cluster in `row`. A new stamp is recorded as issued.
    pub fn save_cluster_plan(&mut self, row: &ClusterRow, plan: ClusterPlan) {
        if plan.stamp != row.plan.stamp {
            self.mark_issued(&row.cluster.name, &plan.stamp);
        }
        if plan.is_outdated {
            self.flags |= CommitFlags::OUTDATED_PLANS;
        }
        self.edit_row(&row.cluster.name, |row| row.plan = Arc::new(plan));
    }

    /// Stores the statuses in a report. A complete report replaces all of the cluster's statuses,
    /// and any other changes only those that it names.
    pub fn save_statuses(&mut self, cluster: &ClusterName, report: &Report, now: i64) {
        if !report.is_complete && report.releases.is_empty() && report.gone.is_empty() {
            return;
        }
        self.edit_row(cluster, |row| {
            row.statuses = Arc::new(row.statuses.after_report(report, now));
        });
    }

    /// Forgets everything that a site has reported, because another site is to take its name.
    pub async fn forget_site(&mut self, name: &ClusterName) -> Result<()> {
        self.edit_row(name, |row| row.statuses = Arc::default());
        self.delete_site_records(std::slice::from_ref(name)).await
    }

    /// Deletes clusters, with their plans and everything that their sites have reported.
    pub async fn delete_clusters(&mut self, names: &[ClusterName]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.delete_site_records(names).await?;
        for name in names {
            self.cluster_edits.insert(name.clone(), None);
        }
        self.note_revocation().await
    }

    /// Deletes what is stored about these clusters' sites outside the cache.
    async fn delete_site_records(&mut self, names: &[ClusterName]) -> Result<()> {
        for name in names {
            self.forget_unconfirmed(CredentialKind::Cluster, name.as_str())
                .await?;
        }
        let keys: Vec<Value> = names.iter().map(|name| name.as_str().into()).collect();
        self.delete_keys(&CENSUSES, keys.clone()).await?;
        self.delete_keys(&INVENTORIES, keys).await
    }

    /// Edits every cluster's record directly in the database.
    ///
    /// This is for callers whose cache is not loaded or cannot be trusted. The cache later reads
    /// this transaction's commit as it reads another hub's.
    pub(in crate::store) async fn edit_stored_clusters(
        &mut self,
        mut edit: impl FnMut(&mut Cluster) + Send,
    ) -> Result<()> {
        self.bypasses_cache = true;
        self.flags |= CommitFlags::CLUSTERS;
        let version = self.checksums().await?.version + 1;

        let mut changed_rows = Vec::new();
        for row in self.checked_rows(&CLUSTERS).await? {
            let before = cluster_from_row(&row)?;
            let mut cluster = before.clone();
            edit(&mut cluster);
            if cluster != before {
                changed_rows.push(cluster_to_row(&cluster, version)?);
            }
        }
        self.put_rows(&CLUSTERS, changed_rows).await
    }

    /// Returns the flags that tell other hubs about this transaction's edits to clusters.
    pub(in crate::store) fn cluster_edit_flags(&self) -> CommitFlags {
        let mut flags = CommitFlags::NONE;
        if !self.cluster_edits.is_empty() {
            flags |= CommitFlags::CLUSTERS;
        }
        if self.cluster_edits.values().any(Option::is_none) {
            flags |= CommitFlags::CLUSTER_DELETIONS;
        }
        flags
    }

    /// Writes this transaction's edits to clusters, as a step of the commit `version`.
    pub(in crate::store) async fn write_cluster_edits(&mut self, version: i64) -> Result<()> {
        let mut writes = ClusterWrites::new(version);
        for (name, new) in &self.cluster_edits {
            let old = self.cache.row(name);
            writes.add_difference(name, old.as_deref(), new.as_deref())?;
        }

        self.put_rows(&CLUSTERS, writes.clusters).await?;
        self.put_rows(&CLUSTER_PLANS, writes.plans).await?;
        self.put_rows(&STATUSES, writes.statuses).await?;
        self.delete_keys(&CLUSTERS, writes.deleted_names.clone())
            .await?;
        self.delete_keys(&CLUSTER_PLANS, writes.deleted_names).await
    }
}

/// The database rows that one commit has to write for its edits to clusters.
#[derive(Default)]
struct ClusterWrites {
    version: i64,
    clusters: Vec<Vec<Value>>,
    plans: Vec<Vec<Value>>,
    statuses: Vec<Vec<Value>>,
    deleted_names: Vec<Value>,
}

impl ClusterWrites {
    fn new(version: i64) -> Self {
        Self {
            version,
            ..Self::default()
        }
    }

    /// Adds the writes that turn `old` into `new`, where `None` is a cluster that does not exist.
    /// A part that is still the same `Arc` has not changed, and is skipped.
    fn add_difference(
        &mut self,
        name: &ClusterName,
        old: Option<&ClusterRow>,
        new: Option<&ClusterRow>,
    ) -> Result<()> {
        let no_statuses = SharedStatuses::default();
        let old_statuses = old.map_or(&no_statuses, |row| &row.statuses);
        let new_statuses = new.map_or(&no_statuses, |row| &row.statuses);
        if !std::ptr::eq(old_statuses, new_statuses) {
            self.add_status_difference(name, old_statuses, new_statuses)?;
        }

        let Some(new) = new else {
            self.deleted_names.push(name.as_str().into());
            return Ok(());
        };
        if old.is_none_or(|old| !Arc::ptr_eq(&old.cluster, &new.cluster)) {
            self.clusters
                .push(cluster_to_row(&new.cluster, self.version)?);
        }
        if old.is_none_or(|old| !Arc::ptr_eq(&old.plan, &new.plan)) {
            let digest = new.plan.shared.digest;
            let body = serde_json::to_string(&new.plan)?;
            self.plans
                .push(args![name.as_str(), self.version, digest, body]);
        }
        Ok(())
    }

    fn add_status_difference(
        &mut self,
        cluster: &ClusterName,
        old: &SharedStatuses,
        new: &SharedStatuses,
    ) -> Result<()> {
        for (release, status) in new.changes_since(old) {
            let body = match status {
                Some(status) => serde_json::to_string(status)?,
                // A deleted status stays as a row with an empty body, so that other hubs see that.
                None => String::new(),
            };
            self.add_status(cluster, release, body);
        }
        Ok(())
    }

    fn add_status(&mut self, cluster: &ClusterName, release: &ReleaseKey, body: String) {
        self.statuses.push(args![
            release.namespace.as_str(),
            release.name.as_str(),
            cluster.as_str(),
            self.version,
            body,
        ]);
    }
}
