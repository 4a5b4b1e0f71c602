//! The strategic merge. In Kubernetes' own kinds some lists merge by a key; every other list is replaced.

use serde_json::{Map, Value};

use crate::group_of;

const DIRECTIVE: &str = "$patch";

/// By the name of the list, and of the field that holds it.
fn merge_key(parent: &str, list: &str) -> Option<&'static str> {
    Some(match list {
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
        "ports" if parent == "spec" => "port",
        "ports" if parent.ends_with("ontainers") => "containerPort",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        "ownerReferences" => "uid",
        // Of plain values.
        "finalizers" => "",
        _ => return None,
    })
}

/// A patch cannot change what the object is called.
pub fn merge_object(object: &mut Value, patch: &Value) {
    let mut patch = patch.clone();
    for (parent, key) in [
        ("", "apiVersion"),
        ("", "kind"),
        ("/metadata", "name"),
        ("/metadata", "namespace"),
    ] {
        patch
            .pointer_mut(parent)
            .and_then(Value::as_object_mut)
            .map(|fields| fields.remove(key));
    }
    let group = group_of(object["apiVersion"].as_str().unwrap_or_default());
    let knows_lists =
        !group.contains('.') || (group.ends_with(".k8s.io") && !group.starts_with("gateway."));
    *object = Merge { knows_lists }.value(object.take(), &patch, ["", ""]);
}

struct Merge {
    knows_lists: bool,
}

impl Merge {
    /// Null if it is deleted. `place` names it, and what holds it.
    fn value(&self, old: Value, patch: &Value, place @ [parent, name]: [&str; 2]) -> Value {
        match (old, patch) {
            _ if patch[DIRECTIVE] == "delete" => Value::Null,
            (Value::Object(old), Value::Object(fields)) if patch[DIRECTIVE] != "replace" => {
                self.map(old, fields, name)
            }
            (_, Value::Object(fields)) => self.map(Map::new(), fields, name),
            (old, Value::Array(items)) => {
                match merge_key(parent, name).filter(|_| self.knows_lists) {
                    Some(key) => self.list(old, items, key, place),
                    None => items
                        .iter()
                        .filter(|item| item.get(DIRECTIVE).is_none())
                        .cloned()
                        .collect(),
                }
            }
            _ => patch.clone(),
        }
    }

    fn map(&self, mut map: Map<String, Value>, patch: &Map<String, Value>, name: &str) -> Value {
        for (key, new) in patch.iter().filter(|(key, _)| *key != DIRECTIVE) {
            match self.value(map.remove(key).unwrap_or_default(), new, [name, key]) {
                Value::Null => {}
                merged => _ = map.insert(key.clone(), merged),
            }
        }
        map.into()
    }

    /// As in Kustomize, the patch's items come first.
    fn list(&self, old: Value, patch: &[Value], key: &str, place: [&str; 2]) -> Value {
        let replaces = |item: &&Value| item[DIRECTIVE] == "replace" && item.get(key).is_none();
        let mut rest = match old {
            Value::Array(items) if !patch.iter().any(|item| replaces(&item)) => items,
            _ => Vec::new(),
        };
        let mut merged = Vec::new();
        for item in patch.iter().filter(|item| !replaces(item)) {
            let protocol = |item: &Value| item["protocol"].as_str().map(str::to_owned);
            let is_same = |old: &Value| match key {
                "" => old == item,
                _ => {
                    old[key] == item[key]
                        && protocol(old)
                            .zip(protocol(item))
                            .is_none_or(|(old, new)| old == new)
                }
            };
            let old = rest
                .iter()
                .position(is_same)
                .map(|at| rest.remove(at))
                .unwrap_or_default();
            merged.extend(Some(self.value(old, item, place)).filter(|item| !item.is_null()));
        }
        merged.into_iter().chain(rest).collect()
    }
}
