//! Decides when a profile has a new revision.
//!
//! A revision holds the profile's content, a copy of its shared inputs (the ConfigMaps and Secrets
//! that it names without a template), and a pin for each chart request. An edit of the first two
//! starts a new revision, and so does a range that resolves to a newer chart.

use std::collections::BTreeSet;

use towline_model::{ChartRef, ChartRequest, Document, DocumentId, RevisionContent};

use super::state::ProfileState;
use crate::catalog::{Catalog, ChartResolution};

/// How many changed inputs, and how many changed charts, the cause of a revision names.
const MAX_CHANGES_NAMED: usize = 5;

impl ProfileState {
    /// The content of the profile as it now stands at the hub, with no pins. `documents` must hold
    /// those of its shared inputs that exist.
    pub fn current_content(&self, documents: &[Document]) -> RevisionContent {
        let shared_inputs = self
            .profile
            .shared_inputs()
            .iter()
            .filter_map(|id| documents.iter().find(|document| document.id == *id))
            .cloned()
            .collect();
        RevisionContent {
            profile: self.profile.with_targeting_of(None),
            documents: shared_inputs,
            pins: Vec::new(),
        }
    }

    /// The number of the undone revision that `current` would bring back, after an `apply` of the
    /// objects in `applied`. Inputs that an undo merely left at the hub do not count, unless they
    /// are applied again.
    pub fn repeated_undone_revision(
        &self,
        current: &RevisionContent,
        applied: &BTreeSet<DocumentId>,
    ) -> Option<u64> {
        let target = self.history.content(self.history.target)?;
        let sources = current.sources_digest();
        let undone_number = self.history.revision_barring(sources)?;

        let has_changed = self.history.last_seen_sources != Some(sources);
        let is_applied_again = current
            .documents
            .iter()
            .any(|document| applied.contains(&document.id) && !target.documents.contains(document));
        (has_changed || is_applied_again).then_some(undone_number)
    }

    /// Finds a shared input that an edit would take over from the revision that was just undone.
    /// An undo restores the profile, but leaves its inputs at the hub as they are.
    pub fn revived_undone_input<'a>(&self, current: &'a RevisionContent) -> Option<&'a DocumentId> {
        let newest = self.history.revisions.last()?;
        if !newest.barred || self.history.last_seen_sources == Some(current.sources_digest()) {
            return None;
        }
        let undone = newest.content.as_ref()?;
        let target = self.history.content(self.history.target)?;
        current
            .documents
            .iter()
            .find(|input| undone.documents.contains(input) && !target.documents.contains(input))
            .map(|input| &input.id)
    }

    /// Notes `current` as seen, so that what an undo or a retry has left at the hub is not taken
    /// for an edit.
    pub fn mark_seen(&mut self, current: &RevisionContent) {
        self.history.last_seen_sources = Some(current.sources_digest());
    }

    /// Starts a revision at `now` if `current` is an edit, or if a request resolves to another
    /// chart than before. `cluster_requests` are the requests that only clusters' plans name.
    pub fn revise(
        &mut self,
        current: RevisionContent,
        cluster_requests: &BTreeSet<ChartRequest>,
        catalog: &Catalog,
        now: i64,
    ) {
        let sources = current.sources_digest();
        let last_seen = self.history.last_seen_sources.replace(sources);
        let target = self.history.content(self.history.target);
        let is_edit = last_seen != Some(sources)
            && self.history.revision_barring(sources).is_none()
            && target.is_none_or(|target| target.sources_digest() != sources);
        let mut content = match target {
            Some(target) if !is_edit => target.clone(),
            _ => current,
        };

        let pins = self.resolve_pins(&content, cluster_requests, catalog);
        let has_chart_changed = changed_pins(&content, &pins).next().is_some();
        replace_pins(&mut content, pins);

        if is_edit || has_chart_changed {
            let cause = describe_cause(target, &content);
            self.history.start_revision(content, cause, now);
        } else if let Some(target) = self.history.target_mut() {
            // A request that resolves for the first time is pinned without a new revision.
            target.content = Some(content);
        }
        self.complete_if_unstaged();
    }

    /// Finds a chart for each request of `content`, and each of `cluster_requests`, that has one.
    fn resolve_pins(
        &self,
        content: &RevisionContent,
        cluster_requests: &BTreeSet<ChartRequest>,
        catalog: &Catalog,
    ) -> Vec<(ChartRequest, ChartRef)> {
        let mut requests = cluster_requests.clone();
        requests.extend(content.profile.static_chart_requests());

        let mut pins = Vec::new();
        for request in requests {
            if let Some(chart) = self.resolve_pin(&request, catalog) {
                pins.push((request, chart));
            }
        }
        pins
    }

    /// The catalog's answer to `request`. The target revision's pin stays if the catalog has no
    /// answer, or answers with a chart that an undo has barred.
    fn resolve_pin(&self, request: &ChartRequest, catalog: &Catalog) -> Option<ChartRef> {
        let target = self.history.content(self.history.target);
        let pinned = target.and_then(|target| target.pinned_chart(request));
        let ChartResolution::Ready(chart) = catalog.resolve(request) else {
            return pinned.cloned();
        };
        if pinned.is_some() && self.history.barred_charts.contains(&chart.digest) {
            return pinned.cloned();
        }
        Some(chart)
    }

    /// Gives the target revision to every cluster at once, if the profile has no stages.
    fn complete_if_unstaged(&mut self) {
        let Some(progress) = &self.history.progress else {
            return;
        };
        // Deleting a Rollout must not spread a revision that has failed under it.
        let has_failed = progress.halt_reason.is_some();
        if !has_failed && !self.policy.is_staged() && !self.is_paused_by_operator() {
            self.history.complete_rollout();
        }
    }
}

/// Those of `pins` whose request `other` pins to a different chart.
pub(super) fn changed_pins<'a>(
    other: &'a RevisionContent,
    pins: &'a [(ChartRequest, ChartRef)],
) -> impl Iterator<Item = &'a (ChartRequest, ChartRef)> {
    pins.iter().filter(|(request, chart)| {
        other
            .pinned_chart(request)
            .is_some_and(|pinned| pinned != chart)
    })
}

/// Adds `pins` to `content`, in place of any that it has for the same requests.
fn replace_pins(content: &mut RevisionContent, pins: Vec<(ChartRequest, ChartRef)>) {
    content
        .pins
        .retain(|(request, _)| pins.iter().all(|(replaced, _)| replaced != request));
    content.pins.extend(pins);
    content
        .pins
        .sort_by(|(left, _), (right, _)| left.cmp(right));
}

/// Tells an operator how the `new` revision differs from the `old` one.
fn describe_cause(old: Option<&RevisionContent>, new: &RevisionContent) -> String {
    let Some(old) = old else {
        return "the profile was created".to_owned();
    };

    let mut causes = Vec::new();
    if old.profile != new.profile {
        causes.push("the profile changed".to_owned());
    }

    let changed_inputs: BTreeSet<&DocumentId> = old
        .documents
        .iter()
        .chain(&new.documents)
        .filter(|input| !old.documents.contains(input) || !new.documents.contains(input))
        .map(|input| &input.id)
        .collect();
    for id in changed_inputs.into_iter().take(MAX_CHANGES_NAMED) {
        causes.push(format!("the {id} changed"));
    }

    for (request, chart) in changed_pins(old, &new.pins).take(MAX_CHANGES_NAMED) {
        causes.push(format!(
            "{} {} is now {}",
            request.name, request.version, chart.version
        ));
    }
    causes.join("; ")
}
