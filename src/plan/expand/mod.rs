//! Works out what one revision of a profile asks of one cluster: it renders the profile's templates
//! and follows its references to ConfigMaps and Secrets.
//!
//! Start at [`Expander::expand`]. It makes an `ExpansionScope`, to which the files here add a step
//! each: `references` reads ConfigMaps and Secrets, `render` runs one template, and `patches`,
//! `charts` and `resources` expand the profile's patches, `helmCharts` and `policyRefs`.
//!
//! Three rules hold throughout:
//!
//! - Templates are untrusted, so the caller runs this inside
//!   [`towline_render::template::limits::confine`].
//! - A failure is a value in the result, and affects as few releases as it can. Its message never
//!   holds a Secret's data.
//! - A name that a site chose for itself must not decide which Secret the site gets, until an
//!   operator has approved the name. `provenance` detects where it would.

mod charts;
mod error;
mod inputs;
mod output;
mod patches;
mod provenance;
mod references;
mod render;
mod resources;
mod scope;
mod secret_texts;
mod template_data;

use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) use error::ExpandError;
pub use inputs::{HubDocuments, NameOrigin, TargetCluster};
pub(crate) use output::{ExpandedContent, ExpandedEntry, Expansion};
use scope::ExpansionScope;
pub use template_data::template_data;
use towline_model::{Namespace, ProfileName, RevisionContent};
use towline_render::template::{ProfileTemplates, limits};

/// How many template steps one profile may take for one cluster. The hub plans under its write
/// lock, so this is far below the limit for a chart.
const MAX_TEMPLATE_STEPS: u64 = 2_000_000;

/// Expands revisions, and caches what can serve more than one cluster.
///
/// The cache goes by revision number. A profile that is deleted and applied again counts from 1
/// again, so an expander must not outlive the set of profiles that it was used with.
#[derive(Default)]
pub struct Expander {
    /// The objects that references can reach. Check [`HubDocuments::unread`] after expanding.
    pub documents: HubDocuments,
    /// Set by any expansion that renders a template, whose result therefore holds for one cluster
    /// only. The caller clears it.
    pub was_cluster_specific: bool,
    templates: ProfileTemplates,
    /// The expansions that used no template, and so serve a whole namespace of clusters.
    cache: BTreeMap<CacheKey, Rc<Expansion>>,
}

/// Everything that an expansion without templates depends on.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CacheKey {
    profile: ProfileName,
    revision: u64,
    namespace: Namespace,
    name_origin: NameOrigin,
}

impl Expander {
    /// Makes an expander that has the objects which were read so far.
    pub fn new(documents: HubDocuments) -> Self {
        Self {
            documents,
            ..Self::default()
        }
    }

    /// Expands `content`, which is the revision with the number `revision`, for `cluster`.
    pub(crate) fn expand(
        &mut self,
        revision: u64,
        content: &RevisionContent,
        cluster: &TargetCluster,
    ) -> Rc<Expansion> {
        let key = CacheKey {
            profile: content.profile.name.clone(),
            revision,
            namespace: cluster.namespace.clone(),
            name_origin: cluster.name_origin,
        };
        if let Some(cached) = self.cache.get(&key) {
            return cached.clone();
        }

        limits::reset_budget(MAX_TEMPLATE_STEPS);
        let mut scope =
            ExpansionScope::new(&mut self.templates, &mut self.documents, content, cluster);

        // Every release needs the template resources and the patches, so an error in either becomes
        // the error of each release.
        let patches = scope
            .read_template_resources()
            .and_then(|()| scope.expand_patches());
        let mut expansion = scope.expand_charts(&patches);
        if let Some(entry) = scope.expand_policy_refs(&patches) {
            expansion.entries.push(entry);
        }

        let expansion = Rc::new(expansion);
        if scope.is_cluster_specific() {
            self.was_cluster_specific = true;
        } else {
            self.cache.insert(key, expansion.clone());
        }
        expansion
    }
}

#[cfg(test)]
mod tests;
