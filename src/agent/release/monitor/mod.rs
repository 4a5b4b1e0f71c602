//! What is known of live objects: one watch for each kind in use, which lasts while anything is tracked by it.

mod jobs;
mod pods;
mod state;
pub(super) mod stream;
mod table;

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jobs::LastSeen;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
pub(super) use pods::Pods;
use serde_json::Value;
pub use state::StateWatch;
pub(super) use table::Written;
use table::{Look, Sighting, Table};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use towline_model::health::{HealthEvaluator, HealthVerdict};
use towline_model::{Health, ReleaseKey, Rule};

use super::decide::Revision;
use super::ledger::Entry;
use super::secrets::KIND_LABEL;
use super::session::lock;
use super::{ApiServer, Target};

const WATCH_PATIENCE: Duration = Duration::from_secs(10);
const MANAGED: &str = "app.kubernetes.io/managed-by=Helm";
pub(super) const RECORDS: &str = "owner=helm";

#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

struct Shared {
    api: ApiServer,
    rules: Mutex<Vec<Rule>>,
    /// Whether each namespace needs watches of its own, for want of the right to watch them all.
    is_confined: bool,
    kinds: Registry<Scope, Kind>,
    /// By namespace.
    pods: Registry<String, Pods>,
    /// Those that expire, by namespace and name.
    jobs: Registry<(String, String), LastSeen>,
    changes: watch::Sender<()>,
}

/// What one watch covers.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Scope {
    resource: ApiResource,
    namespace: Option<String>,
    selector: &'static str,
}

/// Values that are shared while anyone holds them.
struct Registry<K, T>(Mutex<HashMap<K, Weak<T>>>);

impl<K: Eq + Hash, T> Registry<K, T> {
    fn find(&self, key: &K) -> Option<Arc<T>> {
        lock(&self.0).get(key).and_then(Weak::upgrade)
    }

    fn get(&self, key: K, start: impl FnOnce() -> T) -> Arc<T> {
        let mut all = lock(&self.0);
        if let Some(known) = all.get(&key).and_then(Weak::upgrade) {
            return known;
        }
        all.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(start());
        all.insert(key, Arc::downgrade(&value));
        value
    }
}

pub(super) struct Kind(Mutex<Watch>);

struct Watch {
    rule: Option<Rule>,
    table: Arc<Mutex<Table>>,
    _task: AbortOnDropHandle<()>,
}

impl Kind {
    fn read<T>(&self, look: impl FnOnce(&Table) -> T) -> T {
        look(&lock(&lock(&self.0).table))
    }

    /// For the watch on Helm's records. The outer `None` is for not knowing.
    pub fn latest_revision(&self, key: &ReleaseKey) -> Option<Option<Revision>> {
        self.read(|table| table.latest_revision(key))
    }
}

impl Monitor {
    pub(super) fn new(api: &ApiServer, is_confined: bool) -> Self {
        let kinds = Registry(Mutex::default());
        let pods = Registry(Mutex::default());
        Self(Arc::new(Shared {
            api: api.clone(),
            is_confined,
            rules: Mutex::default(),
            kinds,
            pods,
            jobs: Registry(Mutex::default()),
            changes: watch::Sender::default(),
        }))
    }

    /// Changes whenever anything that is tracked may have.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// No verdict by an earlier rule is given after this returns.
    pub fn set_rules(&self, rules: &[Rule]) {
        let mut known = lock(&self.0.rules);
        rules.clone_into(&mut known);
        for (scope, kind) in lock(&self.0.kinds.0)
            .iter()
            .filter(|(scope, _)| scope.selector == MANAGED)
        {
            let Some(kind) = kind.upgrade() else { continue };
            let mut watch = lock(&kind.0);
            let rule = Rule::choose(rules, &scope.resource.group, &scope.resource.kind);
            if watch.rule.as_ref() != rule {
                *watch = self.watch(scope, rule);
                self.0.changes.send_replace(());
            }
        }
    }

    fn watch(&self, scope: &Scope, rule: Option<&Rule>) -> Watch {
        let table = Arc::default();
        let judge = HealthEvaluator::of_kind(&scope.resource.group, &scope.resource.kind, rule);
        let filling = table::fill(self.clone(), scope.clone(), judge, Arc::clone(&table));
        Watch {
            rule: rule.cloned(),
            table,
            _task: AbortOnDropHandle::new(tokio::spawn(filling)),
        }
    }

    fn kind(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        selector: &'static str,
    ) -> Arc<Kind> {
        let namespace = namespace
            .filter(|_| self.0.is_confined || selector == KIND_LABEL)
            .map(str::to_owned);
        let scope = Scope {
            resource: resource.clone(),
            namespace,
            selector,
        };
        let rules = lock(&self.0.rules);
        self.0.kinds.get(scope.clone(), || {
            let rule = Rule::choose(&rules, &resource.group, &resource.kind)
                .filter(|_| selector == MANAGED);
            Kind(Mutex::new(self.watch(&scope, rule)))
        })
    }

    pub(super) fn records(&self, key: &ReleaseKey) -> Arc<Kind> {
        self.kind(
            &ApiResource::erase::<Secret>(&()),
            Some(key.namespace.as_str()),
            RECORDS,
        )
    }

