//! What all releases of a cluster share, and what the steps of one attempt on one release share.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::{Journal, Namespace, ReleaseKey, ReleaseOptions};

use super::discovery::Discovery;
use super::events::Events;
use super::ledger::Entry;
use super::object::Object;
use super::record::Records;
use super::{ApiServer, Error, Monitor, ObjectRef, Redactor, Result, StateStore, Target, Tracked};

/// How many calls one operation has in flight.
pub(super) const PARALLEL_CALLS: usize = 8;

/// Where the agent sits in its cluster.
#[derive(Clone)]
pub struct AgentScope {
    /// Holds its state.
    pub home: Namespace,
    pub instance: String,
    /// The release that the agent itself belongs to.
    pub own_release: Option<ReleaseKey>,
    /// If there are any, its rights end at these and at `home`.
    pub namespaces: Vec<Namespace>,
}

impl AgentScope {
    pub fn is_confined(&self) -> bool {
        !self.namespaces.is_empty()
    }

    pub fn reaches(&self, namespace: &Namespace) -> bool {
        !self.is_confined() || *namespace == self.home || self.namespaces.contains(namespace)
    }

    /// The records of `policyRefs` are in the agent's own namespace, which the hub does not know.
    pub fn local(&self, key: &ReleaseKey) -> ReleaseKey {
        if key.is_resources() {
            ReleaseKey {
                namespace: self.home.clone(),
                ..key.clone()
            }
        } else {
            key.clone()
        }
    }

    /// The reverse of [`Self::local`].
    pub fn at_hub(&self, key: ReleaseKey) -> ReleaseKey {
        if self.holds_resources(&key) {
            key.among_resources()
        } else {
            key
        }
    }

    pub(super) fn holds_resources(&self, key: &ReleaseKey) -> bool {
        key.is_resources_in(self.home.as_str())
    }

    pub fn is_own(&self, key: &ReleaseKey) -> bool {
        self.own_release.as_ref() == Some(key)
    }
}

pub struct Site {
    pub api: ApiServer,
    /// The agent's client with no identity from its kubeconfig's `as`, which would mix with a service account's.
    pub impersonator: ApiServer,
    pub store: StateStore,
    pub monitor: Monitor,
    pub seat: AgentScope,
    /// Whether the agent lacks a link that it must have to vouch for a new version of itself.
    pub lacks_link: watch::Sender<bool>,
    pub journal: watch::Sender<Journal>,
    pub(super) discovery: Discovery,
    pub(super) events: Events,
}

impl Site {
    pub fn new(api: ApiServer, seat: AgentScope) -> Self {
        let journal = watch::Sender::default();
        Self {
            store: StateStore::new(&api, &seat.home),
            monitor: Monitor::new(&api, seat.is_confined()),
            lacks_link: watch::Sender::new(true),
            discovery: Discovery::new(&api),
            events: Events::start(&api, &seat.home, &seat.instance, journal.clone()),
            journal,
            seat,
            impersonator: api.clone(),
            api,
        }
    }

    /// The client for all that a profile asks to read or write. It has the rights of the profile's service account.
    pub fn api_for(&self, options: &ReleaseOptions) -> ApiServer {
        if options.service_account.is_empty() {
            self.api.clone()
        } else {
            self.impersonator.impersonating(&options.service_account)
        }
    }

    /// For the journal alone.
    pub fn note(&self, reason: &str, message: &str) {
        tracing::info!("{message}");
        self.journal.send_modify(|journal| {
            journal.add(jiff::Timestamp::now().as_second(), false, reason, message)
        });
    }

    /// Like `note`, as a warning.
    pub fn note_trouble(&self, reason: &str, message: &str) {
        tracing::warn!("{message}");
        self.journal.send_modify(|journal| {
            journal.add(jiff::Timestamp::now().as_second(), true, reason, message)
        });
    }

    /// For one of the agent's own Secrets.
    pub fn report_rebuilt(&self, name: &str) {
        let message = format!(
            "the Secret {}/{name} was lost, damaged or put back, and has been rebuilt",
            self.seat.home
        );
        self.note_trouble("StateRebuilt", &message);
    }

    pub fn next_sequence(&self) -> u64 {
        let mut sequence = 0;
        self.journal.send_if_modified(|journal| {
            sequence = journal.next_sequence();
            false
        });
        sequence
    }

    /// As a chart would see them now.
    pub async fn capabilities(&self) -> Result<Arc<towline_render::chart::Cluster>> {
        self.discovery.capabilities(Instant::now()).await
    }

    /// Leaves a warning Event on the release.
    pub fn warn(&self, key: &ReleaseKey, reason: &'static str, message: String) {
        self.events.send(key, true, reason, message);
    }

    /// Finds where the objects of an inventory are, and watches them.
    pub async fn locate(&self, inventory: &[Entry], since: Instant) -> Result<Vec<Tracked>> {
        let mut tracked = Vec::new();
        for entry in inventory {
            tracked.push(
                self.monitor.track(
                    entry,
                    self.discovery
                        .find_in_any_version(&entry.object, since)
                        .await?,
                    None,
                ),
            );
        }
        Ok(tracked)
    }
}

