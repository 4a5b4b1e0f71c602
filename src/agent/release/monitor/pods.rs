//! The stuck pods of one namespace. It is watched only while a workload or hook there needs explaining.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;
use towline_model::health::{self, HealthVerdict, ObjectDetail};
use towline_model::{Labels, Selector};

use super::Monitor;
use super::stream::{self, News, Subject};
use crate::release::session::lock;

/// Most workloads are healthy by then, and no pod needs to be listed.
const DELAY: Duration = Duration::from_secs(2);

/// By the pod's name.
type Troubles = BTreeMap<String, (Labels, HealthVerdict)>;

pub struct Pods {
    troubles: Arc<Mutex<Troubles>>,
    _task: AbortOnDropHandle<()>,
}

/// Whether that changed anything.
fn note(troubles: &mut Troubles, pod: &Value, trouble: Option<HealthVerdict>) -> bool {
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    let Some(trouble) = trouble else {
        return troubles.remove(name).is_some();
    };
    troubles.insert(
        name.to_owned(),
        (
            Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default(),
            trouble,
        ),
    );
    true
}

impl Pods {
    pub(super) fn watch(monitor: Monitor, namespace: String) -> Self {
        let troubles = Arc::<Mutex<Troubles>>::default();
        let shared = troubles.clone();
        let filling = async move {
            tokio::time::sleep(DELAY).await;
            let subject = Subject {
                resource: ApiResource::erase::<Pod>(&()),
                namespace: Some(namespace),
                selector: "",
                detail: ObjectDetail::Status,
            };
            let mut stream = stream::follow(monitor.0.api.clone(), subject);
            let mut listing = Troubles::new();
            while let Some(news) = stream.next().await {
                let is_news = match news {
                    News::Listing => {
                        listing.clear();
                        false
                    }
                    News::Listed(pod) => {
                        note(&mut listing, &pod, health::pod_trouble(&pod));
                        false
                    }
                    News::ListEnded => {
                        *lock(&shared) = std::mem::take(&mut listing);
                        true
                    }
                    News::Changed(pod) => note(&mut lock(&shared), &pod, health::pod_trouble(&pod)),
                    News::Deleted(pod) => note(&mut lock(&shared), &pod, None),
                    News::Failed(_) => !std::mem::take(&mut *lock(&shared)).is_empty(),
                };
                if is_news {
                    monitor.0.changes.send_replace(());
                }
            }
        };
        Self {
            troubles,
            _task: AbortOnDropHandle::new(tokio::spawn(filling)),
        }
    }

    /// The worst among the pods that `selector` finds.
    pub fn trouble(&self, selector: &Selector) -> Option<HealthVerdict> {
        let troubles = lock(&self.troubles);
        let selected = troubles
            .values()
            .filter(|(labels, _)| selector.matches(labels));
        selected
            .map(|(_, verdict)| verdict)
            .max_by_key(|verdict| verdict.health)
            .cloned()
    }
}
