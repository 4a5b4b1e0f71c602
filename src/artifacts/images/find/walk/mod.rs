//! Visits every word of an object, and notes what its surroundings say of it.

use std::rc::Rc;

use serde_json::Value;

use super::embedded::{self, Variables, is_word};
use super::key::{Hint, Key};
use super::shape::{Candidate, Field, Spelling};
use super::split::{self, Part, Shared};
use super::tree::Tree;

/// Of documents inside texts inside documents. Below that, a text is read only as words.
const MAX_NESTING: usize = 6;
const CONTAINER_LISTS: &[&str] = &["containers", "initContainers", "ephemeralContainers"];
/// These hold labels, which are never pulled.
const LABELS: &[&str] = &["labels", "matchLabels", "nodeSelector"];
/// These hold prose, in which an image is an example.
const PROSE: &[&str] = &["description", "summary", "example", "examples"];

/// What the enclosing fields say of a value.
#[derive(Clone, Default)]
struct Context {
    hint: Hint,
    has_key: bool,
    is_container: bool,
    is_secret: bool,
    /// How many texts it is inside.
    nesting: usize,
    shared: Rc<Shared>,
    variables: Rc<Variables>,
}

pub fn candidates(object: &Value) -> Vec<Candidate> {
    let mut walk = Walk::default();
    walk.visit(&Tree::from_json(object), &Context::default());
    walk.candidates
}

#[derive(Default)]
struct Walk {
    candidates: Vec<Candidate>,
}

impl Walk {
    fn add(&mut self, candidate: Candidate, context: &Context) {
        if candidate.could_be_image() {
            self.candidates.push(Candidate {
                is_secret: context.is_secret,
                ..candidate
            });
        }
    }

    fn visit(&mut self, tree: &Tree, context: &Context) {
        match tree {
            Tree::Text(text) => self.visit_text(text, context),
            Tree::List(items) => self.visit_list(items, context),
            Tree::Map(entries) => match tree.text_at("kind") {
                Some("CustomResourceDefinition") if tree.get("spec").is_some() => {
                    self.visit_definition(tree, context)
                }
                Some(kind @ ("Secret" | "ConfigMap")) => {
                    self.visit_data(entries, kind == "Secret", context)
                }
                _ => self.visit_map(entries, context),
            },
        }
    }

    fn visit_text(&mut self, text: &str, context: &Context) {
        let text = embedded::expand(text, &context.variables);
        let text = text.trim();
        if is_word(text) {
            let Context { hint, has_key, .. } = *context;
            self.add(
                Candidate {
                    text: text.to_owned(),
                    hint,
                    has_key,
                    ..Candidate::default()
                },
                context,
            );
        } else if text.contains([':', '/', '=', '-', '>']) {
            let is_too_deep = context.nesting >= MAX_NESTING;
            let document = if is_too_deep {
                embedded::read_lines(text)
            } else {
                embedded::read(text)
            };
            // The variables are filled in now. A second round could go on for ever.
            let inner = Context {
                nesting: context.nesting + 1,
                variables: Rc::default(),
                ..context.clone()
            };
            self.visit(&document, &inner);
        }
    }

    /// Reads arguments, and pairs of `name` and `value`, as the map that they stand for.
    fn visit_list(&mut self, items: &[Tree], context: &Context) {
        let mut settings = Vec::new();
        let mut items = items.iter().peekable();
        while let Some(item) = items.next() {
            if let Some(setting) = named_value(item).or_else(|| assignment(item)) {
                settings.push(setting);
            } else if let Some(flag) = item
                .text()
                .filter(|text| text.starts_with('-') && is_word(text))
            {
                let value =
                    items.next_if(|next| next.text().is_some_and(|text| !text.starts_with('-')));
                settings.extend(value.map(|value| (flag.to_owned(), value.clone())));
            } else {
                self.visit(item, context);
            }
        }
        if !settings.is_empty() {
            self.visit_map(
                &settings,
                &Context {
                    is_container: false,
                    ..context.clone()
                },
            );
        }
    }

