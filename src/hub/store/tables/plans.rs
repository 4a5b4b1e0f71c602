//! Reads and writes the plans that clusters share. `records::plan` explains how they are shared.

use std::sync::Arc;

use bytes::Bytes;
use towline_model::{Assignment, Digest, Plan};

use crate::store::cache::plan_label;
use crate::store::connection::{Value, args};
use crate::store::schema::SHARED_PLANS;
use crate::store::{ClusterPlan, ClusterRow, Result, SharedPlan, Store, Tx};

impl Store {
    /// Returns a shared plan in full. It takes a connection only if the plan is not in memory.
    pub async fn full_plan(&self, shared_plan: &SharedPlan) -> Result<Arc<Plan>> {
        let plans = &self.cache.plans;
        if let Some(plan) = plans.full_if_cached(shared_plan.digest) {
            return Ok(plan);
        }
        let mut db = self.pools.begin_read().await?;
        plans.full(&mut db, &self.key, shared_plan.digest).await
    }
}

impl Tx {
    /// Returns a shared plan in full.
    pub async fn full_plan(&mut self, shared_plan: &SharedPlan) -> Result<Arc<Plan>> {
        let plans = &self.cache.plans;
        plans
            .full(&mut self.db, &self.key, shared_plan.digest)
            .await
    }

    /// Returns a cluster's complete assignment.
    pub async fn assignment(&mut self, row: &ClusterRow) -> Result<Assignment> {
        let full_plan = self.full_plan(&row.plan.shared).await?;
        Ok(row.plan.assignment(&full_plan))
    }

    /// Stores plans, and returns their shared forms in the same order.
    ///
    /// Each plan comes with the digest of the plan that it replaces. That one is known to be
    /// stored, so a plan that has not changed costs no query.
    pub async fn save_shared_plans(
        &mut self,
        plans: &[(&Arc<Plan>, Digest)],
    ) -> Result<Vec<Arc<SharedPlan>>> {
        let mut shared_plans = Vec::new();
        let mut rows = Vec::new();
        for (plan, previous_digest) in plans {
            let json = serde_json::to_vec(plan)?;
            let digest = self.key.keyed_digest(&json);
            self.cache.plans.insert_full(digest, plan, json.len());
            shared_plans.push(self.cache.plans.intern(digest, plan));

            if digest != *previous_digest && self.written_plans.insert(digest) {
                let sealed = self.key.seal_json(&plan_label(digest), json)?;
                rows.push(args![digest, sealed]);
            }
        }
        self.insert_missing_plans(rows).await?;
        Ok(shared_plans)
    }

    /// Inserts those rows whose digests, in their first column, are not stored yet.
    async fn insert_missing_plans(&mut self, mut rows: Vec<Vec<Value>>) -> Result<()> {
        let select = "SELECT digest FROM shapes WHERE digest IN (VALUES ..)";
        let digests = rows.iter().map(|row| vec![row[0].clone()]).collect();
        let stored = self.db.fetch_batched(select, digests).await?;

        rows.retain(|row| !stored.iter().any(|stored| stored.0[0] == row[0]));
        self.put_rows(&SHARED_PLANS, rows).await
    }
}

/// What a link needs in order to send only some of an assignment's releases.
impl Store {
    /// Returns the cluster's whole assignment.
    pub async fn assignment(&self, plan: &ClusterPlan) -> Result<Assignment> {
        Ok(plan.assignment(&*self.full_plan(&plan.shared).await?))
    }

    /// Returns the cluster's plan with no payload in any release. Its stamp and generations are
    /// not the cluster's own, which are in `plan`.
    pub async fn plan_without_payloads(&self, plan: &ClusterPlan) -> Result<Arc<Plan>> {
        let mut whole = Plan::clone(&*self.full_plan(&plan.shared).await?);
        for release in &mut whole.assignment.releases {
            release.take_payload();
        }
        Ok(Arc::new(whole))
    }

    /// Returns the packed payloads of the releases at these indexes in the cluster's assignment.
    pub async fn packed_payloads(
        &self,
        plan: &ClusterPlan,
        indexes: &[usize],
    ) -> Result<Vec<Bytes>> {
        let whole = self.full_plan(&plan.shared).await?;
        let releases = &whole.assignment.releases;
        let pack = |index: &usize| releases[*index].clone().take_payload().pack().into();
        Ok(indexes.iter().map(pack).collect())
    }
}
