//! Sees to it that PodSecurity admits the agent's own pods. Bare mode and the image store use the
//! node's network, which only the level `privileged` allows.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::release::error::{Error, Result};
use crate::release::helm::ChartObject;
use crate::release::kubernetes::{ApiServer, ApiTarget, call_api};

const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";
/// PodSecurity's refusal has no reason or cause of its own, so these words are all that marks it.
const REFUSAL_MARK: &str = "violates PodSecurity";

/// Returns a new namespace for an agent whose chart has these values.
pub fn agent_namespace_object(name: &str, values: &Value) -> Value {
    let mut labels = json!({"name": name});
    if values["bare"]["enabled"] == true || values["images"]["enabled"] == true {
        labels[ENFORCE_LABEL] = "privileged".into();
    }
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// Creates the agent's namespace. One that exists is left as it is, since its level may be
/// someone's decision, and may protect others.
pub async fn ensure_agent_namespace(api: &ApiServer, name: &str, values: &Value) -> Result<()> {
    let target = ApiTarget::object::<Namespace>(None, name);
    if api.get_metadata(&target).await?.is_some() {
        return Ok(());
    }
    match api
        .create(&target, &agent_namespace_object(name, values))
        .await
    {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}

/// Fails if PodSecurity would refuse the pods of a DaemonSet among `objects`.
///
/// It asks the API server with a dry run, because a cluster's default level shows in no label.
pub async fn check_pod_security(
    api: &ApiServer,
    namespace: &str,
    objects: &[ChartObject],
) -> Result<()> {
    for object in objects {
        if !object.reference().is_daemon_set() {
            continue;
        }
        let Some(violation) = find_violation(api, namespace, &object.to_json()).await else {
            continue;
        };
        let cause = format!(
            "each {violation}; change the chart's values, or allow it with \
             `kubectl label --overwrite namespace {namespace} {ENFORCE_LABEL}=privileged`"
        );
        return Err(Error::new("the agent's pods would be refused", cause));
    }
    Ok(())
}

/// Returns PodSecurity's objection to the workload's pods. Any other failure proves nothing.
async fn find_violation(api: &ApiServer, namespace: &str, workload: &Value) -> Option<String> {
    let template = &workload["spec"]["template"];
    let mut spec = template["spec"].as_object()?.clone();
    // Before the first install there is no such account, and that would be refused first.
    spec.remove("serviceAccountName");
    let pod = json!({
        "metadata": {
            "generateName": "towline-",
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
        },
        "spec": spec,
    });

    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let pods = ApiTarget::collection::<Pod>(Some(namespace)).request();
    let request = pods.create(&dry_run, pod.to_string().into_bytes()).ok()?;
    let answer = call_api(String::new, api.client.request::<Value>(request)).await;
    let refusal = answer.err().filter(Error::is_forbidden)?.cause;
    let start = refusal.find(REFUSAL_MARK)?;
    Some(refusal[start..].to_owned())
}
