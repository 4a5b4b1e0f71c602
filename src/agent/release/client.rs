//! The entry point for all work on one release.
//!
//! It owns the little state that the steps of one attempt share, and does no work itself. Each
//! public method builds the small type that does the job, from just the handles that it needs.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tokio::sync::Mutex as AsyncMutex;
use tokio::time::Instant;
use towline_model::{Release, ReleaseKey, ReleaseOptions, Remedy, Removal};

use super::attempt::{ProgressNote, Reporter, WaitDeadline};
use super::error::Result;
use super::helm::{ChartObject, History, ReleaseRecords};
use super::kubernetes::{ApiServer, ApiTarget, ClusterAccess, ObjectRef};
use super::masking::{Masks, Redactor};
use super::monitor::{Monitor, TrackedObject};
use super::objects::{Applier, Deleter, Handover, Neighbours, NoNeighbours};
use super::operations::{
    self, DeployOutcome, Deployer, OperationRunner, Removable, SurveyOutcome, Surveyor,
    TakeoverCheck, Uninstaller,
};
use super::preview::{EarlierRelease, Previewer};
use super::render::{self, ChartRenderer, RenderSource};
use super::site::Site;
use super::state::{self, Ledger, StateUpkeep};
use super::stuck_pods::StuckPodReplacer;

/// Works on one release. Make a new one for each attempt.
///
/// Every method may be cancelled at any point, and the next attempt finishes what it began. An
/// error that could quote a value or a Secret is redacted.
pub struct ReleaseClient<'a> {
    /// Cached API discovery is used only if it is no older than this. Set it to the current time
    /// after a wait in which the cluster may have gained APIs.
    pub discovery_since: Instant,
    /// How many attempts in a row have failed before this one.
    pub earlier_failures: u32,
    /// The ids of objects that must not be deleted, such as those that pass to another profile.
    pub spared_ids: BTreeSet<String>,
    /// What an operator has allowed for this release.
    pub remedy: Remedy,
    /// The other releases, to and from which objects may pass.
    pub neighbours: &'a dyn Neighbours,
    pub(super) records: ReleaseRecords,
    pub(super) reporter: Reporter<'a>,
    site: &'a Site,
    key: &'a ReleaseKey,
    options: &'a ReleaseOptions,
    profile_api: ApiServer,
    deadline: WaitDeadline,
    /// The CRDs that the applier has yet to apply. They are kept here because each step builds its
    /// own applier.
    pending_crds: Mutex<Vec<ChartObject>>,
    /// The objects that the deleters of this attempt have left in place.
    kept_objects: Mutex<Vec<ApiTarget>>,
}

impl<'a> ReleaseClient<'a> {
    /// Prepares to work on the release `key`, as the cluster knows it, without calling the API
    /// server.
    ///
    /// `options` must be those of the release or the removal that the methods are then given. Pass
    /// `&drop` as `on_progress` to discard the progress notes.
    pub fn new(
        site: &'a Site,
        key: &'a ReleaseKey,
        options: &'a ReleaseOptions,
        redactor: Redactor,
        on_progress: &'a (dyn Fn(ProgressNote) + Sync),
    ) -> Self {
        let now = Instant::now();
        let profile_api = site.api_for(options);
        // The records of plain manifests are in the agent's namespace, where a tenant has no
        // rights.
        let records_api = if site.scope.is_plain_manifests(key) {
            &site.api
        } else {
            &profile_api
        };
        Self {
            discovery_since: now,
            earlier_failures: 0,
            spared_ids: BTreeSet::new(),
            remedy: Remedy::default(),
            neighbours: &NoNeighbours,
            records: ReleaseRecords::new(records_api, key),
            reporter: Reporter::new(key, &site.events, redactor, on_progress),
            site,
            key,
            options,
            profile_api,
            deadline: WaitDeadline::new(options),
            pending_crds: Mutex::default(),
            kept_objects: Mutex::default(),
        }
    }

    /// Compares `release` with what the cluster has, and returns whether it has to be deployed. If
    /// only the ledger is out of date, it updates the ledger.
    pub async fn survey(&self, ledger: &mut Ledger, release: &Release) -> Result<SurveyOutcome> {
        let result = self.surveyor().survey(ledger, release).await;
        self.redact_error(result).map_err(|mut error| {
            // This stops the worker from deleting a webhook of the release that blocked the survey.
            // A survey applies nothing, so it would not create the webhook again.
            error.is_past_webhooks = true;
            error
        })
    }

