//! Waits for the agent's new pods to take over.
//!
//! It counts the pods itself, because one node that is switched off keeps a DaemonSet's own status
//! incomplete for ever.

use std::time::Duration;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::LabelSelector;
use towline_model::health::{self, Condition};
use towline_model::text::counted;

use crate::release::error::{Error, Result};
use crate::release::helm::ChartObject;
use crate::release::hooks::diagnose_pod;
use crate::release::kubernetes::{ApiServer, ApiTarget, metadata};
use crate::release::objects::{Applier, resolve_when_served};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The label that says from which version of a DaemonSet's template a pod was made.
const TEMPLATE_HASH_LABEL: &str = "controller-revision-hash";

/// Waits until each DaemonSet among `objects` runs only new pods, and the agent has reached the
/// hub.
///
/// The timeout counts from the last pod that became ready, since nodes are updated one by one.
pub async fn wait_for_new_agents(
    applier: &Applier<'_>,
    lacks_link: &watch::Sender<bool>,
    objects: &[ChartObject],
) -> Result<()> {
    for object in objects {
        if object.reference().is_daemon_set() {
            let daemon_set = resolve_when_served(applier, object.reference()).await?;
            wait_for_daemon_set(applier, lacks_link, &daemon_set).await?;
        }
    }
    Ok(())
}

