//! The result of expanding one revision for one cluster.

use std::collections::BTreeSet;
use std::mem::take;

use serde::{Deserialize, Serialize};
use towline_model::{
    ChartAction, ChartRequest, DataReference, ObjectsById, Patch, Profile, ReleaseKey,
    ReleaseOptions, ReleasePayload, Sensitive, Values, carrier, objects_with_text,
};

use super::error::ExpandError;
use crate::assign::checked_values;

/// What one revision of a profile asks of one cluster.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Expansion {
    /// The charts in the profile's order, then the one release that holds the `policyRefs`.
    pub(crate) entries: Vec<ExpandedEntry>,
    /// The releases whose `helmChartAction` is `Uninstall`, with the options for that.
    pub(crate) uninstalls: Vec<(ReleaseKey, ReleaseOptions)>,
    /// Set if the release name of a `helmCharts` entry could not be worked out. That entry could
    /// mean any chart release of the profile, so none of them may be removed.
    pub(crate) unnamed_entry_error: Option<ExpandError>,
}

impl Expansion {
    /// Returns the expansion of a profile that could not be rendered at all. Each of its releases
    /// is blocked with `message`, and none is removed.
    pub fn failed(profile: &Profile, message: String) -> Self {
        let error = ExpandError::Message(message);
        let blocked = |key, chart: &str, version: &str| ExpandedEntry {
            key,
            chart: chart.to_owned(),
            version: version.to_owned(),
            release: Err(error.clone()),
        };
        let mut expansion = Self::default();
        for entry in &profile.spec.helm_charts {
            match entry.as_plain() {
                Some(chart) if chart.helm_chart_action != ChartAction::Uninstall => {
                    let name = chart.request(None).name;
                    expansion.entries.push(blocked(
                        chart.release_key(),
                        &name,
                        &chart.chart_version,
                    ));
                }
                _ => expansion.unnamed_entry_error = Some(error.clone()),
            }
        }
        if !profile.spec.policy_refs.is_empty() {
            let key = ReleaseKey::for_resources(&profile.name);
            expansion
                .entries
                .push(blocked(key, carrier::NAME, carrier::VERSION));
        }
        expansion
    }

    /// Returns the first reason why a release could not be expanded, if there is one.
    pub fn first_error(&self) -> Option<String> {
        let mut errors = self
            .entries
            .iter()
            .filter_map(|entry| entry.release.as_ref().err());
        let first = errors.next().or(self.unnamed_entry_error.as_ref());
        first.map(ToString::to_string)
    }

    /// The releases that could be expanded, in their order.
    pub(crate) fn releases(&self) -> impl Iterator<Item = (&ReleaseKey, &ExpandedRelease)> {
        let entries = self.entries.iter();
        entries.filter_map(|entry| Some((&entry.key, entry.release.as_ref().ok()?)))
    }

    fn releases_mut(&mut self) -> impl Iterator<Item = (&ReleaseKey, &mut ExpandedRelease)> {
        let entries = self.entries.iter_mut();
        entries.filter_map(|entry| Some((&entry.key, entry.release.as_mut().ok()?)))
    }

    /// Takes the payload out of each release that could be expanded, which leaves an outline.
    pub fn take_payloads(&mut self) -> Vec<(ReleaseKey, ReleasePayload)> {
        let releases = self.releases_mut();
        releases
            .map(|(key, release)| (key.clone(), release.take_payload()))
            .collect()
    }

    /// Returns a copy of an outline with `payloads` put back.
    pub(crate) fn with_payloads(&self, payloads: impl Iterator<Item = ReleasePayload>) -> Self {
        let mut whole = self.clone();
        for ((_, release), payload) in whole.releases_mut().zip(payloads) {
            release.put_payload(payload);
        }
        whole
    }

