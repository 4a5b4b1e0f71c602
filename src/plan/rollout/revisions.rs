//! When a profile has a new revision, and what an operator can do about one.

use std::collections::BTreeSet;

use towline_model::{
    ChartRef, ChartRequest, ClusterProgress, Document, DocumentId, Invalid, Revision,
    RevisionContent, RevisionOutcome, RolloutGate, RolloutProgress,
};

use super::{Catalog, ChartResolution, ProfileState};

pub enum Retried {
    /// This many clusters get their time again.
    Failures(usize),
    /// This undone revision starts again.
    Revision(u64),
    Unbarred,
}

fn cause(old: Option<&RevisionContent>, new: &RevisionContent) -> String {
    let Some(old) = old else {
        return "the profile was created".to_owned();
    };
    let differs = |one: &&Document| !(old.documents.contains(one) && new.documents.contains(one));
    let ids = BTreeSet::from_iter(
        old.documents
            .iter()
            .chain(&new.documents)
            .filter(differs)
            .map(|document| &document.id),
    );
    let mut causes =
        Vec::from_iter((old.profile != new.profile).then(|| "the profile changed".to_owned()));
    causes.extend(ids.iter().take(5).map(|id| format!("the {id} changed")));
    let moved = new
        .pins
        .iter()
        .filter(|(request, chart)| old.pin(request).is_some_and(|pin| pin != chart));
    causes.extend(moved.take(5).map(|(request, chart)| {
        format!(
            "{} {} is now {}",
            request.name, request.version, chart.version
        )
    }));
    causes.join("; ")
}

impl ProfileState {
    /// The profile as it stands, with `documents`, its shared inputs.
    pub fn live(&self, documents: &[Document]) -> RevisionContent {
        let profile = self.profile.aimed_like(None);
        let ids = self.profile.shared_inputs();
        let documents = ids
            .iter()
            .filter_map(|id| documents.iter().find(|document| document.id == *id))
            .cloned()
            .collect();
        RevisionContent {
            profile,
            documents,
            pins: Vec::new(),
        }
    }

    /// The undone revision that `live` would bring back, after an `apply` of `applied`.
    pub fn repeats(&self, live: &RevisionContent, applied: &BTreeSet<DocumentId>) -> Option<u64> {
        let sources = live.sources();
        let target = self.history.content(self.history.target)?;
        let restates = live
            .documents
            .iter()
            .any(|document| applied.contains(&document.id) && !target.documents.contains(document));
        self.history
            .bars(sources)
            .filter(|_| self.history.seen != Some(sources) || restates)
    }

