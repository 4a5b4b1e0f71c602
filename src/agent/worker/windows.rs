//! Holds an upgrade or a removal back until the site's windows allow it.
//!
//! The windows are in the stored assignment, and the time is the site's own, so this needs no hub.

use std::future::pending;
use std::time::Duration;

use jiff::Timestamp;
use towline_model::{
    ChangeKind, ChangeTiming, ProfileName, Release, ReleaseState, Removal, WindowWait,
};

use super::context::Reconciler;
use super::deploy::maintain_unreported;
use super::inputs::with_site_values;
use crate::release::{EarlierAttempt, Ledger};

/// How often a waiting change looks at the clock, which someone may have set.
const MAX_SLEEP_SECONDS: i64 = 10;

/// What is known of a release that differs from its order.
struct DeployFacts<'a> {
    timing: &'a ChangeTiming,
    /// Whether the order is the version that last succeeded here.
    is_repair: bool,
    /// Whether someone at the site has asked for this version with `site rollback`.
    is_site_rollback: bool,
    earlier_attempt: EarlierAttempt,
    /// Whether this generation has been carried out before, so that the change comes from the site.
    was_carried_out: bool,
    /// The revision of the version that runs. It is 0 if that is not known.
    running_revision: u64,
    /// Whether nothing of the release runs, and no removal may be making room for it.
    is_first_install: bool,
}

/// A change that has to keep to the windows.
pub(super) struct GovernedChange<'a> {
    profile: &'a ProfileName,
    kind: ChangeKind,
    /// `None` if no override applies, because the change is not the one that the hub made.
    timing: Option<&'a ChangeTiming>,
}

/// Returns what kind of change a deployment is, or `None` if it waits for no window.
fn kind_of_deployment(facts: &DeployFacts) -> Option<ChangeKind> {
    // A site that never got the undone revision has nothing to roll back, and would be upgraded.
    let has_undone_version = facts.running_revision == 0
        || facts.running_revision > facts.timing.revision
        || facts.earlier_attempt != EarlierAttempt::None;
    let is_rollback = facts.timing.is_rollback && !facts.was_carried_out && has_undone_version;
    let is_under_way = facts.earlier_attempt == EarlierAttempt::Unfinished;
    if facts.is_repair || facts.is_site_rollback || is_rollback || is_under_way {
        None
    } else if facts.is_first_install {
        Some(ChangeKind::FirstInstall)
    } else {
        Some(ChangeKind::UpgradeOrRemoval)
    }
}

