//! Puts one object into the cluster.

use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_model::health::Condition;
use towline_model::{FORCE_RECREATE, Propagation, RECREATE, ReleaseKey};

use super::api::Write;
use super::blanks::{Sending, keep_filled};
use super::monitor::Written;
use super::object::{
    Object, RELEASE_NAME, RELEASE_NAMESPACE, annotation, is_being_deleted, is_marked_keep,
};
use super::overlay::overlay;
use super::waves::Ground;
use super::{Error, Result, Session, Target, fields};

/// The API server names only some of the unknown fields at a time.
const MAX_ROUNDS: usize = 20;

impl Session<'_> {
    pub(super) async fn apply(
        &self,
        object: &Object,
        target: &Target,
        ground: &Ground<'_>,
    ) -> Result<Written> {
        let mut live = None;
        if ground
            .existing
            .is_none_or(|existing| existing.contains(object.name()))
        {
            live = Box::pin(self.clear_way(object, target, ground)).await?;
        }
        let replaces = live.is_some() && ground.replaces && !object.name().holds_data();
        let wanted = |live: Option<&Value>| {
            let mut wanted = self.as_given(object, target);
            match live {
                Some(live) if replaces => {
                    keep_filled(&mut wanted, live, Sending::Whole);
                    wanted["metadata"]["resourceVersion"] =
                        live["metadata"]["resourceVersion"].clone();
                }
                Some(live) => {
                    let previous = ground
                        .previous
                        .iter()
                        .find(|previous| previous.name() == object.name());
                    self.leave_alone(&mut wanted, live, previous, self.options.repair_drift);
                }
                None => {}
            }
            wanted
        };
        let how = if replaces {
            Write::Replace
        } else {
            Write::Apply
        };
        let answer = match self.write(object, target, wanted(live.as_ref()), how).await {
            Err(error) if !error.immutable.is_empty() => {
                Box::pin(self.recreate(object, target, error, ground.may_recreate)).await?
            }
            Err(error) if !error.invalid_fields.is_empty() && live.is_some() && !replaces => {
                Box::pin(self.apply_over_edits(object, target, wanted(live.as_ref()), error))
                    .await?
            }
            other => other?,
        };
        if object.name().is_crd() {
            self.definitions()
                .retain(|definition| definition.name() != object.name());
        }
        self.applied_webhooks
            .fetch_or(object.name().is_webhook(), Relaxed);
        Ok(Written::of(&answer))
    }

    /// For an apply that was refused as invalid, which an edit of the live object can cause. If it is the chart's object
    /// that is invalid, this is refused too, and the first error stands.
    async fn apply_over_edits(
        &self,
        object: &Object,
        target: &Target,
        wanted: Value,
        error: Error,
    ) -> Result<Value> {
        let Some(live) = self.api.get(target).await? else {
            return Err(error);
        };
        let restored = overlay(&live, &wanted, &error.invalid_fields);
        if restored == live {
            return Err(error);
        }
        self.api
            .write(target, restored, Write::Replace)
            .await
            .map_err(|_| error)?;
        self.write(object, target, wanted, Write::Apply).await
    }

    /// Deals with whatever in the live object would defeat an apply, and gives what is left of it.
    async fn clear_way(
        &self,
        object: &Object,
        target: &Target,
        ground: &Ground<'_>,
    ) -> Result<Option<Value>> {
        let api = &self.api;
        let needs_all = object.name().is_job()
            || (self.options.repair_drift && !self.options.drift_exclusions.is_empty());
        let mut found = if needs_all {
            api.get(target).await?
        } else {
            api.get_metadata(target).await?
        };
        // Another manager may have filled in what the chart leaves empty.
        if !needs_all
            && found
                .as_ref()
                .is_some_and(|live| fields::other_managers(live).next().is_some())
        {
            found = api.get(target).await?;
        }
        let Some(live) = found else { return Ok(None) };
        // A Job runs once, so one that failed would fail every retry.
        let has_failed = ground.is_retry
            && object.name().is_job()
            && Condition::holding(&live, "Failed").is_some();
        if has_failed || is_being_deleted(&live) {
            return self
                .delete_and_wait(target, &live, Propagation::Background)
                .await
                .map(|()| None);
        }
        if let Some(managers) = fields::migrated(&live).filter(|_| !ground.replaces) {
            let metadata = json!({"managedFields": managers, "resourceVersion": live["metadata"]["resourceVersion"]});
            api.merge(target, &json!({"metadata": metadata})).await?;
        }
        Ok(Some(live))
    }

    /// As it stands in the chart, in the form that is sent.
    pub(super) fn as_given(&self, object: &Object, target: &Target) -> Value {
        let mut value = object.value();
        value["metadata"]["namespace"] = target.namespace.clone().into();
        if object.name().is_secret() {
            fold_string_data(&mut value);
        }
        if object.is_owned {
            mark(&mut value, self.key);
        }
        value
    }

    /// Keeps an apply from undoing what others may change: controllers, an autoscaler, and if `excludes`, the profile's
    /// `driftExclusions`. A new number of replicas in the chart does overrule an autoscaler.
    pub(super) fn leave_alone(
        &self,
        wanted: &mut Value,
        live: &Value,
        previous: Option<&Object>,
        excludes: bool,
    ) {
        let namespace = live["metadata"]["namespace"].as_str().unwrap_or_default();
        let exclusions = self
            .options
            .drift_exclusions
            .iter()
            .filter(|exclusion| excludes && exclusion.target.matches(wanted, namespace));
        // With the live value, since an apply deletes a field that only we own and no longer name.
        for pointer in Vec::from_iter(exclusions.flat_map(|exclusion| &exclusion.paths)) {
            fields::overwrite(wanted, pointer, live.pointer(pointer).cloned());
        }
        for pointer in fields::scaled(live) {
            if previous.is_some_and(|previous| {
                previous.value().pointer(&pointer) == wanted.pointer(&pointer)
            }) {
                fields::overwrite(wanted, &pointer, None);
            }
        }
        fields::remove_placeholders(wanted);
        keep_filled(wanted, live, Sending::Apply);
    }

    /// Where validation is off, it drops the fields that the cluster does not know, as a client-side apply does.
    pub(super) async fn write(
        &self,
        object: &Object,
        target: &Target,
        mut wanted: Value,
        how: Write,
    ) -> Result<Value> {
        let options = annotation(&wanted, "argocd.argoproj.io/sync-options").unwrap_or_default();
        let is_lenient = self.options.skip_field_validation
            || object.is_lenient
            || options
                .split(',')
                .any(|option| option.trim() == "Validate=false");
        for _ in 0..if is_lenient { MAX_ROUNDS } else { 0 } {
            match self.api.write(target, wanted.clone(), how).await {
                Err(error) if fields::remove_undeclared(&mut wanted, &error.cause) => {}
                other => return other,
            }
        }
        self.api.write(target, wanted, how).await
    }

    async fn recreate(
        &self,
        object: &Object,
        target: &Target,
        error: Error,
        is_allowed: bool,
    ) -> Result<Value> {
        let name = object.name();
        let mut wanted = self.as_given(object, target);
        let refuse = |remedy: &str| {
            let action = format!(
                "cannot change {} of {target}, which is immutable",
                error.immutable.join(" and ")
            );
            Err(Error {
                action,
                cause: remedy.to_owned(),
                ..error.clone()
            })
        };
        let Some(live) = self.api.get(target).await? else {
            return Err(error);
        };
        let Some(propagation) = keeping_volumes(&live, &wanted)
            .filter(|_| !name.holds_data() && !object.entry.keep && !is_marked_keep(&live))
        else {
            return refuse(
                "towline will not delete what holds data or is marked to be kept; undo the change, or rename the object",
            );
        };
        if !is_allowed && annotation(&wanted, FORCE_RECREATE).is_none() {
            return refuse(&format!(
                "undo the change, or let towline recreate the object by annotating the profile with {RECREATE}: \"true\""
            ));
        }
        keep_filled(&mut wanted, &live, Sending::Whole);
        self.delete_and_wait(target, &live, propagation).await?;
        self.event(
            "Recreated",
            format!(
                "deleted {target}, to change {}",
                error.immutable.join(" and ")
            ),
        );
        self.write(object, target, wanted, Write::Apply).await
    }
}

