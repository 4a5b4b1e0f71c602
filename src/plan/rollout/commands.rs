//! What an operator can do about a rollout: undo, retry, approve and promote.

use towline_model::{
    ClusterProgress, Invalid, RevisionContent, RevisionOutcome, RolloutGate, RolloutProgress,
};

use super::cluster_progress::started_at;
use super::revisions::changed_pins;
use super::state::ProfileState;

/// What [`ProfileState::retry`] has done.
pub enum RetryOutcome {
    /// The rollout goes on, and this many failed clusters get their timeout again.
    Failures(usize),
    /// The undone revision with this number starts again, under a new number.
    Revision(u64),
    /// Nothing starts, but what was undone may be applied again.
    Unbarred,
}

impl ProfileState {
    /// Goes back to the last revision that reached every cluster, in `profile` too. The caller must
    /// store the profile, and pass its content to [`Self::mark_seen`].
    pub fn undo(&mut self) -> Result<(), Invalid> {
        let Some((number, restored)) = self.baseline() else {
            return Err(Invalid(format!(
                "profile {} has no earlier revision to go back to",
                self.history.profile
            )));
        };
        let history = &mut self.history;

        // A range must not lead straight back to the chart that was undone.
        if let Some(undone) = history.content(history.target) {
            let undone_charts: Vec<_> = changed_pins(&restored, &undone.pins)
                .map(|(_, chart)| chart.digest)
                .collect();
            history.barred_charts.extend(undone_charts);
        }
        if let Some(undone) = history.target_mut() {
            undone.outcome = RevisionOutcome::Undone;
            // If only a chart had changed, what the operator wrote is not at fault.
            undone.barred = undone.sources_digest != restored.sources_digest();
        }

        history.target = number;
        history.progress = None;
        self.profile = restored.profile.with_targeting_of(Some(&self.profile));
        Ok(())
    }

    /// Lifts every bar that an undo has set. It then starts the newest revision again if that was
    /// undone, or else gives the failed clusters of the rollout another attempt from `now`.
    pub fn retry(&mut self, now: i64) -> Result<RetryOutcome, Invalid> {
        let was_barred = self.lift_bars();

        if let Some(newest) = self.history.revisions.last()
            && newest.outcome == RevisionOutcome::Undone
            && let Some(content) = newest.content.clone()
        {
            let number = newest.number;
            self.profile = content.profile.with_targeting_of(Some(&self.profile));
            let cause = format!("revision {number} is tried again");
            self.history.start_revision(content, cause, now);
            return Ok(RetryOutcome::Revision(number));
        }

        if let Some(progress) = &mut self.history.progress {
            let was_halted = progress.halt_reason.take().is_some();
            let restarted = restart_failed_clusters(progress, now);
            if was_halted || restarted > 0 {
                return Ok(RetryOutcome::Failures(restarted));
            }
        }

        if was_barred {
            return Ok(RetryOutcome::Unbarred);
        }
        Err(Invalid(format!(
            "profile {} has no failed or undone revision",
            self.history.profile
        )))
    }

    /// Opens the gate at which the rollout waits, and returns the name of its stage. If it waits at
    /// none, the next manual stage is approved in advance, which does not make it start sooner.
    pub fn approve(&mut self) -> Result<String, Invalid> {
        let Some(progress) = &mut self.history.progress else {
            return Err(self.no_rollout());
        };

        let stage_name = match progress.gate.take() {
            Some(RolloutGate::Unproven(stage_name)) => {
                progress.passed_stages.insert(stage_name.clone());
                return Ok(stage_name);
            }
            Some(RolloutGate::Approval(stage_name)) => stage_name,
            None => {
                let next_manual = self.policy.stages.iter().find(|stage| {
                    stage.is_manual
                        && !progress.passed_stages.contains(&stage.name)
                        && !progress.approved_stages.contains(&stage.name)
                });
                let Some(stage) = next_manual else {
                    let message = "no stage of this rollout waits for approval";
                    return Err(Invalid(message.to_owned()));
                };
                stage.name.clone()
            }
        };
        progress.approved_stages.insert(stage_name.clone());
        Ok(stage_name)
    }

    /// Skips the remaining stages, so that every cluster gets the target revision now.
    pub fn promote(&mut self) -> Result<(), Invalid> {
        if self.history.progress.is_none() {
            return Err(self.no_rollout());
        }
        if self.is_paused_by_operator() {
            return Err(Invalid(format!(
                "profile {} is paused or a dry run; end that first",
                self.profile.name
            )));
        }
        self.history.complete_rollout();
        Ok(())
    }

    /// The number and content of the revision that an undo goes back to.
    fn baseline(&self) -> Option<(u64, RevisionContent)> {
        let number = self.history.previous_completed()?;
        Some((number, self.history.content(number)?.clone()))
    }

    /// Allows the revisions and charts that were undone again. Returns whether there were any.
    fn lift_bars(&mut self) -> bool {
        let mut was_barred = !self.history.barred_charts.is_empty();
        self.history.barred_charts.clear();
        for revision in &mut self.history.revisions {
            was_barred |= revision.barred;
            revision.barred = false;
        }
        was_barred
    }

    fn no_rollout(&self) -> Invalid {
        let name = &self.profile.name;
        Invalid(format!("profile {name} has no rollout under way"))
    }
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
