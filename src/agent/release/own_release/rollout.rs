//! Waits for the agent's new pods to take over. A DaemonSet's own status cannot tell: one node that is off keeps it short.

use std::time::Duration;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde_json::Value;
use tokio::time::Instant;
use towline_model::health::{self, Condition};
use towline_model::text::counted;

use crate::release::object::{Object, is_being_deleted};
use crate::release::{Error, Result, Session, Target};

const INTERVAL: Duration = Duration::from_secs(1);
const TEMPLATE_LABEL: &str = "controller-revision-hash";

#[derive(Debug, Default, PartialEq)]
struct Rollout {
    /// Those that are ready. A node that is off has none.
    old: usize,
    new: usize,
    /// A new pod that is not ready.
    straggler: Option<Value>,
}

impl Rollout {
    fn of(pods: Vec<Value>, template: &Value) -> Self {
        let mut rollout = Self::default();
        for pod in pods {
            match (
                pod["metadata"]["labels"][TEMPLATE_LABEL] == *template,
                Condition::holding(&pod, "Ready").is_some(),
            ) {
                (false, is_ready) => rollout.old += usize::from(is_ready),
                _ if is_being_deleted(&pod) => {}
                (true, true) => rollout.new += 1,
                // One that has started says more than one on a node that is off.
                _ if rollout.straggler.is_none()
                    || pod["status"]["containerStatuses"].is_array() =>
                {
                    rollout.straggler = Some(pod);
                }
                _ => {}
            }
        }
        rollout
    }
}

fn pod_target(pod: &Value) -> Target {
    Target::of::<Pod>(
        pod["metadata"]["namespace"].as_str(),
        pod["metadata"]["name"].as_str().unwrap_or_default(),
    )
}

impl Session<'_> {
    /// The timeout counts from the last pod that became ready, since nodes take their turns one by one.
    pub(in crate::release) async fn await_new_agents(&self, objects: &[Object]) -> Result<()> {
        for object in objects
            .iter()
            .filter(|object| object.name().is_daemon_set())
        {
            let target = self.require_served(object.name()).await?;
            let mut most = 0;
            let mut deadline = self.deadline();
            loop {
                let Rollout {
                    old,
                    new,
                    straggler,
                } = self.look_at_rollout(&target).await?;
                if new > most {
                    self.restart_clock();
                    (most, deadline) = (new, self.deadline());
                }
                let straggler = straggler.filter(|_| old > 0 || new == 0);
                let cause = match &straggler {
                    Some(pod) => format!(
                        "{}: {}",
                        pod_target(pod),
                        health::pod_trouble(pod)
                            .map_or("it is not ready".to_owned(), |trouble| trouble.message)
                    ),
                    None if old > 0 => format!("{} still to stop", counted(old, "old pod")),
                    None if new == 0 => "no new pod has started".to_owned(),
                    None if *self.site.lacks_link.borrow() => {
                        "the agent is not connected to the hub".to_owned()
                    }
                    None => break,
                };
                self.waiting("waiting for the new agent", &cause);
                if Instant::now() > deadline {
                    let mut cause = cause;
                    let mut log = None;
                    if let Some(pod) = &straggler
                        && let Some(words) = self.last_words(&pod_target(pod), pod).await
                    {
                        cause = format!("{} is not ready{}", pod_target(pod), words.summary);
                        log = words.log;
                    }
                    return Err(Error {
                        log,
                        ..Error::new(
                            format!("the new agent did not take over {}", self.timed_out()),
                            cause,
                        )
                    });
                }
                tokio::time::sleep(INTERVAL).await;
            }
        }
        Ok(())
    }

    async fn look_at_rollout(&self, daemon_set: &Target) -> Result<Rollout> {
        let api = &self.site.api;
        let live = api.get(daemon_set).await?.unwrap_or_default();
        let is_observed = live["status"]["observedGeneration"] == live["metadata"]["generation"];
        let Some(selector) =
            health::pod_selector("apps", "DaemonSet", &live).filter(|_| is_observed)
        else {
            return Ok(Rollout::default());
        };
        let namespace = daemon_set.namespace.as_deref();
        let params = ListParams::default().labels(&selector.to_string());
        let owned = async |kind: Target| -> Result<Vec<Value>> {
            let Value::Array(mut items) = api.list(&kind, &params).await?["items"].take() else {
                return Ok(Vec::new());
            };
            items.retain(|item| {
                item["metadata"]["ownerReferences"][0]["uid"] == live["metadata"]["uid"]
            });
            Ok(items)
        };
        let templates = owned(Target::of::<ControllerRevision>(namespace, "")).await?;
        let Some(newest) = templates
            .iter()
            .max_by_key(|template| template["revision"].as_i64())
        else {
            return Ok(Rollout::default());
        };
        Ok(Rollout::of(
            owned(Target::of::<Pod>(namespace, "")).await?,
            &newest["metadata"]["labels"][TEMPLATE_LABEL],
        ))
    }
}

#[test]
fn only_ready_pods_count() {
    use serde_json::json;
    let pod = |(template, ready): (&str, &str)| json!({"metadata": {"labels": {TEMPLATE_LABEL: template}}, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
    let pods = [
        ("old", "True"),
        ("old", "False"),
        ("new", "True"),
        ("new", "True"),
        ("new", "False"),
    ]
    .map(pod);
    assert_eq!(
        Rollout::of(pods.to_vec(), &json!("new")),
        Rollout {
            old: 1,
            new: 2,
            straggler: Some(pods[4].clone())
        }
    );
}
