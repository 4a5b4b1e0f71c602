//! Looks at a release's StatefulSets while their updates wait for a pod, and deletes stuck pods.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use towline_model::{ReleaseKey, health};

use super::choose::find_blocking_pod;
use crate::release::attempt::Reporter;
use crate::release::error::{Error, Result};
use crate::release::kubernetes::metadata::{self, NamespacedName};
use crate::release::kubernetes::{ApiServer, ApiTarget, StateStore, call_api};
use crate::release::monitor::Monitor;
use crate::release::objects::refers_to;
use crate::release::state::Ledger;

/// The pause between two looks doubles from the first of these to the second, for as long as
/// nothing changes.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// Replaces the stuck pods of one release. It makes no call while no update waits.
pub struct StuckPodReplacer<'a> {
    /// The client with the profile's rights.
    pub api: &'a ApiServer,
    pub monitor: &'a Monitor,
    pub key: &'a ReleaseKey,
    pub store: &'a StateStore,
    pub reporter: &'a Reporter<'a>,
}

/// Says since when one pod has held up the update to one revision. The time is the agent's own, so
/// that a node's wrong clock cannot cut a pod's time short.
struct Blockage {
    pod_uid: String,
    update_revision: Value,
    since: Instant,
}

impl StuckPodReplacer<'_> {
    /// Runs until it is cancelled. It leaves the pods alone whenever `may_act` does not hold.
    pub async fn run(&self, may_act: impl Fn() -> bool) {
        let mut stalls = self.monitor.subscribe_to_stalls();
        let mut blockages = BTreeMap::new();
        let mut pause = MIN_PAUSE;
        loop {
            stalls.mark_unchanged();
            let sets = self.monitor.stalled_stateful_sets(self.key);
            blockages.retain(|name, _| sets.contains(name));
            if sets.is_empty() {
                _ = stalls.changed().await;
                pause = MIN_PAUSE;
                continue;
            }

            for name in sets.iter().filter(|_| may_act()) {
                match Box::pin(self.look_at(name, &mut blockages)).await {
                    // The pod or the set has changed meanwhile, so the next look decides anew.
                    Err(error) if error.is_conflict() || error.is_not_found() => {}
                    Err(error) => {
                        let error = self.reporter.finish_error(error);
                        self.reporter.warning("PodNotReplaced", &error.to_string());
                    }
                    Ok(()) => {}
                }
            }
            tokio::time::sleep(MIN_PAUSE).await;
            pause = match timeout(pause - MIN_PAUSE, stalls.changed()).await {
                Ok(_) => MIN_PAUSE,
                Err(_) => (pause * 2).min(MAX_PAUSE),
            };
        }
    }

    async fn look_at(
        &self,
        name: &NamespacedName,
        blockages: &mut BTreeMap<NamespacedName, Blockage>,
    ) -> Result<()> {
        let namespace = Some(name.namespace.as_str());
        let target = ApiTarget::object::<StatefulSet>(namespace, &name.name);
        let set = self.api.get(&target).await?.unwrap_or_default();
        let Some(selector) = health::pod_selector("apps", "StatefulSet", &set) else {
            return Ok(());
        };
        let collection = ApiTarget::collection::<Pod>(namespace);
        let pods = self.api.list_selected(&collection, &selector).await?;

        let earlier = blockages.remove(name);
        let Some(blocking) = find_blocking_pod(&set, &pods) else {
            return Ok(());
        };
        let pod_uid = metadata::uid(blocking.pod).to_owned();
        let update_revision = set["status"]["updateRevision"].clone();
        let since = earlier
            .filter(|earlier| earlier.pod_uid == pod_uid)
            .filter(|earlier| earlier.update_revision == update_revision)
            .map_or_else(Instant::now, |earlier| earlier.since);
        let blockage = Blockage {
            pod_uid,
            update_revision,
            since,
        };
        blockages.insert(name.clone(), blockage);
        if since.elapsed() < blocking.patience {
            return Ok(());
        }

        // Some operators copy Helm's marks to the sets that they make, and look after those.
        let ledger = Ledger::find(self.store, self.key).await?;
        let lists_set = |ledger: &Ledger| {
            let mut entries = ledger.inventory.iter();
            entries.any(|entry| refers_to(&entry.object, &target))
        };
        let Some(ledger) = ledger.filter(lists_set) else {
            return Ok(());
        };
        self.reporter.add_stored_masks(ledger.masks.as_ref());
        if blocking.may_return_unchanged {
            self.set_default_partition(&target, &set).await?;
        }
        let pod = collection.item(blocking.pod);
        self.delete_if_unchanged(&pod, blocking.pod).await?;
        let message = format!("deleted {pod}, which was stuck on an old revision of {target}");
        self.reporter.event("PodReplaced", &message);
        Ok(())
    }

    /// Gives the set the partition that it would have if its chart named no strategy at all. Every
    /// pod is then created on the new revision.
    async fn set_default_partition(&self, target: &ApiTarget, set: &Value) -> Result<()> {
        let patch = json!({
            "metadata": {"resourceVersion": metadata::resource_version(set)},
            "spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}},
        });
        self.api.merge(target, &patch).await?;
        Ok(())
    }

    /// Fails with a conflict if the pod has changed, since it may then be ready.
    async fn delete_if_unchanged(&self, target: &ApiTarget, pod: &Value) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(metadata::uid(pod).to_owned()),
            resource_version: metadata::resource_version(pod).as_str().map(str::to_owned),
        });
        let action = || format!("cannot delete {target}, which is stuck on an old revision");
        let request = target
            .request()
            .delete(&target.name, &params)
            .map_err(|error| Error::new(action(), error))?;
        call_api(action, self.api.client.request::<Value>(request)).await?;
        Ok(())
    }
}
