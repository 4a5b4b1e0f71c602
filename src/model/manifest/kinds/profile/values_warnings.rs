//! Finds the values that Helm, and so towline, reads differently from how they look. A warning
//! names the key, and never the value, which may be secret.

use serde_json::Value;
use towline_render::yaml::{self, Node, NodeContent};

use crate::text::one_line;

const MAX_WARNINGS: usize = 20;

/// A warning about one line of a chart's values.
pub struct ValuesWarning {
    /// The line within the values, counted from 1.
    pub line: usize,
    pub message: String,
}

/// Returns the warnings for the YAML text `values`. Text that does not parse has none.
pub fn find(values: &str) -> Vec<ValuesWarning> {
    let mut warnings = Vec::new();
    for document in yaml::parse(values, &mut yaml::Budget::default()).unwrap_or_default() {
        visit(&document, "", &mut warnings);
    }
    warnings
}

/// `nearest_key` is the key of `node`, or that of the list which holds it.
fn visit(node: &Node, nearest_key: &str, warnings: &mut Vec<ValuesWarning>) {
    if warnings.len() >= MAX_WARNINGS {
        return;
    }
    match &node.content {
        NodeContent::List(items) => {
            for item in items {
                visit(item, nearest_key, warnings);
            }
        }
        NodeContent::Map(entries) => {
            for (key, value) in entries {
                if warnings.len() < MAX_WARNINGS
                    && let Some(warning) = boolean_key_warning(key)
                {
                    warnings.push(warning);
                }
                visit(value, key.text().unwrap_or_default(), warnings);
            }
        }
        NodeContent::Scalar(_) => {
            if let Some(warning) = large_number_warning(node, nearest_key) {
                warnings.push(warning);
            }
        }
    }
}

/// YAML 1.1 reads keys such as `on` and `y` as booleans, which Helm then turns into `true`.
fn boolean_key_warning(key: &Node) -> Option<ValuesWarning> {
    let written = key.text()?;
    let Ok(Value::Bool(boolean)) = key.to_json() else {
        return None;
    };
    if written == boolean.to_string() {
        return None;
    }
    Some(ValuesWarning {
        line: key.line,
        message: format!("the key `{written}` is read as `{boolean}`; quote it"),
    })
}

/// Helm reads every number as a float, and Go prints a large float with an exponent.
fn large_number_warning(value: &Node, key: &str) -> Option<ValuesWarning> {
    let number = value.to_json().ok()?.as_f64()?;
    let is_written_with_exponent = value.text()?.contains(['e', 'E']);
    if number.abs() < 1e6 || is_written_with_exponent {
        return None;
    }
    let message = format!(
        "`{}` is a million or more, which a template prints with an exponent, as in 1e+06; \
         quote it, unless the chart uses `int` or `toYaml` on it",
        one_line(key, 80)
    );
    Some(ValuesWarning {
        line: value.line,
        message,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_changes_its_meaning_is_warned_about() {
        let values = "\
a: 999999
b: '1000000'
'on': on
true: 1
size: [1000000]
spot: {x: 1, y: 2}
Off: 1e9
";
        let expected = [
            (5, "`size` is a million or more, "),
            (6, "the key `y` is read as `true`"),
            (7, "the key `Off` is read as `false`"),
        ];

        let warnings = find(values);
        assert_eq!(warnings.len(), expected.len());
        for (warning, (line, start)) in warnings.iter().zip(expected) {
            assert_eq!(warning.line, line);
            assert!(warning.message.starts_with(start), "{}", warning.message);
        }
    }
}
