//! Turns each entry of a claim into the release that its profile wants, by finding its chart.
//!
//! Whether that release may be assigned is decided afterwards, by the builder.

use std::collections::BTreeMap;

use towline_model::{
    ChartRef, ChartRequest, PlainObjects, ProfileFeature, Release, ReleaseContent, ReleaseKey,
    ReleaseOptions, RevisionContent, carrier, checks_for_feature,
};

use super::checked_state::checked_state;
use super::claim::Claim;
use super::obstacle::Obstacle;
use super::owners::Owners;
use crate::catalog::{Catalog, ChartResolution};
use crate::expand::{ExpandedContent, ExpandedEntry};

/// What the releases of one claim are made from.
pub(super) struct WantedReleases<'a> {
    pub claim: &'a Claim<'a>,
    /// The revision that the claim was expanded from.
    pub content: &'a RevisionContent,
    pub catalog: &'a Catalog,
    pub owners: &'a Owners,
    /// The releases that are assigned so far.
    pub assigned: &'a BTreeMap<&'a ReleaseKey, &'a Release>,
    /// The names of the profiles whose releases the agent must apply first.
    pub prerequisites: Vec<String>,
}

impl WantedReleases<'_> {
    /// Returns a result for each entry of the claim, in the same order. Each release has the
    /// generation and the timing of its assigned version, so that it equals that version if nothing
    /// has changed.
    pub fn build(&self) -> Vec<Result<Release, Obstacle>> {
        let entries = &self.claim.expansion.entries;
        let mut releases: Vec<_> = entries.iter().map(|entry| self.release(entry)).collect();
        for feature in [ProfileFeature::Helm, ProfileFeature::Resources] {
            self.add_health_checks(feature, &mut releases);
        }
        releases
    }

    fn release(&self, entry: &ExpandedEntry) -> Result<Release, Obstacle> {
        let claim = self.claim;
        let expanded = match &entry.release {
            Ok(expanded) => expanded,
            Err(error) => return Err(Obstacle::Expansion(error.clone())),
        };
        let content = self.release_content(&expanded.content)?;
        let is_plain_objects = matches!(content, ReleaseContent::Objects(_));
        let assigned = self.assigned.get(&entry.key);
        let options = ReleaseOptions {
            timing: assigned
                .map(|release| release.options.timing.clone())
                .unwrap_or_default(),
            after: self.prerequisites.clone(),
            service_account: claim.service_account.clone(),
            ..expanded.options.clone()
        };

        Ok(Release {
            key: entry.key.clone(),
            profile: claim.profile.clone(),
            generation: assigned.map_or(0, |release| release.generation),
            content,
            patches: expanded.patches.clone(),
            secrets: expanded.secrets.clone(),
            requires: options.required_capabilities(),
            options,
            independent: self.content.profile.spec.continue_on_error || is_plain_objects,
        })
    }

    fn release_content(&self, expanded: &ExpandedContent) -> Result<ReleaseContent, Obstacle> {
        match expanded {
            ExpandedContent::Chart {
                request,
                values,
                site_values,
                ..
            } => Ok(ReleaseContent::Chart {
                chart: self.chart(request)?,
                values: values.clone(),
                site_values: site_values.clone(),
            }),
            ExpandedContent::Objects { objects, .. } => {
                let carrier = self.chart(&carrier::catalog_request())?;
                let listed = PlainObjects::new(objects.clone(), carrier);
                let uncontested = self.owners.uncontested(&self.claim.profile, &listed);
                Ok(ReleaseContent::Objects(uncontested))
            }
        }
    }

    /// The revision's pin comes before the catalog, so that a range moves only with a rollout.
    fn chart(&self, request: &ChartRequest) -> Result<ChartRef, Obstacle> {
        if let Some(pinned) = self.content.pinned_chart(request) {
            return Ok(pinned.clone());
        }
        match self.catalog.resolve(request) {
            ChartResolution::Ready(chart) => Ok(chart),
            ChartResolution::Fetching => Err(Obstacle::ChartFetching(request.repository.clone())),
            ChartResolution::Failed(message) => Err(Obstacle::ChartUnavailable(message)),
        }
    }

    /// Gives the profile's `validateHealths` for `feature` to the last release of that feature.
    ///
    /// That release also gets a digest of the releases before it. It therefore changes, and
    /// runs the checks again, whenever one before it changes.
    fn add_health_checks(
        &self,
        feature: ProfileFeature,
        releases: &mut [Result<Release, Obstacle>],
    ) {
        let checks = checks_for_feature(feature, &self.content.profile.spec.validate_healths);
        if checks.is_empty() {
            return;
        }

        let mut of_feature = Vec::new();
        for (entry, release) in self.claim.expansion.entries.iter().zip(releases) {
            let is_of_feature = entry.key.is_resources() == (feature == ProfileFeature::Resources);
            if is_of_feature && !self.claim.reserved.contains(&entry.key) {
                of_feature.push(release);
            }
        }

        let Some((Ok(last), earlier)) = of_feature.split_last_mut() else {
            return;
        };
        last.options.checks_after = checks;
        if !earlier.is_empty() {
            let releases = earlier.iter().filter_map(|release| release.as_ref().ok());
            let charts: Vec<_> = releases
                .map(|release| release.content.encoded_chart())
                .collect();
            last.options.checked_state = checked_state(&charts, &last.options.checked_state);
        }
    }
}

/// The chart requests that the hub learns of only through this cluster's plan.
///
/// The hub fetches the static requests of a target revision anyway. For an older revision it must
/// still fetch whatever that revision has not pinned.
pub(super) fn cluster_requests<'a>(
    claim: &'a Claim<'_>,
    content: &'a RevisionContent,
) -> impl Iterator<Item = &'a ChartRequest> {
    claim.expansion.entries.iter().filter_map(|entry| {
        let ExpandedContent::Chart {
            request,
            is_request_static,
            ..
        } = &entry.release.as_ref().ok()?.content
        else {
            return None;
        };
        let is_known_to_hub = if claim.is_target {
            *is_request_static
        } else {
            content.pinned_chart(request).is_some()
        };
        (!is_known_to_hub).then_some(request.as_ref())
    })
}
