//! A set records which objects were applied together, so that those which are left out the next
//! time can be pruned.

use std::collections::BTreeSet;

use towline_link::wire::v1::SetChoice;
use towline_model::ObjectId;

use super::objects;
use crate::error::{ManifestError, Result};
use crate::reconciler::Change;
use crate::store::{self, ApplySet, Tx};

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

/// Makes `applied` members of the set. If `choice` says so, its other members are pruned, unless
/// another set has them too. Returns the pruned objects, and adds to `warnings`.
pub async fn update(
    change: &mut Change,
    choice: &SetChoice,
    applied: BTreeSet<ObjectId>,
    warnings: &mut Vec<String>,
) -> Result<Vec<ObjectId>> {
    check_name(&choice.name)?;
    let old = change
        .tx
        .object::<ApplySet>(&choice.name)
        .await?
        .unwrap_or_default();
    let mut members = applied;
    if !choice.prune {
        members.extend(old.members.clone());
    }
    if members == old.members {
        return Ok(Vec::new());
    }

    let mut left_out = &old.members - &members;
    let name = choice.name.clone();
    save(&mut change.tx, &ApplySet { name, members }).await?;
    if !left_out.is_empty() {
        for other in change.tx.objects::<ApplySet>().await? {
            left_out.retain(|id| !other.members.contains(id));
        }
    }

    let mut pruned = Vec::new();
    for id in left_out {
        if prune(change, &id, warnings).await? {
            pruned.push(id);
        }
    }
    Ok(pruned)
}

/// Deletes a set by pruning all of its members, and returns those that were pruned.
pub async fn delete(change: &mut Change, name: String) -> Result<Vec<ObjectId>> {
    let choice = SetChoice { name, prune: true };
    update(change, &choice, BTreeSet::new(), &mut Vec::new()).await
}

/// Prunes one object, and returns whether it existed.
async fn prune(
    change: &mut Change,
    id: &ObjectId,
    warnings: &mut Vec<String>,
) -> store::Result<bool> {
    let ObjectId::Cluster(name) = id else {
        return objects::delete(change, id).await;
    };
    let Some(cluster) = change.tx.cluster(name.as_str()) else {
        return Ok(false);
    };
    let has_or_had_site = cluster.key.is_some() || cluster.offline || !cluster.token_id.is_empty();
    if !has_or_had_site {
        return objects::delete_cluster(change, name).await;
    }

    // Revoking a site cannot be undone from afar, so a file that went missing must not do it.
    warnings.push(format!(
        "{id} loses its manifest and stays enrolled; `towline delete cluster {name}` revokes it"
    ));
    objects::remove_cluster_manifest(&mut change.tx, cluster).await?;
    Ok(true)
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
