//! Visits every word of an object, and notes what its surroundings say about it.
//!
//! The walk carries a `context` down the tree. Most of the work is in [`Walk::visit_map`], because
//! `settings` turns lists of flags and variables into maps too. `kubernetes` knows the kinds of
//! object whose content has to be unpacked first.

mod context;
mod kubernetes;
mod settings;

use serde_json::Value;

use super::candidate::{Candidate, FieldKind};
use super::key::{KeyHint, KeyMeaning};
use super::parts::{NamePart, join_parts};
use super::spelling::{Spelling, is_word};
use super::tree::Tree;
use super::{embedded, plain_text};
use context::{Context, MapKeys};
use kubernetes::DataObject;

/// How deep documents may lie inside the texts of other documents. Below that, a text is read only
/// as words.
const MAX_NESTING: usize = 6;
const CONTAINER_LIST_KEYS: &[&str] = &["containers", "initContainers", "ephemeralContainers"];
/// These keys hold labels, which are never pulled.
const LABEL_KEYS: &[&str] = &["labels", "matchLabels", "nodeSelector"];
/// These keys hold prose, in which an image is only an example.
const PROSE_KEYS: &[&str] = &["description", "summary", "example", "examples"];

/// Returns every word in a Kubernetes object that could name an image.
pub fn candidates_in(object: &Value) -> Vec<Candidate> {
    let mut walk = Walk::default();
    walk.visit(&Tree::from_json(object), &Context::default());
    walk.candidates
}

#[derive(Default)]
struct Walk {
    candidates: Vec<Candidate>,
}

impl Walk {
    fn add(&mut self, mut candidate: Candidate, context: &Context) {
        if candidate.could_be_image() {
            candidate.is_secret = context.is_secret;
            self.candidates.push(candidate);
        }
    }

    /// Adds the value of a field that is known to be for an image.
    fn add_image_field(&mut self, value: &Tree, field: FieldKind, context: &Context) {
        if let Some(text) = value.text() {
            let text = context.variables.expand(text).trim().to_owned();
            let candidate = Candidate {
                field,
                ..Candidate::called_image(text)
            };
            self.add(candidate, context);
        }
    }

    fn visit(&mut self, tree: &Tree, context: &Context) {
        match tree {
            Tree::Text(text) => self.visit_text(text, context),
            Tree::List(items) => self.visit_list(items, context),
            Tree::Map(entries) => match tree.text_at("kind") {
                Some("CustomResourceDefinition") if tree.get("spec").is_some() => {
                    self.visit_custom_resource_definition(tree, context);
                }
                Some("Secret") => self.visit_data_object(DataObject::Secret, entries, context),
                Some("ConfigMap") => {
                    self.visit_data_object(DataObject::ConfigMap, entries, context)
                }
                _ => self.visit_map(entries, context),
            },
        }
    }

    /// Takes a single word as a candidate, and searches any longer text as a document.
    fn visit_text(&mut self, text: &str, context: &Context) {
        let expanded = context.variables.expand(text);
        let text = expanded.trim();
        if is_word(text) {
            let candidate = Candidate {
                text: text.to_owned(),
                hint: context.hint,
                has_key: context.has_key,
                ..Candidate::default()
            };
            self.add(candidate, context);
            return;
        }

        let could_hold_name_or_key = text.contains([':', '/', '=', '-', '>']);
        if !could_hold_name_or_key {
            return;
        }
        let document = if context.nesting < MAX_NESTING {
            embedded::parse(text)
        } else {
            plain_text::parse(text)
        };
        let mut inner = context.nested();
        // The variables have been filled in. Doing that again at each level could go on for ever.
        inner.variables = Default::default();
        self.visit(&document, &inner);
    }

    /// Visits a list's flags and variables as the map that they stand for, and its other items one
    /// by one.
    fn visit_list(&mut self, items: &[Tree], context: &Context) {
        let list = settings::split_list(items);
        for item in list.other_items {
            self.visit(item, context);
        }
        if !list.settings.is_empty() {
            let mut inner = context.clone();
            inner.is_container = false;
            self.visit_map(&list.settings, &inner);
        }
    }

    fn visit_custom_resource_definition(&mut self, definition: &Tree, context: &Context) {
        if let Some(metadata) = definition.get("metadata") {
            self.visit(metadata, context);
        }
        // A default is pulled only if some resource leaves its field out. It is therefore treated
        // like a nested document, in which everything is a guess.
        let inner = context.nested();
        for schema in kubernetes::schemas_of(definition) {
            self.visit(&kubernetes::defaults_of(schema), &inner);
        }
    }

