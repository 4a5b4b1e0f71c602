//! The background task that watches one kind, judges each object and keeps a table up to date.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ApiResource, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use towline_model::health::{self, HealthEvaluator};
use towline_model::{Health, HealthRuleBody, ReleaseKey};

use super::claims::{ClaimWatch, PendingClaim};
use super::jobs::LastSeenJob;
use super::pods::PodWatch;
use super::readiness::HelmReadiness;
use super::registry::WeakRegistry;
use super::stalls::StalledSet;
use super::table::{LatestRevision, ObjectSummary, WatchTable, WorkloadPods};
use crate::release::concurrency::lock;
use crate::release::helm::{RECORD_SELECTOR, Revision};
use crate::release::kubernetes::metadata::{self, NamespacedName};
use crate::release::kubernetes::watch::{WatchEvent, WatchRequest, watch_forever};
use crate::release::kubernetes::{ApiServer, STATE_KIND_LABEL};
use crate::supervisor::BackgroundTasks;

/// How long the process of a health script outlasts the last object that it judged.
const SCRIPT_IDLE_TIME: Duration = Duration::from_secs(5);

/// Which objects of a kind a watch is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WatchPurpose {
    /// The objects of all Helm releases, for their health and drift.
    ReleaseObjects,
    /// The Secrets that hold Helm's records.
    HelmRecords,
    /// The Secrets that hold the agent's own state.
    AgentState,
}

impl WatchPurpose {
    fn label_selector(self) -> &'static str {
        match self {
            Self::ReleaseObjects => "app.kubernetes.io/managed-by=Helm",
            Self::HelmRecords => RECORD_SELECTOR,
            Self::AgentState => STATE_KIND_LABEL,
        }
    }
}

/// What one watch covers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WatchScope {
    pub resource: ApiResource,
    /// With `None`, the watch covers the whole cluster.
    pub namespace: Option<String>,
    pub purpose: WatchPurpose,
}

impl WatchScope {
    /// Returns the HealthRule that judges these objects, if one does.
    fn choose_rule<'a>(&self, rules: &'a [HealthRuleBody]) -> Option<&'a HealthRuleBody> {
        if self.purpose != WatchPurpose::ReleaseObjects {
            return None;
        }
        HealthRuleBody::choose(rules, &self.resource.group, &self.resource.kind)
    }
}

/// What the tasks of all watches share.
pub struct WatchContext {
    pub api: ApiServer,
    pub background: BackgroundTasks,
    /// This is signalled whenever anything that is watched may have changed.
    pub changes: watch::Sender<()>,
    /// The Jobs with a TTL that some release tracks.
    pub expiring_jobs: WeakRegistry<NamespacedName, LastSeenJob>,
    pub pods_by_namespace: WeakRegistry<String, PodWatch>,
    pub pending_claims: WeakRegistry<PendingClaim, ClaimWatch>,
    /// A StatefulSet is in here for as long as its summary holds the entry.
    pub stalled_sets: WeakRegistry<StalledSet, ()>,
    /// This is signalled whenever a stalled StatefulSet changes.
    pub stalls: watch::Sender<()>,
}

impl WatchContext {
    /// Returns the watch on the pods of `namespace`, and starts it if there is none.
    pub fn watch_pods(&self, namespace: &str) -> Arc<PodWatch> {
        let start = || {
            PodWatch::start(
                self.api.clone(),
                namespace.to_owned(),
                self.changes.clone(),
                &self.background,
            )
        };
        self.pods_by_namespace
            .get_or_create(namespace.to_owned(), start)
    }
}

/// A watch on one kind, which ends when it is dropped.
pub struct KindWatch(Mutex<RunningWatch>);

struct RunningWatch {
    /// The HealthRule by which the table's verdicts were made.
    rule: Option<HealthRuleBody>,
    table: Arc<Mutex<WatchTable>>,
    _task: AbortOnDropHandle<()>,
}

impl KindWatch {
    /// Starts the watch, with whichever of `rules` is for its kind.
    pub(super) fn start(
        context: &Arc<WatchContext>,
        scope: &WatchScope,
        rules: &[HealthRuleBody],
    ) -> Self {
        let running = RunningWatch::start(context, scope, scope.choose_rule(rules));
        Self(Mutex::new(running))
    }

    /// Starts afresh with an empty table, if another of `rules` is for its kind now.
    pub(super) fn set_rules(
        &self,
        context: &Arc<WatchContext>,
        scope: &WatchScope,
        rules: &[HealthRuleBody],
    ) {
        let rule = scope.choose_rule(rules);
        let mut running = lock(&self.0);
        if running.rule.as_ref() != rule {
            *running = RunningWatch::start(context, scope, rule);
            context.changes.send_replace(());
        }
    }

    /// Calls `read` with the table, which is locked meanwhile.
    pub(super) fn read<T>(&self, read: impl FnOnce(&WatchTable) -> T) -> T {
        let running = lock(&self.0);
        let table = lock(&running.table);
        read(&table)
    }

    /// Looks up a release in a watch on Helm's records.
    pub fn latest_revision(&self, key: &ReleaseKey) -> LatestRevision {
        self.read(|table| table.latest_revision(key))
    }
}

impl RunningWatch {
    fn start(
        context: &Arc<WatchContext>,
        scope: &WatchScope,
        rule: Option<&HealthRuleBody>,
    ) -> Self {
        let table = Arc::default();
        let updater = TableUpdater {
            context: context.clone(),
            scope: scope.clone(),
            evaluator: HealthEvaluator::for_kind(&scope.resource.group, &scope.resource.kind, rule),
            has_rule: rule.is_some(),
            table: Arc::clone(&table),
        };
        Self {
            rule: rule.cloned(),
            table,
            _task: context.background.spawn("watch on a kind", updater.run()),
        }
    }
}

