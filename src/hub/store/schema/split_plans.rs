//! Splits the plans of formats 1 and 2, which hold their releases' values, into shapes and parts.
//!
//! SQL cannot do this, since the plans are encrypted. It runs whenever the hub loads a database,
//! because such plans also come from a backup or an older copy. Stamps and generations stay as
//! they are, so no site is sent anything.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use towline_model::{Digest, Plan, Stamp};
use towline_plan::incremental::{Particulars, Shape};

use super::{CLUSTER_PLANS, SHARED_PLANS};
use crate::store::commit_log::CommitFlags;
use crate::store::connection::args;
use crate::store::{ClusterPlan, Dictionaries, Result, SharedPlan, Store, Tx};

/// A cluster's row of `placements` in the earlier formats.
#[derive(Deserialize)]
struct EarlierNumbers {
    stamp: Stamp,
    generations: Vec<u64>,
    rules_generation: u64,
}

impl Store {
    /// Splits every plan of an earlier format, in one transaction. The caller holds the write lock,
    /// has checked the database for damage, and loads the cache afterwards.
    pub(in crate::store) async fn split_earlier_plans(&self) -> Result<()> {
        let mut tx = Tx::unchecked(self, self.pools.begin_write().await?);
        let select =
            r#"SELECT cluster, shape, body FROM placements WHERE body NOT LIKE '%"own":%'"#;
        let stored: Vec<(String, String, String)> = tx.db.fetch_all(select, args![]).await?;
        if stored.is_empty() {
            return Ok(());
        }
        tracing::info!("migrating the plans of {} clusters", stored.len());

        let version = tx.checksums().await?.version + 1;
        let mut split_plans = HashMap::new();
        let mut dictionaries = Dictionaries::default();
        let mut rows = Vec::new();
        for (cluster, digest, body) in stored {
            let digest: Digest = digest.parse()?;
            let (shared, particulars) = match split_plans.get(&digest) {
                Some(split) => Clone::clone(split),
                None => self.split_plan(&mut tx, &mut dictionaries, digest).await?,
            };
            split_plans.insert(digest, (shared.clone(), particulars.clone()));

            let numbers: EarlierNumbers = serde_json::from_str(&body)?;
            let plan = ClusterPlan {
                shared,
                particulars,
                stamp: numbers.stamp,
                generations: numbers.generations,
                rules_generation: numbers.rules_generation,
                // The hub has yet to learn what the cluster's templates read.
                is_outdated: true,
            };
            rows.push(args![
                cluster,
                version,
                plan.shared.digest,
                serde_json::to_string(&plan)?
            ]);
        }
        tx.put_rows(&CLUSTER_PLANS, rows).await?;
        let earlier_digests = split_plans.into_keys().map(Into::into).collect();
        tx.delete_keys(&SHARED_PLANS, earlier_digests).await?;

        tx.bypasses_cache = true;
        tx.flags |= CommitFlags::CLUSTERS | CommitFlags::OUTDATED_PLANS;
        tx.commit().await
    }

    async fn split_plan(
        &self,
        tx: &mut Tx,
        dictionaries: &mut Dictionaries,
        digest: Digest,
    ) -> Result<(Arc<SharedPlan>, Particulars)> {
        if digest == SharedPlan::empty().digest {
            return Ok((SharedPlan::empty(), Particulars::default()));
        }
        let select = "SELECT sealed FROM shapes WHERE digest = $1";
        let sealed = tx.db.fetch_scalar::<Vec<u8>>(select, args![digest]).await?;
        let sealed = sealed.ok_or_else(|| SHARED_PLANS.damage("lacks a cluster's plan"))?;
        let plan: Plan = self
            .key
            .unseal(&format!("shape/{digest}"), sealed)
            .map_err(|_| SHARED_PLANS.damage("has a plan that cannot be read"))?;

        let mut parts = Vec::new();
        let (shape, particulars) = Shape::from_whole_plan(plan, |key, payload| {
            parts
                .push_mut(self.pack_part(dictionaries, key, &payload))
                .id
        });
        let shape = self.new_shape(shape)?;
        tx.save_parts(&parts, jiff::Timestamp::now().as_second())
            .await?;
        tx.save_shapes(&[&shape]).await?;
        Ok((shape.shared, particulars))
    }
}
