//! What the bridge says about an object, and how that is written back to the management cluster.

use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};
use towline_link::wire::v1;
use towline_model::text::one_line;
use towline_model::{Digest, Health, MAX_STATUS_MESSAGE_BYTES};

use super::error::{BridgeError, Result};
use super::keys::{CONFIRM_REMOVAL_ANNOTATION, FIELD_MANAGER, STATUS_ANNOTATION};
use super::management::KindApi;
use super::object::ObjectExt;

/// Every field that an [`ObjectStatus`] can have besides its condition.
const DETAIL_FIELDS: [&str; 8] = [
    "matched",
    "applied",
    "healthy",
    "failed",
    "unreachable",
    "revision",
    "connected",
    "health",
];
/// The reason of a cluster or a profile that is ready.
const HEALTHY: &str = "Healthy";

/// Who writes the `status` field of a kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatusOwner {
    Bridge,
    /// Another controller does, so the bridge uses only its annotation.
    OtherController,
}

/// An object's `Ready` condition, and the other fields of its status.
pub struct ObjectStatus {
    is_ready: bool,
    /// Whether someone has to change the object. That is also logged, and leaves an Event.
    needs_attention: bool,
    reason: &'static str,
    message: String,
    /// A JSON object with some of [`DETAIL_FIELDS`].
    details: Value,
}

impl ObjectStatus {
    fn not_ready(reason: &'static str, message: &str) -> Self {
        Self {
            is_ready: false,
            needs_attention: false,
            reason,
            message: one_line(message, MAX_STATUS_MESSAGE_BYTES),
            details: json!({}),
        }
    }

    fn needing_attention(reason: &'static str, message: &str) -> Self {
        Self {
            needs_attention: true,
            ..Self::not_ready(reason, message)
        }
    }

    /// Returns the status of an object that the hub has, and that has no health.
    pub fn stored() -> Self {
        Self {
            is_ready: true,
            ..Self::not_ready("Stored", "the hub has it")
        }
    }

    /// Returns the status of a cluster that is not copied, because another has its name.
    pub fn name_conflict(message: &str) -> Self {
        Self::needing_attention("NameConflict", message)
    }

    /// Returns the status of an object that could not be copied or withdrawn.
    pub fn of_error(error: &BridgeError) -> Self {
        match error {
            BridgeError::HubUnreachable(problem) => Self::not_ready("HubUnreachable", problem),
            BridgeError::Unconfirmed(unconfirmed) => {
                // The remedy comes first, since a long list of removals is cut short.
                let message = format!(
                    "to go ahead, annotate this with {CONFIRM_REMOVAL_ANNOTATION}=true: {}",
                    unconfirmed.effect
                );
                Self::needing_attention("ConfirmRemoval", &message)
            }
            // Each manifest is sent as one line, so the hub's line number would only mislead.
            _ => Self::needing_attention("Refused", &error.to_string().replace(":1: ", ": ")),
        }
    }

    /// Returns the status of a profile. It is ready when `towline wait --for=healthy` would return.
    pub fn of_profile(profile: &v1::Profile) -> Self {
        let matched = profile.matched;
        let healthy = profile.healthy;
        let reason = if matched == 0 {
            "NoClusters"
        } else if healthy == matched {
            HEALTHY
        } else if profile.failed > 0 {
            "Failed"
        } else if healthy + profile.unreachable == matched {
            "Unreachable"
        } else if profile.applied == matched {
            "NotHealthy"
        } else {
            "Progressing"
        };

        let mut message = format!("{healthy} of {matched} clusters are healthy");
        if !profile.message.is_empty() {
            message = format!("{message}; {}", profile.message);
        }
        Self {
            is_ready: reason == HEALTHY,
            details: json!({
                "matched": matched,
                "applied": profile.applied,
                "healthy": healthy,
                "failed": profile.failed,
                "unreachable": profile.unreachable,
                "revision": profile.revision,
            }),
            ..Self::not_ready(reason, &message)
        }
    }

    /// Returns the status of a cluster. It is ready when it is connected and healthy.
    pub fn of_cluster(cluster: &v1::Cluster) -> Self {
        let health = Health::from(cluster.health());
        let status = if cluster.key_fingerprint.is_empty() {
            Self::not_ready("NotEnrolled", "no agent has enrolled under this name")
        } else if !cluster.connected {
            Self::not_ready("Disconnected", "its agent is not connected")
        } else if health != Health::Healthy {
            Self::not_ready("NotHealthy", "`towline describe cluster` says why")
        } else {
            Self {
                is_ready: true,
                ..Self::not_ready(HEALTHY, "all its releases are healthy")
            }
        };
        Self {
            details: json!({"connected": cluster.connected, "health": health}),
            ..status
        }
    }

