//! The removal guard. It judges what a change takes away from clusters, whichever command,
//! controller or timer made the change.
//!
//! Three things need an operator's confirmation: more than [`MAX_UNCONFIRMED_UNINSTALLS`]
//! uninstalls in all, any loss that a change of labels causes, and a source of plain manifests that
//! comes out empty. A command that lacks the confirmation is refused. A change that no operator can
//! confirm, such as one that a site's report causes, goes through with those removals withheld.

use std::collections::BTreeSet;

use towline_model::text::counted;
use towline_model::{ClusterName, MAX_UNCONFIRMED_UNINSTALLS, WithholdReason};
use towline_plan::{Loss, LossExtent, LossVerdict, RemovalTerms};

use super::report::{LossTally, Wording};
use crate::error::PlanningError;
use crate::event::{self, NO_CLUSTER};
use crate::store::{self, Event, Tx};

/// The setting that holds the time of each recent uninstall that nobody was asked about.
const UNATTENDED_UNINSTALLS_SETTING: &str = "removals/unattended";
/// Sites report one by one, so what their reports uninstall within this time counts as one change.
const UNATTENDED_WINDOW_SECONDS: u64 = 3_600;

/// What the caller of a command has agreed to.
#[derive(Debug, Clone, Copy)]
pub struct Confirmation {
    /// Whether the caller passed `--yes`.
    pub is_given: bool,
    /// Whether the caller has agreed to the losses that a change of labels causes. They still count
    /// towards the limits on uninstalls.
    pub covers_labels: bool,
    /// The value of `--max-removals`, which holds even with `--yes`.
    pub max_uninstalls: Option<u32>,
}

impl Confirmation {
    /// Agrees to every removal.
    pub const GIVEN: Self = Self::from_yes_flag(true);

    /// Returns the confirmation of a command whose only flag for it is `--yes`.
    pub const fn from_yes_flag(is_given: bool) -> Self {
        Self {
            is_given,
            covers_labels: false,
            max_uninstalls: None,
        }
    }
}

/// Why a cluster loses something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LossCause {
    /// The change gave the cluster other labels or another namespace.
    Labels,
    Other,
}

/// Collects the losses of one change, and decides whether the change may commit.
#[derive(Default)]
pub struct RemovalGuard {
    /// This is `None` if no operator can confirm the change.
    pub confirmation: Option<Confirmation>,
    /// What the planner is told about removals.
    pub terms: RemovalTerms,
    /// Why the command needs a confirmation, apart from its number of uninstalls.
    objections: BTreeSet<WithholdReason>,
    /// The losses that the command itself causes, and is judged by.
    caused: LossTally,
    /// Every loss that is not withheld, including those that an earlier change caused.
    removed: LossTally,
    withheld: LossTally,
}

/// Returns the losses that count towards the limits.
pub fn new_uninstalls(losses: &[Loss]) -> impl Iterator<Item = &Loss> {
    losses
        .iter()
        .filter(|loss| loss.verdict == LossVerdict::New && loss.is_uninstall())
}

impl RemovalGuard {
    /// Returns why one cluster's losses need a confirmation however few they are, if they do.
    pub fn objection(&self, losses: &[Loss], cause: LossCause) -> Option<WithholdReason> {
        if cause == LossCause::Labels {
            let is_covered = self
                .confirmation
                .is_some_and(|confirmation| confirmation.covers_labels);
            return (!is_covered).then_some(WithholdReason::LabelChange);
        }

        // An undo goes back to a source as it was, and takes away only what was added since.
        if self.terms.is_undo {
            return None;
        }
        let has_empty_source =
            new_uninstalls(losses).any(|loss| matches!(loss.extent, LossExtent::EmptySource(_)));
        has_empty_source.then_some(WithholdReason::EmptySource)
    }

    /// Keeps an objection, if there is one, for [`Self::check`].
    pub fn note_objection(&mut self, objection: Option<WithholdReason>) {
        if let Some(objection) = objection {
            self.objections.insert(objection);
        }
    }

    /// Returns whether this many uninstalls may go ahead with nobody asked. If they may, they are
    /// stored, and count against later ones.
    pub async fn allows_unattended(
        &self,
        tx: &mut Tx,
        uninstalls: usize,
        now: i64,
    ) -> store::Result<bool> {
        // An undo is one whole change, and needs no sum over time.
        if self.terms.is_undo {
            return Ok(uninstalls <= MAX_UNCONFIRMED_UNINSTALLS);
        }

        let stored = tx.setting(UNATTENDED_UNINSTALLS_SETTING).await?;
        let times = stored
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default();
        let Some(times) = add_unattended_uninstalls(times, uninstalls, now) else {
            return Ok(false);
        };
        let text = serde_json::to_string(&times)?;
        tx.set_setting(UNATTENDED_UNINSTALLS_SETTING, &text).await?;
        Ok(true)
    }

