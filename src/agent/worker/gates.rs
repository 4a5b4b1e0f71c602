//! What a deployment or a removal waits for, before and after its operation: the entries that go
//! first, and its profile's checks.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use towline_link::net::Retry;
use towline_model::{ObjectCheck, Release, ReleaseOptions, ReleaseState, Remedy, Removal};

use super::context::Reconciler;
use super::queue::{Prerequisites, Queue};
use super::retries::state_of_failing_check;
use crate::release::{Ledger, Redactor, WhenAbsent};
use crate::retry::retry_forever;

/// Some of a profile's checks, and how to run them.
struct CheckGate<'a> {
    checks: &'a [ObjectCheck],
    options: &'a ReleaseOptions,
    /// What it means if the object of a check does not exist.
    absence: WhenAbsent,
    /// The state to show while a check fails.
    waiting_state: ReleaseState,
    redactor: Redactor,
}

impl<'a> CheckGate<'a> {
    fn of_release(
        release: &'a Release,
        checks: &'a [ObjectCheck],
        waiting_state: ReleaseState,
    ) -> Self {
        Self {
            checks,
            options: &release.options,
            absence: WhenAbsent::Fails,
            waiting_state,
            redactor: Redactor::for_release(release),
        }
    }

    fn of_removal(removal: &'a Removal, checks: &'a [ObjectCheck]) -> Self {
        Self {
            checks,
            options: &removal.options,
            absence: WhenAbsent::Passes,
            waiting_state: ReleaseState::Removing,
            redactor: Redactor::default(),
        }
    }
}

impl Reconciler<'_> {
    /// Waits until `release` may be installed or upgraded.
    pub(super) async fn wait_before_deploy(
        &self,
        release: &Release,
        ledger: &Ledger,
        remedy: &Remedy,
    ) {
        let state = ReleaseState::Pending;
        let prerequisites = Prerequisites {
            queue: Queue::Releases,
            key: &release.key,
            follows_profile_order: !release.independent,
            after_profiles: &release.options.after,
            is_repair: ledger.is_last_applied(release),
        };
        self.wait_for_others(prerequisites, state).await;

        let checks = &release.options.checks_before;
        if !checks.is_empty() && !remedy.skip_checks {
            let gate = CheckGate::of_release(release, checks, state);
            self.wait_for_checks(gate).await;
        }
    }

    /// Runs the checks that follow a deployment, and then shows the release as applied. Once they
    /// have passed for a generation, they are not run again.
    pub(super) async fn check_after_deploy(&self, release: &Release, ledger: &Mutex<Ledger>) {
        if !ledger.lock().await.has_checks_due(release) {
            return;
        }
        let state = ReleaseState::Applying;
        let prerequisites = Prerequisites {
            queue: Queue::Releases,
            key: &release.key,
            follows_profile_order: true,
            after_profiles: &[],
            is_repair: false,
        };
        self.wait_for_others(prerequisites, state).await;
        let gate = CheckGate::of_release(release, &release.options.checks_after, state);
        self.wait_for_checks(gate).await;

        retry_forever(|| async {
            let mut ledger = ledger.lock().await;
            ledger.save_checks_passed(&self.site.store, release).await
        })
        .await;
        self.status.set_state(ReleaseState::Applied, "");
    }

    /// Waits until the release may be uninstalled. The checks do not stop an uninstall that has
    /// already begun.
    pub(super) async fn wait_before_removal(&self, removal: &Removal, ledger: &Ledger) {
        let prerequisites = Prerequisites {
            queue: Queue::Removals,
            key: &removal.key,
            follows_profile_order: !removal.independent,
            after_profiles: &removal.options.after,
            is_repair: false,
        };
        self.wait_for_others(prerequisites, ReleaseState::Removing)
            .await;

        if !ledger.is_uninstalling() && !self.remedy(None).skip_checks {
            let gate = CheckGate::of_removal(removal, &removal.options.checks_before);
            self.wait_for_checks(gate).await;
        }
    }

    /// Runs the checks that follow a removal, once the profile's earlier removals are finished.
    pub(super) async fn check_after_removal(&self, removal: &Removal) {
        let checks = &removal.options.checks_after;
        if checks.is_empty() || self.remedy(None).skip_checks {
            return;
        }
        let prerequisites = Prerequisites {
            queue: Queue::Removals,
            key: &removal.key,
            follows_profile_order: true,
            after_profiles: &[],
            is_repair: false,
        };
        self.wait_for_others(prerequisites, ReleaseState::Removing)
            .await;
        self.wait_for_checks(CheckGate::of_removal(removal, checks))
            .await;
    }

    /// Waits until the entries that go first are finished, and shows `waiting_state` meanwhile.
    async fn wait_for_others(&self, prerequisites: Prerequisites<'_>, waiting_state: ReleaseState) {
        let finished_state = prerequisites.queue.finished_state();
        let mut statuses = self.context.statuses.subscribe();
        let mut shown = None;
        loop {
            let assignment = self.context.stored_assignment().assignment.clone();
            // The table stays locked while it is borrowed, so the borrow ends before any write.
            let reason = {
                let table = statuses.borrow_and_update();
                prerequisites.reason_to_wait(&assignment, |entry| {
                    table.has_reached(entry.key, entry.generation, finished_state)
                        || (prerequisites.is_repair
                            && (table.awaits_window(entry.key) || table.awaits_images(entry.key)))
                })
            };
            let Some(reason) = reason else {
                return;
            };

            if shown.as_ref() != Some(&reason) {
                self.status.set_state_unless_failed(waiting_state, &reason);
                shown = Some(reason);
            }
            _ = statuses.changed().await;
        }
    }

    /// Repeats the checks until they pass, however long that takes. After the release's timeout, it
    /// shows the release as failed meanwhile.
    async fn wait_for_checks(&self, gate: CheckGate<'_>) {
        let deadline = Instant::now() + gate.options.timeout();
        let mut backoff = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
        while let Some(failure) = self
            .site
            .first_failing_check(gate.checks, gate.absence, gate.options)
            .await
        {
            let state = state_of_failing_check(Instant::now(), deadline, gate.waiting_state);
            let mut message = gate.redactor.redact(&failure);
            if state == ReleaseState::Failed {
                let remedy = Remedy {
                    skip_checks: true,
                    ..Remedy::default()
                };
                message = self.with_advice(&message, &remedy);
            }
            self.status.set_state(state, message);
            backoff.wait().await;
        }
    }
}
