//! Reads and writes the shapes that clusters share, and puts whole plans together from shapes and
//! parts. `records::plan` explains the split.

use std::sync::Arc;

use bytes::Bytes;
use towline_model::{Assignment, Plan, ReleasePayload, deflate};
use towline_plan::incremental::Shape;

use crate::store::cache::shape_label;
use crate::store::connection::args;
use crate::store::schema::SHARED_PLANS;
use crate::store::{ClusterPlan, ClusterRow, Result, SharedPlan, Store, Tx};

/// A shape that is ready to be stored.
pub struct NewShape {
    pub shared: Arc<SharedPlan>,
    sealed: Vec<u8>,
}

fn unpack_all(packed: &[Bytes]) -> Result<Vec<ReleasePayload>> {
    let payloads = packed
        .iter()
        .map(|bytes| Ok(ReleasePayload::unpack(bytes)?));
    payloads.collect()
}

impl Store {
    /// Makes a shape ready to be stored. That needs no transaction.
    pub fn new_shape(&self, shape: Shape) -> Result<NewShape> {
        let json = serde_json::to_vec(&shape)?;
        let digest = self.key.keyed_digest(&json);
        let shared = self.cache.plans.intern(digest, &shape);
        self.cache
            .plans
            .insert_shape(digest, Arc::new(shape), json.len());
        let sealed = self.key.seal_bytes(&shape_label(digest), deflate(&json))?;
        Ok(NewShape { shared, sealed })
    }

    /// Returns what [`Self::new_shape`] was given.
    pub fn reopen_shape(&self, new: &NewShape) -> Result<Arc<Shape>> {
        let plans = &self.cache.plans;
        match plans.cached_shape(new.shared.digest) {
            Some(shape) => Ok(shape),
            None => plans.unseal_shape(&self.key, new.shared.digest, new.sealed.clone()),
        }
    }

    /// Returns a committed shape. It takes a connection only if the shape is not in memory.
    pub async fn shape(&self, shared_plan: &SharedPlan) -> Result<Arc<Shape>> {
        let plans = &self.cache.plans;
        if let Some(shape) = plans.cached_shape(shared_plan.digest) {
            return Ok(shape);
        }
        let mut db = self.pools.begin_read().await?;
        plans.shape(&mut db, &self.key, shared_plan.digest).await
    }

    /// Returns the cluster's whole assignment.
    pub async fn assignment(&self, plan: &ClusterPlan) -> Result<Assignment> {
        let shape = self.shape(&plan.shared).await?;
        let packed = self
            .packed_parts(&shape.release_parts(&plan.particulars))
            .await?;
        Ok(plan.assignment(shape.plan_with(unpack_all(&packed)?)))
    }

    /// Returns the cluster's plan with no payload in any release. Its stamp and generations are
    /// not the cluster's own, which are in `plan`.
    pub async fn plan_without_payloads(&self, plan: &ClusterPlan) -> Result<Arc<Plan>> {
        Ok(self.shape(&plan.shared).await?.plan.clone())
    }

    /// Returns the packed payloads of the releases at these indexes in the cluster's assignment.
    pub async fn packed_payloads(
        &self,
        plan: &ClusterPlan,
        indexes: &[usize],
    ) -> Result<Vec<Bytes>> {
        let parts = self
            .shape(&plan.shared)
            .await?
            .release_parts(&plan.particulars);
        let wanted: Vec<_> = indexes.iter().map(|index| parts[*index]).collect();
        self.packed_parts(&wanted).await
    }
}

impl Tx {
    /// Returns a shape, which this transaction may have stored.
    pub async fn shape(&mut self, shared_plan: &SharedPlan) -> Result<Arc<Shape>> {
        let plans = &self.cache.plans;
        plans
            .shape(&mut self.db, &self.key, shared_plan.digest)
            .await
    }

    /// Returns a cluster's whole assignment, which this transaction may have stored.
    pub async fn assignment(&mut self, row: &ClusterRow) -> Result<Assignment> {
        let shape = self.shape(&row.plan.shared).await?;
        let packed = self
            .packed_parts(&shape.release_parts(&row.plan.particulars))
            .await?;
        Ok(row.plan.assignment(shape.plan_with(unpack_all(&packed)?)))
    }

    /// Stores those of the shapes that are not stored yet.
    pub async fn save_shapes(&mut self, shapes: &[&NewShape]) -> Result<()> {
        let mut rows = Vec::new();
        for shape in shapes {
            if self.written_plans.insert(shape.shared.digest) {
                rows.push(args![shape.shared.digest, shape.sealed.clone()]);
            }
        }
        self.insert_missing_rows(&SHARED_PLANS, rows).await
    }
}