    pub(super) fn pods(&self, namespace: &str) -> Arc<Pods> {
        self.0.pods.get(namespace.to_owned(), || {
            Pods::watch(self.clone(), namespace.to_owned())
        })
    }

    /// `target` is `None` if the cluster does not serve its kind.
    pub(super) fn track(
        &self,
        entry: &Entry,
        target: Option<Target>,
        written: Option<Written>,
    ) -> Tracked {
        let kind = target
            .as_ref()
            .filter(|target| target.watchable)
            .map(|target| self.kind(&target.resource, target.namespace.as_deref(), MANAGED));
        let place = (entry.object.namespace.clone(), entry.object.name.clone());
        let last_seen = entry
            .expires
            .then(|| self.0.jobs.get(place, LastSeen::default));
        Tracked {
            entry: entry.clone(),
            target,
            kind,
            written,
            last_seen,
        }
    }

    /// For a Job that expires, and is about to be applied. While the result lives, the Job's end is not missed.
    pub(super) async fn expect_job(&self, entry: &Entry, target: &Target) -> Tracked {
        let tracked = self.track(entry, Some(target.clone()), None);
        let mut changes = self.subscribe();
        let listed = async {
            while tracked.fingerprint().is_none() {
                _ = changes.changed().await;
            }
        };
        // A watch that does not begin is reported with the Job's health.
        _ = tokio::time::timeout(WATCH_PATIENCE, listed).await;
        tracked
    }
}

/// One object whose health counts towards its release's.
#[derive(Clone)]
pub struct Tracked {
    pub(super) entry: Entry,
    pub(super) target: Option<Target>,
    kind: Option<Arc<Kind>>,
    /// Our own last write, which the watch may not have reached yet.
    pub(super) written: Option<Written>,
    last_seen: Option<Arc<LastSeen>>,
}

impl Tracked {
    fn look<T>(&self, then: impl FnOnce(Look) -> T) -> T {
        match (&self.target, &self.kind) {
            (Some(target), Some(kind)) => {
                kind.read(|table| then(table.look(target, self.written.as_ref())))
            }
            (Some(_), None) => then(Look::Unsure(HealthVerdict::HEALTHY)),
            (None, _) => then(Look::Absent),
        }
    }

    pub fn verdict(&self) -> HealthVerdict {
        self.look(|look| match look {
            Look::Unsure(verdict) => verdict,
            Look::Absent if self.entry.expires => self.verdict_when_expired(),
            Look::Absent => HealthVerdict::new(Health::Missing, "it does not exist"),
            Look::Present(_, sighting) => {
                sighting.map_or(HealthVerdict::HEALTHY, Sighting::explained)
            }
        })
    }

    /// Whether it is a Job that the cluster deletes once it has ended.
    pub fn expires(&self) -> bool {
        self.entry.expires
    }

    fn verdict_when_expired(&self) -> HealthVerdict {
        let uid = self.written.as_ref().map(|written| written.uid.as_str());
        let seen = self
            .last_seen
            .as_ref()
            .and_then(|last_seen| last_seen.verdict(uid));
        let started = uid.map(|_| HealthVerdict::new(Health::Progressing, ""));
        jobs::verdict_when_gone(seen.or(started).or_else(|| self.entry.last_verdict.clone()))
    }

    /// How a Job that expires has ended, if it has.
    pub(super) fn job_ending(&self) -> Option<HealthVerdict> {
        self.last_seen.as_ref()?;
        let verdict = self.look(|look| match look {
            Look::Unsure(_) => None,
            Look::Absent => Some(self.verdict_when_expired()),
            Look::Present(_, sighting) => {
                Some(sighting.map_or(HealthVerdict::HEALTHY, |sighting| sighting.verdict.clone()))
            }
        });
        verdict.filter(jobs::has_ended)
    }

    /// Whether only another attempt could make it healthy.
    pub(super) fn is_lost(&self) -> bool {
        self.look(|look| match look {
            Look::Unsure(_) => false,
            Look::Absent => {
                !self.entry.expires || self.verdict_when_expired().health != Health::Healthy
            }
            Look::Present(_, sighting) => {
                self.entry.object.is_job()
                    && sighting.is_some_and(|sighting| sighting.verdict.health == Health::Degraded)
            }
        })
    }

    /// Changes with anything but its status. 0 while it does not exist, and `None` while that is not known.
    pub(super) fn fingerprint(&self) -> Option<u64> {
        self.look(|look| match look {
            Look::Unsure(_) => None,
            Look::Absent => Some(0),
            Look::Present(fingerprint, _) => Some(fingerprint),
        })
    }

    /// Whether that is this object, under whatever name.
    pub(super) fn is(&self, other: &Target, live: &Value) -> bool {
        fn place(target: &Target) -> (&str, &str, &Option<String>, &str) {
            (
                &target.resource.group,
                &target.resource.kind,
                &target.namespace,
                &target.name,
            )
        }
        self.target
            .as_ref()
            .is_some_and(|target| place(target) == place(other))
            || self
                .written
                .as_ref()
                .is_some_and(|written| live["metadata"]["uid"] == written.uid)
    }
}

impl fmt::Display for Tracked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Some(target) => target.fmt(f),
            None => self.entry.object.fmt(f),
        }
    }
}