impl Reconciler<'_> {
    /// Returns the change that deploying `release` would be, unless that waits for no window.
    pub(super) async fn governed_deployment<'r>(
        &self,
        release: &'r Release,
        ledger: &Ledger,
        earlier_attempt: EarlierAttempt,
        has_running_record: bool,
    ) -> Option<GovernedChange<'r>> {
        let stored = self.context.stored_assignment();
        let running = self.running_version(ledger).await;
        let timing = &release.options.timing;
        let facts = DeployFacts {
            timing,
            is_repair: ledger.is_last_applied(release),
            is_site_rollback: stored.hold(self.key).is_some_and(|hold| hold.rolled_back),
            earlier_attempt,
            was_carried_out: ledger.intent.is_none() && ledger.generation >= release.generation,
            running_revision: running.map_or(0, |running| running.options.timing.revision),
            is_first_install: ledger.applied.is_none()
                && !has_running_record
                && !self.may_replace_removed_release(release),
        };
        Some(GovernedChange {
            profile: &release.profile,
            kind: kind_of_deployment(&facts)?,
            timing: (!facts.was_carried_out).then_some(timing),
        })
    }

    /// Returns the change that `removal` is, unless it has begun or is part of a rollback.
    pub(super) fn governed_removal<'r>(
        &self,
        removal: &'r Removal,
        ledger: &Ledger,
    ) -> Option<GovernedChange<'r>> {
        let timing = &removal.options.timing;
        let is_exempt = ledger.is_uninstalling() || timing.is_rollback;
        (!is_exempt).then_some(GovernedChange {
            profile: &removal.profile,
            kind: ChangeKind::UpgradeOrRemoval,
            timing: Some(timing),
        })
    }

    /// Returns `change` if there is one, and it has to wait now.
    pub(super) fn waiting_change<'c, 'r>(
        &self,
        change: Option<&'c GovernedChange<'r>>,
    ) -> Option<&'c GovernedChange<'r>> {
        change.filter(|change| self.reason_to_wait(change).is_some())
    }

    /// Returns why the change has to wait now, or `None` if it may go ahead.
    fn reason_to_wait(&self, change: &GovernedChange) -> Option<WindowWait> {
        let stored = self.context.stored_assignment();
        let rules = &stored.assignment.windows;
        let timing = change.timing;
        if timing.is_some_and(|timing| rules.are_overridden(change.profile, timing)) {
            return None;
        }
        let mut wait = rules.wait(change.profile, change.kind, Timestamp::now().as_second())?;
        if let Some(problem) = self.context.clock.problem() {
            wait.message += &format!("; {problem}, and the windows go by it");
        }
        Some(wait)
    }

    /// Waits until the change may go ahead, and shows `state` meanwhile. The version that runs is
    /// maintained for so long, so whatever was read of the release before is out of date afterwards.
    pub(super) async fn wait_for_window(
        &self,
        change: &GovernedChange<'_>,
        ledger: &Ledger,
        state: ReleaseState,
    ) {
        self.status.set_state_unless_failed(state, "");
        let maintaining = async {
            // To go back from a failed attempt would be a change of its own.
            match self.running_version(ledger).await {
                Some(running) if ledger.intent.is_none() => {
                    maintain_unreported(self.context, running.without_prerequisites()).await;
                }
                _ => {}
            }
            pending().await
        };
        tokio::select! {
            () = self.sleep_until_allowed(change) => {}
            () = maintaining => {}
        }
    }

    async fn sleep_until_allowed(&self, change: &GovernedChange<'_>) {
        let mut assignments = self.context.stored.clone();
        loop {
            assignments.mark_unchanged();
            let wait = self.reason_to_wait(change);
            self.status.set_window_wait(wait.clone());
            let Some(wait) = wait else {
                return;
            };
            let now = Timestamp::now().as_second();
            let seconds_left = wait.window.opens.map_or(i64::MAX, |opens| opens - now);
            let pause = Duration::from_secs(seconds_left.clamp(1, MAX_SLEEP_SECONDS) as u64);
            _ = tokio::time::timeout(pause, assignments.changed()).await;
        }
    }

    /// Returns the earlier order that the cluster still runs, if it is stored.
    pub(super) async fn running_version(&self, ledger: &Ledger) -> Option<Release> {
        let stored = self.context.stored_assignment();
        let previous = stored.previous.release(self.key)?;
        let as_applied = with_site_values(self.site, previous).await.ok()?;
        ledger
            .is_last_applied(&as_applied)
            .then(|| previous.clone())
    }

    /// Whether a removal that keeps to the windows is unfinished. A release that was only renamed
    /// would otherwise take the objects of the old one at any hour.
    fn may_replace_removed_release(&self, release: &Release) -> bool {
        let stored = self.context.stored_assignment();
        let assignment = &stored.assignment;
        let statuses = self.context.statuses.subscribe();
        let table = statuses.borrow();
        assignment.removals.iter().any(|removal| {
            let is_related = removal.profile == release.profile
                || removal.key.namespace == release.key.namespace;
            is_related
                && assignment.windows.govern(&removal.profile)
                && !table.has_reached(&removal.key, removal.generation, ReleaseState::Removed)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::ChangeKind::{FirstInstall, UpgradeOrRemoval};
    use super::*;

    #[test]
    fn only_a_change_that_has_not_begun_and_is_no_repair_or_rollback_waits() {
        let upgrade = ChangeTiming {
            revision: 2,
            ..ChangeTiming::default()
        };
        let rollback = ChangeTiming {
            is_rollback: true,
            ..upgrade.clone()
        };
        let waits = Some(UpgradeOrRemoval);
        let no_edit: fn(&mut DeployFacts) = |_| {};
        for (case, timing, edit, expected) in [
            ("an upgrade", &upgrade, no_edit, waits),
            (
                "a first install",
                &upgrade,
                |facts| facts.is_first_install = true,
                Some(FirstInstall),
            ),
            ("a repair", &upgrade, |facts| facts.is_repair = true, None),
            (
                "a rollback at the site",
                &upgrade,
                |facts| facts.is_site_rollback = true,
                None,
            ),
            (
                "an operation that was cut short",
                &upgrade,
                |facts| facts.earlier_attempt = EarlierAttempt::Unfinished,
                None,
            ),
            (
                "another try at one that has ended",
                &upgrade,
                |facts| facts.earlier_attempt = EarlierAttempt::Ended,
                waits,
            ),
            (
                "a rollback from revision 3",
                &rollback,
                |facts| facts.running_revision = 3,
                None,
            ),
            ("an undo of what never came", &rollback, no_edit, waits),
            (
                "an undo of what failed here",
                &rollback,
                |facts| facts.earlier_attempt = EarlierAttempt::Ended,
                None,
            ),
            (
                "a SiteSecret that changes after a rollback",
                &rollback,
                |facts| {
                    facts.running_revision = 0;
                    facts.was_carried_out = true;
                },
                waits,
            ),
        ] {
            let mut facts = DeployFacts {
                timing,
                is_repair: false,
                is_site_rollback: false,
                earlier_attempt: EarlierAttempt::None,
                was_carried_out: false,
                running_revision: 1,
                is_first_install: false,
            };
            edit(&mut facts);
            assert_eq!(kind_of_deployment(&facts), expected, "{case}");
        }
    }
}
