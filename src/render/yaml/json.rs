//! Values as JSON trees, and back to text.

use std::fmt::Write;

use serde_json::{Map, Value};

/// Each layer over those before it. A layer that is null has no values.
pub fn layered(layers: &[&Value]) -> Map<String, Value> {
    fn lay(under: &mut Map<String, Value>, over: &Map<String, Value>) {
        for (key, value) in over {
            match (under.get_mut(key), value) {
                (Some(Value::Object(under)), Value::Object(over)) => lay(under, over),
                _ => _ = under.insert(key.clone(), value.clone()),
            }
        }
    }
    let mut merged = Map::new();
    layers
        .iter()
        .filter_map(|layer| layer.as_object())
        .for_each(|layer| lay(&mut merged, layer));
    merged
}

/// One line of JSON that YAML reads in the same way. It holds no `<`, so no `<no value>` for Helm to delete.
pub fn to_flow(value: &Value) -> String {
    let mut flow = String::new();
    for character in value.to_string().chars() {
        match character {
            '<'
            | '\u{7F}'..='\u{9F}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{FEFF}'
            | '\u{FFFE}'
            | '\u{FFFF}' => {
                _ = write!(flow, "\\u{:04x}", u32::from(character));
            }
            _ => flow.push(character),
        }
    }
    flow
}

#[test]
fn flow_text_reads_back_unchanged() {
    let value = serde_json::json!({"on": ["no", "0755", 1.5, null], "odd": "a\u{85} b\u{2028}\u{7F}\0\t<é😀>: #\n"});
    assert_eq!(
        Value::from(super::parse_mapping(&to_flow(&value), &mut super::Budget::default()).unwrap()),
        value
    );
}
