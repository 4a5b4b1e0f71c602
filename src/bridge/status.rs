//! What the bridge says of an object, and how that is written back.

use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};
use towline_link::wire::v1;
use towline_model::text::one_line;
use towline_model::{Digest, Health, MAX_MESSAGE_BYTES};

use super::management::{FIELD_MANAGER, Served, place};
use super::manifests::STATUS;

const FIGURES: [&str; 8] = [
    "matched",
    "applied",
    "healthy",
    "failed",
    "unreachable",
    "revision",
    "connected",
    "health",
];

pub struct Verdict {
    is_ready: bool,
    /// Someone has to change the object.
    is_fault: bool,
    reason: &'static str,
    message: String,
    /// More fields of the status.
    figures: Value,
}

impl Verdict {
    fn new(is_ready: bool, reason: &'static str, message: &str) -> Self {
        Self {
            is_ready,
            is_fault: false,
            reason,
            message: one_line(message, MAX_MESSAGE_BYTES),
            figures: json!({}),
        }
    }

    pub fn stored() -> Self {
        Self::new(true, "Stored", "the hub has it")
    }

    pub fn hub_unreachable(problem: &str) -> Self {
        Self::new(false, "HubUnreachable", problem)
    }

    pub fn fault(reason: &'static str, message: &str) -> Self {
        Self {
            is_fault: true,
            ..Self::new(false, reason, message)
        }
    }

    /// Ready means what `towline wait --for=healthy` does.
    pub fn of_profile(profile: &v1::Profile) -> Self {
        let v1::Profile {
            matched,
            applied,
            healthy,
            failed,
            unreachable,
            revision,
            ref message,
            ..
        } = *profile;
        let reason = match matched {
            0 => "NoClusters",
            _ if healthy == matched => "Healthy",
            _ if failed > 0 => "Failed",
            _ if healthy + unreachable == matched => "Unreachable",
            _ if applied == matched => "NotHealthy",
            _ => "Progressing",
        };
        let message = format!(
            "{healthy} of {matched} clusters are healthy{}{message}",
            if message.is_empty() { "" } else { "; " }
        );
        let figures = json!({"matched": matched, "applied": applied, "healthy": healthy, "failed": failed, "unreachable": unreachable, "revision": revision});
        Self {
            figures,
            ..Self::new(reason == "Healthy", reason, &message)
        }
    }

    pub fn of_cluster(cluster: &v1::Cluster) -> Self {
        let health = Health::from(cluster.health());
        let (reason, message) = match health {
            _ if cluster.key_fingerprint.is_empty() => {
                ("NotEnrolled", "no agent has enrolled under this name")
            }
            _ if !cluster.connected => ("Disconnected", "its agent is not connected"),
            Health::Healthy => ("Healthy", "all its releases are healthy"),
            _ => ("NotHealthy", "`towline describe cluster` says why"),
        };
        Self {
            figures: json!({"connected": cluster.connected, "health": health}),
            ..Self::new(reason == "Healthy", reason, message)
        }
    }

    fn status(&self, object: &Value, before: &Value) -> Value {
        let state = if self.is_ready { "True" } else { "False" };
        let generation = &object["metadata"]["generation"];
        let earlier = Some(&before["conditions"][0]).filter(|earlier| earlier["status"] == state);
        let time = earlier.map_or_else(now, |earlier| earlier["lastTransitionTime"].clone());
        let mut status = self.figures.clone();
        status["observedGeneration"] = generation.clone();
        status["conditions"] = json!([{
            "type": "Ready",
            "status": state,
            "reason": self.reason,
            "message": self.message,
            "observedGeneration": generation,
            "lastTransitionTime": time,
        }]);
        status
    }

    /// It goes in an annotation if the CRD drops it, as Sveltos's do, or if the status is not `ours` to write.
    pub async fn write(
        &self,
        client: &kube::Client,
        served: &Served,
        mut object: Value,
        is_ours: bool,
    ) -> anyhow::Result<()> {
        let holds = |present: &Value, status: &Value| {
            status
                .as_object()
                .into_iter()
                .flatten()
                .all(|(key, value)| present[key] == *value)
        };
        let noted = object["metadata"]["annotations"][STATUS]
            .as_str()
            .and_then(|text| serde_json::from_str::<Value>(text).ok());
        let before = noted.clone().unwrap_or_else(|| {
            if is_ours {
                object["status"].clone()
            } else {
                Value::Null
            }
        });
        let status = self.status(&object, &before);
        if holds(&before, &status) {
            return Ok(());
        }
        if is_ours {
            // Figures that this verdict lacks would otherwise stay, and be taken for its own.
            let mut patch = status.clone();
            for key in FIGURES
                .into_iter()
                .filter(|key| status[key].is_null() && !object["status"][key].is_null())
            {
                patch[key] = Value::Null;
            }
            object = served.patch(&object, json!({"status": patch})).await?;
        }
        let note = (!is_ours || !holds(&object["status"], &status)).then(|| status.to_string());
        if note.is_some() || noted.is_some() {
            served
                .patch(
                    &object,
                    json!({"metadata": {"annotations": {STATUS: note}}}),
                )
                .await?;
        }
        if self.is_fault {
            let [namespace, name] = place(&object);
            let kind = &served.resource.kind;
            tracing::warn!(
                "{kind} {}: {}",
                format!("{namespace}/{name}").trim_start_matches('/'),
                self.message
            );
            // The status says the same, so one that cannot be written is dropped.
            _ = Served::built_in::<Event>(client)
                .create(self.event(&object))
                .await;
        }
        Ok(())
    }

    fn event(&self, object: &Value) -> Value {
        let [namespace, name] = place(object);
        let uid = &object["metadata"]["uid"];
        let id = format!(
            "towline.{}",
            Digest::of(format!("{uid}{}", self.message).as_bytes()).short()
        );
        json!({
            "metadata": {"name": id, "namespace": if namespace.is_empty() { "default" } else { namespace }},
            "involvedObject": {"apiVersion": object["apiVersion"], "kind": object["kind"], "namespace": namespace, "name": name, "uid": uid},
            "type": "Warning",
            "reason": self.reason,
            "message": self.message,
            "source": {"component": FIELD_MANAGER},
            "count": 1,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        })
    }
}

fn now() -> Value {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string().into()
}