    /// Installs or upgrades a release that a survey found outdated. A failure leaves what ran
    /// before running.
    pub async fn deploy(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        history: History,
        source: RenderSource<'_>,
    ) -> Result<DeployOutcome> {
        let deployer = self.deployer();
        let mut result = Box::pin(deployer.deploy(ledger, release, history, source)).await;
        if let Err(error) = result {
            result = Err(Box::pin(self.deleter().handle_terminating_namespace(error)).await);
        }
        self.redact_error(result)
    }

    /// Sets aside the Helm records that are in the way, if the remedy allows that.
    pub async fn discard_obstructing_records(&self) -> Result<()> {
        if !self.remedy.discard_state {
            return Ok(());
        }
        let discarding = operations::discard_obstructing_records(&self.records, &self.reporter);
        self.redact_error(Box::pin(discarding).await)
    }

    /// Returns the objects that deploying `release` would leave it with. It writes nothing.
    pub async fn wanted_objects(
        &self,
        release: &Release,
        source: RenderSource<'_>,
    ) -> Result<Vec<ObjectRef>> {
        let renderer = self.renderer();
        let finding = operations::find_wanted_objects(
            &renderer,
            &self.reporter,
            &self.records,
            release,
            &source,
        );
        self.redact_error(Box::pin(finding).await)
    }

    /// Replaces each pod that holds up the update of one of the release's StatefulSets for good,
    /// whenever `may_act` holds. It never returns.
    pub async fn replace_stuck_pods(&self, may_act: impl Fn() -> bool) {
        let replacer = StuckPodReplacer {
            api: &self.profile_api,
            monitor: self.monitor(),
            key: self.key,
            store: &self.site.store,
            reporter: &self.reporter,
        };
        replacer.run(may_act).await;
    }

    /// Installs the agent as `helm install` would, unless it is installed. Returns whether it did.
    pub async fn bootstrap(&self, release: &Release, source: RenderSource<'_>) -> Result<bool> {
        operations::bootstrap(&self.surveyor(), &self.deployer(), release, source).await
    }

    /// Ends an unfinished deployment of a release that is no longer to be deployed. An upgrade of
    /// the agent's own release is rolled back.
    pub async fn abandon(&self, ledger: &Ledger) -> Result<()> {
        operations::abandon(&self.runner(), ledger).await
    }

    /// Finds what `removal` has to uninstall.
    pub async fn find_removable(&self, removal: &Removal) -> Result<Removable> {
        let store = &self.site.store;
        let takeover = self.takeover_check();
        operations::find_removable(
            &self.cluster(),
            store,
            &takeover,
            self.key,
            removal,
            &self.remedy,
        )
        .await
    }

    /// Whether someone else installed the release, and the agent took it over.
    pub async fn was_adopted(&self, ledger: &Ledger) -> Result<bool> {
        operations::was_adopted(&self.site.api, self.key, ledger).await
    }

    /// Says what has become of the last operation that did not succeed.
    pub async fn earlier_attempt(
        &self,
        ledger: &Ledger,
        release: &Release,
        history: &History,
    ) -> Result<operations::EarlierAttempt> {
        operations::find_earlier_attempt(&self.records, ledger, release, history).await
    }

    /// Uninstalls the release. Returns the names of the objects that were kept.
    pub async fn uninstall(&self, ledger: Ledger) -> Result<Vec<String>> {
        let uninstaller = Uninstaller {
            options: self.options,
            reporter: &self.reporter,
            records: &self.records,
            store: &self.site.store,
            applier: self.applier(),
            monitor: self.monitor(),
        };
        self.redact_error(Box::pin(uninstaller.uninstall(ledger)).await)
    }

    /// Deletes the agent's state about the release, and leaves the release running. An unfinished
    /// deployment is ended first.
    pub async fn disown(&self, ledger: Ledger) -> Result<()> {
        operations::disown(&self.runner(), &self.site.store, ledger).await
    }

    /// Returns once someone else has uninstalled the release, which had these `objects`.
    pub async fn wait_until_uninstalled(&self, objects: &[TrackedObject]) -> Result<()> {
        operations::wait_until_uninstalled(self.monitor(), &self.records, objects).await
    }

