//! One attempt to install or upgrade a release, with all that it waits for on the way.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};
use towline_model::{Assignment, ChartRef, Release, ReleaseContent, ReleaseState, Remedy};

use super::context::{Reconciler, WorkerContext, describe_kept};
use super::inputs::with_site_values;
use super::order::Order;
use crate::release::{
    DeployOutcome, Ledger, Masks, Redactor, ReleaseClient, Result, SurveyOutcome, TrackedObject,
    is_on_trial, options_with_remedy,
};

/// The pause before a release is surveyed again, as while a person's `helm` is at work on it.
const RESURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// How much longer that pause is while another controller manages the release, or while the
/// cluster has a later generation than the stored assignment.
const EXTRA_PAUSE_WHILE_BLOCKED: Duration = Duration::from_secs(10);
/// How long an upgrade waits for charts or images before it maintains the running version
/// meanwhile. Most are stored by then.
const QUICK_WAIT: Duration = Duration::from_secs(3);
/// No row of the status table has this generation, so a worker that has it shows nothing.
const UNREPORTED_GENERATION: u64 = u64::MAX;

/// A release that the cluster has as it was ordered.
pub struct AppliedRelease<'a> {
    /// The release as the assignment has it.
    pub assigned: &'a Release,
    /// The release that was applied, which is `assigned` with the site's values.
    pub release: Cow<'a, Release>,
    pub ledger: Ledger,
    pub objects: Vec<TrackedObject>,
}

/// How one pass of an attempt ended, if it did not fail.
enum PassOutcome {
    Applied {
        ledger: Box<Ledger>,
        objects: Vec<TrackedObject>,
    },
    /// Someone else is at work on the release, or it may have changed during a wait.
    SurveyAgain,
}

/// How a wait for charts or images went.
#[derive(PartialEq)]
enum Wait {
    /// It is over, and nothing has touched the release.
    Undisturbed,
    /// The running version was maintained meanwhile, so the survey is out of date.
    MaintainedOldVersion,
}

