//! Puts one object into the cluster, and deals with the ways in which the API server refuses that.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};
use tokio::time::Instant;
use towline_model::health::Condition;
use towline_model::{
    DeletionPropagation, FORCE_RECREATE_ANNOTATION, RECREATE_ANNOTATION, ReleaseKey, ReleaseOptions,
};

use super::blanks::copy_filled_fields;
use super::delete::Deleter;
use super::desired;
use super::overlay::overlay;
use crate::release::attempt::{OperationDeadline, Reporter};
use crate::release::concurrency::lock;
use crate::release::error::{Error, Result};
use crate::release::helm::ChartObject;
use crate::release::helm::marks::has_keep_policy;
use crate::release::kubernetes::metadata::{annotation, is_being_deleted, resource_version};
use crate::release::kubernetes::{ApiTarget, ClusterAccess, ObjectRef, WriteMode, managed_fields};
use crate::release::monitor::WriteResult;

/// How often a write is repeated without its unknown fields. The API server names only some of them
/// at a time.
const MAX_UNKNOWN_FIELD_ROUNDS: usize = 20;

/// What objects are applied onto, and what may be done to it.
#[derive(Default)]
pub struct ApplyOptions<'a> {
    /// The objects of the revision that is running.
    pub previous: &'a [ChartObject],
    /// The objects that may exist, which spares reading the others. With `None`, any may.
    pub existing: Option<&'a BTreeSet<ObjectRef>>,
    /// Whether an earlier attempt at this revision did not succeed.
    pub is_retry: bool,
    /// Whether objects are replaced whole, as by `helm upgrade --force`.
    pub replaces: bool,
    /// Whether an object may be deleted and made anew in order to change an immutable field.
    pub may_recreate: bool,
}

/// Writes the objects of one release.
#[derive(Clone, Copy)]
pub struct Applier<'a> {
    pub cluster: ClusterAccess<'a>,
    pub reporter: &'a Reporter<'a>,
    pub deadline: &'a OperationDeadline,
    pub deleter: Deleter<'a>,
    pub key: &'a ReleaseKey,
    pub options: &'a ReleaseOptions,
    /// The chart's CRDs that are not applied yet, in case an object needs one before its turn.
    pub pending_crds: &'a Mutex<Vec<ChartObject>>,
}

