//! One revision of a profile to what it asks of one cluster: templates filled in, and references followed. No I/O.
//!
//! Templates are untrusted, so this runs inside [`towline_render::template::limits::confine`]. A fault is a value in the result,
//! and never holds a Secret's data.

mod charts;
mod provenance;
mod resources;
mod scope;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use scope::Scope;
pub use scope::template_data;
use towline_model::{
    ChartRequest, ClusterName, Document, DocumentId, Labels, Namespace, Patch, ProfileName,
    Reference, ReleaseKey, ReleaseOptions, RevisionContent, Sensitive, Values,
};
use towline_render::template::{ProfileTemplates, limits};

/// For one profile on one cluster. The hub plans under its write lock, so this is far below a chart's.
const MAX_STEPS: u64 = 2_000_000;

/// A cluster, as a profile sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TargetCluster {
    pub name: ClusterName,
    pub namespace: Namespace,
    pub labels: Labels,
    pub naming: NameOrigin,
}

/// Where a cluster's name came from. A name that a site chose for itself selects no Secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameOrigin {
    /// An operator gave or approved it.
    Approved,
    Chosen,
    /// The site chose it, and it is the only reason why this profile is for the cluster.
    ChosenAndSelects,
}

/// The hub's objects, as far as they have been read.
#[derive(Default)]
pub struct Documents {
    /// `None` for one that does not exist.
    pub known: BTreeMap<DocumentId, Option<Document>>,
    /// While there are any, results are void: read these, and expand again.
    pub unread: BTreeSet<DocumentId>,
}

#[derive(Clone, Default)]
pub struct Expansion {
    /// The charts in their order, then the release of `policyRefs`.
    pub entries: Vec<Entry>,
    pub uninstalls: Vec<(ReleaseKey, ReleaseOptions)>,
    /// Why some entry has no name. It could be any release of the profile.
    pub unnamed: Option<String>,
}

#[derive(Clone)]
pub struct Entry {
    pub key: ReleaseKey,
    pub chart: String,
    pub version: String,
    pub draft: Result<ExpandedRelease, String>,
}

/// A release, but for its chart.
#[derive(Clone)]
pub struct ExpandedRelease {
    pub request: ChartRequest,
    /// The profile names that outright, and not for this cluster alone.
    pub is_plain: bool,
    pub values: Values,
    /// In place of values, for `policyRefs`. Another profile may win some of them.
    pub objects: BTreeMap<String, String>,
    /// The sources of `policyRefs`, or keys of one, that gave no object.
    pub empty_sources: BTreeSet<String>,
    pub site_values: Vec<Reference>,
    pub patches: Sensitive<Vec<Patch>>,
    pub secrets: Option<Sensitive<Vec<String>>>,
    pub options: ReleaseOptions,
}

#[derive(Default)]
pub struct Expander {
    pub documents: Documents,
    /// Set by any expansion that looks at the cluster.
    pub was_personal: bool,
    templates: ProfileTemplates,
    /// Those that used no template, and so serve a whole namespace of clusters.
    common: BTreeMap<(ProfileName, u64, Namespace, NameOrigin), Rc<Expansion>>,
}

impl Expander {
    pub fn new(documents: Documents) -> Self {
        Self {
            documents,
            ..Self::default()
        }
    }

    pub fn expand(
        &mut self,
        revision: u64,
        content: &RevisionContent,
        place: &TargetCluster,
    ) -> Rc<Expansion> {
        let key = (
            content.profile.name.clone(),
            revision,
            place.namespace.clone(),
            place.naming,
        );
        if let Some(common) = self.common.get(&key) {
            return common.clone();
        }
        limits::start_afresh(MAX_STEPS);
        let mut scope = Scope::new(&mut self.templates, &mut self.documents, content, place);
        let patches = scope.read_resources().and_then(|()| scope.patches());
        let mut expansion = scope.charts(&patches);
        expansion.entries.extend(scope.resources(&patches));
        let expansion = Rc::new(expansion);
        self.was_personal |= scope.is_personal;
        if !scope.is_personal {
            self.common.insert(key, expansion.clone());
        }
        expansion
    }
}

#[cfg(test)]
mod tests;