    fn visit_definition(&mut self, definition: &Tree, context: &Context) {
        if let Some(metadata) = definition.get("metadata") {
            self.visit(metadata, context);
        }
        // A default is pulled only if some resource leaves the field out, so it is a guess.
        let inner = Context {
            nesting: context.nesting + 1,
            ..context.clone()
        };
        let versions = definition.get("spec").and_then(|spec| spec.get("versions"));
        for version in versions.map(Tree::items).unwrap_or_default() {
            if let Some(schema) = version
                .get("schema")
                .and_then(|schema| schema.get("openAPIV3Schema"))
            {
                self.visit(&Tree::defaults_of(schema), &inner);
            }
        }
    }

    fn visit_data(&mut self, fields: &[(String, Tree)], is_secret: bool, context: &Context) {
        let inner = Context {
            hint: Hint::None,
            is_secret: context.is_secret || is_secret,
            nesting: context.nesting + 1,
            ..context.clone()
        };
        let mut data = Vec::new();
        let mut others = Vec::new();
        for (field, value) in fields {
            match (field.as_str(), is_secret) {
                ("data", false) | ("stringData", true) => data.extend_from_slice(value.entries()),
                ("data", true) | ("binaryData", false) => {
                    for (key, encoded) in value.entries() {
                        let text = encoded.text().and_then(embedded::decode);
                        data.extend(text.map(|text| (key.clone(), Tree::Text(text))));
                    }
                }
                _ => others.push((field.clone(), value.clone())),
            }
        }
        self.visit_map(&data, &inner);
        // An annotation of a Secret may hold a copy of its data.
        self.visit_map(&others, &inner);
    }

    fn visit_map(&mut self, entries: &[(String, Tree)], outer: &Context) {
        let mut context = outer.clone();
        for (key, value) in entries {
            if key == "env" {
                define_variables(value, &mut context);
            }
        }
        let fields = Fields::of(entries, &context.variables);
        let parts = fields.parts();
        for (_, global) in entries.iter().filter(|(key, _)| key == "global") {
            Rc::make_mut(&mut context.shared)
                .update(&Fields::of(global.entries(), &context.variables).parts());
        }
        if !parts.is_empty() {
            Rc::make_mut(&mut context.shared).update(&parts);
        }

        let container_image = container_image(entries, &parts, &context);
        let parts = Vec::from_iter(
            parts
                .into_iter()
                .filter(|part| Some(part.index) != container_image),
        );
        let joined = split::join(&parts, &context.shared, context.hint);
        for candidate in joined.candidates {
            self.add(candidate, &context);
        }
        for (index, ((name, value), key)) in entries.iter().zip(&fields.keys).enumerate() {
            let is_own_field = context.nesting == 0;
            if Some(index) == container_image {
                let field = if is_own_field {
                    Field::Container
                } else {
                    Field::EmbeddedContainer
                };
                self.add_image(value, field, &context);
            } else if !joined.used.contains(&index) {
                if name == "image" && is_own_field {
                    // With a registry beside it, it may be only the end of a name.
                    if !parts.iter().any(Part::is_prefix) {
                        self.add_image(value, Field::Image, &context);
                    }
                    // An image volume has the second form.
                    if let Some(reference) = value.get("reference") {
                        self.add_image(reference, Field::Container, &context);
                    }
                }
                self.visit_field(name, key, value, &context);
            }
        }
    }

    fn add_image(&mut self, value: &Tree, field: Field, context: &Context) {
        if let Some(text) = value.text() {
            let text = embedded::expand(text, &context.variables).trim().to_owned();
            self.add(
                Candidate {
                    text,
                    hint: Hint::Named,
                    field,
                    ..Candidate::default()
                },
                context,
            );
        }
    }