    /// Returns the diff from the deployed revision to the `coming` release, or without one, the
    /// diff of an uninstall. It writes nothing.
    pub async fn preview(
        &self,
        coming: Option<(&Release, RenderSource<'_>)>,
        earlier: &[EarlierRelease<'_>],
    ) -> Result<String> {
        let previewer = Previewer {
            cluster: self.cluster(),
            options: self.options,
            reporter: &self.reporter,
            records: &self.records,
            store: &self.site.store,
            renderer: self.renderer(),
            takeover: self.takeover_check(),
            spared_ids: &self.spared_ids,
        };
        self.redact_error(Box::pin(previewer.preview(coming, earlier)).await)
    }

    /// Works out the masks of a running release whose ledger has none.
    pub async fn compute_masks(
        &self,
        release: &Release,
        source: RenderSource<'_>,
    ) -> Result<Masks> {
        let renderer = self.renderer();
        let computing = Box::pin(render::compute_masks(
            &renderer,
            &self.records,
            release,
            &source,
        ));
        self.redact_error(computing.await)
    }

    /// Puts `masks` in the ledger of a release at rest, and writes it.
    pub async fn store_masks(&self, ledger: &AsyncMutex<Ledger>, masks: Masks) -> Result<()> {
        state::store_masks(&self.site.store, ledger, masks).await
    }

    /// Rebuilds the stored state of a release at rest whenever it is lost. Returns once that state
    /// has changed together with Helm's records, so that the release needs a new survey.
    pub async fn keep_state_intact(
        &self,
        ledger: &AsyncMutex<Ledger>,
        release: &Release,
    ) -> Result<()> {
        let upkeep = StateUpkeep {
            store: &self.site.store,
            records: &self.records,
            monitor: self.monitor(),
            agent_namespace: &self.site.scope.agent_namespace,
            on_rebuilt: &|secret_name| self.site.report_rebuilt(secret_name),
        };
        upkeep.run(ledger, release).await
    }

    /// Stores how each of these expiring Jobs ends. It returns only with an error.
    pub async fn record_job_outcomes(
        &self,
        ledger: &AsyncMutex<Ledger>,
        jobs: &[TrackedObject],
    ) -> Result<()> {
        state::record_job_outcomes(&self.site.store, self.monitor(), ledger, jobs).await
    }

    /// Begins another piece of work at `now`, with fresh discovery.
    pub(super) fn restart(&mut self, now: Instant) {
        self.discovery_since = now;
    }

    /// Redacts the error, if there is one, and notes in it whether webhooks had been applied.
    fn redact_error<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.reporter.finish_error(error))
    }
}

/// These methods build the types that do the work. The later types are made from the earlier ones.
impl<'a> ReleaseClient<'a> {
    pub(super) fn monitor(&self) -> &'a Monitor {
        &self.site.monitor
    }

    pub(super) fn cluster(&self) -> ClusterAccess<'_> {
        ClusterAccess {
            profile_api: &self.profile_api,
            agent_api: &self.site.api,
            discovery: &self.site.discovery,
            discovery_since: self.discovery_since,
        }
    }

    fn renderer(&self) -> ChartRenderer<'_> {
        ChartRenderer::new(self.cluster(), &self.reporter, self.key, self.options)
    }

    fn takeover_check(&self) -> TakeoverCheck<'_> {
        TakeoverCheck {
            cluster: self.cluster(),
            records: &self.records,
            options: self.options,
            scope: &self.site.scope,
        }
    }

    fn surveyor(&self) -> Surveyor<'_> {
        Surveyor {
            cluster: self.cluster(),
            records: &self.records,
            store: &self.site.store,
            reporter: &self.reporter,
            takeover: self.takeover_check(),
            discards_state: self.remedy.discard_state,
        }
    }

    fn deleter(&self) -> Deleter<'_> {
        Deleter {
            cluster: self.cluster(),
            reporter: &self.reporter,
            deadline: &self.deadline,
            key: self.key,
            agent_namespace: &self.site.scope.agent_namespace,
            spared_ids: &self.spared_ids,
            kept: &self.kept_objects,
            handover: Handover {
                neighbours: self.neighbours,
                store: &self.site.store,
                waiting: &self.site.waiting_releases,
            },
            remedy: &self.remedy,
        }
    }

    pub(super) fn applier(&self) -> Applier<'_> {
        Applier {
            cluster: self.cluster(),
            reporter: &self.reporter,
            deadline: &self.deadline,
            deleter: self.deleter(),
            key: self.key,
            options: self.options,
            is_plain_manifests: self.site.scope.is_plain_manifests(self.key),
            pending_crds: &self.pending_crds,
        }
    }

    fn runner(&self) -> OperationRunner<'_> {
        OperationRunner {
            key: self.key,
            options: self.options,
            scope: &self.site.scope,
            reporter: &self.reporter,
            records: &self.records,
            applier: self.applier(),
            monitor: self.monitor(),
            lacks_link: &self.site.lacks_link,
        }
    }

    fn deployer(&self) -> Deployer<'_> {
        Deployer {
            runner: self.runner(),
            renderer: self.renderer(),
            store: &self.site.store,
            earlier_failures: self.earlier_failures,
        }
    }
}
