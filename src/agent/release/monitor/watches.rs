//! Starts the watches that releases need, and shares each among all who need it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::{HealthRuleBody, Namespace, ReleaseKey};

use super::fingerprint::WriteResult;
use super::jobs::LastSeenJob;
use super::kind_watch::{KindWatch, WatchContext, WatchPurpose, WatchScope};
use super::pods::PodWatch;
use super::registry::WeakRegistry;
use super::state::StateWatch;
use super::tracked::TrackedObject;
use crate::release::concurrency::lock;
use crate::release::error::Result;
use crate::release::helm::InventoryEntry;
use crate::release::kubernetes::metadata::NamespacedName;
use crate::release::kubernetes::{ApiServer, ApiTarget, Discovery};
use crate::release::scope::AgentScope;
use crate::supervisor::BackgroundTasks;

/// How long an expiring Job is held back for its watch to begin.
const JOB_WATCH_TIMEOUT: Duration = Duration::from_secs(10);

/// All watches of a site. Clones share them.
#[derive(Clone)]
pub struct Monitor {
    context: Arc<WatchContext>,
    /// Lock this before `watches`, so that no watch starts with rules that are being replaced.
    rules: Arc<Mutex<Vec<HealthRuleBody>>>,
    watches: Arc<WeakRegistry<WatchScope, KindWatch>>,
    /// Whether each namespace needs watches of its own, for want of the right to watch them all.
    is_confined: bool,
}

impl Monitor {
    /// Makes a monitor that watches nothing yet.
    pub(crate) fn new(api: &ApiServer, scope: &AgentScope, background: &BackgroundTasks) -> Self {
        let context = WatchContext {
            api: api.clone(),
            background: background.clone(),
            changes: watch::Sender::default(),
            expiring_jobs: WeakRegistry::default(),
            pods_by_namespace: WeakRegistry::default(),
            pending_claims: WeakRegistry::default(),
            stalled_sets: WeakRegistry::default(),
            stalls: watch::Sender::default(),
        };
        Self {
            context: Arc::new(context),
            rules: Arc::default(),
            watches: Arc::default(),
            is_confined: scope.is_confined(),
        }
    }

    /// Returns a receiver that is signalled whenever anything that is watched may have changed.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.context.changes.subscribe()
    }

    /// Returns a receiver that is signalled whenever a stalled StatefulSet changes.
    pub(crate) fn subscribe_to_stalls(&self) -> watch::Receiver<()> {
        self.context.stalls.subscribe()
    }

    /// Returns those StatefulSets of a release whose update waits for a pod that is not ready.
    pub(crate) fn stalled_stateful_sets(&self, key: &ReleaseKey) -> Vec<NamespacedName> {
        let mut names = Vec::new();
        self.context.stalled_sets.for_each(|set, ()| {
            if set.owner == *key {
                names.push(set.name.clone());
            }
        });
        names
    }

    /// Replaces the HealthRules. No verdict by an earlier rule is given after this returns.
    pub fn set_rules(&self, rules: &[HealthRuleBody]) {
        let mut current_rules = lock(&self.rules);
        rules.clone_into(&mut current_rules);
        self.watches
            .for_each(|scope, watch| watch.set_rules(&self.context, scope, rules));
    }

    /// Watches the agent's own Secrets of those names.
    pub fn watch_state(
        &self,
        agent_namespace: &Namespace,
        names: impl IntoIterator<Item = String>,
    ) -> StateWatch {
        let watch = self.watch_secrets(agent_namespace, WatchPurpose::AgentState);
        StateWatch::new(watch, agent_namespace, names, self.subscribe())
    }

    /// Returns a watch that covers the Helm records of that release.
    pub(crate) fn watch_records(&self, key: &ReleaseKey) -> Arc<KindWatch> {
        self.watch_secrets(&key.namespace, WatchPurpose::HelmRecords)
    }

    /// Returns a watch on the stuck pods of a namespace.
    pub(crate) fn watch_pods(&self, namespace: &str) -> Arc<PodWatch> {
        self.context.watch_pods(namespace)
    }

    /// Watches one object of a release.
    ///
    /// `target` is `None` if the cluster does not serve its kind. If the caller has just written
    /// the object, `last_write` keeps the watch from answering with an older state.
    pub(crate) fn track(
        &self,
        entry: &InventoryEntry,
        target: Option<ApiTarget>,
        last_write: Option<WriteResult>,
    ) -> TrackedObject {
        let watch = match &target {
            Some(target) if target.is_watchable => Some(self.watch_kind(
                &target.resource,
                target.namespace.as_deref(),
                WatchPurpose::ReleaseObjects,
            )),
            _ => None,
        };
        let last_seen_job = entry.is_expiring_job.then(|| self.remember_job(entry));
        TrackedObject {
            entry: entry.clone(),
            target,
            last_write,
            watch,
            outage: None,
            last_seen_job,
        }
    }

    /// Finds where each of the objects is served, and watches it. `since` bounds the age of
    /// discovery.
    pub(crate) async fn track_all(
        &self,
        entries: &[InventoryEntry],
        discovery: &Discovery,
        since: Instant,
    ) -> Result<Vec<TrackedObject>> {
        let mut tracked = Vec::new();
        for entry in entries {
            let object = match discovery.resolve_in_any_version(&entry.object, since).await {
                Ok(target) => self.track(entry, target, None),
                // This must not stop the upgrade that would mend the APIService.
                Err(error) if error.is_api_service_down() => TrackedObject {
                    outage: Some(error.to_string().into()),
                    ..self.track(entry, None, None)
                },
                Err(error) => return Err(error),
            };
            tracked.push(object);
        }
        Ok(tracked)
    }

    /// Watches an expiring Job that is about to be applied, and waits for the watch to begin. While
    /// the result lives, the Job's end is not missed.
    pub(crate) async fn track_job_in_advance(
        &self,
        entry: &InventoryEntry,
        target: &ApiTarget,
    ) -> TrackedObject {
        let tracked = self.track(entry, Some(target.clone()), None);
        let mut changes = self.subscribe();
        let listed = async {
            while tracked.fingerprint().is_none() {
                _ = changes.changed().await;
            }
        };
        // A watch that does not begin is reported with the Job's health.
        _ = tokio::time::timeout(JOB_WATCH_TIMEOUT, listed).await;
        tracked
    }

    fn remember_job(&self, job: &InventoryEntry) -> Arc<LastSeenJob> {
        let name = NamespacedName {
            namespace: job.object.namespace.clone(),
            name: job.object.name.clone(),
        };
        self.context
            .expiring_jobs
            .get_or_create(name, LastSeenJob::default)
    }

    fn watch_secrets(&self, namespace: &Namespace, purpose: WatchPurpose) -> Arc<KindWatch> {
        let secrets = ApiResource::erase::<Secret>(&());
        self.watch_kind(&secrets, Some(namespace.as_str()), purpose)
    }

    /// Returns a watch that covers the kind in `namespace`. Where the agent may, one watch covers
    /// the whole cluster.
    fn watch_kind(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        purpose: WatchPurpose,
    ) -> Arc<KindWatch> {
        let namespace = if self.is_confined || purpose == WatchPurpose::AgentState {
            namespace.map(str::to_owned)
        } else {
            None
        };
        let scope = WatchScope {
            resource: resource.clone(),
            namespace,
            purpose,
        };
        let rules = lock(&self.rules);
        self.watches.get_or_create(scope.clone(), || {
            KindWatch::start(&self.context, &scope, &rules)
        })
    }
}