impl Reconciler<'_> {
    /// Brings the cluster to the `assigned` release. `failures` attempts in a row have failed
    /// before.
    pub(super) async fn deploy<'o>(
        &self,
        assigned: &'o Release,
        failures: u32,
    ) -> Result<Box<AppliedRelease<'o>>> {
        loop {
            let release = with_site_values(self.site, assigned).await?;
            if !assigned.content.site_values().is_empty() {
                self.status.set_redactor(Redactor::for_release(&release));
            }
            match self.survey_and_apply(assigned, &release, failures).await? {
                PassOutcome::Applied { ledger, objects } => {
                    return Ok(Box::new(AppliedRelease {
                        assigned,
                        release,
                        ledger: *ledger,
                        objects,
                    }));
                }
                PassOutcome::SurveyAgain => sleep(RESURVEY_INTERVAL).await,
            }
        }
    }

    /// Looks at what the cluster has, and installs or upgrades if that is not `release`, which is
    /// `assigned` with the site's values.
    async fn survey_and_apply(
        &self,
        assigned: &Release,
        release: &Release,
        failures: u32,
    ) -> Result<PassOutcome> {
        let key = &self.local_key;
        let progress = self.progress_reporter(ReleaseState::Applying);
        let redactor = Redactor::for_release(release);
        let mut ledger = Box::new(Ledger::load(&self.site.store, key, &release.profile).await?);
        let remedy = self.remedy(Some(&ledger));
        let options = options_with_remedy(&release.options, &remedy);
        let mut client = ReleaseClient::new(self.site, key, &options, redactor, &progress);
        client.earlier_failures = failures;
        client.remedy = remedy.clone();
        client.neighbours = self;
        client.discard_obstructing_records().await?;

        if !release.has_secrets() && ledger.masks.is_none() {
            // There is nothing to hide, so the masks need not be worked out.
            ledger.masks = Some(Masks::default());
        }
        let survey = client.survey(&mut ledger, release).await?;
        let objects = self.track_objects(&ledger, client.discovery_since).await?;
        let history = match survey {
            SurveyOutcome::Outdated(history) => history,
            SurveyOutcome::UpToDate => {
                self.spend_remedy(&mut ledger, release, &remedy).await?;
                self.show_applied(release, &ledger, String::new());
                return Ok(PassOutcome::Applied { ledger, objects });
            }
            SurveyOutcome::HelmRunning(reason) => {
                self.show_blocked_by_state(&reason);
                return Ok(PassOutcome::SurveyAgain);
            }
            SurveyOutcome::Overtaken(reason) => {
                self.show_blocked_by_state(&reason);
                sleep(EXTRA_PAUSE_WHILE_BLOCKED).await;
                return Ok(PassOutcome::SurveyAgain);
            }
            SurveyOutcome::Blocked(reason) => {
                self.status.set_state(ReleaseState::Blocked, reason);
                sleep(EXTRA_PAUSE_WHILE_BLOCKED).await;
                return Ok(PassOutcome::SurveyAgain);
            }
        };

        let earlier_attempt = client.earlier_attempt(&ledger, release, &history).await?;
        let is_running = history.running_record().is_some();
        let governed = self.governed_deployment(release, &ledger, earlier_attempt, is_running);
        let governed = Box::pin(governed).await;
        if let Some(change) = self.waiting_change(governed.as_ref()) {
            Box::pin(self.wait_for_window(change, &ledger, ReleaseState::Pending)).await;
            return Ok(PassOutcome::SurveyAgain);
        }

        let is_repair = ledger.is_last_applied(release);
        if !is_repair {
            let storing = async {
                self.wait_for_charts(release).await?;
                Box::pin(self.wait_for_images(&remedy)).await;
                Ok(())
            };
            if self.while_maintaining(&ledger, storing).await? == Wait::MaintainedOldVersion {
                return Ok(PassOutcome::SurveyAgain);
            }
        }
        Box::pin(self.wait_before_deploy(release, &ledger, &remedy)).await;
        // The tags must not move outside a window.
        if self.waiting_change(governed.as_ref()).is_some() {
            return Ok(PassOutcome::SurveyAgain);
        }
        if !is_repair && let Some((images, generation)) = self.activate_images().await? {
            let preloading = async {
                Box::pin(self.wait_for_nodes(images, generation, &remedy)).await;
                Ok(())
            };
            if self.while_maintaining(&ledger, preloading).await? == Wait::MaintainedOldVersion {
                return Ok(PassOutcome::SurveyAgain);
            }
        }
        if has_predecessors(release) {
            // The releases that went first may have brought new APIs.
            client.discovery_since = Instant::now();
        }
        client.spared_ids = self.objects_to_spare(&release.key, &ledger);

        if matches!(release.content, ReleaseContent::Chart { .. }) {
            self.show_pending("getting the chart");
        }
        let source = self.context.render_source(release).await?;
        if self.is_agents_own_release() {
            self.wait_for_link().await?;
            if *with_site_values(self.site, assigned).await? != *release {
                return Ok(PassOutcome::SurveyAgain);
            }
        }

        // The window may have closed during the other waits.
        if self.waiting_change(governed.as_ref()).is_some() {
            return Ok(PassOutcome::SurveyAgain);
        }
        match client.deploy(&mut ledger, release, history, source).await {
            Ok(deployed) => {
                self.spend_remedy(&mut ledger, release, &remedy).await?;
                self.report_deployed(release, &ledger, &deployed);
                let objects = deployed.tracked;
                Ok(PassOutcome::Applied { ledger, objects })
            }
            Err(error) => {
                // What the attempt did create counts towards the health too.
                _ = self.track_objects(&ledger, client.discovery_since).await;
                Err(error)
            }
        }
    }

    /// Ends the remedy of a release that is now applied, so that no later repair makes use of it.
    async fn spend_remedy(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        remedy: &Remedy,
    ) -> Result<()> {
        if remedy.is_empty() {
            return Ok(());
        }
        ledger
            .save_remedy_spent(&self.site.store, release, remedy)
            .await
    }

    fn show_blocked_by_state(&self, reason: &str) {
        let remedy = Remedy {
            discard_state: true,
            ..Remedy::default()
        };
        let message = self.with_advice(reason, &remedy);
        self.status.set_state(ReleaseState::Blocked, message);
    }

    fn report_deployed(&self, release: &Release, ledger: &Ledger, deployed: &DeployOutcome) {
        let chart = release.content.encoded_chart();
        tracing::info!("applied {} {}", chart.name, chart.version);
        let objects = deployed.tracked.clone();
        self.status.set_masks(ledger.masks.clone());
        self.status
            .set_installed(&release.profile, ledger.installed(), objects);
        let message = describe_kept(&deployed.kept).unwrap_or_default();
        self.show_applied(release, ledger, message);
        self.context.counters.deployments.inc();
    }

    /// Shows the release as applied, unless its profile's checks have yet to pass.
    fn show_applied(&self, release: &Release, ledger: &Ledger, message: String) {
        if ledger.has_checks_due(release) {
            let message = "running the profile's checks";
            self.status.set_state(ReleaseState::Applying, message);
        } else {
            self.status.set_state(ReleaseState::Applied, message);
        }
    }

    fn show_pending(&self, message: &str) {
        self.status
            .set_state_unless_failed(ReleaseState::Pending, message);
    }

    /// Waits until the charts of the release's whole profile are stored.
    async fn wait_for_charts(&self, release: &Release) -> Result<()> {
        let stored = self.context.stored_assignment();
        for chart in charts_needed_first(&stored.assignment, release) {
            self.show_pending("getting the chart");
            self.context.charts.prefetch(chart).await?;
        }
        Ok(())
    }

    /// Waits for charts or images. That can take days, so the version that runs is maintained
    /// meanwhile.
    async fn while_maintaining(
        &self,
        ledger: &Ledger,
        waiting: impl Future<Output = Result<()>>,
    ) -> Result<Wait> {
        let mut waiting = pin!(waiting);
        if let Ok(outcome) = timeout(QUICK_WAIT, &mut waiting).await {
            return outcome.map(|()| Wait::Undisturbed);
        }

        match self.running_version(ledger).await {
            Some(running) => tokio::select! {
                outcome = waiting => outcome.map(|()| Wait::MaintainedOldVersion),
                () = maintain_unreported(self.context, running.without_prerequisites()) => {
                    Ok(Wait::MaintainedOldVersion)
                }
            },
            None => waiting.await.map(|()| Wait::Undisturbed),
        }
    }

    /// Holds back an upgrade of the agent itself until the link is up. The new agent is judged by
    /// whether it reaches the hub, so the old one must. An upgrade that is under way does not wait.
    async fn wait_for_link(&self) -> Result<()> {
        let lacks_link = &self.site.lacks_link;
        if *lacks_link.borrow() && !is_on_trial(&self.site.api, &self.local_key).await? {
            self.show_pending(
                "waiting for the hub: the agent upgrades itself only while it is connected",
            );
            _ = lacks_link.subscribe().wait_for(|lacks| !lacks).await;
        }
        Ok(())
    }
}

