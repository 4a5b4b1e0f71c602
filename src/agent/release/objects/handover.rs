//! Lets an object pass from one release to another without being deleted, whichever goes first.
//!
//! Each release has a worker of its own, and either may wait for the other. So each asks what the
//! other is going to have. A release that drops an object leaves it in place if another is about to
//! take it, and a release may take an object that its owner is about to drop.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{BoxFuture, ready};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};
use towline_model::ReleaseKey;

use crate::release::concurrency::lock;
use crate::release::error::Result;
use crate::release::helm::InventoryEntry;
use crate::release::helm::marks::{has_keep_policy, is_kept_with_data, owning_release};
use crate::release::kubernetes::metadata::annotation;
use crate::release::kubernetes::{ApiServer, ApiTarget, LiveObject, ObjectRef, StateStore};
use crate::release::state::Ledger;

/// Names the release that has left an object in place for another. It means nothing once the
/// object has a new owner.
const RELEASED_BY: &str = "towline.dev/released-by";

/// How long a deletion waits to learn what the other releases want. A chart that is slow to come
/// or to render must not hold it up.
const DELETION_DELAY: Duration = Duration::from_secs(10);
/// How long a release waits to learn whether an object's owner still wants it.
const TAKE_OVER_DELAY: Duration = Duration::from_secs(60);
const PARALLEL_RENDERS: usize = 4;

/// Another release of the site, whose order is not carried out yet.
pub struct Neighbour {
    /// Its key in the cluster.
    pub key: ReleaseKey,
    pub change: NeighbourChange,
    /// Whether it has all the rights of the release that asks. Nothing is left in place for one
    /// that has not, or a tenant could keep any object from being deleted by listing it.
    pub has_our_rights: bool,
}

/// What is about to happen to a neighbour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NeighbourChange {
    Deploy,
    /// It is to be deployed, but perhaps only after the release that asks.
    DeployLater,
    Removal,
}

/// What one release can learn about the others of its assignment.
pub trait Neighbours: Sync {
    /// Returns the other releases that are about to change.
    fn changing(&self) -> Vec<Neighbour>;

    /// Returns the objects that one of those will have once it is deployed, or `None` if that
    /// cannot be found out.
    fn wanted_objects<'a>(&'a self, key: &'a ReleaseKey)
    -> BoxFuture<'a, Option<Arc<[ObjectRef]>>>;
}

/// Stands for the neighbours of a release that is worked on outside an assignment.
pub struct NoNeighbours;

impl Neighbours for NoNeighbours {
    fn changing(&self) -> Vec<Neighbour> {
        Vec::new()
    }

    fn wanted_objects<'a>(&'a self, _: &'a ReleaseKey) -> BoxFuture<'a, Option<Arc<[ObjectRef]>>> {
        Box::pin(ready(None))
    }
}

/// Answers one release's questions about the objects of others.
#[derive(Clone, Copy)]
pub struct Handover<'a> {
    pub neighbours: &'a dyn Neighbours,
    pub store: &'a StateStore,
    /// The site's releases that wait for another to delete an object.
    pub waiting: &'a Mutex<BTreeSet<ReleaseKey>>,
}

/// Counts a release as waiting, until it is dropped.
pub struct WaitingMark<'a> {
    waiting: &'a Mutex<BTreeSet<ReleaseKey>>,
    key: &'a ReleaseKey,
}

impl Drop for WaitingMark<'_> {
    fn drop(&mut self) {
        lock(self.waiting).remove(self.key);
    }
}

impl<'a> Handover<'a> {
    /// Returns what each release that is about to be deployed will have, as far as that can be
    /// found out soon.
    pub async fn wanted_by_others(&self) -> Vec<(ReleaseKey, Arc<[ObjectRef]>)> {
        let give_up_at = Instant::now() + DELETION_DELAY;
        let mut questions = Vec::new();
        for neighbour in self.neighbours.changing() {
            if neighbour.change != NeighbourChange::Removal && neighbour.has_our_rights {
                let key = neighbour.key;
                questions.push(async move {
                    let wanted = timeout_at(give_up_at, self.neighbours.wanted_objects(&key)).await;
                    Some((key, wanted.ok()??))
                });
            }
        }
        let answers = stream::iter(questions).buffer_unordered(PARALLEL_RENDERS);
        let answers: Vec<_> = answers.collect().await;
        answers.into_iter().flatten().collect()
    }

