//! Values that Helm, and so towline, reads differently from how they look. A warning names the key, never the value.

use serde_json::Value;
use towline_render::yaml::{self, Content, Node};

use crate::text::one_line;

const MAX_WARNINGS: usize = 20;

/// Each with its line.
pub fn find(values: &str) -> Vec<(usize, String)> {
    let mut found = Vec::new();
    for document in yaml::parse(values, &mut yaml::Budget::default()).unwrap_or_default() {
        visit(&document, "", &mut found);
    }
    found
}

fn visit(node: &Node, key: &str, found: &mut Vec<(usize, String)>) {
    match &node.content {
        _ if found.len() >= MAX_WARNINGS => {}
        Content::List(items) => items.iter().for_each(|item| visit(item, key, found)),
        Content::Map(entries) => {
            for (name, value) in entries {
                let key = name.text().unwrap_or_default();
                if let Ok(Value::Bool(truth)) = name.to_json()
                    && key != truth.to_string()
                    && found.len() < MAX_WARNINGS
                {
                    found.push((
                        name.line,
                        format!("the key `{key}` is read as `{truth}`; quote it"),
                    ));
                }
                visit(value, key, found);
            }
        }
        Content::Scalar(_) => {
            let is_large = node
                .to_json()
                .ok()
                .and_then(|value| value.as_f64())
                .is_some_and(|number| number.abs() >= 1e6);
            if is_large && !node.text().unwrap_or_default().contains(['e', 'E']) {
                let warning = format!(
                    "`{}` is a million or more, which a template prints with an exponent, as in 1e+06; \
                     quote it, unless the chart uses `int` or `toYaml` on it",
                    one_line(key, 80)
                );
                found.push((node.line, warning));
            }
        }
    }
}

#[test]
fn only_what_changes_its_meaning_is_warned_about() {
    let found = find(
        "a: 999999\nb: '1000000'\n'on': on\ntrue: 1\nsize: [1000000]\nspot: {x: 1, y: 2}\nOff: 1e9\n",
    );
    let starts: Vec<_> = found
        .iter()
        .map(|(line, warning)| (*line, &warning[..29]))
        .collect();
    assert_eq!(
        starts,
        [
            (5, "`size` is a million or more, "),
            (6, "the key `y` is read as `true`"),
            (7, "the key `Off` is read as `fal")
        ]
    );
}