/// How to delete `live` so that no volume goes with it, if there is a way.
fn keeping_volumes(live: &Value, wanted: &Value) -> Option<Propagation> {
    match live["kind"].as_str() {
        // Its successor adopts the pods, which go on running.
        Some("StatefulSet") if live["spec"]["selector"] == wanted["spec"]["selector"] => {
            Some(Propagation::Orphan)
        }
        _ if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" => {
            None
        }
        _ => Some(Propagation::Background),
    }
}

/// The API server does not store `stringData`, so it could neither prune a key that came that way nor show an edit to it.
pub(super) fn fold_string_data(secret: &mut Value) {
    let Some(entries) = secret["stringData"].as_object() else {
        return;
    };
    let encoded = entries.iter().map(|(key, text)| {
        let text = if text.is_null() { "" } else { text.as_str()? };
        Some((key.clone(), BASE64_STANDARD.encode(text)))
    });
    // Anything but text in a map is left for the API server to refuse.
    if let (Some(encoded), Value::Null | Value::Object(_)) =
        (encoded.collect::<Option<Vec<_>>>(), &secret["data"])
    {
        encoded
            .into_iter()
            .for_each(|(key, text)| secret["data"][key] = text.into());
        fields::overwrite(secret, "/stringData", None);
    }
}

/// As Helm marks what belongs to a release.
pub(super) fn mark(object: &mut Value, key: &ReleaseKey) {
    set_metadata(object, "labels", "app.kubernetes.io/managed-by", "Helm");
    set_metadata(object, "annotations", RELEASE_NAME, key.name.as_str());
    set_metadata(
        object,
        "annotations",
        RELEASE_NAMESPACE,
        key.namespace.as_str(),
    );
}

fn set_metadata(object: &mut Value, map: &str, key: &str, value: &str) {
    // Anything but a map or null is left for the API server to refuse.
    if let entries @ (Value::Null | Value::Object(_)) = &mut object["metadata"][map] {
        entries[key] = value.into();
    }
}