/// Returns whether anything may have to happen before `release` is deployed.
fn has_predecessors(release: &Release) -> bool {
    let options = &release.options;
    !release.independent || !options.after.is_empty() || !options.checks_before.is_empty()
}

/// Returns the charts that have to be stored before `release` is deployed, in the order of their
/// digests: its own if it has one, and unless it is independent, the others of its profile.
fn charts_needed_first<'a>(assignment: &'a Assignment, release: &'a Release) -> Vec<&'a ChartRef> {
    let mut charts = BTreeMap::new();
    if !release.independent {
        for other in &assignment.releases {
            if other.profile == release.profile
                && let ReleaseContent::Chart { chart, .. } = &other.content
            {
                charts.insert(chart.digest, chart);
            }
        }
    }
    if let ReleaseContent::Chart { chart, .. } = &release.content {
        charts.insert(chart.digest, chart);
    }
    charts.into_values().collect()
}

/// Keeps the `running` version of a release as it is, without touching the release's status. The
/// future is boxed because it contains the worker's loop again.
pub(super) fn maintain_unreported(context: &WorkerContext, running: Release) -> BoxFuture<'_, ()> {
    Box::pin(async move {
        let key = running.key.clone();
        let reconciler = Reconciler::new(context, &key, UNREPORTED_GENERATION);
        reconciler.reconcile(&Order::Deploy(running)).await;
    })
}