    /// A shared input that `live` would take from the revision that was just undone, since it is still at the hub.
    pub fn revives<'a>(&self, live: &'a RevisionContent) -> Option<&'a DocumentId> {
        let undone = self
            .history
            .revisions
            .last()
            .filter(|last| last.barred && self.history.seen != Some(live.sources()))?
            .content
            .as_ref()?;
        let target = self.history.content(self.history.target)?;
        live.documents
            .iter()
            .find(|one| undone.documents.contains(one) && !target.documents.contains(one))
            .map(|document| &document.id)
    }

    /// Starts a revision if `live` or a chart has moved. `requests` are those that only clusters' plans name.
    pub fn revise(
        &mut self,
        live: RevisionContent,
        requests: &BTreeSet<ChartRequest>,
        catalog: &Catalog,
        now: i64,
    ) {
        let history = &mut self.history;
        let sources = live.sources();
        let old = history.content(history.target).cloned();
        let seen = history.seen.replace(sources);
        let is_edit = seen != Some(sources)
            && history.bars(sources).is_none()
            && old.as_ref().is_none_or(|old| old.sources() != sources);
        let mut content = old.clone().filter(|_| !is_edit).unwrap_or(live);
        let resolve = |request: &ChartRequest| -> Option<ChartRef> {
            let pinned = old.as_ref().and_then(|old| old.pin(request)).cloned();
            match catalog.resolve(request) {
                ChartResolution::Ready(chart)
                    if pinned.is_none() || !history.barred_charts.contains(&chart.digest) =>
                {
                    Some(chart)
                }
                _ => pinned,
            }
        };
        let all = BTreeSet::from_iter(
            content
                .profile
                .plain_requests()
                .chain(requests.iter().cloned()),
        );
        let pins = Vec::from_iter(
            all.into_iter()
                .filter_map(|request| Some((request.clone(), resolve(&request)?))),
        );
        let has_moved = pins
            .iter()
            .any(|(request, chart)| content.pin(request).is_some_and(|pin| pin != chart));
        content
            .pins
            .retain(|(request, _)| pins.iter().all(|(other, _)| other != request));
        content.pins.extend(pins);
        content.pins.sort_by(|left, right| left.0.cmp(&right.0));
        if is_edit || has_moved {
            let cause = cause(old.as_ref(), &content);
            history.begin(content, cause, now);
        } else if let Some(target) = history.target_mut() {
            target.content = Some(content);
        }
        // Deleting its Rollout must not spread a revision that has failed.
        let is_sound = history
            .progress
            .as_ref()
            .is_some_and(|progress| progress.halted.is_none());
        if is_sound && !self.policy.is_staged() && !history.paused && !self.profile.stands_still() {
            history.complete();
        }
    }

    /// Makes the previous revision current, in the stored profile too. The caller then shows it what `live` has become.
    pub fn undo(&mut self) -> Result<(), Invalid> {
        let history = &mut self.history;
        let restored = history
            .baseline()
            .and_then(|number| Some((number, history.content(number)?.clone())));
        let (number, restored) = restored.ok_or_else(|| {
            Invalid(format!(
                "profile {} has no earlier revision to go back to",
                history.profile
            ))
        })?;
        let undone = history
            .content(history.target)
            .map(|content| content.pins.clone())
            .unwrap_or_default();
        let moved = undone
            .iter()
            .filter(|(request, chart)| restored.pin(request).is_some_and(|pin| pin != chart));
        history
            .barred_charts
            .extend(moved.map(|(_, chart)| chart.digest));
        // If only a chart had moved, what the operator wrote is not at fault.
        let sources = restored.sources();
        history.target_mut().into_iter().for_each(|target| {
            (target.fate, target.barred) = (RevisionOutcome::Undone, target.sources != sources)
        });
        history.target = number;
        history.progress = None;
        self.profile = restored.profile.aimed_like(Some(&self.profile));
        Ok(())
    }

    /// So that what an undo or a retry left at the hub is not taken for an edit.
    pub fn accept(&mut self, live: &RevisionContent) {
        self.history.seen = Some(live.sources());
    }

    pub fn retry(&mut self, now: i64) -> Result<Retried, Invalid> {
        let history = &mut self.history;
        let was_barred = history.revisions.iter().any(|revision| revision.barred)
            || !history.barred_charts.is_empty();
        history
            .revisions
            .iter_mut()
            .for_each(|revision| revision.barred = false);
        history.barred_charts.clear();
        if let Some(Revision {
            number,
            fate: RevisionOutcome::Undone,
            content: Some(content),
            ..
        }) = history.revisions.last().cloned()
        {
            self.profile = content.profile.aimed_like(Some(&self.profile));
            history.begin(content, format!("revision {number} is tried again"), now);
            return Ok(Retried::Revision(number));
        }
        if let Some(progress) = &mut history.progress {
            let failed = progress
                .turns
                .values_mut()
                .filter(|turn| matches!(turn, ClusterProgress::Failed(_)));
            let count = failed
                .map(|turn| {
                    *turn = ClusterProgress::Moving {
                        since: now,
                        relapses: 0,
                    }
                })
                .count();
            if progress.halted.take().is_some() || count > 0 {
                return Ok(Retried::Failures(count));
            }
        }
        was_barred.then_some(Retried::Unbarred).ok_or_else(|| {
            Invalid(format!(
                "profile {} has no failed or undone revision",
                history.profile
            ))
        })
    }

    fn under_way(&mut self) -> Result<&mut RolloutProgress, Invalid> {
        let name = &self.profile.name;
        self.history
            .progress
            .as_mut()
            .ok_or_else(|| Invalid(format!("profile {name} has no rollout under way")))
    }

    /// Gives the stage. One that is still to come then needs no further word, and does not start sooner.
    pub fn approve(&mut self) -> Result<String, Invalid> {
        let stages = self.policy.stages.clone();
        let progress = self.under_way()?;
        match progress.gate.take() {
            Some(RolloutGate::Unproven(stage)) => {
                return Ok(progress.passed.replace(stage.clone()).unwrap_or(stage));
            }
            Some(RolloutGate::Approval(stage)) => {
                return Ok(progress.approved.replace(stage.clone()).unwrap_or(stage));
            }
            None => {}
        }
        let mut waiting = stages
            .into_iter()
            .filter(|stage| stage.is_manual && !progress.passed.contains(&stage.name));
        let stage = waiting.find(|stage| !progress.approved.contains(&stage.name));
        let stage = stage
            .ok_or_else(|| Invalid("no stage of this rollout waits for approval".to_owned()))?
            .name;
        progress.approved.insert(stage.clone());
        Ok(stage)
    }

    pub fn promote(&mut self) -> Result<(), Invalid> {
        self.under_way()?;
        if self.history.paused || self.profile.stands_still() {
            return Err(Invalid(format!(
                "profile {} is paused or a dry run; end that first",
                self.profile.name
            )));
        }
        self.history.complete();
        Ok(())
    }
}
