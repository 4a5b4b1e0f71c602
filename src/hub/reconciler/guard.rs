//! The one judge of what a change takes away from clusters, whichever command, controller or timer made the change.
//!
//! Three things need an operator's confirmation: more than [`MAX_UNCONFIRMED_UNINSTALLS`] in all, any loss that a change
//! of labels causes, and a source of plain manifests that comes out empty. A command that lacks it is refused. A change
//! that has nobody to ask goes through with those removals withheld.

use std::collections::BTreeSet;

use tonic::Status;
use tonic::metadata::MetadataValue;
use towline_model::text::counted;
use towline_model::{ClusterName, KeepReason, MAX_UNCONFIRMED_UNINSTALLS, UNCONFIRMED_METADATA};
use towline_plan::{Loss, LossExtent, LossVerdict, RemovalTerms};

use super::event;
use super::report::Tally;
use crate::store::{self, Event, Tx};

/// The setting that holds the time of each recent uninstall that nobody was asked about.
const RECENT_UNINSTALLS: &str = "removals/unattended";
/// Sites report one by one, so what their reports uninstall within this time counts as one change.
const WINDOW_SECONDS: i64 = 3_600;

/// What the caller of a command has agreed to.
#[derive(Debug, Clone, Copy)]
pub struct Confirmation {
    /// `--yes`.
    pub is_given: bool,
    /// Losses that labels cause are only counted.
    pub covers_labels: bool,
    /// `--max-removals`, which holds even with `--yes`.
    pub max_uninstalls: Option<u32>,
}

impl Confirmation {
    pub fn with_yes(is_given: bool) -> Self {
        Self {
            is_given,
            covers_labels: false,
            max_uninstalls: None,
        }
    }
}

#[derive(Default)]
pub struct Guard {
    /// `None` if there is nobody to ask.
    pub confirmation: Option<Confirmation>,
    pub terms: RemovalTerms,
    /// Why the command needs a confirmation, other than by its count.
    objections: BTreeSet<KeepReason>,
    /// What the command itself causes, and is judged by.
    caused: Tally,
    /// All that goes, with what earlier changes caused and this one carries out.
    removed: Tally,
    withheld: Tally,
}

/// The losses that count towards the limits.
pub fn new_uninstalls(losses: &[Loss]) -> impl Iterator<Item = &Loss> {
    losses
        .iter()
        .filter(|loss| loss.verdict == LossVerdict::New && loss.is_uninstall())
}

/// A refusal that `--yes` lifts. `effect` is `message` without that advice, for callers that confirm in another way.
pub fn unconfirmed(message: String, effect: &str) -> Status {
    let mut status = Status::failed_precondition(message);
    status.metadata_mut().insert_bin(
        UNCONFIRMED_METADATA,
        MetadataValue::from_bytes(effect.as_bytes()),
    );
    status
}

impl Guard {
    /// Why one cluster's losses need a confirmation, however few they are.
    pub(super) fn objection(&self, losses: &[Loss], is_by_labels: bool) -> Option<KeepReason> {
        if is_by_labels {
            let is_covered = self
                .confirmation
                .is_some_and(|confirmation| confirmation.covers_labels);
            return if is_covered {
                None
            } else {
                Some(KeepReason::Labels)
            };
        }
        // An undo goes back to a source as it was, and takes away only what was added to it since.
        let is_emptied = |loss: &Loss| matches!(loss.extent, LossExtent::EmptySource(_));
        if !self.terms.is_undo && new_uninstalls(losses).any(is_emptied) {
            Some(KeepReason::EmptySource)
        } else {
            None
        }
    }

    pub(super) fn note_objection(&mut self, objection: Option<KeepReason>) {
        self.objections.extend(objection);
    }

    /// Whether this many uninstalls may go ahead with nobody asked. If so, they count against later ones.
    pub(super) async fn allows_unattended(
        &self,
        tx: &mut Tx,
        uninstalls: usize,
        now: i64,
    ) -> store::Result<bool> {
        // A rollback is one whole change, and needs no sum over time.
        if self.terms.is_undo {
            return Ok(uninstalls <= MAX_UNCONFIRMED_UNINSTALLS);
        }
        let stored = tx.setting(RECENT_UNINSTALLS).await?;
        let recent = stored
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default();
        let Some(recent) = with_uninstalls(recent, uninstalls, now) else {
            return Ok(false);
        };
        tx.set_setting(RECENT_UNINSTALLS, &serde_json::to_string(&recent)?)
            .await?;
        Ok(true)
    }

