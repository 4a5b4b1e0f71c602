//! Stands in for a kubelet by writing pod statuses. The real controllers do the rest.
//!
//! A pod becomes ready, or succeeds if it is meant to finish. Its annotation `simulate` changes that:
//! `unready` keeps it running and not ready, and `fail` fails it.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

pub async fn run(client: Client) {
    let mut pods = watcher(Api::<Pod>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .applied_objects()
        .boxed();
    while let Some(pod) = pods.next().await {
        if let Ok(pod) = pod
            && let Err(error) = update(&client, &pod).await
            && !matches!(&error, kube::Error::Api(status) if status.is_not_found())
        {
            eprintln!("kubelet: {}: {error}", pod.name_any());
        }
    }
}

async fn update(client: &Client, pod: &Pod) -> kube::Result<()> {
    let finishes = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.restart_policy.as_deref())
        != Some("Always");
    let (phase, ready) = match pod.annotations().get("simulate").map(String::as_str) {
        Some("unready") => ("Running", "False"),
        Some("fail") => ("Failed", "False"),
        _ if finishes => ("Succeeded", "False"),
        _ => ("Running", "True"),
    };
    let status = pod.status.clone().unwrap_or_default();
    let is_so = status.phase.as_deref() == Some(phase)
        && status
            .conditions
            .iter()
            .flatten()
            .any(|known| known.type_ == "Ready" && known.status == ready);
    if is_so || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return Ok(());
    }
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    // No pod IP: see `control_plane`.
    let patch = json!({"status": {"phase": phase, "startTime": now, "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": now}]}});
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    api.patch_status(
        &pod.name_any(),
        &PatchParams::default(),
        &Patch::Merge(patch),
    )
    .await
    .map(drop)
}
