//! Names for the objects of a chart.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Result};
use crate::model::Namespace;
use crate::model::text::one_line;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    /// Always filled in, since only the API server knows whether the kind has namespaces.
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn of(object: &Value, default_namespace: &Namespace) -> Result<Self> {
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let metadata = &object["metadata"];
        let found = Self {
            api_version: text(&object["apiVersion"]).unwrap_or_default(),
            kind: text(&object["kind"]).unwrap_or_default(),
            namespace: text(&metadata["namespace"]).unwrap_or_else(|| default_namespace.to_string()),
            name: text(&metadata["name"]).unwrap_or_default(),
        };
        // These become parts of a URL.
        let is_segment = |text: &str| {
            !matches!(text, "" | "." | "..") && text.bytes().all(|b| b.is_ascii_graphic() && !b"/%?#\\".contains(&b))
        };
        let parts = found.api_version.splitn(2, '/').chain([found.kind.as_str(), &found.namespace, &found.name]);
        if !parts.into_iter().all(is_segment) {
            let action = format!("cannot use {} {:?}", one_line(&found.kind, 80), one_line(&found.name, 300));
            return Err(Error::new(
                action,
                "its apiVersion, kind, namespace and name must be text, without spaces or any of / % ? #",
            ));
        }
        Ok(found)
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group() == group && self.kind == kind
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Deleting one of these deletes data that no chart can bring back.
    pub fn holds_data(&self) -> bool {
        self.is_crd() || self.is("", "Namespace") || self.is("", "PersistentVolumeClaim")
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn is_marked_keep(object: &Value) -> bool {
    annotation(object, "helm.sh/resource-policy").is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

/// Whether the cluster deletes it by itself once it has run.
pub fn expires(object: &Value) -> bool {
    object["kind"] == "Job" && !object["spec"]["ttlSecondsAfterFinished"].is_null()
}