    pub(super) fn record(&mut self, cluster: &ClusterName, losses: &[Loss]) {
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
    pub fn check(&self) -> Result<(), Status> {
        let Some(confirmation) = self.confirmation else {
            return Ok(());
        };
        let uninstalls = self.caused.uninstalls();
        let list = || self.caused.lines().join("\n");
        let effect = || match uninstalls {
            0 => format!(
                "delete objects from {}",
                counted(self.caused.clusters(), "cluster")
            ),
            _ => format!(
                "uninstall {} from {}",
                counted(uninstalls, "release"),
                counted(self.caused.clusters_with_uninstalls(), "cluster")
            ),
        };
        if let Some(limit) = confirmation
            .max_uninstalls
            .filter(|limit| uninstalls > *limit as usize)
        {
            return Err(Status::failed_precondition(format!(
                "this would {}, and --max-removals is {limit}, so nothing was changed:\n{}",
                effect(),
                list()
            )));
        }
        let cause = match self.objections.first() {
            _ if confirmation.is_given => return Ok(()),
            Some(KeepReason::Labels) => "this change of labels",
            Some(_) => "a source of plain manifests comes out empty, and this",
            None if uninstalls > MAX_UNCONFIRMED_UNINSTALLS => "this",
            None => return Ok(()),
        };
        let problem = format!("{cause} would {}, so nothing was changed", effect());
        let list = list();
        let message = format!("{problem}; repeat it with --yes to go ahead:\n{list}");
        Err(unconfirmed(message, &format!("{problem}:\n{list}")))
    }

    pub fn clusters_with_uninstalls(&self) -> usize {
        self.removed.clusters_with_uninstalls()
    }

    /// What to tell the caller of a command. It is empty if nothing is taken away or withheld.
    pub fn report(&self) -> Vec<String> {
        [
            self.removed.as_removed(false),
            self.withheld.as_withheld(false),
        ]
        .concat()
    }

    pub fn dry_run_report(&self) -> Vec<String> {
        [
            self.removed.as_removed(true),
            self.withheld.as_withheld(true),
        ]
        .concat()
    }

    pub(super) fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        let mut add = |tally: &Tally, is_warning, reason, lines: Vec<String>| {
            if let Some((heading, items)) = lines.split_first() {
                let items = Vec::from_iter(items.iter().map(|line| line.trim())).join("; ");
                events.push(event(
                    tally.only_cluster(),
                    is_warning,
                    reason,
                    &format!("{heading} {items}"),
                ));
            }
        };
        add(
            &self.removed,
            false,
            "RemovalOrdered",
            self.removed.as_removed(false),
        );
        add(
            &self.withheld,
            true,
            "RemovalWithheld",
            self.withheld.as_withheld(false),
        );
        events
    }
}

/// The times of the recent uninstalls with `count` more, or `None` if that is over the limit.
fn with_uninstalls(mut recent: Vec<i64>, count: usize, now: i64) -> Option<Vec<i64>> {
    recent.retain(|time| now.abs_diff(*time) < WINDOW_SECONDS.unsigned_abs());
    if recent.len() + count > MAX_UNCONFIRMED_UNINSTALLS {
        return None;
    }
    recent.resize(recent.len() + count, now);
    Some(recent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uninstalls_with_nobody_to_ask_are_summed_over_an_hour() {
        let now = 10_000;
        for (case, recent, count, expected) in [
            ("ten at once", vec![], 10, Some(10)),
            ("eleven at once", vec![], 11, None),
            ("the tenth", vec![now - 60; 9], 1, Some(10)),
            ("the eleventh", vec![now - 3_599; 10], 1, None),
            ("an hour later", vec![now - 3_600; 10], 1, Some(1)),
            (
                "after the clock was set back",
                vec![now + 86_400; 10],
                1,
                Some(1),
            ),
        ] {
            assert_eq!(
                with_uninstalls(recent, count, now).map(|times| times.len()),
                expected,
                "{case}"
            );
        }
    }
}
