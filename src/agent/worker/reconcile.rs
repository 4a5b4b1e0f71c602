//! A worker's loop. It carries out one order for one release, trying again for as long as it takes,
//! and then maintains the result.
//!
//! Large futures are boxed throughout the worker, so that a release at rest does not hold the
//! memory that an operation on it needs.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use towline_link::wire;
use towline_model::text::counted;
use towline_model::{ProfileName, Release, ReleaseKey, ReleaseOptions, ReleaseState, Remedy};
use tracing::Instrument;

use super::context::{Reconciler, WorkerContext};
use super::deploy::AppliedRelease;
use super::inputs::wait_for_new_site_values;
use super::order::Order;
use super::retries::{self, BlockedOperation, FailureEffect, NextAttempt, RetrySchedule};
use crate::release::{Error, Ledger, Redactor, ReleaseClient, Result, TrackedObject};
use crate::retry::WarningLog;
use crate::supervisor::{TaskFailure, Worker};

/// The API server takes a moment to stop calling a webhook whose configuration is deleted.
const WEBHOOK_REMOVAL_LAG: Duration = Duration::from_secs(1);

/// One order for one release, as the supervisor runs it.
pub struct ReleaseWorker {
    pub context: Arc<WorkerContext>,
    /// The key that the hub uses.
    pub key: ReleaseKey,
    pub order: Order,
}

impl ReleaseWorker {
    fn reconciler(&self) -> Reconciler<'_> {
        Reconciler::new(&self.context, &self.key, self.order.generation())
    }
}

impl Worker for ReleaseWorker {
    async fn run(&self) {
        let span = tracing::error_span!("work", release = %self.key);
        let reconciler = self.reconciler();
        let reconciling = reconciler.reconcile(&self.order).instrument(span);
        let Some(release) = self.order.release() else {
            return reconciling.await;
        };
        // A stuck pod can hold up a wait, a hook or a rollback as well as a release at rest.
        tokio::select! {
            () = reconciling => {}
            () = reconciler.replace_stuck_pods(release) => {}
        }
    }

    fn report_failure(&self, failure: &TaskFailure) {
        let reconciler = self.reconciler();
        let message = format!("{failure}, and will start again; see the agent's log");
        self.context.counters.failures.inc();
        let site = reconciler.site;
        site.warn_on_release(&reconciler.local_key, "Failed", message.clone());
        reconciler.status.set_failed(message, None);
    }
}

