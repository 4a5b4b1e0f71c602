//! The one value that holds all that a cluster's releases share.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::{
    Census, Classification, DataReference, Journal, ObjectCheck, Release, ReleaseKey,
    ReleaseOptions, Remedy,
};
use towline_render::chart;

use super::census::{CensusTaker, RecordSummaryCache};
use super::census_watch::{self, CensusObservations};
use super::checks::{self, WhenAbsent};
use super::secrets;
use super::webhooks::{self, BlockingWebhook};
use crate::release::error::{Error, Result};
use crate::release::helm::InventoryEntry;
use crate::release::kubernetes::{ApiServer, Discovery, EventRecorder, EventType, StateStore};
use crate::release::monitor::{Monitor, TrackedObject};
use crate::release::own_release::with_own_site_values;
use crate::release::scope::AgentScope;
use crate::supervisor::BackgroundTasks;

/// The agent's clients, caches and watches for its cluster.
pub struct Site {
    /// The client with the agent's own rights.
    pub api: ApiServer,
    /// The client through which a profile's service account is impersonated. It must have no
    /// identity from a kubeconfig's `as`, which would mix with the service account's.
    pub impersonator: ApiServer,
    pub store: StateStore,
    pub monitor: Monitor,
    pub scope: AgentScope,
    /// Whether the agent has a hub to dial and is not connected to it. An upgrade of the agent
    /// itself waits while this is true.
    pub lacks_link: watch::Sender<bool>,
    /// The notable events at the site, which are reported to the hub.
    pub journal: watch::Sender<Journal>,
    pub(crate) discovery: Discovery,
    pub(crate) events: EventRecorder,
    /// The releases that wait for another to delete an object that is in their way.
    pub(crate) waiting_releases: Mutex<BTreeSet<ReleaseKey>>,
    /// Runs the watches and the writer of Events.
    pub(crate) background: BackgroundTasks,
}

impl Site {
    /// Makes the handles, and starts the task that writes Events. It makes no call yet.
    pub fn new(api: ApiServer, scope: AgentScope) -> Self {
        let journal = watch::Sender::default();
        let background = BackgroundTasks::default();
        Self {
            store: StateStore::new(&api, &scope.agent_namespace),
            monitor: Monitor::new(&api, &scope, &background),
            lacks_link: watch::Sender::new(true),
            discovery: Discovery::new(&api),
            events: EventRecorder::start(
                &api,
                &scope.agent_namespace,
                &scope.instance,
                journal.clone(),
                &background,
            ),
            waiting_releases: Mutex::default(),
            background,
            journal,
            scope,
            impersonator: api.clone(),
            api,
        }
    }

    /// Returns the client for all that a profile asks to read or write. It has the rights of the
    /// profile's service account, if the profile names one.
    pub fn api_for(&self, options: &ReleaseOptions) -> ApiServer {
        if options.service_account.is_empty() {
            self.api.clone()
        } else {
            self.impersonator.impersonating(&options.service_account)
        }
    }

    /// Logs a message and adds it to the journal. It makes no Kubernetes Event.
    pub fn journal_info(&self, reason: &str, message: &str) {
        tracing::info!("{message}");
        self.add_to_journal(EventType::Normal, reason, message);
    }

    /// Logs a warning and adds it to the journal. It makes no Kubernetes Event.
    pub fn journal_warning(&self, reason: &str, message: &str) {
        tracing::warn!("{message}");
        self.add_to_journal(EventType::Warning, reason, message);
    }

    fn add_to_journal(&self, event_type: EventType, reason: &str, message: &str) {
        let is_warning = event_type == EventType::Warning;
        self.journal.send_modify(|journal| {
            journal.add(Timestamp::now().as_second(), is_warning, reason, message);
        });
    }

    /// Warns that one of the agent's own Secrets has had to be rebuilt.
    pub fn report_rebuilt(&self, secret_name: &str) {
        let message = format!(
            "the Secret {}/{secret_name} was lost, damaged or put back, and has been rebuilt",
            self.scope.agent_namespace
        );
        self.journal_warning("StateRebuilt", &message);
    }