    /// Gives the last chart a digest of the values of those before it, if there are any.
    pub(super) fn note_checked_values(&mut self) {
        let Some((
            ExpandedEntry {
                release: Ok(last), ..
            },
            earlier @ [_, ..],
        )) = self.entries.split_last_mut()
        else {
            return;
        };
        let mut inputs = Vec::new();
        for release in earlier
            .iter()
            .filter_map(|entry| entry.release.as_ref().ok())
        {
            if let ExpandedContent::Chart { values, .. } = &release.content {
                inputs.push((values.expose().as_str(), release.patches.expose()));
            }
        }
        last.options.checked_state = checked_values(&inputs);
    }

    /// Whether one of the entries is for this release.
    pub(crate) fn lists(&self, key: &ReleaseKey) -> bool {
        self.entries.iter().any(|entry| entry.key == *key)
    }

    /// The ids of the objects of `policyRefs`. There are none if those could not be expanded.
    pub(crate) fn object_ids(&self) -> impl Iterator<Item = &String> {
        self.entries
            .iter()
            .filter_map(|entry| entry.release.as_ref().ok())
            .flat_map(ExpandedRelease::object_ids)
    }
}

/// One release that a profile lists, whether or not it could be expanded.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ExpandedEntry {
    pub key: ReleaseKey,
    /// The chart's name, to show while the release waits. Empty if it could not be rendered.
    pub chart: String,
    /// The version or range that the profile asks for. Empty if it could not be rendered.
    pub version: String,
    pub release: Result<ExpandedRelease, ExpandError>,
}

/// Everything about a release except the chart archive, which the catalog supplies.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ExpandedRelease {
    pub content: ExpandedContent,
    pub patches: Sensitive<Vec<Patch>>,
    /// The texts that came from Secrets, for the agent to mask. `None` if no Secret was involved.
    pub secrets: Option<Sensitive<Vec<String>>>,
    pub options: ReleaseOptions,
}

impl ExpandedRelease {
    /// The result equals the payload of the release that the planner makes from this one.
    fn take_payload(&mut self) -> ReleasePayload {
        let mut payload = ReleasePayload {
            patches: take(&mut self.patches),
            secrets: self.secrets.take(),
            checked_values: take(&mut self.options.checked_state),
            ..ReleasePayload::default()
        };
        match &mut self.content {
            ExpandedContent::Chart { values, .. } => payload.values = take(values),
            ExpandedContent::Objects { objects, .. } => {
                let ids = objects_with_text(objects, "");
                payload.objects = Sensitive::new(std::mem::replace(objects, ids));
            }
        }
        payload
    }

    fn put_payload(&mut self, payload: ReleasePayload) {
        match &mut self.content {
            ExpandedContent::Chart { values, .. } => *values = payload.values,
            ExpandedContent::Objects { objects, .. } => *objects = payload.objects.into_inner(),
        }
        self.patches = payload.patches;
        self.secrets = payload.secrets;
        self.options.checked_state = payload.checked_values;
    }

    /// The ids of the release's plain objects. A chart has none.
    pub fn object_ids(&self) -> impl Iterator<Item = &String> {
        let objects = match &self.content {
            ExpandedContent::Chart { .. } => None,
            ExpandedContent::Objects { objects, .. } => Some(objects),
        };
        objects.into_iter().flat_map(ObjectsById::keys)
    }
}

/// What a profile asks a release to deploy. It becomes a [`towline_model::ReleaseContent`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ExpandedContent {
    /// One entry of `helmCharts`.
    Chart {
        request: Box<ChartRequest>,
        /// Whether `request` can be read off the profile alone, so that the hub already fetches it.
        /// It cannot if a template or a signer's key went into it.
        is_request_static: bool,
        values: Values,
        /// The Secrets at the site whose values the agent lays over `values`.
        site_values: Vec<DataReference>,
    },
    /// All of `policyRefs`.
    Objects {
        /// Another profile may still win some of these.
        objects: ObjectsById,
        /// The sources, or keys within one, that gave no object.
        empty_sources: BTreeSet<String>,
    },
}