    /// Writes the status to `object`, unless that has it already.
    ///
    /// It goes into an annotation if another controller owns the `status` field, or if the CRD
    /// drops the bridge's fields, as Sveltos's CRDs do.
    pub async fn write(
        &self,
        client: &kube::Client,
        api: &KindApi,
        mut object: Value,
        owner: StatusOwner,
    ) -> Result<()> {
        let is_ours = owner == StatusOwner::Bridge;
        let annotated = annotated_status(&object);
        let previous = match &annotated {
            Some(annotated) => annotated,
            None if is_ours => &object["status"],
            None => &Value::Null,
        };
        let status = self.to_json(&object, previous);
        if contains_fields(previous, &status) {
            return Ok(());
        }

        if is_ours {
            let patch = status_patch(&object["status"], &status);
            object = api.patch(&object, patch).await?;
        }
        let needs_annotation = !is_ours || !contains_fields(&object["status"], &status);
        if needs_annotation || annotated.is_some() {
            // A null removes an annotation that is no longer needed.
            let text = needs_annotation.then(|| status.to_string());
            let patch = json!({"metadata": {"annotations": {STATUS_ANNOTATION: text}}});
            api.patch(&object, patch).await?;
        }

        if self.needs_attention {
            tracing::warn!("{} {}: {}", api.kind(), object.full_name(), self.message);
            // The status says the same, so an Event that cannot be written is dropped.
            let events = KindApi::built_in::<Event>(client);
            _ = events.create(self.to_event(&object)).await;
        }
        Ok(())
    }

    /// Returns the whole status. The time of the transition is that of `previous`, unless the
    /// readiness has changed.
    fn to_json(&self, object: &Value, previous: &Value) -> Value {
        let readiness = if self.is_ready { "True" } else { "False" };
        let previous_condition = &previous["conditions"][0];
        let transition_time = if previous_condition["status"] == readiness {
            previous_condition["lastTransitionTime"].clone()
        } else {
            timestamp_now()
        };

        let generation = &object["metadata"]["generation"];
        let mut status = self.details.clone();
        status["observedGeneration"] = generation.clone();
        status["conditions"] = json!([{
            "type": "Ready",
            "status": readiness,
            "reason": self.reason,
            "message": self.message,
            "observedGeneration": generation,
            "lastTransitionTime": transition_time,
        }]);
        status
    }

    /// Returns a warning Event. Its name follows from the object and the message, so a repeat
    /// creates no second one.
    fn to_event(&self, object: &Value) -> Value {
        let uid = &object["metadata"]["uid"];
        let id = Digest::of(format!("{uid}{}", self.message).as_bytes()).short_hex();
        let event_namespace = match object.namespace() {
            "" => "default",
            namespace => namespace,
        };
        json!({
            "metadata": {"name": format!("towline.{id}"), "namespace": event_namespace},
            "involvedObject": {
                "apiVersion": object["apiVersion"],
                "kind": object["kind"],
                "namespace": object.namespace(),
                "name": object.name(),
                "uid": uid,
            },
            "type": "Warning",
            "reason": self.reason,
            "message": self.message,
            "source": {"component": FIELD_MANAGER},
            "count": 1,
            "firstTimestamp": timestamp_now(),
            "lastTimestamp": timestamp_now(),
        })
    }
}

fn annotated_status(object: &Value) -> Option<Value> {
    let text = object["metadata"]["annotations"][STATUS_ANNOTATION].as_str()?;
    serde_json::from_str(text).ok()
}

/// Returns whether `present` has each field of `wanted`, with the same value.
fn contains_fields(present: &Value, wanted: &Value) -> bool {
    let mut fields = wanted.as_object().into_iter().flatten();
    fields.all(|(field, value)| present[field] == *value)
}

/// Returns a merge patch from the `present` status to the `wanted` one. It removes the details that
/// `wanted` lacks, which would otherwise stay and be taken for current.
fn status_patch(present: &Value, wanted: &Value) -> Value {
    let mut status = wanted.clone();
    for field in DETAIL_FIELDS {
        if wanted[field].is_null() && !present[field].is_null() {
            status[field] = Value::Null;
        }
    }
    json!({"status": status})
}

fn timestamp_now() -> Value {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string().into()
}
