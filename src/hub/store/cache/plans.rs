//! Keeps shared plans in memory: the outline of every plan that is in use, and the most recently
//! added plans in full. Plans are found by the digest of their content, so none can be out of date.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use towline_model::{Digest, Plan};

use crate::store::connection::{SqlTx, args};
use crate::store::records::SharedPlan;
use crate::store::schema::SHARED_PLANS;
use crate::store::{DataKey, Result};

/// The limit on the full plans in memory, measured by the size of their JSON.
const MAX_FULL_PLAN_BYTES: usize = 8 << 20;

/// Returns the label under which a shared plan is sealed.
pub fn plan_label(digest: Digest) -> String {
    format!("shape/{digest}")
}

/// The plans in memory, which all transactions share.
#[derive(Default)]
pub struct PlanCache(Mutex<CachedPlans>);

#[derive(Default)]
struct CachedPlans {
    /// These references are weak, so that an outline is freed when no cluster has it any more.
    outlines: HashMap<Digest, Weak<SharedPlan>>,
    full_plans: HashMap<Digest, Arc<Plan>>,
    /// The digest and size of each full plan, oldest first.
    eviction_queue: VecDeque<(Digest, usize)>,
    full_plan_bytes: usize,
}

impl CachedPlans {
    fn outline(&self, digest: Digest) -> Option<Arc<SharedPlan>> {
        self.outlines.get(&digest)?.upgrade()
    }

    /// Removes the entries of freed outlines when the map is full. It then leaves room for as many
    /// entries again, so that sweeps stay rare.
    fn sweep_outlines_if_full(&mut self) {
        if self.outlines.len() == self.outlines.capacity() {
            self.outlines
                .retain(|_, outline| outline.strong_count() > 0);
            self.outlines.reserve(self.outlines.len());
        }
    }

    /// Drops the oldest full plans until the rest fit the limit. The newest always stays.
    fn evict_full_plans(&mut self) {
        while self.full_plan_bytes > MAX_FULL_PLAN_BYTES
            && self.eviction_queue.len() > 1
            && let Some((oldest, size)) = self.eviction_queue.pop_front()
        {
            self.full_plans.remove(&oldest);
            self.full_plan_bytes -= size;
        }
    }
}

impl PlanCache {
    fn lock(&self) -> MutexGuard<'_, CachedPlans> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Caches a full plan whose JSON has about `size` bytes.
    pub fn insert_full(&self, digest: Digest, plan: &Arc<Plan>, size: usize) {
        let mut cached = self.lock();
        let is_new = cached.full_plans.insert(digest, plan.clone()).is_none();
        if is_new {
            cached.eviction_queue.push_back((digest, size));
            cached.full_plan_bytes += size;
        }
        cached.evict_full_plans();
    }

    /// Returns the one shared plan with this digest, and makes it from `full_plan` if there is
    /// none.
    pub fn intern(&self, digest: Digest, full_plan: &Plan) -> Arc<SharedPlan> {
        let mut cached = self.lock();
        if let Some(shared_plan) = cached.outline(digest) {
            return shared_plan;
        }

        cached.sweep_outlines_if_full();
        let shared_plan = Arc::new(SharedPlan::new(digest, full_plan));
        cached.outlines.insert(digest, Arc::downgrade(&shared_plan));
        shared_plan
    }

    /// Returns a full plan if that needs no query.
    pub fn full_if_cached(&self, digest: Digest) -> Option<Arc<Plan>> {
        if digest == SharedPlan::empty().digest {
            return Some(Arc::default());
        }
        self.lock().full_plans.get(&digest).cloned()
    }

    /// Returns a full plan, from memory or else from the database.
    pub async fn full(&self, db: &mut SqlTx, key: &DataKey, digest: Digest) -> Result<Arc<Plan>> {
        if let Some(plan) = self.full_if_cached(digest) {
            return Ok(plan);
        }

        let select = "SELECT sealed FROM shapes WHERE digest = $1";
        let sealed = db
            .fetch_scalar::<Vec<u8>>(select, args![digest])
            .await?
            .ok_or_else(|| SHARED_PLANS.damage("lacks a cluster's plan"))?;
        let size = sealed.len();
        let plan = key
            .unseal(&plan_label(digest), sealed)
            .map_err(|_| SHARED_PLANS.damage("has a plan that cannot be read"))?;
        self.insert_full(digest, &plan, size);
        Ok(plan)
    }

    /// Returns a shared plan, from memory or else from the database.
    pub async fn shared(
        &self,
        db: &mut SqlTx,
        key: &DataKey,
        digest: Digest,
    ) -> Result<Arc<SharedPlan>> {
        if let Some(shared_plan) = self.lock().outline(digest) {
            return Ok(shared_plan);
        }
        let full_plan = self.full(db, key, digest).await?;
        Ok(self.intern(digest, &full_plan))
    }
}