/// What to tell the operator.
pub enum Note {
    Step(String),
    /// For something that may never come. It matters more than why the last attempt failed.
    Stalled(String),
}

pub struct Session<'a> {
    pub(super) site: &'a Site,
    /// See [`Site::api_for`].
    pub(super) api: ApiServer,
    pub(super) key: &'a ReleaseKey,
    pub(super) options: &'a ReleaseOptions,
    pub(super) records: Records,
    /// What is known of the cluster's APIs must be no older than this.
    pub since: Instant,
    /// How many attempts in a row have failed before this one.
    pub failures: u32,
    /// The objects that pass to another profile's `policyRefs`, and so are not deleted.
    pub spared: BTreeSet<String>,
    progress: &'a (dyn Fn(Note) + Sync),
    deadline: Mutex<Instant>,
    redactor: Mutex<Redactor>,
    /// The chart's CRDs that are not applied yet, in case something needs one before its turn.
    definitions: Mutex<Vec<Object>>,
    pub(super) applied_webhooks: AtomicBool,
    /// Whether a template's `lookup` has found a Secret.
    pub(super) has_looked_up_secret: AtomicBool,
    /// What was left in place instead of being deleted.
    pub(super) kept: Mutex<Vec<Target>>,
}

/// Nothing that these locks guard can be left half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Session<'a> {
    pub fn new(
        site: &'a Site,
        key: &'a ReleaseKey,
        options: &'a ReleaseOptions,
        redactor: Redactor,
        progress: &'a (dyn Fn(Note) + Sync),
    ) -> Self {
        let api = site.api_for(options);
        // The records of plain manifests are in the agent's own namespace, where a tenant has no rights.
        let record_keeper = if site.seat.holds_resources(key) {
            &site.api
        } else {
            &api
        };
        Self {
            site,
            key,
            options,
            records: Records::new(record_keeper, &key.namespace),
            api,
            has_looked_up_secret: AtomicBool::new(false),
            since: Instant::now(),
            failures: 0,
            spared: BTreeSet::new(),
            progress,
            deadline: Mutex::new(Instant::now() + options.timeout()),
            redactor: Mutex::new(redactor),
            definitions: Mutex::default(),
            applied_webhooks: AtomicBool::new(false),
            kept: Mutex::default(),
        }
    }

    pub(super) fn step(&self, note: impl Into<String>) {
        (self.progress)(Note::Step(self.mask_names(&note.into())));
    }

    /// For towline's own sentences, in which only the name of an object can have come from a Secret.
    pub(super) fn mask_names(&self, text: &str) -> String {
        self.redactor().masks().apply(text)
    }

    /// `cause` may quote values.
    pub(super) fn waiting(&self, subject: &str, cause: &str) {
        let cause = self.redactor().clean(cause);
        self.step(format!("{subject}: {cause}"));
    }

    pub(super) fn stalled(&self, note: String) {
        (self.progress)(Note::Stalled(self.mask_names(&note)));
    }

    pub(super) fn event(&self, reason: &'static str, message: impl Into<String>) {
        self.site
            .events
            .send(self.key, false, reason, self.mask_names(&message.into()));
    }

    pub(super) fn redactor(&self) -> MutexGuard<'_, Redactor> {
        lock(&self.redactor)
    }

    pub(super) fn definitions(&self) -> MutexGuard<'_, Vec<Object>> {
        lock(&self.definitions)
    }

    /// Makes an error fit to be shown.
    pub(super) fn conclude(&self, error: Error) -> Error {
        Error {
            past_webhooks: self.applied_webhooks.load(Relaxed),
            ..error.redacted(&self.redactor())
        }
    }

    pub(super) fn restart_clock(&self) {
        *lock(&self.deadline) = Instant::now() + self.options.timeout();
    }

    pub(super) fn excuse(&self, time: Duration) {
        *lock(&self.deadline) += time;
    }

    /// For a wait that begins now. Even past the operation's deadline, there is time to look once.
    pub(super) fn deadline(&self) -> Instant {
        (*lock(&self.deadline)).max(Instant::now() + Duration::from_secs(2))
    }

    pub(super) fn timed_out(&self) -> String {
        format!("within the timeout of {} s", self.options.timeout_seconds)
    }

    pub(super) async fn find(&self, object: &ObjectRef) -> Result<Option<Target>> {
        self.site.discovery.find(object, self.since).await
    }

    /// The object's metadata, if it exists.
    pub(super) async fn find_live(&self, object: &ObjectRef) -> Result<Option<(Target, Value)>> {
        let Some(target) = self
            .site
            .discovery
            .find_in_any_version(object, self.since)
            .await?
        else {
            return Ok(None);
        };
        Ok(self
            .api
            .get_metadata(&target)
            .await?
            .map(|live| (target, live)))
    }
}

/// Runs them a few at a time, and gives their results in order.
pub(super) async fn in_parallel<T, F: Future<Output = Result<T>>>(work: Vec<F>) -> Result<Vec<T>> {
    use futures::{StreamExt, TryStreamExt};
    futures::stream::iter(work)
        .buffered(PARALLEL_CALLS)
        .try_collect()
        .await
}