async fn wait_for_daemon_set(
    applier: &Applier<'_>,
    lacks_link: &watch::Sender<bool>,
    daemon_set: &ApiTarget,
) -> Result<()> {
    let deadline = applier.deadline;
    let mut give_up_at = deadline.for_wait_from(Instant::now());
    let mut most_new_pods = 0;
    loop {
        let pods = read_pods(applier.cluster.agent_api, daemon_set).await?;
        let now = Instant::now();
        if pods.new_ready > most_new_pods {
            most_new_pods = pods.new_ready;
            give_up_at = deadline.for_wait_from(now);
        }

        let cause = match pods.why_incomplete() {
            Some(cause) => cause,
            None if *lacks_link.borrow() => "the agent is not connected to the hub".to_owned(),
            None => return Ok(()),
        };
        applier
            .reporter
            .step_with_cause("waiting for the new agent", &cause);
        if now > give_up_at {
            return Err(timeout_error(applier, &pods, cause).await);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn timeout_error(applier: &Applier<'_>, pods: &AgentPods, cause: String) -> Error {
    let action = format!(
        "the new agent did not take over {}",
        applier.deadline.within_timeout()
    );
    if let Some(pod) = pods.blocking_pod() {
        let target = pod_target(pod);
        let api = applier.cluster.profile_api;
        if let Some(diagnosis) = diagnose_pod(api, applier.reporter, &target, pod).await {
            let cause = diagnosis.append_to(format!("{target} is not ready"));
            return Error::new(action, cause)
                .with_log(diagnosis.log)
                .with_reason(diagnosis.reason);
        }
    }
    Error::new(action, cause)
}

/// The pods of the agent's DaemonSet during an update. A node that is off has no ready pod.
#[derive(Debug, Default, PartialEq)]
struct AgentPods {
    old_ready: usize,
    new_ready: usize,
    /// One of the new pods that are not ready, if there are any.
    new_unready: Option<Value>,
}

impl AgentPods {
    fn count(pods: Vec<Value>, new_template_hash: &Value) -> Self {
        let mut counts = Self::default();
        for pod in pods {
            let is_new = pod["metadata"]["labels"][TEMPLATE_HASH_LABEL] == *new_template_hash;
            let is_ready = Condition::find_true(&pod, "Ready").is_some();
            // A pod that has started says more than one on a node that is off.
            let has_started = pod["status"]["containerStatuses"].is_array();
            if !is_new {
                counts.old_ready += usize::from(is_ready);
            } else if metadata::is_being_deleted(&pod) {
                continue;
            } else if is_ready {
                counts.new_ready += 1;
            } else if counts.new_unready.is_none() || has_started {
                counts.new_unready = Some(pod);
            }
        }
        counts
    }

    /// Whether some new pod runs and no old one does. Other new pods may be on nodes that are off.
    fn is_complete(&self) -> bool {
        self.old_ready == 0 && self.new_ready > 0
    }

    /// Returns the new pod that holds up the update, if one does.
    fn blocking_pod(&self) -> Option<&Value> {
        if self.is_complete() {
            None
        } else {
            self.new_unready.as_ref()
        }
    }

    fn why_incomplete(&self) -> Option<String> {
        if self.is_complete() {
            return None;
        }
        Some(match &self.new_unready {
            Some(pod) => match health::pod_problem(pod) {
                Some(trouble) => format!("{}: {}", pod_target(pod), trouble.message),
                None => format!("{}: it is not ready", pod_target(pod)),
            },
            None if self.old_ready > 0 => {
                format!("{} still to stop", counted(self.old_ready, "old pod"))
            }
            None => "no new pod has started".to_owned(),
        })
    }
}

/// Counts the DaemonSet's pods. It finds none until the controller has seen the new template.
async fn read_pods(api: &ApiServer, target: &ApiTarget) -> Result<AgentPods> {
    let daemon_set = api.get(target).await?.unwrap_or_default();
    if daemon_set["status"]["observedGeneration"] != daemon_set["metadata"]["generation"] {
        return Ok(AgentPods::default());
    }
    let Some(selector) = health::pod_selector("apps", "DaemonSet", &daemon_set) else {
        return Ok(AgentPods::default());
    };

    let namespace = target.namespace.as_deref();
    let templates = ApiTarget::collection::<ControllerRevision>(namespace);
    let templates = list_owned_by(api, &templates, &selector, &daemon_set).await?;
    let Some(newest) = templates
        .iter()
        .max_by_key(|template| template["revision"].as_i64())
    else {
        return Ok(AgentPods::default());
    };

    let pods = ApiTarget::collection::<Pod>(namespace);
    let pods = list_owned_by(api, &pods, &selector, &daemon_set).await?;
    Ok(AgentPods::count(
        pods,
        &newest["metadata"]["labels"][TEMPLATE_HASH_LABEL],
    ))
}

async fn list_owned_by(
    api: &ApiServer,
    collection: &ApiTarget,
    selector: &LabelSelector,
    owner: &Value,
) -> Result<Vec<Value>> {
    let mut objects = api.list_selected(collection, selector).await?;
    objects.retain(|object| {
        object["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
    });
    Ok(objects)
}

fn pod_target(pod: &Value) -> ApiTarget {
    ApiTarget::collection::<Pod>(None).item(pod)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(template_hash: &str, ready: &str) -> Value {
        json!({
            "metadata": {"name": "agent", "labels": {TEMPLATE_HASH_LABEL: template_hash}},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        })
    }

    #[test]
    fn only_ready_pods_count() {
        let pods = vec![
            pod("old", "True"),
            pod("old", "False"),
            pod("new", "True"),
            pod("new", "True"),
            pod("new", "False"),
        ];
        let expected = AgentPods {
            old_ready: 1,
            new_ready: 2,
            new_unready: Some(pod("new", "False")),
        };
        assert_eq!(AgentPods::count(pods, &json!("new")), expected);
    }

    #[test]
    fn an_update_is_complete_once_only_new_pods_run() {
        let cases = [
            ("no pods", vec![], Some("no new pod has started")),
            (
                "an old pod still runs",
                vec![pod("old", "True"), pod("new", "True")],
                Some("1 old pod still to stop"),
            ),
            (
                "the new pod does not start",
                vec![pod("old", "True"), pod("new", "False")],
                Some("Pod agent: it is not ready"),
            ),
            (
                "a node is off",
                vec![pod("new", "True"), pod("new", "False")],
                None,
            ),
        ];
        for (case, pods, expected) in cases {
            let cause = AgentPods::count(pods, &json!("new")).why_incomplete();
            assert_eq!(cause.as_deref(), expected, "{case}");
        }
    }
}
