//! Watches one namespace for pods that the API server refuses to create, as PodSecurity and quotas
//! make it do. A StatefulSet, a DaemonSet or a Job tells of that only in an Event.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;
use tokio::sync::watch;

use crate::release::concurrency::lock;
use crate::release::json::text;
use crate::release::kubernetes::{ApiServer, metadata};

const PAGE_SIZE: u32 = 50;

/// What is known about each workload's attempts to create pods, by the workload's UID.
///
/// Times are kept as Kubernetes writes them, in which form they sort as texts.
#[derive(Default)]
pub struct PodRefusals {
    latest_refusals: BTreeMap<String, Refusal>,
    newest_pod_times: BTreeMap<String, String>,
}

struct Refusal {
    time: String,
    message: String,
}

impl PodRefusals {
    /// Returns why the workload's last pod was refused, unless it has made one since.
    pub fn of(&self, workload_uid: &str) -> Option<&str> {
        let refusal = self.latest_refusals.get(workload_uid)?;
        let newest_pod = self.newest_pod_times.get(workload_uid);
        let is_over = newest_pod.is_some_and(|created| *created >= refusal.time);
        (!is_over).then_some(&refusal.message)
    }

    /// Takes in a pod that exists. Returns whether that has ended a refusal.
    pub fn add_pod(&mut self, pod: &Value) -> bool {
        let (owner, created) = owner_and_creation_time(pod);
        let was_refused = self.of(owner).is_some();
        let newest = self.newest_pod_times.entry(owner.to_owned()).or_default();
        if created > newest.as_str() {
            created.clone_into(newest);
        }
        was_refused && self.of(owner).is_none()
    }

    /// Forgets a pod, so that workloads which come and go leave nothing behind.
    pub fn remove_pod(&mut self, pod: &Value) {
        let (owner, created) = owner_and_creation_time(pod);
        if self.newest_pod_times.get(owner).map(String::as_str) != Some(created) {
            return;
        }
        if self.of(owner).is_none() {
            self.latest_refusals.remove(owner);
        }
        self.newest_pod_times.remove(owner);
    }

    fn add_event(&mut self, event: &Value) {
        let (workload, time) = workload_and_time(event);
        let known = self.latest_refusals.get(workload);
        if known.is_none_or(|known| known.time.as_str() <= time) {
            let refusal = Refusal {
                time: time.to_owned(),
                message: text(&event["message"]).to_owned(),
            };
            self.latest_refusals.insert(workload.to_owned(), refusal);
        }
    }

    fn remove_event(&mut self, event: &Value) {
        let (workload, time) = workload_and_time(event);
        let known = self.latest_refusals.get(workload);
        if known.is_some_and(|known| known.time == time) {
            self.latest_refusals.remove(workload);
        }
    }
}

fn owner_and_creation_time(pod: &Value) -> (&str, &str) {
    let owner = metadata::owner_references(pod).first();
    let owner = owner.map_or("", |owner| text(&owner["uid"]));
    (owner, text(&pod["metadata"]["creationTimestamp"]))
}

fn workload_and_time(event: &Value) -> (&str, &str) {
    let workload = text(&event["involvedObject"]["uid"]);
    (workload, text(&event["lastTimestamp"]))
}

/// Keeps `refusals` up to date with the namespace's Events, and signals each change.
pub async fn follow_refusals(
    api: &ApiServer,
    namespace: &str,
    refusals: &Mutex<PodRefusals>,
    changes: &watch::Sender<()>,
) {
    let resource = ApiResource::erase::<Event>(&());
    let api = Api::<DynamicObject>::namespaced_with(api.client.clone(), namespace, &resource);
    let config = watcher::Config::default()
        .fields("reason=FailedCreate")
        .page_size(PAGE_SIZE);
    let mut updates = pin!(watcher(api, config).default_backoff());
    while let Some(update) = updates.next().await {
        match update {
            Ok(watcher::Event::Init) => lock(refusals).latest_refusals.clear(),
            Ok(watcher::Event::InitApply(event) | watcher::Event::Apply(event)) => {
                lock(refusals).add_event(&event.data);
            }
            Ok(watcher::Event::Delete(event)) => lock(refusals).remove_event(&event.data),
            // The watcher retries by itself. Meanwhile a verdict only lacks its explanation.
            Ok(watcher::Event::InitDone) | Err(_) => continue,
        }
        changes.send_replace(());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(time: &str) -> Value {
        json!({"involvedObject": {"uid": "set"}, "lastTimestamp": time, "message": time})
    }

    fn pod(time: &str) -> Value {
        json!({"metadata": {"creationTimestamp": time, "ownerReferences": [{"uid": "set"}]}})
    }

    #[test]
    fn a_refusal_counts_until_the_workload_makes_a_pod() {
        let mut refusals = PodRefusals::default();
        refusals.add_pod(&pod("10:00"));
        refusals.add_event(&event("10:02"));
        refusals.add_event(&event("10:01"));
        refusals.remove_event(&event("10:01"));
        assert_eq!(refusals.of("set"), Some("10:02"));
        assert_eq!(refusals.of("another"), None);

        assert!(refusals.add_pod(&pod("10:02")));
        assert_eq!(refusals.of("set"), None);

        // The old refusal does not come back when that pod goes.
        refusals.remove_pod(&pod("10:02"));
        assert_eq!(refusals.of("set"), None);
        assert!(refusals.newest_pod_times.is_empty());
    }
}
