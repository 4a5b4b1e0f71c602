//! Takes a profile back to an earlier revision, and keeps what was undone from coming back until an
//! operator retries it.

use std::collections::BTreeSet;

use towline_model::text::list_at_most;
use towline_model::{
    Actor, ClusterProgress, Digest, DocumentId, Invalid, RevisionContent, RevisionOutcome,
    RolloutProgress, Targeting,
};

use super::cluster_progress::started_at;
use super::revisions::changed_pins;
use super::state::ProfileState;

const MAX_INPUTS_NAMED: usize = 5;

/// What [`ProfileState::undo`] has done.
#[derive(Debug, PartialEq, Eq)]
pub enum UndoOutcome {
    Undone,
    /// An earlier undo has led to the same revision, so nothing has changed.
    AlreadyDone,
}

/// What [`ProfileState::retry`] has done.
pub enum RetryOutcome {
    /// The rollout goes on, and this many failed clusters get their timeout again.
    Failures(usize),
    /// The undone revision with this number starts again, under a new number.
    Revision(u64),
    /// A revision starts with the objects whose changes an undo had held back.
    Inputs,
    /// Nothing starts, but what was undone may be applied again.
    Unbarred,
}

/// Going back and trying again. After either, the caller must store `profile` if the target has
/// changed, and pass its content to [`ProfileState::mark_seen`].
impl ProfileState {
    /// Goes back to the revision `wanted`. Without one, it goes back to the last that reached every
    /// cluster, unless an undo has led to the target: two people may undo the same mistake.
    pub fn undo(&mut self, wanted: Option<u64>, actor: Actor) -> Result<UndoOutcome, Invalid> {
        let history = &self.history;
        let number = match wanted {
            Some(number) if number == history.target => return Ok(UndoOutcome::AlreadyDone),
            None if history.is_target_restored() => return Ok(UndoOutcome::AlreadyDone),
            Some(number) => number,
            None => history.previous_completed().unwrap_or_default(),
        };
        let restored = history
            .revision(number)
            .filter(|revision| number < history.target && revision.is_restorable())
            .and_then(|revision| revision.content.clone())
            .ok_or_else(|| self.cannot_restore(wanted))?;

        self.restore_targeting(number);
        self.mark_undone(number, &restored, actor);
        self.history.target = number;
        self.history.progress = None;
        self.follow_undo_with_late_clusters();
        self.profile = restored.profile.with_targeting_of(Some(&self.profile));
        Ok(UndoOutcome::Undone)
    }

    /// Lifts every bar that an undo has set. It then starts the newest revision again if that was
    /// undone, or else gives the failed clusters another attempt.
    pub fn retry(&mut self, actor: Actor) -> Result<RetryOutcome, Invalid> {
        let was_barred = self.lift_bars();

        if let Some(newest) = self.history.revisions.last()
            && newest.outcome == RevisionOutcome::Undone
            && let Some(content) = newest.content.clone()
        {
            let number = newest.number;
            self.restore_targeting(number);
            self.profile = content.profile.with_targeting_of(Some(&self.profile));
            self.start_again(content, format!("revision {number} is tried again"), actor);
            return Ok(RetryOutcome::Revision(number));
        }

        let mut restarted = self.restart_late_clusters();
        let mut was_halted = false;
        if let Some(progress) = &mut self.history.progress {
            was_halted = progress.halt_reason.take().is_some();
            restarted += restart_failed_clusters(progress, actor.now);
        }
        if was_halted || restarted > 0 {
            return Ok(RetryOutcome::Failures(restarted));
        }

        if let Some(target) = self.history.content(self.history.target)
            && !target.kept_inputs.is_empty()
        {
            let names = list_at_most(target.kept_inputs.keys(), MAX_INPUTS_NAMED);
            let cause = format!("the change to the {names} is tried again");
            self.start_again(target.clone(), cause, actor);
            return Ok(RetryOutcome::Inputs);
        }
        if was_barred {
            return Ok(RetryOutcome::Unbarred);
        }
        Err(Invalid(format!(
            "profile {} has no failed or undone revision",
            self.history.profile
        )))
    }

    /// Starts a revision with `content`, and with the objects that it kept as they now stand.
    fn start_again(&mut self, mut content: RevisionContent, cause: String, actor: Actor) {
        content.kept_inputs.clear();
        self.history.start_revision(content, cause, actor);
    }

    fn cannot_restore(&self, wanted: Option<u64>) -> Invalid {
        let history = &self.history;
        let name = &history.profile;
        let earlier: Vec<_> = history
            .revisions
            .iter()
            .filter(|revision| revision.number < history.target && revision.is_restorable())
            .map(|revision| revision.number)
            .collect();
        Invalid(match wanted {
            Some(number) if number > history.target && history.revision(number).is_some() => {
                format!(
                    "revision {number} of profile {name} was undone, and an undo goes only back; \
                     `towline rollout retry {name}` starts the newest again"
                )
            }
            Some(number) if !earlier.is_empty() => format!(
                "profile {name} cannot go back to revision {number}; those that completed and are \
                 still kept are {}",
                list_at_most(earlier.iter(), earlier.len())
            ),
            _ => format!("profile {name} has no earlier revision to go back to"),
        })
    }

