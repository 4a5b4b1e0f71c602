//! Objects whose place in the API is known.

use std::fmt;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube::core::Request;
use serde_json::Value;
use towline_model::health;

use super::metadata;

/// The address of an object whose kind the API server is known to serve.
#[derive(Debug, Clone)]
pub struct ApiTarget {
    pub resource: ApiResource,
    /// This is `None` for a cluster-scoped object, and for a list across all namespaces.
    pub namespace: Option<String>,
    /// This is empty if the target stands for a whole collection.
    pub name: String,
    /// Whether the kind supports the `watch` verb.
    pub is_watchable: bool,
}

impl ApiTarget {
    /// Addresses one object of a kind that every cluster serves.
    pub fn object<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> Self {
        Self {
            resource: ApiResource::erase::<K>(&()),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
            is_watchable: true,
        }
    }

    /// Addresses all objects of such a kind, in one namespace or in the whole cluster.
    pub fn collection<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self::object::<K>(namespace, "")
    }

    /// Addresses `item`, which came from a list of this collection.
    pub fn item(&self, item: &Value) -> Self {
        Self {
            namespace: item["metadata"]["namespace"].as_str().map(str::to_owned),
            name: metadata::name(item).to_owned(),
            ..self.clone()
        }
    }

    /// Whether the kind is not one of Kubernetes' own.
    pub fn is_custom_resource(&self) -> bool {
        !health::is_built_in_group(&self.resource.group)
    }

    /// Whether both address one object, perhaps in different versions of its API.
    pub fn is_same_object(&self, other: &Self) -> bool {
        self.resource.group == other.resource.group
            && self.resource.kind == other.resource.kind
            && self.namespace == other.namespace
            && self.name == other.name
    }

    /// Returns a builder for requests to the collection that holds this object.
    pub fn request(&self) -> Request {
        let path = DynamicObject::url_path(&self.resource, self.namespace.as_deref());
        Request::new(path)
    }
}

impl fmt::Display for ApiTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.resource.kind, self.name),
            None => write!(f, "{} {}", self.resource.kind, self.name),
        }
    }
}

/// An object that was read from the cluster.
#[derive(Clone)]
pub struct LiveObject {
    pub target: ApiTarget,
    /// The whole object, or only its metadata, depending on how it was read.
    pub json: Value,
}

impl LiveObject {
    /// Returns the UID, which tells this object from others that have had its name.
    pub fn uid(&self) -> &str {
        metadata::uid(&self.json)
    }

    /// Returns the entries of `metadata.ownerReferences`.
    pub fn owner_references(&self) -> &[Value] {
        metadata::owner_references(&self.json)
    }

    /// Whether it is of Kubernetes' own kind `kind`, and not a custom resource of that name.
    pub fn is_built_in(&self, kind: &str) -> bool {
        self.target.resource.kind == kind && !self.target.is_custom_resource()
    }
}