    /// Adds the losses of a plan that is being stored.
    pub fn record(&mut self, cluster: &ClusterName, losses: &[Loss]) {
        for loss in losses {
            if matches!(loss.verdict, LossVerdict::Withheld(_)) {
                self.withheld.add(cluster, loss);
                continue;
            }
            self.removed.add(cluster, loss);
            if loss.verdict == LossVerdict::New && self.confirmation.is_some() {
                self.caused.add(cluster, loss);
            }
        }
    }

    /// Refuses a command that lacks the confirmation which it needs, or that passes its own limit.
    pub fn check(&self) -> Result<(), PlanningError> {
        let Some(confirmation) = self.confirmation else {
            return Ok(());
        };
        let uninstalls = self.caused.count_uninstalls();
        if let Some(limit) = confirmation.max_uninstalls
            && uninstalls > limit as usize
        {
            return Err(PlanningError::TooManyRemovals {
                effect: self.describe_effect(),
                limit,
                losses: self.caused.lines().join("\n"),
            });
        }
        if confirmation.is_given {
            return Ok(());
        }

        let cause = match self.objections.first() {
            Some(WithholdReason::LabelChange) => "this change of labels",
            Some(_) => "a source of plain manifests comes out empty, and this",
            None if uninstalls > MAX_UNCONFIRMED_UNINSTALLS => "this",
            None => return Ok(()),
        };
        let effect = self.describe_effect();
        Err(PlanningError::RemovalsUnconfirmed {
            problem: format!("{cause} would {effect}, so nothing was changed"),
            losses: self.caused.lines().join("\n"),
        })
    }

    /// Returns the words that follow "this would" in a refusal.
    fn describe_effect(&self) -> String {
        let uninstalls = self.caused.count_uninstalls();
        if uninstalls == 0 {
            let clusters = counted(self.caused.count_clusters(), "cluster");
            return format!("delete objects from {clusters}");
        }
        let releases = counted(uninstalls, "release");
        let clusters = counted(self.caused.count_clusters_with_uninstalls(), "cluster");
        format!("uninstall {releases} from {clusters}")
    }

    pub fn count_clusters_with_uninstalls(&self) -> usize {
        self.removed.count_clusters_with_uninstalls()
    }

    /// Returns the lines for the caller of a command. There are none if nothing is taken away or
    /// withheld.
    pub fn report(&self, wording: Wording) -> Vec<String> {
        let mut lines = self.removed.describe_as_removed(wording);
        lines.extend(self.withheld.describe_as_withheld(wording));
        lines
    }

    /// Returns one event for all that is removed and one for all that is withheld, if anything is.
    pub fn events(&self, now: i64) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(message) = as_one_line(&self.removed.describe_as_removed(Wording::Actual)) {
            let cluster = self.removed.only_cluster().unwrap_or(NO_CLUSTER);
            events.push(event::normal(now, cluster, "RemovalOrdered", &message));
        }
        if let Some(message) = as_one_line(&self.withheld.describe_as_withheld(Wording::Actual)) {
            let cluster = self.withheld.only_cluster().unwrap_or(NO_CLUSTER);
            events.push(event::warning(now, cluster, "RemovalWithheld", &message));
        }
        events
    }
}

/// Joins a heading and its indented items. Returns `None` if there are no lines.
fn as_one_line(lines: &[String]) -> Option<String> {
    let (heading, items) = lines.split_first()?;
    let items: Vec<_> = items.iter().map(|line| line.trim()).collect();
    Some(format!("{heading} {}", items.join("; ")))
}

/// Returns the times of the recent uninstalls with `count` more at `now`, or `None` if that would
/// pass the limit.
fn add_unattended_uninstalls(mut times: Vec<i64>, count: usize, now: i64) -> Option<Vec<i64>> {
    times.retain(|time| now.abs_diff(*time) < UNATTENDED_WINDOW_SECONDS);
    if times.len() + count > MAX_UNCONFIRMED_UNINSTALLS {
        return None;
    }
    times.resize(times.len() + count, now);
    Some(times)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uninstalls_with_nobody_to_ask_are_summed_over_an_hour() {
        let now = 10_000;
        for (case, recent, count, expected_total) in [
            ("ten at once", vec![], 10, Some(10)),
            ("eleven at once", vec![], 11, None),
            ("the tenth", vec![now - 60; 9], 1, Some(10)),
            ("the eleventh", vec![now - 3_599; 10], 1, None),
            ("an hour later", vec![now - 3_600; 10], 1, Some(1)),
            ("the clock was set back", vec![now + 86_400; 10], 1, Some(1)),
        ] {
            let times = add_unattended_uninstalls(recent, count, now);
            assert_eq!(times.map(|times| times.len()), expected_total, "{case}");
        }
    }
}
