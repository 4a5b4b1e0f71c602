//! Deletes a release's objects.
//!
//! Data outlives releases. Unless the profile says otherwise, Namespaces, CRDs, volumes and the
//! Secrets that open them stay. Whatever has Helm's `keep` policy always stays.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::Value;
use tokio::time::Instant;
use towline_model::text::counted;
use towline_model::{DeletionPropagation, Namespace, ReleaseKey, Remedy, health};
use towline_render::chart::uninstall_rank;

use super::finalizers::finalizers_of;
use super::handover::{Handover, refers_to, release_object};
use super::outages::{is_namespace_held_by_outage, set_aside_unreachable};
use crate::release::attempt::{Reporter, WaitDeadline};
use crate::release::concurrency::{in_parallel, lock};
use crate::release::error::{Error, Result};
use crate::release::helm::marks::{has_keep_policy, is_kept_with_data, is_owned_by};
use crate::release::helm::{InventoryEntry, Record, namespace_has_records};
use crate::release::kubernetes::metadata::is_being_deleted;
use crate::release::kubernetes::{ApiTarget, ClusterAccess, LiveObject, ObjectRef};
use crate::release::monitor::TrackedObject;
use crate::release::retention::{DataPolicy, ProtectedData, may_use_data};

/// How a set of objects is deleted.
#[derive(Default, Clone, Copy)]
pub struct DeleteOptions<'a> {
    /// Whether to wait until the objects of the last stage are gone too.
    pub waits_for_all: bool,
    pub data_policy: DataPolicy,
    pub propagation: DeletionPropagation,
    /// The objects that the release goes on having. None of them is deleted under another name.
    pub remaining: &'a [TrackedObject],
    /// The revision that the objects are from. Without it, any Secret may hold generated data.
    pub record: Option<&'a Record>,
}

/// Deletes the objects of one release.
#[derive(Clone, Copy)]
pub struct Deleter<'a> {
    pub cluster: ClusterAccess<'a>,
    pub reporter: &'a Reporter<'a>,
    pub deadline: &'a WaitDeadline,
    pub key: &'a ReleaseKey,
    /// This Namespace is never deleted.
    pub agent_namespace: &'a Namespace,
    /// The ids of objects that must not be deleted, such as those that pass to another profile.
    pub spared_ids: &'a BTreeSet<String>,
    /// All that this attempt has left in place so far instead of deleting it.
    pub kept: &'a Mutex<Vec<ApiTarget>>,
    pub handover: Handover<'a>,
    /// What an operator has allowed for this release.
    pub remedy: &'a Remedy,
}

/// Objects are deleted in stages, in this order. Each stage is gone before the next starts to go.
/// Within one class of objects, higher waves go first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum DeletionStage {
    /// Webhooks go before their backends.
    Webhooks(Reverse<i64>),
    /// Custom resources go while the operators that clear their finalizers still run.
    CustomResources(Reverse<i64>),
    BuiltIn(Reverse<i64>),
    /// Whatever their waves, a claim goes before its volume, and a Namespace goes last.
    Data,
}

impl DeletionStage {
    fn of(entry: &InventoryEntry) -> Self {
        let wave = Reverse(entry.wave);
        if entry.object.is_webhook_configuration() {
            Self::Webhooks(wave)
        } else if !health::is_built_in_group(entry.object.group()) {
            Self::CustomResources(wave)
        } else if entry.object.holds_data() {
            Self::Data
        } else {
            Self::BuiltIn(wave)
        }
    }
}

/// Returns an object's place within its stage, which is Helm's order of kinds.
fn order_within_stage(entry: &InventoryEntry) -> (usize, bool) {
    // An aggregated role goes first. If a role that it gathers from went before it, Kubernetes'
    // controller could write the aggregate back.
    (
        uninstall_rank(&entry.object.kind),
        !entry.is_aggregated_role,
    )
}

enum DeletionOutcome {
    Deleted(LiveObject),
    Kept(ApiTarget),
    /// The object is gone already, or is not this release's to delete.
    Untouched,
}

