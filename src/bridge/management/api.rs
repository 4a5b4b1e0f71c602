//! Reads and writes objects of one kind in the management cluster, as JSON.

use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::discovery::Scope;
use kube::{Api, Client};
use serde_json::Value;
use towline_agent::release::call_api;

use crate::bridge::error::{BridgeError, Result};
use crate::bridge::keys::FIELD_MANAGER;
use crate::bridge::object::{ObjectExt, full_name};

/// One kind, in the version in which the management cluster serves it.
#[derive(Clone)]
pub struct KindApi {
    client: Client,
    pub(super) resource: ApiResource,
    is_namespaced: bool,
}

impl KindApi {
    /// Looks a kind up, and returns `None` if the cluster does not serve it.
    ///
    /// `api_version` may end after its slash, for the version that the cluster prefers.
    pub async fn discover(client: &Client, api_version: &str, kind: &str) -> Result<Option<Self>> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let discovering = async {
            match kube::discovery::group(client, group).await {
                Err(kube::Error::Discovery(_)) => Ok(None),
                found => found.map(Some),
            }
        };
        let Some(group) = call_api(|| format!("cannot discover {kind}"), discovering).await? else {
            return Ok(None);
        };

        let mut candidates = Vec::new();
        if version.is_empty() {
            // The group's preferred version comes first, but it may lack the kind.
            candidates.extend(group.recommended_kind(kind));
            candidates.extend(group.resources_by_stability());
        } else {
            candidates.extend(group.versioned_resources(version));
        }
        let found = candidates
            .into_iter()
            .find(|(resource, _)| resource.kind == kind);
        Ok(found.map(|(resource, capabilities)| Self {
            client: client.clone(),
            resource,
            is_namespaced: capabilities.scope == Scope::Namespaced,
        }))
    }

    /// Returns the API of a namespaced kind that every cluster serves.
    pub fn built_in<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self {
            client: client.clone(),
            resource: ApiResource::erase::<K>(&()),
            is_namespaced: true,
        }
    }

    /// Returns the name of the kind.
    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// Reads an object. The namespace is ignored for a cluster-scoped kind.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Option<Value>> {
        let api = self.in_namespace(namespace);
        let action = || self.describe_failure("read", namespace, name);
        let found = call_api(action, api.get_opt(name)).await?;
        Ok(found.map(|object| self.to_json(object)))
    }

    /// Creates an object, which need not have its `apiVersion` and `kind`.
    pub async fn create(&self, mut object: Value) -> Result<()> {
        self.set_type(&mut object);
        let decoded: DynamicObject = serde_json::from_value(object.clone())
            .map_err(|error| BridgeError::InvalidObject(error.to_string()))?;
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            dry_run: false,
        };

        let api = self.in_namespace(object.namespace());
        let action = || self.describe_failure("create", object.namespace(), object.name());
        call_api(action, api.create(&params, &decoded)).await?;
        Ok(())
    }

    /// Applies a merge patch, and returns the new object. A patch with a `status` goes to that
    /// subresource. It fails with a conflict if `object` has changed since it was read.
    pub async fn patch(&self, object: &Value, mut patch: Value) -> Result<Value> {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let is_status = patch.get("status").is_some();
        let patch = Patch::Merge(patch);
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            ..Default::default()
        };

        let name = object.name();
        let api = self.in_namespace(object.namespace());
        let action = || self.describe_failure("update", object.namespace(), name);
        let patched = if is_status {
            call_api(action, api.patch_status(name, &params, &patch)).await?
        } else {
            call_api(action, api.patch(name, &params, &patch)).await?
        };
        Ok(self.to_json(patched))
    }

    /// Returns the API for the objects in all namespaces.
    pub(super) fn all(&self) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &self.resource)
    }

    fn in_namespace(&self, namespace: &str) -> Api<DynamicObject> {
        if self.is_namespaced && !namespace.is_empty() {
            Api::namespaced_with(self.client.clone(), namespace, &self.resource)
        } else {
            self.all()
        }
    }

    /// Converts an object to JSON. It gets its `apiVersion` and `kind`, which a list's items may
    /// lack.
    pub(super) fn to_json(&self, object: DynamicObject) -> Value {
        let mut json = serde_json::to_value(object).unwrap_or_default();
        self.set_type(&mut json);
        json
    }

    fn set_type(&self, object: &mut Value) {
        object["apiVersion"] = self.resource.api_version.as_str().into();
        object["kind"] = self.kind().into();
    }

    fn describe_failure(&self, verb: &str, namespace: &str, name: &str) -> String {
        let object = full_name(namespace, name);
        format!("cannot {verb} the {} {object}", self.kind())
    }
}
