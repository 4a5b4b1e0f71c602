//! Stands in for a kubelet by writing pod statuses. The real controllers do the rest.
//!
//! A pod becomes ready, or succeeds if it is meant to finish. Its annotation `simulate` changes
//! that: `unready` keeps it running and not ready, and `fail` fails it.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

/// Watches all pods and updates their statuses, until the future is dropped.
pub async fn run(client: Client) {
    let mut pods = watcher(Api::<Pod>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .applied_objects()
        .boxed();
    while let Some(pod) = pods.next().await {
        if let Ok(pod) = pod
            && let Err(error) = update_status(&client, &pod).await
            && !matches!(&error, kube::Error::Api(status) if status.is_not_found())
        {
            eprintln!("kubelet: {}: {error}", pod.name_any());
        }
    }
}

async fn update_status(client: &Client, pod: &Pod) -> kube::Result<()> {
    let spec = pod.spec.as_ref();
    let restart_policy = spec.and_then(|spec| spec.restart_policy.as_deref());
    let (phase, ready) = match pod.annotations().get("simulate").map(String::as_str) {
        Some("unready") => ("Running", "False"),
        Some("fail") => ("Failed", "False"),
        _ if restart_policy == Some("Always") => ("Running", "True"),
        _ => ("Succeeded", "False"),
    };

    let status = pod.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    let is_up_to_date = status.phase.as_deref() == Some(phase)
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == ready);
    let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    if is_up_to_date || has_ended {
        return Ok(());
    }

    // The pod gets no IP address, so that the API server has no webhook endpoint to dial.
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let patch = Patch::Merge(json!({
        "status": {
            "phase": phase,
            "startTime": now,
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": now}],
        },
    }));
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    api.patch_status(&pod.name_any(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}