impl Applier<'_> {
    /// Makes the live object agree with `object`, creating it if it does not exist.
    pub async fn apply(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        how: &ApplyOptions<'_>,
    ) -> Result<WriteResult> {
        let reference = object.reference();
        let may_exist = how
            .existing
            .is_none_or(|existing| existing.contains(reference));
        let live = if may_exist {
            Box::pin(self.prepare_live_object(object, target, how)).await?
        } else {
            None
        };
        let mode = if live.is_some() && how.replaces && !reference.holds_data() {
            WriteMode::Replace
        } else {
            WriteMode::Apply
        };

        let wanted = || self.wanted_json(object, target, live.as_ref(), mode, how);
        let answer = match self.write(object, target, wanted(), mode).await {
            Ok(answer) => answer,
            Err(error) if !error.immutable_fields().is_empty() => {
                Box::pin(self.recreate(object, target, error, how)).await?
            }
            Err(error)
                if !error.invalid_fields().is_empty()
                    && live.is_some()
                    && mode == WriteMode::Apply =>
            {
                Box::pin(self.apply_over_edits(object, target, wanted(), error)).await?
            }
            Err(error) => return Err(error),
        };

        if reference.is_crd() {
            lock(self.pending_crds).retain(|crd| crd.reference() != reference);
        }
        if reference.is_webhook_configuration() {
            self.reporter.note_webhooks_applied();
        }
        Ok(WriteResult::new(&answer, Instant::now()))
    }

    /// Applies `object` just as the chart has it, without a look at the live one. Returns the
    /// metadata of the result.
    pub async fn apply_as_rendered(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
    ) -> Result<Value> {
        let wanted = desired::as_rendered(object, target, self.key);
        self.write(object, target, wanted, WriteMode::Apply).await
    }

    /// Sends `wanted`. Where validation is off, this drops the fields that the cluster does not
    /// know, as a client-side apply does.
    pub async fn write(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        mut wanted: Value,
        mode: WriteMode,
    ) -> Result<Value> {
        let api = self.cluster.profile_api;
        if self.options.skip_field_validation
            || object.drops_unknown_fields
            || has_validation_turned_off(&wanted)
        {
            for _ in 0..MAX_UNKNOWN_FIELD_ROUNDS {
                let error = match api.write(target, wanted.clone(), mode).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => error,
                };
                if !desired::remove_undeclared_fields(&mut wanted, error.undeclared_fields()) {
                    return Err(error);
                }
            }
        }
        api.write(target, wanted, mode).await
    }

    /// Deals with whatever in the live object would defeat an apply. Returns the object, unless it
    /// does not exist or had to be deleted.
    async fn prepare_live_object(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        how: &ApplyOptions<'_>,
    ) -> Result<Option<Value>> {
        let Some(live) = self.read_live_object(object, target).await? else {
            return Ok(None);
        };

        // A Job runs only once, so one that has failed would fail every retry.
        let is_failed_job =
            object.reference().is_job() && Condition::find_true(&live, "Failed").is_some();
        if (how.is_retry && is_failed_job) || is_being_deleted(&live) {
            self.deleter
                .delete_and_wait(target, &live, DeletionPropagation::Background)
                .await?;
            return Ok(None);
        }

        if !how.replaces
            && let Some(entries) = managed_fields::merge_helm_entries(&live)
        {
            let patch = json!({"metadata": {
                "managedFields": entries,
                "resourceVersion": resource_version(&live),
            }});
            self.cluster.profile_api.merge(target, &patch).await?;
        }
        Ok(Some(live))
    }

    /// Reads only the metadata, unless something else of the object is needed.
    async fn read_live_object(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
    ) -> Result<Option<Value>> {
        let api = self.cluster.profile_api;
        let has_exclusions = self.options.repair_drift && !self.options.drift_exclusions.is_empty();
        if object.reference().is_job() || has_exclusions {
            return api.get(target).await;
        }
        let Some(metadata) = api.get_metadata(target).await? else {
            return Ok(None);
        };
        // Another manager may have filled in what the chart leaves empty.
        if managed_fields::entries_of_others(&metadata)
            .next()
            .is_some()
        {
            return api.get(target).await;
        }
        Ok(Some(metadata))
    }

    fn wanted_json(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        live: Option<&Value>,
        mode: WriteMode,
        how: &ApplyOptions<'_>,
    ) -> Value {
        let mut wanted = desired::as_rendered(object, target, self.key);
        let Some(live) = live else {
            return wanted;
        };
        if mode == WriteMode::Replace {
            copy_filled_fields(&mut wanted, live);
            wanted["metadata"]["resourceVersion"] = resource_version(live).clone();
            return wanted;
        }

        let previous = how
            .previous
            .iter()
            .find(|previous| previous.reference() == object.reference());
        let exclusions = if self.options.repair_drift {
            self.options.drift_exclusions.as_slice()
        } else {
            &[]
        };
        desired::preserve_others_changes(&mut wanted, live, previous, exclusions);
        wanted
    }

    /// Follows an apply that was refused as invalid, which an edit of the live object can cause. If
    /// it is the chart's object that is invalid, this is refused too, and `refusal` stands.
    async fn apply_over_edits(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        wanted: Value,
        refusal: Error,
    ) -> Result<Value> {
        let api = self.cluster.profile_api;
        let Some(live) = api.get(target).await? else {
            return Err(refusal);
        };
        let restored = overlay(&live, &wanted, refusal.invalid_fields());
        if restored == live
            || api
                .write(target, restored, WriteMode::Replace)
                .await
                .is_err()
        {
            return Err(refusal);
        }
        self.write(object, target, wanted, WriteMode::Apply).await
    }

    /// Follows a write that was refused for its immutable fields. Deletes the object and makes it
    /// anew, if that is allowed and loses no data.
    async fn recreate(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        mut refusal: Error,
        how: &ApplyOptions<'_>,
    ) -> Result<Value> {
        let Some(live) = self.cluster.profile_api.get(target).await? else {
            return Err(refusal);
        };
        let mut wanted = desired::as_rendered(object, target, self.key);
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

        copy_filled_fields(&mut wanted, &live);
        self.deleter
            .delete_and_wait(target, &live, propagation)
            .await?;
        self.reporter.event(
            "Recreated",
            &format!("deleted {target}, to change {fields}"),
        );
        self.write(object, target, wanted, WriteMode::Apply).await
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
