//! Reads the metadata of a Kubernetes object that is held as JSON.

use serde::Deserialize;
use serde_json::Value;
use towline_model::Labels;

/// Accessors for an object's metadata. What is absent is returned as empty.
pub trait ObjectExt {
    fn name(&self) -> &str;
    /// Returns the namespace, which is empty for a cluster-scoped object.
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    fn labels(&self) -> Labels;
    fn annotations(&self) -> Labels;
    fn finalizers(&self) -> Vec<Value>;
    /// Returns whether the object has been deleted, and only its finalizers keep it.
    fn is_being_deleted(&self) -> bool;

    /// Returns `NAMESPACE/NAME`, or only the name for a cluster-scoped object.
    fn full_name(&self) -> String {
        full_name(self.namespace(), self.name())
    }
}

impl ObjectExt for Value {
    fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].as_str().unwrap_or_default()
    }

    fn labels(&self) -> Labels {
        Labels::deserialize(&self["metadata"]["labels"]).unwrap_or_default()
    }

    fn annotations(&self) -> Labels {
        Labels::deserialize(&self["metadata"]["annotations"]).unwrap_or_default()
    }

    fn finalizers(&self) -> Vec<Value> {
        elements(&self["metadata"]["finalizers"]).to_vec()
    }

    fn is_being_deleted(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }
}

/// Returns `NAMESPACE/NAME`, or only the name if the namespace is empty.
pub fn full_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}/{name}")
    }
}

/// Returns the elements of an array. Anything else has none.
pub fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
