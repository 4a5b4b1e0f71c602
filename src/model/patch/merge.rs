//! The strategic merge patch. Maps are merged. In Kubernetes' own kinds some lists are merged by a
//! key, and every other list is replaced.

use serde_json::{Map, Value};

use crate::api_group_of;

/// The key with which a patch asks to `delete` or `replace` a value, instead of merging into it.
const DIRECTIVE: &str = "$patch";

/// Merges `patch` into `object`, which becomes null if the patch deletes it.
pub fn merge_object(object: &mut Value, patch: &Value) {
    let group = api_group_of(object["apiVersion"].as_str().unwrap_or_default());
    let merger = Merger {
        merges_lists: has_merge_keys(group),
    };
    *object = merger.merge_value(object.take(), &without_identity(patch), FieldPath::ROOT);
}

/// Returns whether the kinds of an API group declare merge keys. Custom resources do not, and that
/// includes those of the Gateway API.
fn has_merge_keys(group: &str) -> bool {
    !group.contains('.') || (group.ends_with(".k8s.io") && !group.starts_with("gateway."))
}

/// Drops the fields that identify an object, because a patch cannot change them.
fn without_identity(patch: &Value) -> Value {
    let mut patch = patch.clone();
    if let Some(fields) = patch.as_object_mut() {
        fields.remove("apiVersion");
        fields.remove("kind");
    }
    if let Some(Value::Object(metadata)) = patch.get_mut("metadata") {
        metadata.remove("name");
        metadata.remove("namespace");
    }
    patch
}

/// The last two field names on the path to a value, which are enough to find a list's merge key.
#[derive(Clone, Copy)]
struct FieldPath<'a> {
    parent: &'a str,
    name: &'a str,
}

impl FieldPath<'_> {
    const ROOT: Self = Self {
        parent: "",
        name: "",
    };

    /// Returns how the list at this path is merged, or `None` if it is replaced.
    fn merge_key(self) -> Option<MergeKey> {
        let field = match self.name {
            "containers"
            | "initContainers"
            | "ephemeralContainers"
            | "volumes"
            | "env"
            | "imagePullSecrets"
            | "secrets"
            | "resourceClaims"
            | "schedulingGates"
            | "webhooks"
            | "matchConditions"
            | "variables" => "name",
            "ports" if self.parent == "spec" => "port",
            // This covers `containers`, `initContainers` and `ephemeralContainers`.
            "ports" if self.parent.ends_with("ontainers") => "containerPort",
            "volumeMounts" => "mountPath",
            "volumeDevices" => "devicePath",
            "hostAliases" => "ip",
            "topologySpreadConstraints" => "topologyKey",
            "ownerReferences" => "uid",
            "finalizers" => return Some(MergeKey::WholeItem),
            _ => return None,
        };
        Some(MergeKey::Field(field))
    }
}

/// What identifies an item in a list that is merged.
#[derive(Clone, Copy)]
enum MergeKey {
    /// The items are maps, and this field identifies them.
    Field(&'static str),
    /// The items are plain values.
    WholeItem,
}

impl MergeKey {
    fn is_same_item(self, old: &Value, new: &Value) -> bool {
        let Self::Field(field) = self else {
            return old == new;
        };
        // Two ports may have the same number, if their protocols differ.
        let protocols_differ = match (old["protocol"].as_str(), new["protocol"].as_str()) {
            (Some(old), Some(new)) => old != new,
            _ => false,
        };
        old[field] == new[field] && !protocols_differ
    }

    /// Returns whether `item` is a `$patch: replace` for the whole list, rather than for one item.
    fn replaces_list(self, item: &Value) -> bool {
        let names_an_item = matches!(self, Self::Field(field) if item.get(field).is_some());
        item[DIRECTIVE] == "replace" && !names_an_item
    }
}

struct Merger {
    /// If this is false, every list is replaced.
    merges_lists: bool,
}

impl Merger {
    /// Returns the merged value, which is null if the patch deletes it.
    fn merge_value(&self, old: Value, patch: &Value, path: FieldPath) -> Value {
        if patch[DIRECTIVE] == "delete" {
            return Value::Null;
        }
        match patch {
            Value::Object(fields) => {
                let base = match old {
                    Value::Object(old) if patch[DIRECTIVE] != "replace" => old,
                    _ => Map::new(),
                };
                self.merge_map(base, fields, path.name)
            }
            Value::Array(items) => match path.merge_key() {
                Some(key) if self.merges_lists => self.merge_list(old, items, key, path),
                _ => items
                    .iter()
                    .filter(|item| item.get(DIRECTIVE).is_none())
                    .cloned()
                    .collect(),
            },
            scalar => scalar.clone(),
        }
    }

    fn merge_map(
        &self,
        mut map: Map<String, Value>,
        patch: &Map<String, Value>,
        map_name: &str,
    ) -> Value {
        for (name, new) in patch {
            if name == DIRECTIVE {
                continue;
            }
            let old = map.remove(name).unwrap_or_default();
            let merged = self.merge_value(
                old,
                new,
                FieldPath {
                    parent: map_name,
                    name,
                },
            );
            if !merged.is_null() {
                map.insert(name.clone(), merged);
            }
        }
        map.into()
    }

    /// As in Kustomize, the items that the patch names come first, and the untouched ones follow.
    fn merge_list(&self, old: Value, patch: &[Value], key: MergeKey, path: FieldPath) -> Value {
        let is_replaced = patch.iter().any(|item| key.replaces_list(item));
        let mut untouched = match old {
            Value::Array(items) if !is_replaced => items,
            _ => Vec::new(),
        };

        let mut merged = Vec::new();
        for new in patch.iter().filter(|item| !key.replaces_list(item)) {
            let old = match untouched.iter().position(|old| key.is_same_item(old, new)) {
                Some(index) => untouched.remove(index),
                None => Value::Null,
            };
            let item = self.merge_value(old, new, path);
            if !item.is_null() {
                merged.push(item);
            }
        }
        merged.append(&mut untouched);
        merged.into()
    }
}