impl Reconciler<'_> {
    /// Carries out `order`. It returns once nothing is left to do, which for a release that is
    /// deployed is never.
    pub(super) async fn reconcile(&self, order: &Order) {
        let release = order.release();
        let max_failures = release.map_or(0, |release| release.options.max_failures);
        let mut schedule = RetrySchedule::new(max_failures);
        let mut warnings = WarningLog::default();
        loop {
            match Box::pin(self.attempt(order, schedule.failures())).await {
                Ok(None) => return,
                Ok(Some(applied)) => {
                    schedule.note_success();
                    warnings.reset();
                    Box::pin(self.maintain(*applied)).await;
                }
                Err(error) if Box::pin(self.delete_webhook_by_remedy(&error)).await => {
                    tokio::time::sleep(WEBHOOK_REMOVAL_LAG).await;
                }
                Err(error) => {
                    schedule.note_failure();
                    self.context.counters.failures.inc();
                    let handling = self.handle_blocking_webhook(error, order, schedule.failures());
                    let error = Box::pin(handling).await;
                    warnings.warn(&error);
                    self.site
                        .warn_on_release(&self.local_key, "Failed", error.to_string());
                    self.show_failure_and_wait(order, &error, &mut schedule)
                        .await;
                }
            }
        }
    }

    /// Makes one attempt, after `failures` that failed in a row. Returns the release if one is now
    /// applied and has to be maintained.
    async fn attempt<'o>(
        &self,
        order: &'o Order,
        failures: u32,
    ) -> Result<Option<Box<AppliedRelease<'o>>>> {
        if let Order::Remove(removal) = order
            && self.remedy(None).abandon
        {
            self.abandon_removal(removal).await?;
            return Ok(None);
        }
        if !self.site.scope.may_work_in(&self.local_key.namespace) {
            self.report_forbidden_namespace(order).await?;
            return Ok(None);
        }
        match order {
            Order::Deploy(release) => return self.deploy(release, failures).await.map(Some),
            Order::Remove(removal) => self.remove(removal).await?,
            Order::Refuse {
                profile,
                missing_capabilities,
                ..
            } => self.refuse(profile, missing_capabilities).await?,
            Order::Hold { profile, .. } => self.hold(profile.as_ref()).await?,
            Order::Orphan => self.orphan().await?,
        }
        Ok(None)
    }

    /// Shows a failure, and waits until the next attempt is due. A change to one of the release's
    /// SiteSecrets ends the wait, even after the worker has given up.
    async fn show_failure_and_wait(
        &self,
        order: &Order,
        error: &Error,
        schedule: &mut RetrySchedule,
    ) {
        let effect = if error.was_undone {
            FailureEffect::Undone
        } else {
            FailureEffect::LeftInPlace
        };
        let site_values_changed = Box::pin(async {
            match order.release() {
                Some(release) => wait_for_new_site_values(self.site, release, None).await,
                None => pending().await,
            }
        });

        let remedy = match (&error.remedy, order) {
            (Some(remedy), _) => Remedy::clone(remedy),
            // The profile may be gone, so a removal always needs a way out.
            (None, Order::Remove(_)) => abandoning(),
            (None, _) => Remedy::default(),
        };
        match schedule.next_attempt(effect) {
            NextAttempt::After(delay) => {
                let mut message = error.to_string();
                if !remedy.is_empty() {
                    message = self.with_advice(&message, &remedy);
                }
                self.status.set_failed(message, Some(error));
                _ = tokio::time::timeout(delay, site_values_changed).await;
            }
            NextAttempt::GiveUp(failures) => {
                let failures = counted(failures as usize, "failure");
                let message =
                    format!("gave up after {failures}, until the release changes: {error}");
                let message = self.with_advice(&message, &remedy);
                self.status.set_failed(message, Some(error));
                site_values_changed.await;
            }
        }
    }

    /// Replaces the stuck pods of the release's StatefulSets, unless someone else is in charge of
    /// the release. It never returns.
    async fn replace_stuck_pods(&self, release: &Release) {
        let redactor = Redactor::for_release(release);
        let key = &self.local_key;
        let client = ReleaseClient::new(self.site, key, &release.options, redactor, &drop);
        let statuses = self.context.statuses.subscribe();
        let may_act = || {
            let table = statuses.borrow();
            !table.has_reached(self.key, self.generation, ReleaseState::Blocked)
        };
        client.replace_stuck_pods(may_act).await;
    }

    /// Deletes the webhook that caused `error`, if an operator has said to. Returns whether it did.
    async fn delete_webhook_by_remedy(&self, error: &Error) -> bool {
        if self.remedy(None).delete_webhooks.is_empty() {
            return false;
        }
        let Some(blocker) = self.site.find_blocking_webhook(error).await else {
            return false;
        };
        let ledger = self.find_ledger().await.ok().flatten();
        let remedy = self.remedy(ledger.as_ref());
        self.site
            .delete_webhook_by_remedy(&self.local_key, &blocker, &remedy)
            .await
    }

    /// Adds to `error` the name of the webhook that caused it, if one did. The webhook is deleted
    /// if it is the release's own and would block every retry.
    async fn handle_blocking_webhook(&self, error: Error, order: &Order, failures: u32) -> Error {
        let Some(blocker) = self.site.find_blocking_webhook(&error).await else {
            return error;
        };
        if let Ok(Some(ledger)) = self.find_ledger().await
            && blocker.belongs_to(&self.local_key, &ledger)
            && error.came_before_webhooks()
        {
            let operation = match order {
                Order::Remove(_) => BlockedOperation::Removal,
                _ if ledger.has_never_run() => BlockedOperation::FirstInstall,
                _ => BlockedOperation::Upgrade,
            };
            if retries::should_delete_webhook(operation, failures) {
                self.site
                    .delete_blocking_webhook(&self.local_key, &blocker)
                    .await;
            }
        }
        blocker.explain(error)
    }

    /// Returns `None` if no agent has worked on the release.
    async fn find_ledger(&self) -> Result<Option<Ledger>> {
        Ledger::find(&self.site.store, &self.local_key).await
    }

    /// Sets the status of a release in a namespace that the site has not granted to the agent.
    async fn report_forbidden_namespace(&self, order: &Order) -> Result<()> {
        match (order, self.find_ledger().await?) {
            (Order::Orphan, None) => self.status.remove_row(),
            (Order::Remove(_), None) => {
                let message = "it was never installed";
                self.status.set_state(ReleaseState::Removed, message);
            }
            (_, ledger) => {
                if let Some(ledger) = ledger {
                    self.status.set_profile_if_unknown(&ledger.profile);
                }
                let mut message = format!(
                    "the site does not let the agent into the namespace {}; \
                     add it to rbac.namespaces there",
                    self.local_key.namespace
                );
                if matches!(order, Order::Remove(_)) {
                    message = self.with_advice(&message, &abandoning());
                }
                self.status.set_state(ReleaseState::Blocked, message);
            }
        }
        Ok(())
    }

    /// Leaves the release as it is, and shows it as blocked by the capabilities that are missing.
    async fn refuse(&self, profile: &ProfileName, missing_capabilities: &[String]) -> Result<()> {
        let ledger = Ledger::load(&self.site.store, &self.local_key, profile).await?;
        self.observe_only(&ledger).await?;
        let message = format!(
            "agent {} does not support {}; upgrade the agent",
            wire::VERSION,
            missing_capabilities.join(", ")
        );
        self.status.set_state(ReleaseState::Blocked, message);
        Ok(())
    }

    /// Leaves a held release as it is. Its state is `Orphaned`, and the dispatcher supplies the
    /// message about the hold.
    async fn hold(&self, profile: Option<&ProfileName>) -> Result<()> {
        if let Some(ledger) = self.find_ledger().await? {
            self.observe_only(&ledger).await?;
        } else if let Some(profile) = profile {
            self.status.set_installed(profile, None, Vec::new());
        }
        self.status.set_state(ReleaseState::Orphaned, "");
        Ok(())
    }

    /// Reports on a release that no profile lists, and forgets it once a person has uninstalled it.
    async fn orphan(&self) -> Result<()> {
        if let Some(ledger) = self.find_ledger().await? {
            let objects = self.observe_only(&ledger).await?;
            self.status.set_state(ReleaseState::Orphaned, "");

            let options = ReleaseOptions::default();
            let redactor = Redactor::default();
            let client = ReleaseClient::new(self.site, &self.local_key, &options, redactor, &drop);
            client.wait_until_uninstalled(&objects).await?;
            client.disown(ledger).await?;
            tracing::info!("it was uninstalled at the site, and is forgotten");
        }
        self.status.remove_row();
        Ok(())
    }

    /// Stops managing the release, but goes on reporting its health. An operation that an earlier
    /// worker left unfinished is abandoned. Returns the objects that are watched.
    async fn observe_only(&self, ledger: &Ledger) -> Result<Vec<TrackedObject>> {
        let objects = self.track_objects(ledger, Instant::now()).await?;
        let options = ReleaseOptions::default();
        let redactor = Redactor::default();
        let client = ReleaseClient::new(self.site, &self.local_key, &options, redactor, &drop);
        client.abandon(ledger).await?;
        Ok(objects)
    }
}

fn abandoning() -> Remedy {
    Remedy {
        abandon: true,
        ..Remedy::default()
    }
}