struct TableUpdater {
    context: Arc<WatchContext>,
    scope: WatchScope,
    evaluator: HealthEvaluator,
    /// Whether a HealthRule judges the kind, and so has the last word on health and on waits.
    has_rule: bool,
    table: Arc<Mutex<WatchTable>>,
}

impl TableUpdater {
    async fn run(mut self) {
        let request = WatchRequest {
            resource: self.scope.resource.clone(),
            namespace: self.scope.namespace.clone(),
            label_selector: self.scope.purpose.label_selector(),
            detail: self.evaluator.needed_detail(),
        };
        let mut events = watch_forever(self.context.api.clone(), request);
        // A list fills a table of its own, so that readers never see half of one.
        let mut partial_list = WatchTable::default();
        while let Some(event) = self.next_event(&mut events).await {
            if let WatchEvent::Listed(live)
            | WatchEvent::Changed(live)
            | WatchEvent::Deleted(live) = &event
            {
                self.remember_expiring_job(live).await;
            }
            match event {
                WatchEvent::ListStarted => {
                    partial_list = WatchTable::new(Some(Instant::now()));
                    continue;
                }
                WatchEvent::Listed(live) => {
                    let summary = self.summarize(&live).await;
                    partial_list.insert(&live, summary);
                    continue;
                }
                WatchEvent::ListEnded => *lock(&self.table) = std::mem::take(&mut partial_list),
                WatchEvent::Changed(live) => {
                    let summary = self.summarize(&live).await;
                    lock(&self.table).insert(&live, summary);
                }
                WatchEvent::Deleted(live) => lock(&self.table).remove(&live),
                // The kind's CRD is gone, and so are its objects.
                WatchEvent::Failed(error) if error.is_not_found() => {
                    *lock(&self.table) = WatchTable::new(partial_list.listed_at());
                }
                WatchEvent::Failed(error) => lock(&self.table).set_failure(error.to_string()),
            }
            self.context.changes.send_replace(());
        }
    }

    /// Waits for the next event. If that takes long, it ends the health script's process meanwhile.
    async fn next_event(
        &mut self,
        events: &mut BoxStream<'static, WatchEvent>,
    ) -> Option<WatchEvent> {
        if let Ok(event) = tokio::time::timeout(SCRIPT_IDLE_TIME, events.next()).await {
            return event;
        }
        self.evaluator.stop_script_process();
        events.next().await
    }

    async fn remember_expiring_job(&mut self, live: &Value) {
        if !self.is_for("batch", "Job") {
            return;
        }
        let Some(last_seen) = self.context.expiring_jobs.get(&NamespacedName::of(live)) else {
            return;
        };
        // That the Job is being deleted says nothing of how it ended.
        let mut job = live.clone();
        job["metadata"]["deletionTimestamp"] = Value::Null;
        let verdict = self.evaluator.judge(&job).await;
        last_seen.set(metadata::uid(live), verdict);
    }

    async fn summarize(&mut self, live: &Value) -> ObjectSummary {
        let verdict = self.evaluator.judge(live).await;
        let pods = if verdict.health > Health::Suspended {
            self.pods_of(live)
        } else {
            None
        };
        let revision = if self.scope.purpose == WatchPurpose::HelmRecords {
            revision_of(live)
        } else {
            None
        };
        let resource = &self.scope.resource;
        let helm_readiness = if self.has_rule {
            HelmReadiness::NotReady
        } else {
            HelmReadiness::of(&resource.group, &resource.kind, live)
        };
        ObjectSummary {
            verdict,
            pods,
            helm_readiness,
            claim: self.watch_claim(live),
            stall: self.note_stall(live),
            revision,
        }
    }

    fn is_for(&self, group: &str, kind: &str) -> bool {
        self.scope.resource.group == group && self.scope.resource.kind == kind
    }

    fn watch_claim(&self, live: &Value) -> Option<Arc<ClaimWatch>> {
        if !self.is_for("", "PersistentVolumeClaim") || self.has_rule {
            return None;
        }
        let claim = PendingClaim::of(live)?;
        let WatchContext {
            api,
            background,
            changes,
            pending_claims,
            ..
        } = &*self.context;
        let start = || ClaimWatch::start(api.clone(), claim.clone(), changes.clone(), background);
        Some(pending_claims.get_or_create(claim.clone(), start))
    }

    fn note_stall(&self, live: &Value) -> Option<Arc<()>> {
        if !self.is_for("apps", "StatefulSet") {
            return None;
        }
        let stalled = StalledSet::of(live)?;
        let entry = self.context.stalled_sets.get_or_create(stalled, || ());
        self.context.stalls.send_replace(());
        Some(entry)
    }

    fn pods_of(&self, workload: &Value) -> Option<Box<WorkloadPods>> {
        let resource = &self.scope.resource;
        let selector = health::pod_selector(&resource.group, &resource.kind, workload)?;
        let watch = self.context.watch_pods(metadata::namespace(workload));
        Some(Box::new(WorkloadPods {
            workload_uid: metadata::uid(workload).to_owned(),
            selector,
            watch,
        }))
    }
}

/// Reads a record's labels without its time, so that a mere rewrite does not look like a change.
fn revision_of(record: &Value) -> Option<Revision> {
    let metadata = ObjectMeta::deserialize(&record["metadata"]).ok()?;
    Some(Revision {
        modified_at: 0,
        ..Revision::of(&metadata.into())
    })
}
