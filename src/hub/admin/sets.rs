//! Sets: which objects were applied together, so that those which are left out next time can be pruned.

use std::collections::BTreeSet;

use tonic::Status;
use towline_link::wire::v1::SetChoice;
use towline_model::ObjectId;

use super::objects;
use crate::change::Change;
use crate::store::{self, Set, Tx};

const MAX_NAME_BYTES: usize = 400;

fn check_name(name: &str) -> Result<(), Status> {
    let is_plain = name
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b"-_./:".contains(&b));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!(
        "the name of a set needs 1 to {MAX_NAME_BYTES} letters, digits, '-', '_', '.', '/' and ':'"
    )))
}

async fn save(tx: &mut Tx, set: &Set) -> store::Result<()> {
    if set.members.is_empty() {
        tx.remove::<Set>(&set.name).await.map(drop)
    } else {
        tx.put(set).await
    }
}

/// Makes `applied` members of the set. Gives what that has pruned.
pub async fn record(
    change: &mut Change,
    SetChoice { name, prune }: &SetChoice,
    mut applied: BTreeSet<ObjectId>,
    warnings: &mut Vec<String>,
) -> Result<Vec<ObjectId>, Status> {
    check_name(name)?;
    let before = change
        .tx
        .get::<Set>(name)
        .await?
        .unwrap_or_default()
        .members;
    if !prune {
        applied.extend(before.clone());
    }
    if applied == before {
        return Ok(Vec::new());
    }
    let mut left_out = &before - &applied;
    let mut pruned = Vec::new();
    save(
        &mut change.tx,
        &Set {
            name: name.clone(),
            members: applied,
        },
    )
    .await?;
    for other in if left_out.is_empty() {
        Vec::new()
    } else {
        change.tx.all::<Set>().await?
    } {
        left_out.retain(|id| !other.members.contains(id));
    }
    for id in left_out {
        let was_there = match &id {
            // Revoking a site cannot be undone from afar, and a file that went missing must not do that.
            ObjectId::Cluster(name) => match change.tx.cluster(name.as_str()) {
                Some(cluster)
                    if cluster.key.is_some() || cluster.offline || !cluster.token_id.is_empty() =>
                {
                    warnings.push(format!(
                        "{id} loses its manifest and stays enrolled; `towline delete cluster {name}` revokes it"
                    ));
                    objects::undeclare(&mut change.tx, name)
                        .await
                        .map(|()| true)?
                }
                _ => objects::delete_keeping_applicants(change, name).await?,
            },
            _ => objects::delete(change, &id).await?,
        };
        pruned.extend(was_there.then_some(id));
    }
    Ok(pruned)
}

/// An object that is deleted and later made by hand is no longer the set's to prune.
pub async fn forget(tx: &mut Tx, deleted: &BTreeSet<ObjectId>) -> store::Result<()> {
    for Set { name, members } in tx.all().await? {
        if !members.is_disjoint(deleted) {
            save(
                tx,
                &Set {
                    name,
                    members: &members - deleted,
                },
            )
            .await?;
        }
    }
    Ok(())
}
