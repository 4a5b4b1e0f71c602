//! A set records which objects were applied together, so that those which are left out the next
//! time can be pruned.

use std::collections::BTreeSet;

use towline_link::wire::v1::SetChoice;
use towline_model::text::counted;
use towline_model::{ClusterName, ObjectId};

use super::decode::MAX_WARNINGS;
use super::objects;
use crate::error::{ManifestError, Result};
use crate::reconciler::Change;
use crate::store::{self, ApplySet, ObjectComparison, RowsVersion, Tx};

const MAX_NAME_BYTES: usize = 400;

fn check_name(name: &str) -> Result<(), ManifestError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte);
    if name.bytes().all(is_allowed) && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(ManifestError::InvalidSetName {
        max_bytes: MAX_NAME_BYTES,
    })
}

/// Stores a set, or deletes it if it has no members.
async fn save(tx: &mut Tx, set: &ApplySet) -> store::Result<()> {
    if set.members.is_empty() {
        tx.delete_object::<ApplySet>(&set.name).await?;
        return Ok(());
    }
    tx.save_object(set).await
}

/// What an `apply` does to its set. A set can have as many members as the fleet has objects, so
/// this is worked out before the write lock is taken, and again only if a set has changed since.
pub struct SetUpdate {
    choice: SetChoice,
    applied: BTreeSet<ObjectId>,
    /// The version of all sets from which `effect` was worked out.
    version: RowsVersion,
    /// This is `None` if the set stays as it is.
    effect: Option<SetEffect>,
}

struct SetEffect {
    set: ApplySet,
    comparison: ObjectComparison,
    /// The former members that no set has any more.
    left_out: BTreeSet<ObjectId>,
}

impl SetUpdate {
    /// Prepares to make `applied` members of the set. If `choice` says so, its other members will
    /// be pruned, unless another set has them too.
    pub async fn prepare(
        tx: &mut Tx,
        choice: SetChoice,
        applied: BTreeSet<ObjectId>,
    ) -> Result<Self> {
        check_name(&choice.name)?;
        Ok(Self {
            version: tx.kind_version::<ApplySet>().await?,
            effect: SetEffect::work_out(tx, &choice, &applied).await?,
            choice,
            applied,
        })
    }

    /// Stores the set and prunes. Returns the pruned objects, and adds to `warnings`.
    pub async fn carry_out(
        &self,
        change: &mut Change,
        warnings: &mut Vec<String>,
    ) -> store::Result<Vec<ObjectId>> {
        let tx = &mut change.tx;
        let fresh_effect;
        let effect = if self
            .version
            .is_same_as(&tx.kind_version::<ApplySet>().await?)
        {
            &self.effect
        } else {
            fresh_effect = SetEffect::work_out(tx, &self.choice, &self.applied).await?;
            &fresh_effect
        };
        let Some(effect) = effect else {
            return Ok(Vec::new());
        };

        if effect.set.members.is_empty() {
            tx.delete_object::<ApplySet>(&effect.set.name).await?;
        } else {
            tx.save_compared_objects(&[&effect.set], &effect.comparison)
                .await?;
        }
        prune(change, &effect.left_out, warnings).await
    }
}

impl SetEffect {
    async fn work_out(
        tx: &mut Tx,
        choice: &SetChoice,
        applied: &BTreeSet<ObjectId>,
    ) -> store::Result<Option<Self>> {
        let old: ApplySet = tx.object(&choice.name).await?.unwrap_or_default();
        let mut left_out = if choice.prune {
            &old.members - applied
        } else {
            BTreeSet::new()
        };
        if left_out.is_empty() && applied.is_subset(&old.members) {
            return Ok(None);
        }

        let members = if choice.prune {
            applied.clone()
        } else {
            applied | &old.members
        };
        let name = choice.name.clone();
        let set = ApplySet { name, members };
        if !left_out.is_empty() {
            for other in tx.objects::<ApplySet>().await? {
                if other.name != set.name {
                    left_out.retain(|id| !other.members.contains(id));
                }
            }
        }
        Ok(Some(Self {
            comparison: tx.compare_objects(&[&set]).await?,
            set,
            left_out,
        }))
    }
}

/// Deletes a set by pruning all of its members, and returns those that were pruned.
pub async fn delete(change: &mut Change, name: String) -> Result<Vec<ObjectId>> {
    let choice = SetChoice { name, prune: true };
    let update = SetUpdate::prepare(&mut change.tx, choice, BTreeSet::new()).await?;
    Ok(update.carry_out(change, &mut Vec::new()).await?)
}

/// Prunes objects, and returns those that existed, sorted.
async fn prune(
    change: &mut Change,
    ids: &BTreeSet<ObjectId>,
    warnings: &mut Vec<String>,
) -> store::Result<Vec<ObjectId>> {
    let mut others = BTreeSet::new();
    let mut with_site = Vec::new();
    let mut without_site = Vec::new();
    for id in ids {
        let ObjectId::Cluster(name) = id else {
            others.insert(id.clone());
            continue;
        };
        let Some(row) = change.tx.row(name) else {
            continue;
        };
        let cluster = &row.cluster;
        if cluster.key.is_some() || cluster.offline || !cluster.token_id.is_empty() {
            with_site.push(name.clone());
        } else {
            without_site.push(name.clone());
        }
    }

    let mut pruned = objects::delete(change, &others).await?;
    let deleted = objects::delete_clusters(change, without_site).await?;
    // Revoking a site cannot be undone from afar, so a file that went missing must not do it.
    objects::remove_cluster_manifests(&mut change.tx, &with_site).await?;
    warn_of_enrolled_clusters(&with_site, warnings);

    pruned.extend(deleted.into_iter().chain(with_site).map(ObjectId::Cluster));
    Ok(pruned.into_iter().collect())
}

fn warn_of_enrolled_clusters(names: &[ClusterName], warnings: &mut Vec<String>) {
    for name in names.iter().take(MAX_WARNINGS) {
        warnings.push(format!(
            "cluster/{name} loses its manifest and stays enrolled; `towline delete cluster {name}` \
             revokes it"
        ));
    }
    if names.len() > MAX_WARNINGS {
        let others = counted(names.len() - MAX_WARNINGS, "other cluster");
        warnings.push(format!("the same goes for {others}"));
    }
}

/// Takes deleted objects out of every set. If one is later made by hand, no set may prune it.
pub async fn remove_from_all(tx: &mut Tx, deleted: &BTreeSet<ObjectId>) -> store::Result<()> {
    for mut set in tx.objects::<ApplySet>().await? {
        if !set.members.is_disjoint(deleted) {
            set.members.retain(|id| !deleted.contains(id));
            save(tx, &set).await?;
        }
    }
    Ok(())
}
