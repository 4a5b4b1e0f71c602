//! Works out what one revision of a profile asks of one cluster: it renders the profile's templates
//! and follows its references to ConfigMaps and Secrets.
//!
//! Start at [`Expander::expand`]. It makes an `ExpansionScope`, to which the files here add a step
//! each: `references` reads ConfigMaps and Secrets, `render` runs one template, and `patches`,
//! `charts` and `resources` expand the profile's patches, `helmCharts` and `policyRefs`.
//!
//! Three rules hold throughout:
//!
//! - Templates are untrusted, so the caller runs this in a process of its own, inside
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
mod reads;
mod references;
mod render;
mod resources;
mod scope;
mod secret_texts;
mod template_data;

use std::sync::Arc;

pub(crate) use error::ExpandError;
pub use inputs::{HubDocuments, NameOrigin, TargetCluster};
pub use output::Expansion;
pub(crate) use output::{ExpandedContent, ExpandedEntry};
pub use reads::Reads;
use scope::ExpansionScope;
pub use template_data::template_data;
use towline_model::{Digest, ProfileFeature, RevisionContent, checks_for_feature};
use towline_render::template::{ProfileTemplates, limits};

/// How many template steps one profile may take for one cluster. A whole fleet may have to be
/// rendered, so this is far below the limit for a chart.
const MAX_TEMPLATE_STEPS: u64 = 2_000_000;

/// Where the planner gets its expansions from.
pub trait Expansions {
    /// Returns `content`, whose inputs have the digest `sources`, expanded for `cluster`.
    fn expansion(
        &mut self,
        sources: Digest,
        content: &RevisionContent,
        cluster: &TargetCluster,
    ) -> Arc<Expansion>;
}

/// Expands revisions. It parses each template once, however many clusters that is rendered for.
#[derive(Default)]
pub struct Expander {
    templates: ProfileTemplates,
}

impl Expander {
    /// Expands `content` for `cluster`, and says what that read. The result is void if
    /// [`HubDocuments::unread`] has anything afterwards.
    pub fn expand(
        &mut self,
        content: &RevisionContent,
        cluster: &TargetCluster,
        documents: &mut HubDocuments,
    ) -> (Expansion, Reads) {
        limits::reset_budget(MAX_TEMPLATE_STEPS);
        let mut scope = ExpansionScope::new(&mut self.templates, documents, content, cluster);

        // Every release needs the template resources and the patches, so an error in either becomes
        // the error of each release.
        let patches = scope
            .read_template_resources()
            .and_then(|()| scope.expand_patches());
        let mut expansion = scope.expand_charts(&patches);
        if !checks_for_feature(ProfileFeature::Helm, &content.profile.spec.validate_healths)
            .is_empty()
        {
            expansion.note_checked_values();
        }
        if let Some(entry) = scope.expand_policy_refs(&patches) {
            expansion.entries.push(entry);
        }
        (expansion, scope.into_reads())
    }
}

#[cfg(test)]
mod tests;