    fn visit_field(&mut self, name: &str, key: &Key, value: &Tree, context: &Context) {
        let is_text = value.text().is_some();
        // Under `images`, a key such as `auth` is the name of a component.
        let is_credential = key.is_credential && is_text && context.hint == Hint::None;
        let is_password = is_credential
            && context.is_secret
            && value.text().is_some_and(|text| is_word(text.trim()));
        let is_labels = LABELS.contains(&name) && matches!(value, Tree::Map(_));
        if is_password || is_labels || (is_text && PROSE.contains(&name)) {
            return;
        }
        // A key can be a name too, as in a map from one image to its replacement.
        if name.contains(':') {
            let words = Context {
                hint: context.hint.min(Hint::Mentioned),
                nesting: MAX_NESTING,
                ..context.clone()
            };
            self.visit_text(name, &words);
        }
        // A hint weakens with each level, and lasts through the keyless levels that a text is read into.
        let inherited = match context.hint {
            _ if name.is_empty() => context.hint.min(Hint::Mentioned),
            Hint::Named => Hint::Mentioned,
            Hint::Mentioned | Hint::None => Hint::None,
        };
        let inner = Context {
            hint: key.hint.max(inherited),
            has_key: is_text && !name.is_empty(),
            is_container: CONTAINER_LISTS.contains(&name),
            is_secret: context.is_secret || is_credential,
            ..context.clone()
        };
        self.visit(value, &inner);
    }
}

/// What the keys of a map say, and those of its values that are single words.
struct Fields {
    keys: Vec<Key>,
    words: Vec<Option<String>>,
}

impl Fields {
    fn of(entries: &[(String, Tree)], variables: &Variables) -> Self {
        let keys = Vec::from_iter(entries.iter().map(|(name, _)| Key::of(name)));
        let word = |((_, value), key): (&(String, Tree), &Key)| {
            let text = value.text().filter(|_| key.role.is_some())?;
            Some(embedded::expand(text, variables).trim().to_owned()).filter(|text| is_word(text))
        };
        Self {
            words: entries.iter().zip(&keys).map(word).collect(),
            keys,
        }
    }

    fn parts(&self) -> Vec<Part<'_>> {
        let fields = self.keys.iter().zip(&self.words).enumerate();
        fields
            .filter_map(|(index, (key, word))| {
                Some(Part {
                    index,
                    key,
                    word: word.as_deref()?,
                })
            })
            .collect()
    }
}

/// The position of a container's `image`, unless a custom resource gives its tag beside it.
fn container_image(entries: &[(String, Tree)], parts: &[Part], context: &Context) -> Option<usize> {
    let index = entries
        .iter()
        .position(|(key, _)| key == "image")
        .filter(|_| context.is_container)?;
    let is_whole =
        Spelling::of(entries[index].1.text()?).is_pinned() || !parts.iter().any(Part::is_pin);
    is_whole.then_some(index)
}

fn define_variables(env: &Tree, context: &mut Context) {
    for (name, value) in env.items().iter().filter_map(named_value) {
        // What a password is part of is not filled in, so that it cannot end up in a name.
        if !Key::of(&name).is_credential {
            embedded::define(
                Rc::make_mut(&mut context.variables),
                &name,
                value.text().unwrap_or_default(),
            );
        }
    }
}

/// A variable, a parameter or an operation of a JSON patch, if it holds nothing else that could be an image.
fn named_value(item: &Tree) -> Option<(String, Tree)> {
    let name = ["name", "key", "path"]
        .iter()
        .find_map(|key| item.text_at(key))?;
    let value = item.get("value").or(item.get("default"))?;
    let known = [
        "name",
        "key",
        "path",
        "value",
        "op",
        "type",
        "description",
        "required",
        "forceString",
    ];
    let is_other = |(key, field): &(String, Tree)| {
        !known.contains(&key.as_str()) && !std::ptr::eq(field, value)
    };
    (!item.entries().iter().any(is_other)).then(|| (name.to_owned(), value.clone()))
}

/// `--flag=value`, or `NAME=value`.
fn assignment(item: &Tree) -> Option<(String, Tree)> {
    let (name, value) = item.text()?.split_once('=')?;
    // A script may start with an assignment.
    let is_whole = name.starts_with('-') && value.starts_with(['{', '['])
        || !value.contains(char::is_whitespace);
    let value = value.trim_matches(['"', '\'']);
    (is_word(name) && !name.contains(':') && is_whole)
        .then(|| (name.to_owned(), Tree::Text(value.to_owned())))
}
