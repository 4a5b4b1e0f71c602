//! Plans. Clusters that are alike have the same one but for its numbers, so each *shape* is stored once, and a cluster's
//! *placement* adds its stamp and generations.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use serde::{Deserialize, Serialize};
use towline_model::{
    Assignment, Digest, Plan, ProfilePlacement, Release, ReleaseOptions, Removal, Stamp, Values,
};

use super::db::{Db, args};
use super::tables::SHAPES;
use super::{Damage, DataKey, Result, Store, Tx};

/// Of the plans that are kept whole in memory, as JSON.
const CACHE_BYTES: usize = 8 << 20;

pub struct Shape {
    pub digest: Digest,
    /// Without values, options, scripts and all else that no view needs.
    pub outline: Plan,
}

static UNPLANNED: LazyLock<Arc<Shape>> = LazyLock::new(|| {
    Arc::new(Shape {
        digest: Digest::of(b""),
        outline: Plan::default(),
    })
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Placement {
    #[serde(skip, default = "unplanned")]
    pub shape: Arc<Shape>,
    /// Its counter is 0 until the cluster is first planned.
    pub stamp: Stamp,
    /// Of its releases, then of its removals.
    pub generations: Vec<u64>,
    pub rules_generation: u64,
}

fn unplanned() -> Arc<Shape> {
    UNPLANNED.clone()
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            shape: unplanned(),
            stamp: Stamp::default(),
            generations: Vec::new(),
            rules_generation: 0,
        }
    }
}

impl Placement {
    /// `whole` is its shape's.
    pub fn assignment(&self, whole: &Plan) -> Assignment {
        let mut assignment = Assignment {
            stamp: self.stamp.clone(),
            rules_generation: self.rules_generation,
            ..whole.assignment.clone()
        };
        assignment
            .generations_mut()
            .zip(&self.generations)
            .for_each(|(slot, generation)| *slot = *generation);
        assignment
    }
}

fn outline(plan: &Plan) -> Plan {
    let release = |release: &Release| Release {
        requires: [].into(),
        ..Release::new(
            release.key.clone(),
            release.profile.clone(),
            release.chart.clone(),
            Values::default(),
        )
    };
    let removal = |removal: &Removal| Removal {
        options: ReleaseOptions::default(),
        ..removal.clone()
    };
    let standing = |standing: &ProfilePlacement| ProfilePlacement {
        pre_delete_checks: Vec::new(),
        post_delete_checks: Vec::new(),
        ..standing.clone()
    };
    let Plan {
        assignment: Assignment {
            releases, removals, ..
        },
        waiting,
        standings,
        requests,
    } = plan;
    Plan {
        assignment: Assignment {
            releases: releases.iter().map(release).collect(),
            removals: removals.iter().map(removal).collect(),
            ..Assignment::default()
        },
        waiting: waiting.clone(),
        standings: standings
            .iter()
            .map(|(name, one)| (name.clone(), standing(one)))
            .collect(),
        requests: requests.clone(),
    }
}

#[derive(Default)]
struct Known {
    shapes: HashMap<Digest, Weak<Shape>>,
    wholes: HashMap<Digest, Arc<Plan>>,
    /// Of `wholes`, oldest first, with their sizes.
    ages: VecDeque<(Digest, usize)>,
    bytes: usize,
}

/// A digest names its content, so nothing here can be out of date.
#[derive(Default)]
pub struct Shapes(Mutex<Known>);

fn row(digest: Digest) -> String {
    format!("shape/{digest}")
}

