//! Tells which items of two versions of a list are the same item.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

/// The fields that identify an item within a list that is merged item by item.
#[derive(Clone, Copy)]
pub struct ListKeys(&'static [&'static str]);

impl ListKeys {
    /// Returns the keys of the list in the field `field`, or `None` if it is replaced whole.
    ///
    /// Kubernetes' own kinds go by their patch merge keys. A custom resource's schema is not at
    /// hand, so its list goes by `name` if every item in all of `versions` has one.
    pub fn of(field: &str, is_built_in: bool, versions: &[&[Value]]) -> Option<Self> {
        let mut items = versions.iter().copied().flatten();
        let keys: &[&str] = match field {
            "finalizers" => &[],
            "ownerReferences" => &["uid"],
            _ if !is_built_in => {
                return items
                    .all(|item| item["name"].is_string())
                    .then_some(Self(&["name"]));
            }
            "claims"
            | "containers"
            | "env"
            | "ephemeralContainers"
            | "imagePullSecrets"
            | "initContainers"
            | "matchConditions"
            | "resourceClaims"
            | "schedulingGates"
            | "secrets"
            | "volumes"
            | "webhooks" => &["name"],
            "hostAliases" => &["ip"],
            "ports" => &["containerPort", "port", "protocol"],
            "topologySpreadConstraints" => &["topologyKey", "whenUnsatisfiable"],
            "volumeDevices" => &["devicePath"],
            "volumeMounts" => &["mountPath"],
            _ => return None,
        };
        Some(Self(keys))
    }

    /// Returns, for each of `items`, the index of the same item in `others`. Of several items with
    /// one key, the first goes with the first, the second with the second, and so on.
    pub fn counterparts(self, items: &[Value], others: &[Value]) -> Vec<Option<usize>> {
        let mut indices = BTreeMap::<_, VecDeque<_>>::new();
        for (index, other) in others.iter().enumerate() {
            indices.entry(self.key(other)).or_default().push_back(index);
        }
        items
            .iter()
            .map(|item| indices.get_mut(&self.key(item))?.pop_front())
            .collect()
    }

    /// Returns an item's key, which for a list of scalars is the item itself.
    pub fn key(self, item: &Value) -> String {
        if self.0.is_empty() {
            return item.to_string();
        }
        let parts = self.0.iter().map(|&field| match (field, &item[field]) {
            ("protocol", Value::Null) => "TCP".into(),
            // The API server stores an empty name as none.
            (_, Value::Null) => "".into(),
            (_, value) => value.clone(),
        });
        Value::Array(parts.collect()).to_string()
    }
}