/// What became of the objects of one stage.
#[derive(Default)]
struct StageOutcome {
    deleted: Vec<LiveObject>,
    kept: Vec<String>,
}

impl Deleter<'_> {
    /// Deletes the objects of `inventory` that are not among `remaining`. Returns the names of what
    /// was kept instead.
    pub async fn prune(
        &self,
        inventory: &[InventoryEntry],
        remaining: &[TrackedObject],
        data_policy: DataPolicy,
    ) -> Result<Vec<String>> {
        let wanted: BTreeSet<_> = remaining
            .iter()
            .map(|tracked| &tracked.entry.object)
            .collect();
        let dropped = inventory
            .iter()
            .filter(|entry| !wanted.contains(&entry.object))
            .collect();
        let how = DeleteOptions {
            data_policy,
            remaining,
            ..DeleteOptions::default()
        };
        Box::pin(self.delete_all(dropped, how)).await
    }

    /// Deletes the objects that are still this release's. Returns the names of what was kept
    /// instead, with data first, since a message may be cut short.
    pub async fn delete_all(
        &self,
        mut entries: Vec<&InventoryEntry>,
        how: DeleteOptions<'_>,
    ) -> Result<Vec<String>> {
        let unreachable = Box::pin(set_aside_unreachable(self, &mut entries)).await?;
        let leaving = entries.clone();
        let handed_over = Box::pin(self.hand_over(&mut entries, &how)).await?;
        // The data and the passwords of what is handed over are kept, and never deleted.
        let owners = match how.data_policy {
            DataPolicy::Keep => &leaving,
            DataPolicy::Delete => &entries,
        };
        let protected = Box::pin(self.protect_data_of_all(owners, &how)).await?;
        entries.sort_by_key(|entry| (DeletionStage::of(entry), order_within_stage(entry)));
        let stages: Vec<_> = entries
            .chunk_by(|left, right| DeletionStage::of(left) == DeletionStage::of(right))
            .collect();

        let mut deleted = Vec::new();
        let mut kept = Vec::new();
        for (index, stage) in stages.iter().enumerate() {
            let outcome = self.delete_stage(stage, &how, &protected).await?;
            let is_last_stage = index + 1 == stages.len();
            for object in outcome.deleted {
                if how.waits_for_all || !is_last_stage {
                    let is_done = |live: &Value| is_namespace_held_by_outage(&object.target, live);
                    self.wait_until_gone_or(&object.target, &object.json, is_done)
                        .await?;
                }
                deleted.push(object.target.to_string());
            }
            kept.splice(..0, outcome.kept);
        }

        let kept: Vec<_> = protected
            .other_objects
            .iter()
            .chain(&kept)
            .chain(&unreachable)
            .map(|name| self.reporter.mask_names(name))
            .collect();
        self.report("Deleted", &deleted);
        self.report("Kept", &kept);
        if !handed_over.is_empty() {
            let message = format!("left {}", handed_over.join(", "));
            self.reporter.event("HandedOver", &message);
        }
        Ok(kept)
    }

    /// Deletes some of the `outgoing` objects ahead of the others. Only all of them together show
    /// which Secret opens which volume, so their data is protected first.
    pub(super) async fn delete_early(
        &self,
        entries: Vec<&InventoryEntry>,
        outgoing: &[&InventoryEntry],
        how: DeleteOptions<'_>,
    ) -> Result<()> {
        let mut concerns_data = false;
        for entry in &entries {
            let target = self.cluster.resolve_in_any_version(&entry.object).await?;
            concerns_data |= entry.object.is_secret() || target.is_some_and(|it| may_use_data(&it));
        }
        if concerns_data {
            Box::pin(self.protect_data_of_all(outgoing, &how)).await?;
        }
        Box::pin(self.delete_all(entries, how)).await?;
        Ok(())
    }

    /// Takes out of `entries` the objects that another release is about to take, and marks them as
    /// released. Returns a phrase for each.
    async fn hand_over(
        &self,
        entries: &mut Vec<&InventoryEntry>,
        how: &DeleteOptions<'_>,
    ) -> Result<Vec<String>> {
        let mut handed_over = Vec::new();
        if entries.is_empty() {
            return Ok(handed_over);
        }
        for (taker, wanted) in self.handover.wanted_by_others().await {
            let names: BTreeSet<_> = wanted.iter().map(|object| &object.name).collect();
            for entry in std::mem::take(entries) {
                if names.contains(&entry.object.name)
                    && let Some(live) = self.find_deletable(entry, how).await?
                    && !is_being_deleted(&live.json)
                    && wanted.iter().any(|object| refers_to(object, &live.target))
                {
                    release_object(self.cluster.profile_api, &live).await?;
                    handed_over.push(format!("{} for the release {taker}", live.target));
                    lock(self.kept).push(live.target);
                } else {
                    entries.push(entry);
                }
            }
        }
        Ok(handed_over)
    }

    /// Deletes one object, whoever owns it, and waits until it is gone. This is for a hook, and for
    /// an object that is to be made anew.
    pub async fn delete_and_wait(
        &self,
        target: &ApiTarget,
        live: &Value,
        propagation: DeletionPropagation,
    ) -> Result<()> {
        if !is_being_deleted(live) {
            if target.is_custom_resource() {
                Box::pin(self.protect_data_of_one(target, live)).await?;
            }
            self.cluster
                .profile_api
                .delete(target, live, propagation)
                .await?;
        }
        self.wait_until_gone(target, live).await
    }

    /// Waits until `deleted` is gone, or another object has taken its name.
    pub async fn wait_until_gone(&self, target: &ApiTarget, deleted: &Value) -> Result<()> {
        self.wait_until_gone_or(target, deleted, |_| false).await
    }

    /// Like [`Self::wait_until_gone`], but also ends once `is_done` holds for the object.
    async fn wait_until_gone_or(
        &self,
        target: &ApiTarget,
        deleted: &Value,
        is_done: impl Fn(&Value) -> bool,
    ) -> Result<()> {
        let mut held_by = String::new();
        let mut is_gone = |live: Option<&Value>| match live {
            Some(live) if is_done(live) => true,
            Some(live) if live["metadata"]["uid"] == deleted["metadata"]["uid"] => {
                held_by = describe_finalizers(live);
                self.reporter
                    .step(&format!("waiting for {target} to go{held_by}"));
                false
            }
            _ => true,
        };

        // Most objects go at once, and a read is cheaper than a watch.
        let api = self.cluster.profile_api;
        if is_gone(api.get_metadata(target).await?.as_ref()) {
            return Ok(());
        }
        let give_up_at = self.deadline.for_wait_from(Instant::now());
        let gone = tokio::select! {
            gone = api.watch_until(target, give_up_at, |live| is_gone(live).then_some(())) => gone,
            error = self.keep_removing_finalizers(target) => return Err(error),
        };
        if gone.is_some() {
            return Ok(());
        }
        let error = Error::new(
            format!("{target} is deleted and still there{held_by}"),
            format!("it did not go {}", self.deadline.within_timeout()),
        );
        Err(Box::pin(self.suggest_removing_finalizers(target, error)).await)
    }

    async fn delete_stage(
        &self,
        stage: &[&InventoryEntry],
        how: &DeleteOptions<'_>,
        protected: &ProtectedData,
    ) -> Result<StageOutcome> {
        let batches: Vec<_> = stage
            .chunk_by(|left, right| order_within_stage(left) == order_within_stage(right))
            .collect();
        let mut stage_outcome = StageOutcome::default();
        for batch in batches {
            let deletions = batch
                .iter()
                .map(|entry| self.delete_or_keep(entry, how, protected))
                .collect();
            for outcome in in_parallel(deletions).await? {
                match outcome {
                    DeletionOutcome::Deleted(object) => stage_outcome.deleted.push(object),
                    DeletionOutcome::Kept(target) => stage_outcome.kept.push(target.to_string()),
                    DeletionOutcome::Untouched => {}
                }
            }
        }
        Ok(stage_outcome)
    }

    async fn delete_or_keep(
        &self,
        entry: &InventoryEntry,
        how: &DeleteOptions<'_>,
        protected: &ProtectedData,
    ) -> Result<DeletionOutcome> {
        let Some(live) = self.find_deletable(entry, how).await? else {
            return Ok(DeletionOutcome::Untouched);
        };
        let keeps_data = how.data_policy == DataPolicy::Keep;
        let is_kept_data =
            entry.object.holds_data() && (keeps_data || self.is_shared(&entry.object, how).await?);
        let is_kept_secret = is_kept_with_data(&live.json) && (keeps_data || protected.has_volumes);
        if entry.has_keep_policy || has_keep_policy(&live.json) || is_kept_data || is_kept_secret {
            lock(self.kept).push(live.target.clone());
            return Ok(DeletionOutcome::Kept(live.target));
        }

        if !is_being_deleted(&live.json) {
            let api = self.cluster.profile_api;
            api.delete(&live.target, &live.json, how.propagation)
                .await?;
        }
        Ok(DeletionOutcome::Deleted(live))
    }

    /// Returns the object's metadata, if it exists and is this release's to delete.
    pub(super) async fn find_deletable(
        &self,
        entry: &InventoryEntry,
        how: &DeleteOptions<'_>,
    ) -> Result<Option<LiveObject>> {
        if self.spared_ids.contains(&entry.object.id()) {
            return Ok(None);
        }
        let Some(live) = self.cluster.find_live(&entry.object).await? else {
            return Ok(None);
        };
        // One object can go by two names, such as an old and a new apiVersion.
        let mut remaining = how.remaining.iter();
        if remaining.any(|tracked| tracked.is_same_object(&live)) {
            return Ok(None);
        }
        // What was left for this release goes with it, although it never got as far as taking that.
        // But its order to delete data does not cover the data of another release.
        let is_ours = is_owned_by(&live.json, self.key)
            || (how.data_policy == DataPolicy::Keep
                && Box::pin(self.handover.is_left_behind(&live)).await?);
        Ok(is_ours.then_some(live))
    }

    /// Whether `object` is a Namespace or a CRD that would take with it the agent, any release, or
    /// an object that stays.
    async fn is_shared(&self, object: &ObjectRef, how: &DeleteOptions<'_>) -> Result<bool> {
        let holds_what_stays = remaining_targets(how)
            .chain(lock(self.kept).iter())
            .any(|staying| is_deleted_with(staying, object));
        if holds_what_stays {
            return Ok(true);
        }
        if !object.is_namespace() {
            return Ok(false);
        }
        let Ok(namespace) = object.name.parse::<Namespace>() else {
            return Ok(false);
        };
        Ok(namespace == *self.agent_namespace
            || namespace_has_records(self.cluster.agent_api, &namespace).await?)
    }

    /// Records an Event such as "deleted 2 objects: …", unless there are none.
    fn report(&self, reason: &'static str, names: &[String]) {
        if names.is_empty() {
            return;
        }
        let verb = reason.to_lowercase();
        let count = counted(names.len(), "object");
        self.reporter
            .event(reason, &format!("{verb} {count}: {}", names.join(", ")));
    }
}

/// Returns the addresses of the objects that the release goes on having.
pub(super) fn remaining_targets<'a>(
    how: &DeleteOptions<'a>,
) -> impl Iterator<Item = &'a ApiTarget> + use<'a> {
    how.remaining
        .iter()
        .filter_map(|tracked| tracked.target.as_ref())
}

/// Whether `container` is the CRD or the Namespace of `object`.
fn is_deleted_with(object: &ApiTarget, container: &ObjectRef) -> bool {
    if container.is_crd() {
        container.name == format!("{}.{}", object.resource.plural, object.resource.group)
    } else {
        container.is_namespace() && object.namespace.as_ref() == Some(&container.name)
    }
}

/// Returns a clause such as ", held by the finalizer a and b", which is empty if there is none.
fn describe_finalizers(live: &Value) -> String {
    let finalizers: Vec<_> = finalizers_of(live).collect();
    if finalizers.is_empty() {
        return String::new();
    }
    format!(", held by the finalizer {}", finalizers.join(" and "))
}