    /// Takes the journal's next sequence number, without waking those who watch the journal.
    pub fn next_sequence(&self) -> u64 {
        let mut sequence = 0;
        self.journal.send_if_modified(|journal| {
            sequence = journal.next_sequence();
            false
        });
        sequence
    }

    /// Records a warning Event on a release. The caller must have redacted `message`.
    pub fn warn_on_release(&self, key: &ReleaseKey, reason: &'static str, message: String) {
        self.events
            .record(key, EventType::Warning, reason, &message);
    }

    /// Returns what a chart would see as `.Capabilities` now.
    pub async fn capabilities(&self) -> Result<Arc<chart::ClusterCapabilities>> {
        self.discovery.capabilities(Instant::now()).await
    }

    /// Watches the objects of an inventory. What is known of the cluster's APIs must be no older
    /// than `since`.
    pub async fn track_inventory(
        &self,
        inventory: &[InventoryEntry],
        since: Instant,
    ) -> Result<Vec<TrackedObject>> {
        self.monitor
            .track_all(inventory, &self.discovery, since)
            .await
    }

    /// Runs a profile's checks in order, and says why the first that fails does. The text may quote
    /// an object, and is not redacted.
    pub async fn first_failing_check(
        &self,
        checks: &[ObjectCheck],
        absence: WhenAbsent,
        options: &ReleaseOptions,
    ) -> Option<String> {
        checks::first_failure(&self.api_for(options), &self.discovery, checks, absence).await
    }

    /// Whether the cluster's objects match a Classifier.
    pub async fn classify(&self, classification: &Classification) -> Result<bool> {
        checks::classify(&self.api, &self.discovery, classification).await
    }

    /// Returns `release` with the values of its SiteSecrets laid over the others.
    pub async fn with_site_secrets(&self, release: &Release) -> Result<Release> {
        secrets::with_site_secrets(&self.api_for(&release.options), release).await
    }

    /// Waits until a SiteSecret is at another version than `seen`, and stores that version there.
    /// Start with `None`, for which this returns as soon as the Secret has been looked for.
    pub async fn wait_for_site_secret_change(
        &self,
        reference: &DataReference,
        seen: &mut Option<Value>,
    ) {
        *seen = Some(secrets::wait_for_new_version(&self.api, reference, seen.as_ref()).await);
    }

    /// Returns what to deploy when a profile asks for `release`, and that is the agent's own.
    pub async fn with_own_site_values(&self, release: &Release) -> Result<Release> {
        with_own_site_values(&self.api, &self.store, release).await
    }

    /// Finds the admission webhook that caused `error` by not answering, if one did.
    pub async fn find_blocking_webhook(&self, error: &Error) -> Option<BlockingWebhook> {
        webhooks::find_blocking_webhook(&self.api, error.unreachable_webhook()?).await
    }

    /// Deletes the configuration of a blocking webhook, which must be the release's own. If the
    /// release still wants it, its next attempt puts it back.
    pub async fn delete_blocking_webhook(&self, key: &ReleaseKey, blocker: &BlockingWebhook) {
        blocker.delete(&self.api, &self.events, key).await;
    }

    /// Deletes the configuration of a webhook that blocks the release `key`, if `remedy` names it.
    /// Returns whether it did.
    pub async fn delete_webhook_by_remedy(
        &self,
        key: &ReleaseKey,
        blocker: &BlockingWebhook,
        remedy: &Remedy,
    ) -> bool {
        blocker
            .delete_by_remedy(&self.api, &self.events, key, remedy)
            .await
    }

    /// Keeps `observations` up to date with the cluster's nodes and Helm records. It never returns.
    pub async fn watch_for_census(&self, observations: &watch::Sender<CensusObservations>) {
        census_watch::watch_cluster(&self.api, &self.scope, observations).await;
    }

    /// Takes a census, which leaves out the releases for which `is_managed` holds. Returns `None`
    /// until every watch has begun.
    pub async fn take_census(
        &self,
        observations: &watch::Sender<CensusObservations>,
        is_managed: impl Fn(&ReleaseKey) -> bool,
        cache: &mut RecordSummaryCache,
    ) -> Option<Census> {
        let taker = CensusTaker {
            api: &self.api,
            discovery: &self.discovery,
            scope: &self.scope,
        };
        taker.take(observations, is_managed, cache).await
    }
}