impl Shapes {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self, digest: Digest, plan: &Arc<Plan>, size: usize) {
        let mut known = self.known();
        if known.wholes.insert(digest, plan.clone()).is_none() {
            known.ages.push_back((digest, size));
            known.bytes += size;
        }
        while known.bytes > CACHE_BYTES && known.ages.len() > 1 {
            let Some((oldest, size)) = known.ages.pop_front() else {
                break;
            };
            known.wholes.remove(&oldest);
            known.bytes -= size;
        }
    }

    fn intern(&self, digest: Digest, plan: &Plan) -> Arc<Shape> {
        let mut known = self.known();
        known
            .shapes
            .get(&digest)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                if known.shapes.len() == known.shapes.capacity() {
                    known.shapes.retain(|_, shape| shape.strong_count() > 0);
                    let room = known.shapes.len();
                    known.shapes.reserve(room);
                }
                let shape = Arc::new(Shape {
                    digest,
                    outline: outline(plan),
                });
                known.shapes.insert(digest, Arc::downgrade(&shape));
                shape
            })
    }

    fn cached(&self, digest: Digest) -> Option<Arc<Plan>> {
        if digest == UNPLANNED.digest {
            Some(Arc::default())
        } else {
            self.known().wholes.get(&digest).cloned()
        }
    }

    async fn whole(&self, db: &mut Db, key: &DataKey, digest: Digest) -> Result<Arc<Plan>> {
        if let Some(plan) = self.cached(digest) {
            return Ok(plan);
        }
        let sealed = db
            .value::<Vec<u8>>("SELECT sealed FROM shapes WHERE digest = $1", args![digest])
            .await?;
        let sealed = sealed.ok_or_else(|| Damage::table(&SHAPES, "lacks a cluster's plan"))?;
        let size = sealed.len();
        let plan = key
            .open(&row(digest), sealed)
            .map_err(|_| Damage::table(&SHAPES, "has a plan that cannot be read"))?;
        self.remember(digest, &plan, size);
        Ok(plan)
    }

    pub async fn placement(
        &self,
        db: &mut Db,
        key: &DataKey,
        digest: Digest,
        body: &str,
    ) -> Result<Placement> {
        let known = self.known().shapes.get(&digest).and_then(Weak::upgrade);
        let shape = if let Some(shape) = known {
            shape
        } else {
            self.intern(digest, &*self.whole(db, key, digest).await?)
        };
        Ok(Placement {
            shape,
            ..serde_json::from_str(body)?
        })
    }
}

impl Store {
    /// It asks the database only if the plan is not in memory.
    pub async fn whole(&self, shape: &Shape) -> Result<Arc<Plan>> {
        match self.mirror.shapes.cached(shape.digest) {
            Some(plan) => Ok(plan),
            None => {
                self.mirror
                    .shapes
                    .whole(&mut self.pools.read().await?, &self.key, shape.digest)
                    .await
            }
        }
    }
}

impl Tx {
    pub async fn whole(&mut self, shape: &Shape) -> Result<Arc<Plan>> {
        self.mirror
            .shapes
            .whole(&mut self.db, &self.key, shape.digest)
            .await
    }

    /// Each plan with the shape that it follows, which is in the database.
    pub async fn save_shapes(&mut self, plans: &[(&Arc<Plan>, Digest)]) -> Result<Vec<Arc<Shape>>> {
        let mut shapes = Vec::new();
        let mut rows = Vec::new();
        for (plan, before) in plans {
            let json = serde_json::to_vec(plan)?;
            let digest = self.key.digest(&json);
            self.mirror.shapes.remember(digest, plan, json.len());
            shapes.push(self.mirror.shapes.intern(digest, plan));
            if digest != *before && self.shapes.insert(digest) {
                rows.push(args![digest, self.key.seal_bytes(&row(digest), json)?]);
            }
        }
        let digests = Vec::from_iter(rows.iter().map(|row| row[..1].to_vec()));
        let stored = self
            .db
            .all_many(
                "SELECT digest FROM shapes WHERE digest IN (VALUES ..)",
                digests,
            )
            .await?;
        rows.retain(|row| stored.iter().all(|other| other.0[0] != row[0]));
        self.put_rows(&SHAPES, rows).await?;
        Ok(shapes)
    }
}
