//! What the walk knows about a value from the maps and texts around it.

use std::rc::Rc;

use super::settings::named_value;
use crate::images::find::candidate::FieldKind;
use crate::images::find::key::{KeyHint, KeyMeaning};
use crate::images::find::parts::{InheritedParts, NamePart};
use crate::images::find::spelling::is_word;
use crate::images::find::tree::Tree;
use crate::images::find::variables::Variables;

/// The surroundings of a value. It is cloned at every level, so its large fields are shared.
#[derive(Clone, Default)]
pub struct Context {
    /// What the keys above the value say about it.
    pub hint: KeyHint,
    /// Whether the value is the text of a field, a flag or a variable.
    pub has_key: bool,
    /// Whether the value is a list of containers, or one of its items.
    pub is_container: bool,
    /// Whether the value is in a Secret, or under a key such as `password`.
    pub is_secret: bool,
    /// How many texts the value is inside. It is 0 for the object's own fields.
    pub nesting: usize,
    pub inherited: Rc<InheritedParts>,
    pub variables: Rc<Variables>,
}

impl Context {
    /// Returns the context for a document inside the present one.
    pub fn nested(&self) -> Self {
        Self {
            nesting: self.nesting + 1,
            ..self.clone()
        }
    }

    /// Returns the kind of field that a container's `image` is here.
    pub fn container_image_field(&self) -> FieldKind {
        if self.nesting == 0 {
            FieldKind::ContainerImage
        } else {
            FieldKind::EmbeddedContainerImage
        }
    }

    /// Returns how much of this map's hint reaches the value under `key`. A hint weakens with each
    /// level, but it lasts through the levels without keys that plain text is parsed into.
    pub fn hint_passed_to(&self, key: &str) -> KeyHint {
        match self.hint {
            KeyHint::NamesImage => KeyHint::MentionsImages,
            KeyHint::MentionsImages if key.is_empty() => KeyHint::MentionsImages,
            KeyHint::MentionsImages | KeyHint::None => KeyHint::None,
        }
    }

    /// Defines the variables in a map's `env`.
    pub fn define_variables_from(&mut self, entries: &[(String, Tree)]) {
        for env in values_under(entries, "env") {
            for (name, value) in env.items().iter().filter_map(named_value) {
                // A password is never filled in, so that it cannot end up in an image's name.
                if !KeyMeaning::of(name).is_credential {
                    let value = value.text().unwrap_or_default();
                    Rc::make_mut(&mut self.variables).define(name, value);
                }
            }
        }
    }

    /// Takes over the parts that a map passes down: those under its `global`, and then its own.
    pub fn inherit_parts_from(&mut self, entries: &[(String, Tree)], own_parts: &[NamePart]) {
        for global in values_under(entries, "global") {
            let keys = MapKeys::of(global.entries(), &self.variables);
            Rc::make_mut(&mut self.inherited).update(&keys.name_parts());
        }
        if !own_parts.is_empty() {
            Rc::make_mut(&mut self.inherited).update(own_parts);
        }
    }
}

fn values_under<'a>(entries: &'a [(String, Tree)], key: &'a str) -> impl Iterator<Item = &'a Tree> {
    entries
        .iter()
        .filter(move |(name, _)| name == key)
        .map(|(_, value)| value)
}

/// The meaning of each key of one map, in the map's order.
pub struct MapKeys(Vec<MapKey>);

struct MapKey {
    meaning: KeyMeaning,
    /// The value with its variables filled in, if the key names a part and the value is one word.
    part_word: Option<String>,
}

impl MapKeys {
    pub fn of(entries: &[(String, Tree)], variables: &Variables) -> Self {
        let mut keys = Vec::with_capacity(entries.len());
        for (key, value) in entries {
            let meaning = KeyMeaning::of(key);
            let part_word = match meaning.part {
                Some(_) => single_word(value, variables),
                None => None,
            };
            keys.push(MapKey { meaning, part_word });
        }
        Self(keys)
    }

    /// Returns the meaning of the key at a position in the map.
    pub fn meaning(&self, index: usize) -> &KeyMeaning {
        &self.0[index].meaning
    }

    /// Returns the fields that could be parts of an image's name.
    pub fn name_parts(&self) -> Vec<NamePart<'_>> {
        let mut parts = Vec::new();
        for (index, key) in self.0.iter().enumerate() {
            if let Some(word) = &key.part_word {
                parts.push(NamePart {
                    index,
                    key: &key.meaning,
                    word,
                });
            }
        }
        parts
    }
}

fn single_word(value: &Tree, variables: &Variables) -> Option<String> {
    let expanded = variables.expand(value.text()?);
    let text = expanded.trim();
    is_word(text).then(|| text.to_owned())
}
