//! Expands the patches that a profile applies to all of its releases.

use serde_json::json;
use towline_model::patch::Patches;
use towline_model::{ObjectFilter, Patch, manifest};
use towline_render::yaml;

use super::error::{ErrorDetail, ExpandError};
use super::references::{SourceOrder, SourceText};
use super::scope::ExpansionScope;

/// A profile's patches for one cluster, in the order in which they apply.
#[derive(Clone)]
pub(super) struct ProfilePatches {
    pub patches: Vec<Patch>,
    /// Whether a Secret may have gone into them, and so into every release of the profile.
    pub may_hold_secret: bool,
}

impl ExpansionScope<'_> {
    /// Expands `patches`, then `patchesFrom`, then `extraLabels` and `extraAnnotations`.
    pub fn expand_patches(&mut self) -> Result<ProfilePatches, ExpandError> {
        let spec = &self.profile().spec;
        self.may_hold_secret = false;
        let mut patches = Vec::new();
        let mut any_holds_secret = false;

        for inline in spec.patches.expose() {
            let rendered = self.render("a patch", &inline.patch)?;
            any_holds_secret |= rendered.holds_secret;
            patches.push(Patch {
                patch: rendered.text,
                target: inline.target.clone(),
            });
        }

        for source in self.read_sources(&spec.patches_from, SourceOrder::TemplatedFirst)? {
            any_holds_secret |= source.holds_secret;
            patches.push(self.decode_patch(source)?);
        }

        for (field, entries) in [
            ("labels", &spec.extra_labels),
            ("annotations", &spec.extra_annotations),
        ] {
            if !entries.is_empty() {
                patches.push(Patch {
                    patch: yaml::to_flow(&json!({"metadata": {field: entries}})),
                    // The default filter matches every object.
                    target: Some(ObjectFilter::default()),
                });
            }
        }

        Patches::parse(&patches).map_err(|error| {
            let summary =
                "it is neither an object to merge nor a list of operations, or it has no target";
            ExpandError::InvalidPatch(ErrorDetail::new(error, any_holds_secret, summary))
        })?;
        Ok(ProfilePatches {
            patches,
            may_hold_secret: self.may_hold_secret,
        })
    }

    /// Decodes one text of `patchesFrom`, and notes its contents as secret if it is a Secret's.
    fn decode_patch(&mut self, source: SourceText) -> Result<Patch, ExpandError> {
        let patch = manifest::decode_patch(&source.text).map_err(|error| {
            let summary = "it is not a `patch` with its `target`";
            ExpandError::InvalidPatchSource {
                origin: source.origin,
                detail: ErrorDetail::new(error, source.holds_secret, summary),
            }
        })?;

        if source.is_in_secret {
            let documents = yaml::parse(&patch.patch, &mut yaml::Budget::default());
            for document in documents.unwrap_or_default() {
                self.secret_texts
                    .add_object(&document.to_json().unwrap_or_default());
            }
        }
        Ok(patch)
    }
}
