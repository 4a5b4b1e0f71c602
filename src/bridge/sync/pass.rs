//! What the steps of a pass share, and the calls with which they change the hub.

use std::time::Instant;

use serde_json::{Value, json};
use towline_link::client::{FleetCache, HubClient, call};
use towline_link::wire::v1::{ApplyRequest, DeleteRequest, ManifestFile, SetChoice};
use towline_model::Digest;
use towline_render::yaml;

use super::memory::{HubCall, PassMemory};
use crate::bridge::error::{BridgeError, Result};
use crate::bridge::keys::CONFIRM_REMOVAL_ANNOTATION;
use crate::bridge::manifests;
use crate::bridge::object::ObjectExt;
use crate::bridge::references::ReferenceCache;
use crate::bridge::settings::BridgeSettings;

/// One pass. The other files of this module add its steps.
pub struct Pass<'a> {
    /// The client of the management cluster.
    pub api: &'a kube::Client,
    pub settings: &'a BridgeSettings,
    pub references: &'a ReferenceCache,
    /// The hub's clusters and profiles as they were when the pass began.
    pub fleet: FleetCache,
    pub memory: &'a mut PassMemory,
}

impl Pass<'_> {
    /// Returns the hub's client, or why there is no connection.
    pub(super) fn hub(&self) -> Result<HubClient> {
        let client = self.fleet.client.clone();
        client.ok_or_else(|| BridgeError::HubUnreachable(self.fleet.problem.clone()))
    }

    /// Applies the manifests of `object` at the hub, unless that was done lately.
    ///
    /// With a `set`, the hub prunes what that set had before. `hub_state` is whatever about the hub
    /// calls for sending the same manifests again when it changes.
    pub(super) async fn apply_at_hub(
        &mut self,
        object: &Value,
        manifests: &[Value],
        set: Option<String>,
        hub_state: Value,
    ) -> Result<()> {
        let hub = self.hub()?;
        let applying = async {
            let request = ApplyRequest {
                files: manifests.iter().map(manifest_file).collect(),
                set: set.map(|name| SetChoice { name, prune: true }),
                confirmed: is_removal_confirmed(object),
                labels_confirmed: true,
                ..Default::default()
            };
            apply(hub, request).await
        };
        let inputs = json!([manifests, hub_state]);
        self.call_unless_recent(object, &inputs, applying).await
    }

    /// Deletes the `set` of `object` at the hub, and also these `clusters`. It does not repeat a
    /// call that was made lately.
    pub(super) async fn delete_at_hub(
        &mut self,
        object: &Value,
        set: String,
        clusters: Vec<String>,
    ) -> Result<()> {
        let request = DeleteRequest {
            clusters,
            sets: vec![set],
            confirmed: is_removal_confirmed(object),
            labels_confirmed: true,
            ignore_not_found: true,
            ..Default::default()
        };
        let mut hub = self.hub()?;
        let deleting = async {
            let deleted = call(hub.admin().delete(request)).await?;
            for name in &deleted.objects {
                tracing::info!("{name} deleted");
            }
            log_removals(&deleted.removals);
            Ok(())
        };
        self.call_unless_recent(object, &Value::Null, deleting)
            .await
    }

    /// Makes `call`, or returns the outcome of a recent one for `object` that had the same
    /// `inputs`.
    async fn call_unless_recent(
        &mut self,
        object: &Value,
        inputs: &Value,
        call: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let inputs = Digest::of(format!("{} {inputs}", is_removal_confirmed(object)).as_bytes());
        let calls = &mut self.memory.hub_calls;
        if let Some(last) = calls.get(object.uid())
            && last.is_reusable(inputs, Instant::now())
        {
            return last.outcome.clone();
        }

        calls.remove(object.uid());
        let outcome = call.await;
        let was_answered = !matches!(outcome, Err(BridgeError::HubUnreachable(_)));
        if was_answered {
            let call = HubCall {
                inputs,
                answered_at: Instant::now(),
                outcome: outcome.clone(),
            };
            calls.insert(object.uid().to_owned(), call);
        }
        outcome
    }
}

fn is_removal_confirmed(object: &Value) -> bool {
    let annotations = object.annotations();
    let confirmation = annotations.get(CONFIRM_REMOVAL_ANNOTATION);
    confirmation.is_some_and(|value| value != "false")
}

fn manifest_file(manifest: &Value) -> ManifestFile {
    ManifestFile {
        name: manifests::file_name(manifest),
        content: yaml::to_flow(manifest).into(),
    }
}

/// Makes the call, and logs what it changed. The hub's warnings are logged only with a change, so
/// that sending the same again does not repeat them.
async fn apply(mut hub: HubClient, request: ApplyRequest) -> Result<()> {
    let applied = call(hub.admin().apply(request)).await?;

    let mut changes = applied.objects;
    changes.retain(|object| object.outcome != "unchanged");
    let is_left_out = changes.iter().any(|object| object.outcome == "skipped");
    if !changes.is_empty() {
        for warning in &applied.warnings {
            tracing::warn!("{warning}");
        }
    }
    for change in changes {
        tracing::info!("{} {}", change.object, change.outcome);
    }
    log_removals(&applied.removals);
    // The profile's status must not pass for that of a version which the hub has left out.
    if is_left_out {
        return Err(BridgeError::HubRefused(applied.warnings.join("; ")));
    }
    Ok(())
}

fn log_removals(removals: &[String]) {
    for removal in removals {
        tracing::info!("{removal}");
    }
}
