//! Where YAML meets JSON: reading JSON text as YAML, writing JSON that YAML reads back unchanged,
//! and merging values that are held as JSON.

use std::fmt::Write;

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

/// Merges layers of values, each over those before it. Maps are merged deeply, and any other value
/// replaces. A layer that is not a map, such as null, adds nothing.
pub fn merge_layers(layers: &[&Value]) -> Map<String, Value> {
    let mut merged = Map::new();
    for layer in layers.iter().filter_map(|layer| layer.as_object()) {
        merge_into(&mut merged, layer);
    }
    merged
}

fn merge_into(base: &mut Map<String, Value>, overrides: &Map<String, Value>) {
    for (key, value) in overrides {
        match (base.get_mut(key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => merge_into(old, new),
            _ => {
                base.insert(key.clone(), value.clone());
            }
        }
    }
}

/// Writes a value as one line of JSON, which YAML reads as the same value.
pub fn to_flow(value: &Value) -> String {
    let mut flow = String::new();
    // Helm deletes the text `<no value>` from whatever a template prints.
    push_escaped(&mut flow, &value.to_string().replace('<', r"\u003c"));
    flow
}

/// Appends valid JSON, with an escape for each character that JSON leaves as it is, and that YAML
/// refuses or reads as a line break.
fn push_escaped(yaml: &mut String, json: &str) {
    for character in json.chars() {
        match character {
            '\u{7F}'..='\u{9F}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{FEFF}'
            | '\u{FFFE}'
            | '\u{FFFF}' => {
                _ = write!(yaml, "\\u{:04x}", u32::from(character));
            }
            _ => yaml.push(character),
        }
    }
}

/// Rewrites JSON so that a YAML 1.1 parser can read it, or returns `None` if `text` is not JSON
/// that starts with an object. Lines keep their numbers.
///
/// YAML 1.1 is no superset of JSON. It refuses some characters, allows no tabs around a value, and
/// needs `---` between several values in a row, which is how `jq` prints them.
pub(super) fn json_as_yaml(text: &str) -> Option<String> {
    if !text.trim_start().starts_with('{') {
        return None;
    }

    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut yaml = String::with_capacity(text.len());
    let mut start = 0;
    while let Some(parsed) = values.next() {
        parsed.ok()?;
        let with_leading_space = &text[start..values.byte_offset()];
        let value = with_leading_space.trim_start();
        let leading_space = &with_leading_space[..with_leading_space.len() - value.len()];

        yaml.extend(leading_space.matches('\n'));
        if !yaml.is_empty() && !yaml.ends_with('\n') {
            yaml.push('\n');
        }
        yaml.push_str("--- ");
        push_escaped(&mut yaml, value);
        start = values.byte_offset();
    }
    Some(yaml)
}
