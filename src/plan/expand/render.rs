//! Renders one of a profile's templates, and finds out whether a Secret went into the output.

use std::collections::BTreeSet;

use towline_model::is_template;
use towline_render::template::ProfileTemplates;

use super::error::{ErrorDetail, ExpandError, MAX_RENDERED_BYTES, SelectedByName};
use super::inputs::NameOrigin;
use super::provenance::{self, OtherNames};
use super::scope::ExpansionScope;

/// The output of a template.
pub(super) struct RenderedText {
    pub text: String,
    /// Whether any of the text comes from a Secret.
    pub holds_secret: bool,
}

impl RenderedText {
    /// Wraps a text that no Secret went into.
    pub fn public(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            holds_secret: false,
        }
    }
}

/// Where a template's own text is from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TemplateOrigin {
    /// The profile, or a source that the cluster would have got under any name.
    Public,
    /// A ConfigMap that the cluster's unapproved name selected.
    SelectedByName,
    /// A Secret.
    Secret,
}

impl ExpansionScope<'_> {
    /// Renders a text whose own words are no secret. `what` names it in errors. A text that is not
    /// a template comes back as it is.
    pub fn render(&mut self, what: &str, template: &str) -> Result<RenderedText, ExpandError> {
        self.render_from(TemplateOrigin::Public, what, template)
    }

    /// Like [`Self::render`], for a text that came from `origin`.
    pub fn render_from(
        &mut self,
        origin: TemplateOrigin,
        what: &str,
        template: &str,
    ) -> Result<RenderedText, ExpandError> {
        let is_in_secret = origin == TemplateOrigin::Secret;
        if !is_template(template) {
            return Ok(RenderedText {
                text: template.to_owned(),
                holds_secret: is_in_secret,
            });
        }

        self.load_template_data();
        for path in self.templates.data_paths(template) {
            self.reads.add_path(&path, &self.cluster.name);
        }
        self.may_hold_secret |= self.templates_see_secrets;
        let real_result = self.templates.render(template, &self.template_data);
        let decoy_result = self.templates_see_secrets.then(|| {
            let decoy_data = provenance::with_decoy_secrets(&self.template_data);
            self.templates.render(template, &decoy_data)
        });

        let text = real_result.map_err(|error| {
            let message = match &decoy_result {
                _ if is_in_secret => provenance::mask_error(&error, None),
                Some(decoy_result) => provenance::mask_error(&error, decoy_result.as_ref().err()),
                None => error.to_string(),
            };
            ExpandError::Render {
                what: what.to_owned(),
                detail: ErrorDetail::shown(message),
            }
        })?;
        if text.len() > MAX_RENDERED_BYTES {
            return Err(ExpandError::RenderedTooLarge {
                what: what.to_owned(),
            });
        }

        let decoy_output = decoy_result.map(Result::unwrap_or_default);
        if let Some(decoy_output) = &decoy_output {
            self.secret_texts
                .add_derived(&text, &format!("{decoy_output}{template}"));
        }

        // All of a Secret's own text is secret, whatever the decoys give.
        let public_output = if is_in_secret {
            ""
        } else {
            decoy_output.as_deref().unwrap_or(&text)
        };
        let holds_secret = is_in_secret || public_output != text;
        if holds_secret && self.cluster.name_origin != NameOrigin::Approved {
            let secret_words = provenance::secret_words(&text, public_output);
            if self.name_may_select(&secret_words, origin, template) {
                return Err(self.unapproved_name(SelectedByName::SecretData {
                    what: what.to_owned(),
                }));
            }
        }
        Ok(RenderedText { text, holds_secret })
    }

    /// Whether `template`, which gave `output`, might give something else had the site chosen
    /// another name. Always false once the name is approved.
    pub fn depends_on_chosen_name(&mut self, template: &str, output: &str) -> bool {
        if self.cluster.name_origin == NameOrigin::Approved || !is_template(template) {
            return false;
        }
        let (other_names, templates) = self.other_names_and_templates();
        other_names.would_change_output(templates, template, output)
            || other_names.is_name_inspected(templates, template)
    }

    /// Whether the cluster's name may be the reason why `template` printed these words of a Secret.
    fn name_may_select(
        &mut self,
        secret_words: &BTreeSet<String>,
        origin: TemplateOrigin,
        template: &str,
    ) -> bool {
        if secret_words.is_empty() {
            return false;
        }
        if origin == TemplateOrigin::SelectedByName {
            return true;
        }
        let (other_names, templates) = self.other_names_and_templates();
        other_names.would_miss_any(templates, template, secret_words)
            || (provenance::has_branches(template)
                && other_names.is_name_inspected(templates, template))
    }

    /// Returns both at once, so that the caller can hold the two borrows together.
    fn other_names_and_templates(&mut self) -> (&OtherNames, &mut ProfileTemplates) {
        let other_names = self.other_names.get_or_insert_with(|| {
            OtherNames::new(
                self.cluster.name.as_str(),
                &self.template_data,
                &self.resources_selected_by_name,
            )
        });
        (other_names, self.templates)
    }
}
