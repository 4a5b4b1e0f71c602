//! The fields of one object that a server-side apply refuses, and that the API server would have
//! dropped by itself from a client-side one.

use serde_json::Value;

use crate::release::error::Error;

/// Paths such as `.spec.list[name="x"].b`, as the API server has named them.
#[derive(Default)]
pub struct RefusedFields {
    /// The fields that the kind's schema lacks.
    pub unknown: Vec<String>,
    /// The fields that are null, where a custom resource's schema does not allow that.
    nulls: Vec<String>,
}

impl RefusedFields {
    /// Takes note of what `refusal` says about `sent`. Returns whether there is more to remove.
    pub fn learn(&mut self, refusal: &Error, mut sent: Value) -> bool {
        let count_before = self.unknown.len() + self.nulls.len();
        for path in refusal.undeclared_fields() {
            if remove_path(&mut sent, path, |_| true) {
                self.unknown.push(path.clone());
            }
        }
        for field in refusal.invalid_fields() {
            let path = format!(".{field}");
            if remove_path(&mut sent, &path, Value::is_null) {
                self.nulls.push(path);
            }
        }
        self.unknown.len() + self.nulls.len() > count_before
    }

    /// Returns `object` without those fields.
    pub fn remove_from(&self, mut object: Value) -> Value {
        for path in &self.unknown {
            remove_path(&mut object, path, |_| true);
        }
        for path in &self.nulls {
            remove_path(&mut object, path, Value::is_null);
        }
        object
    }
}

/// Removes the values at `path` that `is_refused` picks, and returns whether there were any. The
/// keys in the path may themselves hold dots.
fn remove_path(value: &mut Value, path: &str, is_refused: fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => {
            let Some((_, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']'))
            else {
                return false;
            };
            // What one item of a list may not have, none may.
            let mut has_removed = false;
            for item in items {
                has_removed |= remove_path(item, rest, is_refused);
            }
            has_removed
        }
        Value::Object(entries) => {
            let Some(path) = path.strip_prefix('.') else {
                return false;
            };
            if entries.get(path).is_some_and(is_refused) {
                entries.remove(path);
                return true;
            }
            for (key, child) in entries {
                if let Some(rest) = path.strip_prefix(key.as_str())
                    && remove_path(child, rest, is_refused)
                {
                    return true;
                }
            }
            false
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_removed_by_the_api_servers_paths() {
        let object = json!({"spec": {
            "a": 1,
            "list": [{"name": "x", "b": 2, "e": null}, {"b": 3, "e": 6}],
            "dotted.key": {"c": 4, "d": 5},
        }});
        let unknown = [".spec.a", ".spec.list[name=\"x\"].b", ".spec.dotted.key.c"];
        let refused = RefusedFields {
            unknown: unknown.map(String::from).into(),
            nulls: vec![".spec.list[0].e".to_owned()],
        };
        assert_eq!(
            refused.remove_from(object),
            json!({"spec": {"list": [{"name": "x"}, {"e": 6}], "dotted.key": {"d": 5}}})
        );
    }
}