    /// Whether the release `owner`, which the object's annotations name, has dropped it or is about
    /// to. `object` is the same object as a manifest names it.
    pub async fn is_given_up(
        &self,
        owner: &ReleaseKey,
        object: &ObjectRef,
        live: &LiveObject,
    ) -> Result<bool> {
        let inventory = self.inventory_of(owner).await?;
        let mut listed = inventory.iter().flatten().map(|entry| &entry.object);
        if !listed.any(|listed| refers_to(listed, &live.target)) {
            let was_kept = inventory.is_some() && stays_when_dropped(object, &live.json);
            return Ok(was_kept || is_released(&live.json, owner));
        }
        match self.change_of(owner) {
            None => Ok(false),
            Some(NeighbourChange::Removal) => Ok(true),
            Some(NeighbourChange::Deploy | NeighbourChange::DeployLater) => {
                let wanted = timeout(TAKE_OVER_DELAY, self.neighbours.wanted_objects(owner)).await;
                Ok(wanted.ok().flatten().is_some_and(|wanted| {
                    !wanted.iter().any(|other| refers_to(other, &live.target))
                }))
            }
        }
    }

    /// Whether the object's owner has left it for another release, and has not wanted it back.
    pub async fn is_left_behind(&self, live: &LiveObject) -> Result<bool> {
        let owner = owning_release(&live.json).filter(|owner| is_released(&live.json, owner));
        let Some(owner) = owner else {
            return Ok(false);
        };
        match Ledger::find(self.store, &owner).await {
            Ok(ledger) => {
                let mut listed = ledger.iter().flat_map(|ledger| &ledger.inventory);
                Ok(!listed.any(|entry| refers_to(&entry.object, &live.target)))
            }
            Err(error) if error.is_unusable_state() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Returns the objects that another release has, other than those it is known to go on having.
    pub async fn outgoing_of(&self, owner: &ReleaseKey) -> Result<Vec<InventoryEntry>> {
        let mut entries = self.inventory_of(owner).await?.unwrap_or_default();
        let wanted = timeout(DELETION_DELAY, self.neighbours.wanted_objects(owner)).await;
        if let Ok(Some(wanted)) = wanted {
            entries.retain(|entry| !wanted.iter().any(|it| it.is_same_object(&entry.object)));
        }
        Ok(entries)
    }

    /// Whether an object that `owner` gives up is for the caller to delete. It is better to wait
    /// for the owner, whose own work may yet fail, but not if the owner waits too.
    pub fn must_delete_for(&self, owner: &ReleaseKey, live: &Value) -> bool {
        is_released(live, owner)
            || self.change_of(owner) == Some(NeighbourChange::DeployLater)
            || lock(self.waiting).contains(owner)
    }

    /// Notes that the release `key` waits for another to delete an object.
    pub fn mark_as_waiting(&self, key: &'a ReleaseKey) -> WaitingMark<'a> {
        lock(self.waiting).insert(key.clone());
        WaitingMark {
            waiting: self.waiting,
            key,
        }
    }

    /// Returns every object that a release may have, or `None` without a readable ledger.
    pub async fn inventory_of(&self, key: &ReleaseKey) -> Result<Option<Vec<InventoryEntry>>> {
        match Ledger::find(self.store, key).await {
            Ok(ledger) => Ok(ledger.map(|ledger| ledger.inventory)),
            Err(error) if error.is_unusable_state() => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn change_of(&self, key: &ReleaseKey) -> Option<NeighbourChange> {
        let changing = self.neighbours.changing();
        let neighbour = changing.iter().find(|neighbour| neighbour.key == *key)?;
        Some(neighbour.change)
    }
}

/// Marks an object as one that its owner has left for another release to take.
pub async fn release_object(api: &ApiServer, live: &LiveObject) -> Result<()> {
    let owner = owning_release(&live.json).map(|owner| owner.to_string());
    let metadata = json!({"annotations": {RELEASED_BY: owner}});
    api.merge_metadata_as_towline(&live.target, metadata).await
}

fn is_released(live: &Value, owner: &ReleaseKey) -> bool {
    annotation(live, RELEASED_BY) == Some(&owner.to_string())
}

/// Whether pruning and uninstalling leave this object in place.
pub fn stays_when_dropped(object: &ObjectRef, live: &Value) -> bool {
    object.holds_data() || has_keep_policy(live) || is_kept_with_data(live)
}

/// Whether `object` names `target`, in any version. A manifest gives a namespace even to an object
/// whose kind has none.
pub fn refers_to(object: &ObjectRef, target: &ApiTarget) -> bool {
    let mut namespaces = target.namespace.iter();
    object.name == target.name
        && object.kind == target.resource.kind
        && object.group() == target.resource.group
        && namespaces.all(|namespace| *namespace == object.namespace)
}
