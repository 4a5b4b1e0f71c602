//! The result of expanding one revision for one cluster.

use std::collections::BTreeSet;

use towline_model::{
    ChartRequest, DataReference, ObjectsById, Patch, ReleaseKey, ReleaseOptions, Sensitive, Values,
};

use super::error::ExpandError;

/// What one revision of a profile asks of one cluster.
#[derive(Clone, Default)]
pub(crate) struct Expansion {
    /// The charts in the profile's order, then the one release that holds the `policyRefs`.
    pub entries: Vec<ExpandedEntry>,
    /// The releases whose `helmChartAction` is `Uninstall`, with the options for that.
    pub uninstalls: Vec<(ReleaseKey, ReleaseOptions)>,
    /// Set if the release name of a `helmCharts` entry could not be worked out. That entry could
    /// mean any chart release of the profile, so none of them may be removed.
    pub unnamed_entry_error: Option<ExpandError>,
}

impl Expansion {
    /// Whether one of the entries is for this release.
    pub fn lists(&self, key: &ReleaseKey) -> bool {
        self.entries.iter().any(|entry| entry.key == *key)
    }

    /// The ids of the objects of `policyRefs`. There are none if those could not be expanded.
    pub fn object_ids(&self) -> impl Iterator<Item = &String> {
        self.entries
            .iter()
            .filter_map(|entry| entry.release.as_ref().ok())
            .flat_map(ExpandedRelease::object_ids)
    }
}

/// One release that a profile lists, whether or not it could be expanded.
#[derive(Clone)]
pub(crate) struct ExpandedEntry {
    pub key: ReleaseKey,
    /// The chart's name, to show while the release waits. Empty if it could not be rendered.
    pub chart: String,
    /// The version or range that the profile asks for. Empty if it could not be rendered.
    pub version: String,
    pub release: Result<ExpandedRelease, ExpandError>,
}

/// Everything about a release except the chart archive, which the catalog supplies.
#[derive(Clone)]
pub(crate) struct ExpandedRelease {
    pub content: ExpandedContent,
    pub patches: Sensitive<Vec<Patch>>,
    /// The texts that came from Secrets, for the agent to mask. `None` if no Secret was involved.
    pub secrets: Option<Sensitive<Vec<String>>>,
    pub options: ReleaseOptions,
}

impl ExpandedRelease {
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
#[derive(Clone)]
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
