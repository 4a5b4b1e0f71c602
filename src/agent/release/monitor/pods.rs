//! Watches one namespace for pods that are stuck, to explain a workload or a hook that is not well.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use towline_model::health::{self, HealthVerdict, ObjectDetail};
use towline_model::{Health, LabelSelector, Labels};

use super::refusals::{PodRefusals, follow_refusals};
use crate::release::concurrency::lock;
use crate::release::kubernetes::watch::{WatchEvent, WatchRequest, watch_forever};
use crate::release::kubernetes::{ApiServer, metadata};
use crate::supervisor::BackgroundTasks;

/// Most workloads are healthy within this time, and then no pod needs to be listed.
const START_DELAY: Duration = Duration::from_secs(2);

/// A watch on the pods of one namespace, which ends when it is dropped.
pub struct PodWatch {
    stuck_pods: Arc<Mutex<StuckPods>>,
    refusals: Arc<Mutex<PodRefusals>>,
    _task: AbortOnDropHandle<()>,
}

impl PodWatch {
    /// Starts the watch. It signals `changes` whenever its answers may have changed.
    pub(super) fn start(
        api: ApiServer,
        namespace: String,
        changes: watch::Sender<()>,
        background: &BackgroundTasks,
    ) -> Self {
        let stuck_pods = Arc::default();
        let refusals = Arc::default();
        let task = follow_namespace(
            api,
            namespace,
            Arc::clone(&stuck_pods),
            Arc::clone(&refusals),
            changes,
        );
        Self {
            stuck_pods,
            refusals,
            _task: background.spawn("watch on pods", task),
        }
    }

    /// Returns why the API server refuses the pods of the workload with this UID, if it does. The
    /// controller goes on trying, so that is no failure yet.
    pub fn refusal_of(&self, workload_uid: &str) -> Option<HealthVerdict> {
        let refusals = lock(&self.refusals);
        let message = refusals.of(workload_uid)?;
        Some(HealthVerdict::new(Health::Progressing, message))
    }

    /// Returns the worst verdict among the stuck pods that `selector` matches.
    pub fn worst_trouble(&self, selector: &LabelSelector) -> Option<HealthVerdict> {
        lock(&self.stuck_pods)
            .by_name
            .values()
            .filter(|pod| selector.matches(&pod.labels))
            .map(|pod| &pod.verdict)
            .max_by_key(|verdict| verdict.health)
            .cloned()
    }
}

#[derive(Default)]
struct StuckPods {
    by_name: BTreeMap<String, StuckPod>,
}

struct StuckPod {
    labels: Labels,
    verdict: HealthVerdict,
}

impl StuckPods {
    /// Takes in a pod's new state. Returns whether that may have changed anything.
    fn update(&mut self, pod: &Value) -> bool {
        let Some(verdict) = health::pod_problem(pod) else {
            return self.remove(pod);
        };
        let name = metadata::name(pod).to_owned();
        let labels = Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
        self.by_name.insert(name, StuckPod { labels, verdict });
        true
    }

    /// Forgets a pod. Returns whether it was stuck.
    fn remove(&mut self, pod: &Value) -> bool {
        self.by_name.remove(metadata::name(pod)).is_some()
    }
}

async fn follow_namespace(
    api: ApiServer,
    namespace: String,
    stuck_pods: Arc<Mutex<StuckPods>>,
    refusals: Arc<Mutex<PodRefusals>>,
    changes: watch::Sender<()>,
) {
    tokio::time::sleep(START_DELAY).await;
    tokio::join!(
        follow_pods(
            api.clone(),
            namespace.clone(),
            &stuck_pods,
            &refusals,
            &changes
        ),
        follow_refusals(&api, &namespace, &refusals, &changes),
    );
}

async fn follow_pods(
    api: ApiServer,
    namespace: String,
    stuck_pods: &Mutex<StuckPods>,
    refusals: &Mutex<PodRefusals>,
    changes: &watch::Sender<()>,
) {
    let request = WatchRequest {
        resource: ApiResource::erase::<Pod>(&()),
        namespace: Some(namespace),
        label_selector: "",
        detail: ObjectDetail::Status,
    };
    let mut events = watch_forever(api, request);
    let mut partial_list = StuckPods::default();
    while let Some(event) = events.next().await {
        let has_ended_a_refusal = match &event {
            WatchEvent::Listed(pod) | WatchEvent::Changed(pod) => lock(refusals).add_pod(pod),
            WatchEvent::Deleted(pod) => {
                lock(refusals).remove_pod(pod);
                false
            }
            _ => false,
        };
        let has_changed = match event {
            WatchEvent::ListStarted => {
                partial_list = StuckPods::default();
                false
            }
            WatchEvent::Listed(pod) => {
                partial_list.update(&pod);
                false
            }
            WatchEvent::ListEnded => {
                *lock(stuck_pods) = std::mem::take(&mut partial_list);
                true
            }
            WatchEvent::Changed(pod) => lock(stuck_pods).update(&pod),
            WatchEvent::Deleted(pod) => lock(stuck_pods).remove(&pod),
            WatchEvent::Failed(_) => {
                let forgotten = std::mem::take(&mut *lock(stuck_pods));
                !forgotten.by_name.is_empty()
            }
        };
        if has_changed || has_ended_a_refusal {
            changes.send_replace(());
        }
    }
}