    /// Ends and bars the target, and the completed revisions between it and the `restored` one.
    fn mark_undone(&mut self, restored_number: u64, restored: &RevisionContent, actor: Actor) {
        let history = &mut self.history;
        let progress = history.progress.as_ref();
        let undo = format!("{} went back to revision {restored_number}", actor.name);
        let ending = match progress.and_then(|progress| progress.halt_reason.as_ref()) {
            Some(reason) => format!("{reason}; then {undo}"),
            None => undo,
        };

        let restored_sources = restored.sources_digest();
        for undone in &mut history.revisions {
            let is_passed =
                undone.number > restored_number && undone.outcome == RevisionOutcome::Completed;
            if undone.number != history.target && !is_passed {
                continue;
            }
            undone.end(RevisionOutcome::Undone, ending.clone(), actor.now);
            // If only a chart had changed, what the operator wrote is not at fault.
            undone.barred = undone.sources_digest != restored_sources;
            if let Some(targeting) = &undone.targeting {
                let digest = targeting_digest(undone.sources_digest, targeting);
                history.barred_targetings.insert(digest, undone.number);
            }
            // A range must not lead straight back to the chart that was undone.
            if let Some(content) = &undone.content {
                let charts = changed_pins(restored, &content.pins);
                let digests = charts.map(|(_, chart)| chart.digest);
                history.barred_charts.extend(digests);
            }
        }
    }

    /// Allows all that was undone again. Returns whether there was anything.
    fn lift_bars(&mut self) -> bool {
        let history = &mut self.history;
        let mut was_barred =
            !history.barred_charts.is_empty() || !history.barred_targetings.is_empty();
        history.barred_charts.clear();
        history.barred_targetings.clear();
        for revision in &mut history.revisions {
            was_barred |= revision.barred;
            revision.barred = false;
        }
        was_barred
    }
}

/// What an `apply` has to know about undone revisions. `current` is the profile's content as that
/// would leave it.
impl ProfileState {
    /// Whether an undo keeps anything from the profile.
    pub fn has_bars(&self) -> bool {
        let history = &self.history;
        let target = history.content(history.target);
        history.revisions.iter().any(|revision| revision.barred)
            || !history.barred_targetings.is_empty()
            || target.is_some_and(|target| !target.kept_inputs.is_empty())
    }

    /// The number of the undone revision that an `apply` of the objects in `applied` would bring
    /// back. Inputs that an undo merely left at the hub do not count, unless they are applied again.
    pub fn repeated_undone_revision(
        &self,
        current: &RevisionContent,
        applied: &BTreeSet<DocumentId>,
        before: &Self,
    ) -> Option<u64> {
        let target = self.history.content(self.history.target)?;
        let sources = current.sources_digest();
        let Some(undone_number) = self.history.revision_barring(sources) else {
            let targeting = self.profile.targeting();
            let barred = &self.history.barred_targetings;
            let undone_number = barred.get(&targeting_digest(sources, &targeting))?;
            return (targeting != before.profile.targeting()).then_some(*undone_number);
        };

        let has_changed = self.history.last_seen_sources != Some(sources);
        let is_applied_again = current
            .documents
            .iter()
            .any(|document| applied.contains(&document.id) && !target.documents.contains(document));
        (has_changed || is_applied_again).then_some(undone_number)
    }

    /// Names an input that an edit would take over from a revision that was undone. An undo
    /// restores the profile, but leaves its inputs at the hub as they are.
    pub fn revived_undone_input(&self, current: &RevisionContent) -> Option<String> {
        let target = self.history.content(self.history.target)?;
        let sources = current.sources_digest();
        if self.history.last_seen_sources == Some(sources) {
            return None;
        }
        if let Some(name) = target.kept_inputs.keys().next() {
            return (sources != target.sources_digest()).then(|| name.clone());
        }

        let newest = self.history.revisions.last().filter(|last| last.barred)?;
        let undone = newest.content.as_ref()?;
        current
            .documents
            .iter()
            .find(|input| undone.documents.contains(input) && !target.documents.contains(input))
            .map(|input| input.id.to_string())
    }

    /// Notes `current` as seen, so that what an undo or a retry has left at the hub is not taken
    /// for an edit.
    pub fn mark_seen(&mut self, current: &RevisionContent) {
        self.history.last_seen_sources = Some(current.sources_digest());
    }
}

fn targeting_digest(sources: Digest, targeting: &Targeting) -> Digest {
    let both = serde_json::json!([sources, targeting]);
    Digest::of(both.to_string().as_bytes())
}

/// Returns how many clusters had failed.
fn restart_failed_clusters(progress: &mut RolloutProgress, now: i64) -> usize {
    let mut count = 0;
    for cluster in progress.clusters.values_mut() {
        if matches!(cluster, ClusterProgress::Failed(_)) {
            *cluster = started_at(now);
            count += 1;
        }
    }
    count
}
