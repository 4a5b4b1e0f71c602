//! Recognises the items of a list that are really keys with values, such as flags and variables.

use crate::images::find::spelling::is_word;
use crate::images::find::tree::Tree;

/// The keys under which a setting can have its name, in order of preference.
const NAME_KEYS: &[&str] = &["name", "key", "path"];
/// The other keys that a variable, a parameter or an operation of a JSON patch can have.
const DETAIL_KEYS: &[&str] = &[
    "value",
    "op",
    "type",
    "description",
    "required",
    "forceString",
];

/// A list's items, divided by whether they are settings.
#[derive(Default)]
pub struct SplitList<'a> {
    /// The settings, as the entries of a map.
    pub settings: Vec<(String, Tree)>,
    pub other_items: Vec<&'a Tree>,
}

/// Finds the settings in a list. They can be `{name: A, value: B}`, `A=B`, or `--a` followed by
/// `b`.
pub fn split_list(items: &[Tree]) -> SplitList<'_> {
    let mut list = SplitList::default();
    let mut items = items.iter().peekable();
    while let Some(item) = items.next() {
        if let Some((name, value)) = named_value(item) {
            list.settings.push((name.to_owned(), value.clone()));
        } else if let Some((name, value)) = assignment(item) {
            list.settings
                .push((name.to_owned(), Tree::Text(value.to_owned())));
        } else if let Some(flag) = flag(item) {
            if let Some(value) = items.next_if(|next| can_be_value_of_flag(next)) {
                list.settings.push((flag.to_owned(), value.clone()));
            }
        } else {
            list.other_items.push(item);
        }
    }
    list
}

/// Returns the name and value of a variable, a parameter or an operation of a JSON patch. A map
/// that has any other field does not count, because that field could hold an image.
pub fn named_value(item: &Tree) -> Option<(&str, &Tree)> {
    let name = NAME_KEYS.iter().find_map(|key| item.text_at(key))?;
    let value = item.get("value").or(item.get("default"))?;

    let has_only_known_fields = item.entries().iter().all(|(key, field)| {
        let is_the_value = std::ptr::eq(field, value);
        is_the_value || NAME_KEYS.contains(&key.as_str()) || DETAIL_KEYS.contains(&key.as_str())
    });
    has_only_known_fields.then_some((name, value))
}

/// Returns the name and the unquoted value of `--flag=value` or `NAME=value`.
fn assignment(item: &Tree) -> Option<(&str, &str)> {
    let (name, value) = item.text()?.split_once('=')?;
    if !is_word(name) || name.contains(':') {
        return None;
    }

    // A text with spaces may be a script that only starts with an assignment.
    let is_flag_with_json = name.starts_with('-') && value.starts_with(['{', '[']);
    if value.contains(char::is_whitespace) && !is_flag_with_json {
        return None;
    }
    Some((name, value.trim_matches(['"', '\''])))
}

fn flag(item: &Tree) -> Option<&str> {
    item.text()
        .filter(|text| text.starts_with('-') && is_word(text))
}

fn can_be_value_of_flag(item: &Tree) -> bool {
    item.text().is_some_and(|text| !text.starts_with('-'))
}
