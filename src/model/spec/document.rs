//! An object at the hub that profiles draw on: a ConfigMap, a Secret, or anything that a template reads.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ClusterName, Labels, Namespace, Secret, Sensitive};

pub const TOWLINE_GROUP: &str = "towline.dev";
/// With any value, it makes the data of a ConfigMap or Secret a template.
pub const TEMPLATE: &str = "projectsveltos.io/template";
/// With `true`, the hub stores an object of any kind, for `templateResourceRefs`.
pub const TEMPLATE_RESOURCE: &str = "towline.dev/template-resource";
/// In a Cluster's `spec`: Cluster API's objects, under the names by which templates know them.
pub const TEMPLATE_DATA: &str = "templateData";
/// The type that a Secret needs for its data to go to clusters as it is.
pub const PROFILE_SECRET_TYPE: &str = "addons.projectsveltos.io/cluster-profile";

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DocumentId {
    /// With its group, as in `Deployment.apps`.
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl DocumentId {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let kind = if group.is_empty() {
            kind.to_owned()
        } else {
            format!("{kind}.{group}")
        };
        Self {
            kind,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// One without a namespace counts as in `default`.
    pub fn of(object: &Value) -> Self {
        let [api_version, kind, namespace, name] = [
            "/apiVersion",
            "/kind",
            "/metadata/namespace",
            "/metadata/name",
        ]
        .map(|path| {
            object
                .pointer(path)
                .and_then(Value::as_str)
                .unwrap_or_default()
        });
        Self::new(
            group_of(api_version),
            kind,
            if namespace.is_empty() {
                "default"
            } else {
                namespace
            },
            name,
        )
    }

    /// Of what templates see of a cluster, besides its name and labels.
    pub fn of_cluster(name: &ClusterName) -> Self {
        Self::new(TOWLINE_GROUP, "Cluster", "", name.as_str())
    }

    pub fn is_secret(&self) -> bool {
        self.kind == "Secret"
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    pub id: DocumentId,
    /// As an API server would show it.
    pub object: Sensitive<Value>,
}

impl Document {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.expose()["metadata"]["annotations"][key].as_str()
    }

    /// Decoded, by key.
    pub fn data(&self) -> BTreeMap<&str, Vec<u8>> {
        let decode = |text: &str| {
            if self.id.is_secret() {
                BASE64_STANDARD.decode(text).ok()
            } else {
                Some(text.into())
            }
        };
        let entries = self.object.expose()["data"]
            .as_object()
            .into_iter()
            .flatten();
        entries
            .filter_map(|(key, text)| Some((key.as_str(), decode(text.as_str()?)?)))
            .collect()
    }
}

impl From<&Secret> for Document {
    fn from(
        Secret {
            id,
            labels,
            annotations,
            type_,
            data,
        }: &Secret,
    ) -> Self {
        let data = BTreeMap::from_iter(
            data.expose()
                .iter()
                .map(|(key, bytes)| (key, BASE64_STANDARD.encode(bytes))),
        );
        let metadata = metadata_json(id.name.as_str(), id.namespace.as_str(), labels, annotations);
        let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_, "data": data});
        Self {
            id: DocumentId::of(&object),
            object: Sensitive::new(object),
        }
    }
}

/// Without what is empty.
pub fn metadata_json(
    name: &str,
    namespace: &str,
    labels: &Labels,
    annotations: &BTreeMap<String, String>,
) -> Value {
    let fields = [
        ("name", json!(name)),
        ("namespace", json!(namespace)),
        ("labels", json!(labels)),
        ("annotations", json!(annotations)),
    ];
    fields
        .into_iter()
        .filter(|(_, value)| *value != "" && *value != json!({}))
        .collect()
}

/// A `Cluster` manifest: a site's entry in the inventory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterEntry {
    pub name: ClusterName,
    pub namespace: Namespace,
    pub labels: Labels,
    /// Its annotations and `spec`.
    pub document: Document,
}
