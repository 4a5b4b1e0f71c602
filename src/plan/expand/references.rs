//! Follows a profile's references to the objects at the hub, and reads the texts in ConfigMaps and
//! Secrets.
//!
//! Wherever there are several references, all are looked up before the first error is returned. The
//! hub can then read every object that is still unread in one round.

use towline_model::text::one_line;
use towline_model::{
    DataReference, Document, DocumentId, PROFILE_SECRET_TYPE, TEMPLATE_ANNOTATION,
};

use super::error::{ExpandError, SelectedByName};
use super::render::{RenderedText, TemplateOrigin};
use super::scope::ExpansionScope;
use super::template_data::{MGMT_RESOURCES, visible_fields};

/// The longest description of an object in a message.
const MAX_TITLE_BYTES: usize = 400;
/// Kubernetes' limit on a key of a ConfigMap or Secret.
const MAX_KEY_BYTES: usize = 253;

/// The object that a reference leads to on this cluster.
pub(super) struct ResolvedReference {
    /// `None` if the object is not at the hub.
    pub document: Option<Document>,
    /// What messages call the object. If a Secret went into its name, this shows the reference as
    /// the profile writes it.
    pub title: String,
    /// Whether the cluster's unapproved name selected the object.
    is_selected_by_name: bool,
}

/// The contents of one ConfigMap or Secret.
pub(super) struct SourceContents {
    /// What messages call the object.
    pub title: String,
    /// One text for each key, in the order of the keys.
    pub texts: Vec<SourceText>,
    is_templated: bool,
}

/// One value of a ConfigMap or Secret, already rendered if it is a template.
pub(super) struct SourceText {
    /// What messages call the text.
    pub origin: String,
    pub text: String,
    /// Whether the text is a Secret's own.
    pub is_in_secret: bool,
    /// Whether the text is a Secret's own, or a template has put something of a Secret into it.
    pub holds_secret: bool,
}

/// Which sources come first. Sveltos takes all sources of one sort before any of the other.
#[derive(Clone, Copy)]
pub(super) enum SourceOrder {
    PlainFirst,
    TemplatedFirst,
}

impl ExpansionScope<'_> {
    /// Looks up the object that `written` names, whose name and namespace may be templates. A
    /// missing object is an error unless `is_optional`.
    pub fn resolve_reference(
        &mut self,
        written: &DocumentId,
        is_optional: bool,
    ) -> Result<ResolvedReference, ExpandError> {
        if written.is_secret() {
            self.check_secrets_allowed()?;
        }

        // A namespaced Profile reaches only its own namespace, whatever the reference says.
        let own_namespace = self.profile().name.namespace().map(|own| own.to_string());
        let namespace_template = own_namespace.as_ref().unwrap_or(&written.namespace);

        let what = format!("the name of a {}", written.kind);
        let name = self.render(&what, &written.name)?;
        let namespace = self.render(&what, namespace_template)?;
        let is_selected_by_name = self.depends_on_chosen_name(&written.name, &name.text)
            || self.depends_on_chosen_name(namespace_template, &namespace.text);
        if is_selected_by_name && written.is_secret() {
            return Err(self.unapproved_name(SelectedByName::Secret));
        }

        let mut id = DocumentId::new("", &written.kind, namespace.text.trim(), name.text.trim());
        if id.namespace.is_empty() {
            id.namespace = self.cluster.namespace.to_string();
        }
        let shown_id = if name.holds_secret || namespace.holds_secret {
            written
        } else {
            &id
        };
        let title = one_line(&format!("the {shown_id}"), MAX_TITLE_BYTES);

        let document = self.document(&id);
        if document.is_none() && !is_optional {
            return Err(ExpandError::MissingReference { title });
        }
        Ok(ResolvedReference {
            document,
            title,
            is_selected_by_name,
        })
    }

    /// Puts the objects of `templateResourceRefs` within reach of the profile's templates.
    pub fn read_template_resources(&mut self) -> Result<(), ExpandError> {
        let references = &self.profile().spec.template_resource_refs;
        let lookups: Vec<_> = references
            .iter()
            .map(|reference| self.resolve_reference(&reference.id(), reference.optional))
            .collect();
        // The template data is about to change.
        self.other_names = None;

        for (reference, lookup) in references.iter().zip(lookups) {
            let resolved = lookup?;
            let Some(document) = resolved.document else {
                continue;
            };
            if document.id.is_secret() {
                for bytes in document.data().values() {
                    self.secret_texts.add_secret_value(bytes);
                    self.templates_see_secrets = true;
                }
            }
            if resolved.is_selected_by_name {
                self.resources_selected_by_name
                    .insert(reference.identifier.clone());
            }
            self.load_template_data();
            self.template_data[MGMT_RESOURCES][&reference.identifier] =
                visible_fields(document.object.expose(), reference);
        }
        Ok(())
    }

    /// Reads one ConfigMap or Secret. An optional one that is missing has no texts.
    pub fn read_source(
        &mut self,
        reference: &DataReference,
    ) -> Result<SourceContents, ExpandError> {
        let resolved = self.resolve_reference(&reference.id(), reference.optional)?;
        let title = resolved.title;
        let Some(document) = resolved.document else {
            return Ok(SourceContents {
                title,
                texts: Vec::new(),
                is_templated: false,
            });
        };

        let is_in_secret = document.id.is_secret();
        if is_in_secret && document.object.expose()["type"] != PROFILE_SECRET_TYPE {
            return Err(ExpandError::WrongSecretType { title });
        }
        self.may_hold_secret |= is_in_secret;

        let is_templated = document.annotation(TEMPLATE_ANNOTATION).is_some();
        let template_origin = if is_in_secret {
            TemplateOrigin::Secret
        } else if resolved.is_selected_by_name {
            TemplateOrigin::SelectedByName
        } else {
            TemplateOrigin::Public
        };

        let mut texts = Vec::new();
        for (key, bytes) in document.data() {
            let origin = format!("{} in {title}", one_line(key, MAX_KEY_BYTES));
            let Ok(text) = String::from_utf8(bytes) else {
                return Err(ExpandError::NotUtf8 { origin });
            };
            let rendered = if !is_templated {
                RenderedText {
                    text,
                    holds_secret: is_in_secret,
                }
            } else if is_in_secret && self.templates.parse(&text).is_err() {
                return Err(ExpandError::InvalidTemplateInSecret { origin });
            } else {
                self.render_from(template_origin, &origin, &text)?
            };
            texts.push(SourceText {
                origin,
                text: rendered.text,
                is_in_secret,
                holds_secret: rendered.holds_secret,
            });
        }
        Ok(SourceContents {
            title,
            texts,
            is_templated,
        })
    }

    /// Reads several ConfigMaps and Secrets, and returns all of their texts.
    pub fn read_sources<'r>(
        &mut self,
        references: impl IntoIterator<Item = &'r DataReference>,
        order: SourceOrder,
    ) -> Result<Vec<SourceText>, ExpandError> {
        let lookups: Vec<_> = references
            .into_iter()
            .map(|reference| self.read_source(reference))
            .collect();
        let mut sources = lookups.into_iter().collect::<Result<Vec<_>, _>>()?;

        // The sort is stable, so sources of the same sort keep the profile's order.
        sources.sort_by_key(|source| match order {
            SourceOrder::PlainFirst => source.is_templated,
            SourceOrder::TemplatedFirst => !source.is_templated,
        });
        Ok(sources
            .into_iter()
            .flat_map(|source| source.texts)
            .collect())
    }
}
