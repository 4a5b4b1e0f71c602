//! Decides when a profile has a new revision.
//!
//! A revision holds the profile's content, a copy of its shared inputs (the ConfigMaps and Secrets
//! that it names without a template), and a pin for each chart request. An edit of the first two
//! starts a new revision, and so does a range that resolves to a newer chart. `edit` has the
//! other changes that do.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{ChartRef, ChartRequest, Document, RevisionContent};

use super::cause::{OtherChanges, describe_cause};
use super::edit::Edit;
use super::state::ProfileState;
use crate::catalog::{Catalog, ChartResolution};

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
            kept_inputs: BTreeMap::new(),
        }
    }

    /// Starts a revision if `current` or `edit` differ from the target, or if a request resolves to
    /// another chart than before. `cluster_requests` are the requests that only clusters' plans name.
    pub fn revise(
        &mut self,
        current: RevisionContent,
        cluster_requests: &BTreeSet<ChartRequest>,
        catalog: &Catalog,
        edit: &Edit,
    ) {
        let changed_inputs = self.keep_old_inputs(edit);
        let old_targeting = self.keep_old_targeting(edit);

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

        if is_edit || has_chart_changed || !changed_inputs.is_empty() || old_targeting.is_some() {
            // The copies that stay are those whose changes an undo holds back.
            let kept = &mut content.kept_inputs;
            kept.retain(|name, _| !changed_inputs.contains(name));
            let others = OtherChanges {
                targeting: old_targeting.map(|old| (old, self.profile.targeting())),
                inputs: &changed_inputs,
            };
            let cause = describe_cause(target, &content, &others);
            self.history.start_revision(content, cause, edit.actor);
        } else if let Some(target) = self.history.target_mut() {
            // A request that resolves for the first time is pinned without a new revision.
            target.content = Some(content);
        }
        self.note_lost_rollout(edit);
        self.complete_if_unstaged(edit.actor.now);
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
    fn complete_if_unstaged(&mut self, now: i64) {
        let Some(progress) = &self.history.progress else {
            return;
        };
        let is_held = progress.halt_reason.is_some() || progress.lost_rollout.is_some();
        if !is_held && !self.policy.is_staged() && !self.is_paused_by_operator() {
            self.complete(&[], "it went to every cluster at once".to_owned(), now);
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
