//! Documents: the objects at the hub that profiles read. A document is a ConfigMap, a Secret, the
//! data of a Cluster, the text fetched from a `remoteURL`, or any object kept for templates.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{ClusterName, Labels, Namespace, Secret, Sensitive};

/// The API group of towline's own kinds.
pub const TOWLINE_GROUP: &str = "towline.dev";
/// The `apiVersion` of towline's own kinds: Cluster, HealthRule, Rollout, Window and Registry.
pub const TOWLINE_API_VERSION: &str = "towline.dev/v1";
/// An annotation that, with any value, makes the data of a ConfigMap or Secret a template.
pub const TEMPLATE_ANNOTATION: &str = "projectsveltos.io/template";
/// An annotation that, with the value `true`, makes the hub store an object of any kind, so that
/// `templateResourceRefs` can name it.
pub const TEMPLATE_RESOURCE_ANNOTATION: &str = "towline.dev/template-resource";
/// The field of a Cluster's `spec` that holds Cluster API's objects, under the names by which
/// templates know them.
pub const TEMPLATE_DATA_FIELD: &str = "templateData";
/// The `type` that a Secret must have for its data to go to clusters as it is.
pub const PROFILE_SECRET_TYPE: &str = "addons.projectsveltos.io/cluster-profile";

/// Returns the API group of an `apiVersion`. The core group is the empty string.
pub fn api_group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Identifies a Kubernetes object, whatever its API version. It is displayed as
/// `KIND NAMESPACE/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DocumentId {
    /// The kind with its group, as in `Deployment.apps`. A kind of the core group stands alone.
    pub kind: String,
    /// It is empty for the documents of Clusters and of remote URLs.
    pub namespace: String,
    pub name: String,
}

impl DocumentId {
    /// Makes an id from its parts. `group` is empty for the core group.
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

    /// Reads the id of an object. An object that names no namespace counts as in `default`.
    pub fn of(object: &Value) -> Self {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let namespace = match object["metadata"]["namespace"].as_str() {
            None | Some("") => "default",
            Some(namespace) => namespace,
        };
        Self::new(api_group_of(api_version), kind, namespace, name)
    }

    /// Returns the id of the document that holds what templates see of a cluster, besides its name
    /// and labels.
    pub fn of_cluster(name: &ClusterName) -> Self {
        Self::new(TOWLINE_GROUP, "Cluster", "", name.as_str())
    }

    /// Returns whether the object is a core Secret.
    pub fn is_secret(&self) -> bool {
        self.kind == "Secret"
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// An object that the hub stores for profiles to read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    pub id: DocumentId,
    /// The object as an API server would return it, so a Secret's data is in base64.
    pub object: Sensitive<Value>,
}

impl Document {
    /// Makes a document of an object, with the id that the object itself states.
    pub(crate) fn from_object(object: Value) -> Self {
        Self {
            id: DocumentId::of(&object),
            object: Sensitive::new(object),
        }
    }

    /// Returns the value of one of the object's annotations.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.expose()["metadata"]["annotations"][key].as_str()
    }

    /// Returns the entries of the object's `data`, with a Secret's base64 decoded. An entry that is
    /// not a string, or that cannot be decoded, is left out.
    pub fn data(&self) -> BTreeMap<&str, Vec<u8>> {
        let Some(entries) = self.object.expose()["data"].as_object() else {
            return BTreeMap::new();
        };
        entries
            .iter()
            .filter_map(|(key, value)| Some((key.as_str(), self.decode_data(value)?)))
            .collect()
    }

    fn decode_data(&self, value: &Value) -> Option<Vec<u8>> {
        let text = value.as_str()?;
        if self.id.is_secret() {
            BASE64_STANDARD.decode(text).ok()
        } else {
            Some(text.into())
        }
    }
}

impl From<&Secret> for Document {
    fn from(secret: &Secret) -> Self {
        let data: BTreeMap<_, _> = secret
            .data
            .expose()
            .iter()
            .map(|(key, bytes)| (key, BASE64_STANDARD.encode(bytes)))
            .collect();
        let metadata = metadata_json(
            secret.id.name.as_str(),
            secret.id.namespace.as_str(),
            &secret.labels,
            &secret.annotations,
        );
        Self::from_object(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "type": secret.type_,
            "data": data,
        }))
    }
}

/// Builds an object's `metadata`, and leaves out the fields that are empty.
pub fn metadata_json(
    name: &str,
    namespace: &str,
    labels: &Labels,
    annotations: &BTreeMap<String, String>,
) -> Value {
    let mut metadata = json!({});
    if !name.is_empty() {
        metadata["name"] = json!(name);
    }
    if !namespace.is_empty() {
        metadata["namespace"] = json!(namespace);
    }
    if !labels.is_empty() {
        metadata["labels"] = json!(labels);
    }
    if !annotations.is_empty() {
        metadata["annotations"] = json!(annotations);
    }
    metadata
}

/// A Cluster manifest, which is a site's entry in the hub's inventory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterManifest {
    pub name: ClusterName,
    /// The cluster's namespace at the hub. A Profile applies only to the clusters in its own.
    pub namespace: Namespace,
    /// The labels that profiles select the cluster by.
    pub labels: Labels,
    /// Whether the site is served by bundles.
    pub is_offline: bool,
    /// The IANA name of the site's time zone. It is empty if the manifest names none.
    pub time_zone: String,
    /// The manifest's annotations and `spec`, which templates can read.
    pub document: Document,
}
