//! Puts one object into the cluster, and deals with the ways in which the API server refuses that.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::Value;
use tokio::time::Instant;
use towline_model::health::Condition;
use towline_model::{
    DeletionPropagation, FORCE_RECREATE_ANNOTATION, RECREATE_ANNOTATION, ReleaseKey, ReleaseOptions,
};

use super::delete::Deleter;
use super::write::{ObjectWrite, Purpose, Written};
use crate::release::attempt::{Reporter, WaitDeadline};
use crate::release::concurrency::lock;
use crate::release::error::{Error, Result};
use crate::release::helm::ChartObject;
use crate::release::helm::marks::has_keep_policy;
use crate::release::kubernetes::metadata::{annotation, is_being_deleted, resource_version};
use crate::release::kubernetes::{ApiTarget, ClusterAccess, ObjectRef, WriteMode, managed_fields};
use crate::release::monitor::{WriteResult, describe_unknown_fields};

/// What objects are applied onto, and what may be done to it.
#[derive(Default)]
pub struct ApplyOptions<'a> {
    /// The objects of the revision that is running.
    pub previous: &'a [ChartObject],
    /// The objects of a failed revision since then, which may have been applied in part.
    pub attempted: &'a [ChartObject],
    /// The objects that may exist, which spares reading the others. With `None`, any may.
    pub existing: Option<&'a BTreeSet<ObjectRef>>,
    /// Whether an earlier attempt at this revision did not succeed.
    pub is_retry: bool,
    /// Whether objects are replaced whole, as by `helm upgrade --force`.
    pub replaces: bool,
    /// Whether an object may be deleted and made anew in order to change an immutable field.
    pub may_recreate: bool,
    pub purpose: Purpose,
}

/// Writes the objects of one release.
#[derive(Clone, Copy)]
pub struct Applier<'a> {
    pub cluster: ClusterAccess<'a>,
    pub reporter: &'a Reporter<'a>,
    pub deadline: &'a WaitDeadline,
    pub deleter: Deleter<'a>,
    pub key: &'a ReleaseKey,
    pub options: &'a ReleaseOptions,
    /// Whether the objects are a profile's plain manifests, and not a chart's.
    pub is_plain_manifests: bool,
    /// The chart's CRDs that are not applied yet, in case an object needs one before its turn.
    pub pending_crds: &'a Mutex<Vec<ChartObject>>,
}

impl<'a> Applier<'a> {
    /// Makes the live object agree with `object`, creating it if it does not exist.
    pub async fn apply(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        how: &ApplyOptions<'_>,
    ) -> Result<WriteResult> {
        let reference = object.reference();
        let write = self.write_of(object, target, how);
        let drops_fields = write.drops_fields();
        let may_exist = how
            .existing
            .is_none_or(|existing| existing.contains(reference));
        let live = if may_exist {
            Box::pin(self.prepare_live_object(&write, drops_fields, how)).await?
        } else {
            None
        };

        let result = match &live {
            Some(live) if how.replaces && !reference.holds_data() => {
                Box::pin(self.replace(&write, live)).await
            }
            Some(live) => Box::pin(self.update(&write, live, drops_fields)).await,
            None => write.send(None).await,
        };
        let written = match result {
            Err(error) if !error.immutable_fields().is_empty() => {
                Box::pin(self.recreate(&write, error, how)).await?
            }
            result => result?,
        };

        self.warn_of_unknown_fields(target, &written);
        if reference.is_crd() {
            lock(self.pending_crds).retain(|crd| crd.reference() != reference);
        }
        if reference.is_webhook_configuration() {
            self.reporter.note_webhooks_applied();
        }
        let result = WriteResult::new(&written.answer, Instant::now());
        Ok(WriteResult {
            unknown_fields: written.unknown_fields,
            is_partial: written.is_partial,
            ..result
        })
    }

    /// Applies `object` just as the chart has it, without a look at the live one. Returns the
    /// metadata of the result.
    pub async fn apply_as_rendered(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
    ) -> Result<Value> {
        let how = ApplyOptions::default();
        let written = self.write_of(object, target, &how).send(None).await?;
        self.warn_of_unknown_fields(target, &written);
        Ok(written.answer)
    }

