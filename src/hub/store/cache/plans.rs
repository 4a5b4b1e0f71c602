//! Keeps the plans that clusters share in memory: the outline of every one that is in use, and the
//! whole shape of the latest. They are found by their content, so none can be out of date.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use towline_model::{Digest, inflate};
use towline_plan::incremental::Shape;

use super::bounded::BoundedMap;
use crate::store::connection::{SqlTx, args};
use crate::store::records::SharedPlan;
use crate::store::schema::SHARED_PLANS;
use crate::store::{DataKey, Result};

/// The limit on the shapes in memory, measured by the size of their JSON.
const MAX_SHAPE_BYTES: usize = 8 << 20;

/// Returns the label under which a shape is sealed.
pub fn shape_label(digest: Digest) -> String {
    format!("packed-shape/{digest}")
}

/// The plans in memory, which all transactions share.
pub struct PlanCache(Mutex<CachedPlans>);

struct CachedPlans {
    /// These references are weak, so that an outline is freed when no cluster has it any more.
    outlines: HashMap<Digest, Weak<SharedPlan>>,
    shapes: BoundedMap<Digest, Arc<Shape>>,
}

impl Default for PlanCache {
    fn default() -> Self {
        Self(Mutex::new(CachedPlans {
            outlines: HashMap::new(),
            shapes: BoundedMap::new(MAX_SHAPE_BYTES),
        }))
    }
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
}

impl PlanCache {
    fn lock(&self) -> MutexGuard<'_, CachedPlans> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Caches a shape whose JSON has `bytes`.
    pub fn insert_shape(&self, digest: Digest, shape: Arc<Shape>, bytes: usize) {
        self.lock().shapes.insert(digest, shape, bytes);
    }

    /// Returns the one shared plan with this digest, and makes it from `shape` if there is none.
    pub fn intern(&self, digest: Digest, shape: &Shape) -> Arc<SharedPlan> {
        let mut cached = self.lock();
        if let Some(shared_plan) = cached.outline(digest) {
            return shared_plan;
        }
        cached.sweep_outlines_if_full();
        let shared_plan = Arc::new(SharedPlan::new(digest, &shape.plan));
        cached.outlines.insert(digest, Arc::downgrade(&shared_plan));
        shared_plan
    }

    /// Returns a shape if that needs no query.
    pub fn cached_shape(&self, digest: Digest) -> Option<Arc<Shape>> {
        if digest == SharedPlan::empty().digest {
            return Some(Arc::default());
        }
        self.lock().shapes.get(&digest)
    }

    /// Returns a shape, from memory or else from the database.
    pub async fn shape(&self, db: &mut SqlTx, key: &DataKey, digest: Digest) -> Result<Arc<Shape>> {
        if let Some(shape) = self.cached_shape(digest) {
            return Ok(shape);
        }
        let select = "SELECT sealed FROM shapes WHERE digest = $1";
        let sealed = db
            .fetch_scalar::<Vec<u8>>(select, args![digest])
            .await?
            .ok_or_else(|| SHARED_PLANS.damage("lacks a cluster's plan"))?;
        self.unseal_shape(key, digest, sealed)
    }

    /// Decodes a shape as it is stored, and caches it.
    pub fn unseal_shape(
        &self,
        key: &DataKey,
        digest: Digest,
        sealed: Vec<u8>,
    ) -> Result<Arc<Shape>> {
        let unreadable = || SHARED_PLANS.damage("has a plan that cannot be read");
        let packed = key
            .unseal_bytes(&shape_label(digest), sealed)
            .map_err(|_| unreadable())?;
        let json = inflate(&packed).map_err(|_| unreadable())?;
        let shape: Arc<Shape> = serde_json::from_slice(&json).map_err(|_| unreadable())?;
        self.insert_shape(digest, shape.clone(), json.len());
        Ok(shape)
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
        let shape = self.shape(db, key, digest).await?;
        Ok(self.intern(digest, &shape))
    }
}
