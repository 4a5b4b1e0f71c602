//! Answers a template's `lookup`. It reads objects and lists of them, and can be steered to nothing
//! else.

use kube::api::ListParams;
use serde_json::{Value, json};
use towline_render::chart::LookupQuery;

use crate::release::error::{Error, Result, none_if_not_found};
use crate::release::kubernetes::{ClusterAccess, ObjectRef, is_safe_query};

/// Reads one object, or a list if the query has no name, with the profile's rights. As in Helm, the
/// answer is an empty map if there is no such object or kind.
pub async fn lookup(cluster: &ClusterAccess<'_>, query: LookupQuery) -> Result<Value> {
    let query = ObjectRef {
        api_version: query.api_version,
        kind: query.kind,
        namespace: query.namespace,
        name: query.name,
    };
    let refuse = |cause| {
        let action = format!("cannot look up {} in {}", query.kind, query.api_version);
        Err(Error::new(action, cause))
    };
    if !is_safe_query(&query) {
        return refuse("the API version, namespace or name is malformed");
    }

    let Some(mut target) = cluster.resolve(&query).await? else {
        let since = cluster.discovery_since;
        let resources = cluster
            .discovery
            .resources(&query.api_version, since)
            .await?;
        if resources.is_empty() {
            return refuse("the cluster does not serve that API version");
        }
        return Ok(json!({}));
    };
    if query.namespace.is_empty() {
        target.namespace = None;
    }

    let api = cluster.profile_api;
    if !query.name.is_empty() {
        return Ok(api.get(&target).await?.unwrap_or_else(|| json!({})));
    }
    let Some(mut list) = none_if_not_found(api.list(&target, &ListParams::default()).await)? else {
        return Ok(json!({}));
    };
    if let Some(Value::Array(items)) = list.get_mut("items") {
        // The API server leaves these out of the items of built-in kinds.
        for item in items.iter_mut().filter(|item| item.is_object()) {
            item["apiVersion"] = json!(query.api_version);
            item["kind"] = json!(query.kind);
        }
    }
    Ok(list)
}