    /// Describes the write of `object`, without sending anything.
    pub fn write_of<'w>(
        &self,
        object: &'w ChartObject,
        target: &'w ApiTarget,
        how: &ApplyOptions<'w>,
    ) -> ObjectWrite<'w>
    where
        'a: 'w,
    {
        let version_in = |objects: &'w [ChartObject]| {
            objects
                .iter()
                .find(|other| other.reference().is_same_object(object.reference()))
        };
        // An upgrade overwrites the excluded fields, unless drift is repaired.
        let exclusions = if self.options.repair_drift || how.purpose != Purpose::Deploy {
            self.options.drift_exclusions.as_slice()
        } else {
            &[]
        };
        // Helm 3 drops a chart's unknown fields, but `kubectl` refuses those of a plain manifest.
        let is_strict = self.is_plain_manifests
            && how.purpose == Purpose::Deploy
            && !has_validation_turned_off(&object.to_json());
        ObjectWrite {
            api: self.cluster.profile_api,
            key: self.key,
            object,
            target,
            previous: version_in(how.previous),
            attempted: version_in(how.attempted),
            exclusions,
            is_strict,
            purpose: how.purpose,
        }
    }

    /// Brings an object that exists up to date.
    async fn update(
        &self,
        write: &ObjectWrite<'_>,
        live: &Value,
        drops_fields: bool,
    ) -> Result<Written> {
        let is_removal_left = drops_fields && !write.remove_dropped_fields(live).await?;
        // Without the earlier manifest, only `managedFields` tell what the chart used to set.
        if write.previous.is_none() || is_removal_left {
            write
                .change_owners(live.clone(), managed_fields::merge_helm_entries)
                .await?;
        }
        let mut written = write.send(Some(live)).await?;
        if written.is_applied_server_side {
            written.answer = write.drop_other_helm_managers(written.answer).await?;
        }
        Ok(written)
    }

    /// Replaces an object whole, as `helm upgrade --force` does.
    async fn replace(&self, write: &ObjectWrite<'_>, live: &Value) -> Result<Written> {
        let mut wanted = write.replacement(live);
        wanted["metadata"]["resourceVersion"] = resource_version(live).clone();
        let api = self.cluster.profile_api;
        let answer = api.write(write.target, wanted, WriteMode::Replace).await?;
        Ok(Written::whole(answer))
    }

    /// Deals with whatever in the live object would defeat an apply. Returns the object, unless it
    /// does not exist or had to be deleted.
    async fn prepare_live_object(
        &self,
        write: &ObjectWrite<'_>,
        drops_fields: bool,
        how: &ApplyOptions<'_>,
    ) -> Result<Option<Value>> {
        let Some(live) = self.read_live_object(write, drops_fields).await? else {
            return Ok(None);
        };

        // A Job runs only once, so one that has failed would fail every retry.
        let is_failed_job =
            write.object.reference().is_job() && Condition::find_true(&live, "Failed").is_some();
        if (how.is_retry && is_failed_job) || is_being_deleted(&live) {
            self.deleter
                .delete_and_wait(write.target, &live, DeletionPropagation::Background)
                .await?;
            return Ok(None);
        }
        Ok(Some(live))
    }

    /// Reads only the metadata, unless something else of the object is needed.
    async fn read_live_object(
        &self,
        write: &ObjectWrite<'_>,
        drops_fields: bool,
    ) -> Result<Option<Value>> {
        let api = self.cluster.profile_api;
        let target = write.target;
        if drops_fields
            || write.object.may_have_nulls()
            || write.object.reference().is_job()
            || !write.exclusions.is_empty()
        {
            return api.get(target).await;
        }
        let Some(metadata) = api.get_metadata(target).await? else {
            return Ok(None);
        };
        // Another manager may have filled in what the chart leaves empty.
        let first_other = managed_fields::entries_of_others(&metadata).next();
        if first_other.is_some() || managed_fields::is_untracked(&metadata) {
            return api.get(target).await;
        }
        Ok(Some(metadata))
    }

    fn warn_of_unknown_fields(&self, target: &ApiTarget, written: &Written) {
        if !written.unknown_fields.is_empty() {
            let sentence = describe_unknown_fields(target, &written.unknown_fields);
            let message = self.reporter.mask_names(&sentence);
            self.reporter.warning("UnknownFields", &message);
        }
    }

    /// Follows a write that was refused for its immutable fields. Deletes the object and makes it
    /// anew, if that is allowed and loses no data.
    async fn recreate(
        &self,
        write: &ObjectWrite<'_>,
        mut refusal: Error,
        how: &ApplyOptions<'_>,
    ) -> Result<Written> {
        let ObjectWrite { object, target, .. } = *write;
        let Some(live) = self.cluster.profile_api.get(target).await? else {
            return Err(refusal);
        };
        let wanted = write.wanted(None);
        let fields = refusal.immutable_fields().join(" and ");
        refusal.action = format!("cannot change {fields} of {target}, which is immutable");

        let must_stay = object.reference().holds_data()
            || object.entry.has_keep_policy
            || has_keep_policy(&live);
        let propagation = match propagation_that_keeps_volumes(&live, &wanted) {
            Some(propagation) if !must_stay => propagation,
            _ => {
                refusal.cause = "towline will not delete what holds data or is marked to be kept; \
                    undo the change, or rename the object"
                    .to_owned();
                return Err(refusal);
            }
        };
        if !how.may_recreate && annotation(&wanted, FORCE_RECREATE_ANNOTATION).is_none() {
            refusal.cause = format!(
                "undo the change, or let towline recreate the object by annotating the profile \
                 with {RECREATE_ANNOTATION}: \"true\""
            );
            return Err(refusal);
        }

        self.deleter
            .delete_and_wait(target, &live, propagation)
            .await?;
        self.reporter.event(
            "Recreated",
            &format!("deleted {target}, to change {fields}"),
        );
        write.send_in_place_of(&live).await
    }
}

/// Whether the object has Argo CD's sync option `Validate=false`.
fn has_validation_turned_off(object: &Value) -> bool {
    annotation(object, "argocd.argoproj.io/sync-options").is_some_and(|options| {
        options
            .split(',')
            .any(|option| option.trim() == "Validate=false")
    })
}

/// Returns how to delete `live` so that no volume goes with it, if there is a way.
fn propagation_that_keeps_volumes(live: &Value, wanted: &Value) -> Option<DeletionPropagation> {
    let spec = &live["spec"];
    if live["kind"] == "StatefulSet" && spec["selector"] == wanted["spec"]["selector"] {
        // Its successor adopts the pods, which go on running.
        Some(DeletionPropagation::Orphan)
    } else if spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        None
    } else {
        Some(DeletionPropagation::Background)
    }
}