    fn visit_data_object(
        &mut self,
        kind: DataObject,
        fields: &[(String, Tree)],
        context: &Context,
    ) {
        let mut inner = context.nested();
        inner.hint = KeyHint::None;
        inner.is_secret |= kind == DataObject::Secret;

        let content = kind.decode(fields);
        self.visit_map(&content.data, &inner);
        // A Secret's other fields count as secret too, since an annotation may copy its data.
        self.visit_map(&content.other_fields, &inner);
    }

    fn visit_map(&mut self, entries: &[(String, Tree)], outer: &Context) {
        let mut context = outer.clone();
        context.define_variables_from(entries);
        let keys = MapKeys::of(entries, &context.variables);
        let mut parts = keys.name_parts();
        context.inherit_parts_from(entries, &parts);

        // A container's image is used exactly as it stands, so nothing is joined with it.
        let container_image = whole_container_image(entries, &parts, &context);
        parts.retain(|part| Some(part.index) != container_image);
        let joined = join_parts(&parts, &context.inherited, context.hint);
        for candidate in joined.candidates {
            self.add(candidate, &context);
        }

        for (index, (key, value)) in entries.iter().enumerate() {
            if Some(index) == container_image {
                self.add_image_field(value, context.container_image_field(), &context);
            } else if !joined.consumed_fields.contains(&index) {
                if key == "image" && context.nesting == 0 {
                    self.add_resource_image(value, &parts, &context);
                }
                self.visit_field(key, keys.meaning(index), value, &context);
            }
        }
    }

    /// Adds the value of a field `image` that is in the object itself, and is not a container's.
    fn add_resource_image(&mut self, value: &Tree, parts: &[NamePart], context: &Context) {
        // With a registry beside it, the value may be only the end of a name.
        if !parts.iter().any(NamePart::is_common_registry) {
            self.add_image_field(value, FieldKind::ResourceImage, context);
        }
        // An image volume has the form `image: {reference: NAME}`.
        if let Some(reference) = value.get("reference") {
            self.add_image_field(reference, FieldKind::ContainerImage, context);
        }
    }

    fn visit_field(&mut self, key: &str, meaning: &KeyMeaning, value: &Tree, context: &Context) {
        let is_text = value.text().is_some();
        // Under `images`, a key such as `auth` names a component and not a credential.
        let is_credential = meaning.is_credential && is_text && context.hint == KeyHint::None;
        let is_password = is_credential
            && context.is_secret
            && value.text().is_some_and(|text| is_word(text.trim()));
        let is_labels = LABEL_KEYS.contains(&key) && matches!(value, Tree::Map(_));
        let is_prose = PROSE_KEYS.contains(&key) && is_text;
        if is_password || is_labels || is_prose {
            return;
        }

        if key.contains(':') {
            self.visit_key_as_name(key, context);
        }
        let inner = Context {
            hint: meaning.hint.max(context.hint_passed_to(key)),
            has_key: is_text && !key.is_empty(),
            is_container: CONTAINER_LIST_KEYS.contains(&key),
            is_secret: context.is_secret || is_credential,
            ..context.clone()
        };
        self.visit(value, &inner);
    }

    /// Searches a key's own words, as in a map from each image to its replacement.
    fn visit_key_as_name(&mut self, key: &str, context: &Context) {
        let words_only = Context {
            hint: context.hint.min(KeyHint::MentionsImages),
            nesting: MAX_NESTING,
            ..context.clone()
        };
        self.visit_text(key, &words_only);
    }
}

/// Returns the position of a container's `image`. It returns `None` if the map is not a container,
/// or if it is a custom resource's kind of container, which gives the image's tag in another field.
fn whole_container_image(
    entries: &[(String, Tree)],
    parts: &[NamePart],
    context: &Context,
) -> Option<usize> {
    if !context.is_container {
        return None;
    }
    let index = entries.iter().position(|(key, _)| key == "image")?;
    let (_, image) = &entries[index];
    let has_own_pin = Spelling::of(image.text()?).has_tag_or_digest();
    let has_pin_beside_it = parts.iter().any(NamePart::is_common_pin);
    (has_own_pin || !has_pin_beside_it).then_some(index)
}
