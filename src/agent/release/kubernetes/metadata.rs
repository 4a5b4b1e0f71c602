//! Reads the standard metadata of an object in JSON.

use serde_json::Value;

use crate::release::json;

/// Identifies an object among those of its kind. The namespace is empty if it has none.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

impl NamespacedName {
    /// Reads both from the object's metadata.
    pub fn of(object: &Value) -> Self {
        Self {
            namespace: namespace(object).to_owned(),
            name: name(object).to_owned(),
        }
    }
}

/// Returns the object's name, or `""`.
pub fn name(object: &Value) -> &str {
    json::text(&object["metadata"]["name"])
}

/// Returns the object's namespace, or `""`.
pub fn namespace(object: &Value) -> &str {
    json::text(&object["metadata"]["namespace"])
}

/// Returns the object's UID, or `""`.
pub fn uid(object: &Value) -> &str {
    json::text(&object["metadata"]["uid"])
}

/// Returns the object's `resourceVersion`, or null.
pub fn resource_version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

/// Returns the value of one annotation.
pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Returns the entries of `metadata.ownerReferences`.
pub fn owner_references(object: &Value) -> &[Value] {
    json::items(&object["metadata"]["ownerReferences"])
}

/// Whether the object has been deleted, and only waits for finalizers or its grace period.
pub fn is_being_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Returns the StorageClass that a claim names. The annotation of old charts still comes first.
pub fn storage_class(claim: &Value) -> Option<&str> {
    annotation(claim, "volume.beta.kubernetes.io/storage-class")
        .or_else(|| claim["spec"]["storageClassName"].as_str())
}
