//! Deletes an outgoing object ahead of the pruning, when it holds something that its successor
//! needs, such as a node port, a host or the last place in a quota.
//!
//! This comes after all else in the wave is applied, so that an unrelated fault deletes nothing. If
//! the successor is refused even so, the old object is put back.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use towline_link::net::Retry;

use super::conflicts::may_be_conflict;
use super::delete::{DeleteOptions, Deleter};
use super::handover::refers_to;
use super::holders::{Holder, HolderSearch};
use super::waves::{AppliedObject, RefusedObject, WaveApplier, WaveContext};
use crate::release::error::{Error, Result};
use crate::release::helm::{ChartObject, InventoryEntry};
use crate::release::kubernetes::metadata::is_being_deleted;
use crate::release::monitor::TrackedObject;

/// How long a webhook's cache or a quota's count may go on showing an object that is gone.
const LAG: Duration = Duration::from_secs(20);
/// What a workload's health says if its pods lack the room or the ports that older pods hold.
const LACK_OF_ROOM_PHRASES: [&str; 2] = ["exceeded quota", "have free ports"];

fn retry_pauses() -> Retry {
    Retry::new(Duration::from_millis(200), Duration::from_secs(3))
}

impl WaveApplier<'_> {
    /// Returns a search for what is in the way of the `refused` objects.
    pub(super) fn holder_search<'s>(
        &'s self,
        context: &WaveContext<'s>,
        refused: &[RefusedObject<'s>],
    ) -> HolderSearch<'s> {
        let refused = refused.iter().map(|refused| refused.object);
        HolderSearch {
            applier: self.applier,
            objects: context.objects,
            inventory: context.inventory,
            unapplied: refused.chain(context.later.iter().copied()).collect(),
        }
    }

    /// Applies the objects that outgoing ones were in the way of.
    pub(super) async fn make_room<'o>(
        &self,
        context: &WaveContext<'o>,
        mut refused: Vec<RefusedObject<'o>>,
    ) -> Result<Vec<AppliedObject<'o>>> {
        let mut applied = Vec::new();
        let holders = self
            .wait_for_own_turn(context, &mut refused, &mut applied)
            .await?;
        if refused.is_empty() {
            return Ok(applied);
        }

        self.holder_search(context, &refused)
            .validate(&context.later)
            .await?;
        let outcome = async {
            self.delete_holders(context, &holders).await?;
            self.apply_despite_lag(context, &mut refused, &mut applied)
                .await
        };
        if let Err(mut error) = outcome.await {
            error.was_undone = self.put_back(&holders).await;
            return Err(error);
        }
        Ok(applied)
    }

    /// Waits for other releases to delete what they are going to. Returns the holders that remain,
    /// which are all this release's to delete.
    async fn wait_for_own_turn<'o>(
        &self,
        context: &WaveContext<'o>,
        refused: &mut Vec<RefusedObject<'o>>,
        applied: &mut Vec<AppliedObject<'o>>,
    ) -> Result<Vec<Holder>> {
        let applier = self.applier;
        let give_up_at = applier.deadline.for_wait_from(Instant::now());
        let mut pauses = retry_pauses();
        let mut waiting_mark = None;
        loop {
            self.apply_again(context, refused, applied).await?;
            let Some(holders) = self.find_all_holders(context, refused).await? else {
                // They were there a moment ago, so their owner may just have deleted them.
                self.apply_despite_lag(context, refused, applied).await?;
                return Ok(Vec::new());
            };
            let Some(awaited) = holders.iter().find(|holder| !holder.is_ours_to_delete) else {
                return Ok(holders);
            };

            let reason = format!(
                "the release {} to give up {}",
                awaited.owner, awaited.live.target
            );
            if Instant::now() > give_up_at {
                let within_timeout = applier.deadline.within_timeout();
                let context = format!("waited in vain for {reason} {within_timeout}");
                return Err(refused.swap_remove(0).refusal.context(&context));
            }
            applier.reporter.step(&format!("waiting for {reason}"));
            waiting_mark
                .get_or_insert_with(|| applier.deleter.handover.mark_as_waiting(applier.key));
            sleep(pauses.next_delay()).await;
        }
    }

    /// Returns `None` if deleting outgoing objects would not get all of `refused` through.
    async fn find_all_holders(
        &self,
        context: &WaveContext<'_>,
        refused: &[RefusedObject<'_>],
    ) -> Result<Option<Vec<Holder>>> {
        let search = self.holder_search(context, refused);
        let mut holders: Vec<Holder> = Vec::new();
        for one in refused {
            let found = search.find(one.object, &one.target, &one.refusal).await?;
            // Each new object needs a place in the quota of its own.
            let needed_count = if one.refusal.is_over_quota() {
                refused
                    .iter()
                    .filter(|other| one.shares_quota(other))
                    .count()
            } else {
                1
            };
            if found.len() < needed_count {
                return Ok(None);
            }
            for holder in found {
                let is_known = |known: &Holder| known.live.uid() == holder.live.uid();
                if !holders.iter().any(is_known) {
                    holders.push(holder);
                }
            }
        }
        Ok(Some(holders))
    }

    /// Tries each of `refused` once more, and moves those that get through to `applied`.
    async fn apply_again<'o>(
        &self,
        context: &WaveContext<'o>,
        refused: &mut Vec<RefusedObject<'o>>,
        applied: &mut Vec<AppliedObject<'o>>,
    ) -> Result<()> {
        for one in std::mem::take(refused) {
            match self.apply_at(one.object, one.target, context.how).await {
                Ok(done) => applied.push(done),
                Err(again) if again.may_be_in_conflict() => refused.push(*again),
                Err(other) => return Err(other.refusal),
            }
        }
        Ok(())
    }

    async fn apply_despite_lag<'o>(
        &self,
        context: &WaveContext<'o>,
        refused: &mut Vec<RefusedObject<'o>>,
        applied: &mut Vec<AppliedObject<'o>>,
    ) -> Result<()> {
        let give_up_at = Instant::now() + LAG;
        let mut pauses = retry_pauses();
        loop {
            self.apply_again(context, refused, applied).await?;
            if refused.is_empty() {
                return Ok(());
            }
            if Instant::now() > give_up_at {
                return Err(refused.swap_remove(0).refusal);
            }
            sleep(pauses.next_delay()).await;
        }
    }

    async fn delete_holders(&self, context: &WaveContext<'_>, holders: &[Holder]) -> Result<()> {
        let is_holder = |entry: &InventoryEntry| {
            let mut targets = holders.iter().map(|holder| &holder.live.target);
            targets.any(|target| refers_to(&entry.object, target))
        };
        let remaining = self.track_remaining(context, is_holder).await?;
        for holder in holders {
            let target = &holder.live.target;
            let message = format!("deleting {target} now, since it is in its successor's way");
            self.applier.reporter.event("MakingRoom", &message);
            let deleter = Deleter {
                key: &holder.owner,
                ..self.applier.deleter
            };
            let how = DeleteOptions {
                waits_for_all: true,
                remaining: &remaining,
                ..DeleteOptions::default()
            };
            let others_outgoing;
            let outgoing = if holder.owner == *self.applier.key {
                context.outgoing()
            } else {
                others_outgoing = deleter.handover.outgoing_of(&holder.owner).await?;
                others_outgoing.iter().collect()
            };
            deleter
                .delete_early(vec![&holder.entry], &outgoing, how)
                .await?;
        }
        Ok(())
    }

    /// Watches the revision's objects, other than those for which `is_excluded` holds.
    async fn track_remaining(
        &self,
        context: &WaveContext<'_>,
        is_excluded: impl Fn(&InventoryEntry) -> bool,
    ) -> Result<Vec<TrackedObject>> {
        let entries = context.objects.iter().map(|object| object.entry.clone());
        let entries: Vec<_> = entries.filter(|entry| !is_excluded(entry)).collect();
        let cluster = &self.applier.cluster;
        self.monitor
            .track_all(&entries, cluster.discovery, cluster.discovery_since)
            .await
    }

    /// Creates the deleted holders again, and returns whether any came back. One whose successor
    /// did get through is refused in its turn, and is not needed.
    async fn put_back(&self, holders: &[Holder]) -> bool {
        let api = self.applier.cluster.profile_api;
        let mut has_put_back = false;
        for holder in holders {
            let target = &holder.live.target;
            if !is_being_deleted(&holder.live.json)
                && api.create(target, &holder.copy_to_put_back()).await.is_ok()
            {
                let message = format!("put {target} back, since its successor is still refused");
                self.applier.reporter.event("PutBack", &message);
                has_put_back = true;
            }
        }
        has_put_back
    }

    /// Runs beside the wait for a wave, and returns only with an error. If a new workload's pods
    /// lack room, it deletes the outgoing workloads of the same kind and namespace, which would
    /// otherwise go only after the last wave.
    pub(super) async fn make_room_for_pods(
        &self,
        context: &WaveContext<'_>,
        wave: &[TrackedObject],
    ) -> Error {
        let mut outgoing = context.outgoing();
        outgoing.retain(|entry| entry.object.group() == "apps");
        let mut changes = self.monitor.subscribe();
        while !outgoing.is_empty() {
            for new in wave {
                let message = new.verdict().message;
                let mut phrases = LACK_OF_ROOM_PHRASES.iter();
                if !phrases.any(|phrase| message.contains(phrase))
                    || is_among(context.how.previous, &new.entry)
                {
                    continue;
                }
                let new = &new.entry.object;
                let is_predecessor = |old: &mut &InventoryEntry| {
                    old.object.kind == new.kind && old.object.namespace == new.namespace
                };
                let predecessors = outgoing.extract_if(.., is_predecessor).collect();
                if let Err(error) = self.prune_early(context, predecessors).await {
                    return error;
                }
            }
            _ = changes.changed().await;
        }
        pending().await
    }

    async fn prune_early(
        &self,
        context: &WaveContext<'_>,
        entries: Vec<&InventoryEntry>,
    ) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let remaining = self.track_remaining(context, |_| false).await?;
        let how = DeleteOptions {
            remaining: &remaining,
            ..DeleteOptions::default()
        };
        let deleter = &self.applier.deleter;
        deleter
            .delete_early(entries, &context.outgoing(), how)
            .await
    }
}

impl<'a> WaveContext<'a> {
    /// Returns the objects that are to be pruned after the last wave.
    fn outgoing(&self) -> Vec<&'a InventoryEntry> {
        let entries = self.inventory.iter();
        entries
            .filter(|entry| !is_among(self.objects, entry))
            .collect()
    }
}

fn is_among(objects: &[ChartObject], entry: &InventoryEntry) -> bool {
    let mut references = objects.iter().map(ChartObject::reference);
    references.any(|object| object.is_same_object(&entry.object))
}

impl RefusedObject<'_> {
    /// Whether the object might get through once another is gone.
    pub(super) fn may_be_in_conflict(&self) -> bool {
        may_be_conflict(&self.refusal) || !self.refusal.immutable_fields().is_empty()
    }

    fn shares_quota(&self, other: &Self) -> bool {
        other.refusal.is_over_quota()
            && other.target.resource.kind == self.target.resource.kind
            && other.target.namespace == self.target.namespace
    }
}
