//! Removes from lists whatever may hold Helm values or other secrets, for operators with the role
//! viewer. It keeps only fields that are known to be safe, so a new field is hidden by default.

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use serde_json::{Map, Value, json};
use towline_link::wire::v1::{ListClustersResponse, ListObjectsResponse, ListProfilesResponse};
use towline_model::{Operator, OperatorRole, TOWLINE_API_VERSION};

use crate::error::Result;

/// This field marks a redacted spec. `apply` knows no such field, so nobody can store the remainder
/// in place of the whole.
const REDACTED_FIELD: &str = "redacted";
const VISIBLE_PROFILE_FIELDS: [&str; 6] = [
    "clusterSelector",
    "clusterRefs",
    "dependsOn",
    "syncMode",
    "tier",
    "maxUpdate",
];
const VISIBLE_CHART_FIELDS: [&str; 5] = [
    "repositoryURL",
    "chartName",
    "chartVersion",
    "releaseName",
    "releaseNamespace",
];
/// Annotations are never visible, since kubectl copies a whole manifest into one.
const VISIBLE_METADATA_FIELDS: [&str; 3] = ["name", "namespace", "labels"];

/// An item of a list that viewers get only in part.
pub trait Redact {
    /// Removes what a viewer may not see.
    fn redact(&mut self);
}

/// Redacts each item if the caller is a viewer.
pub fn redacted_for<T: Redact + 'static>(
    caller: &Operator,
    items: BoxStream<'static, Result<T>>,
) -> BoxStream<'static, Result<T>> {
    if caller.role != OperatorRole::Viewer {
        return items;
    }
    let redacted = items.map_ok(|mut item| {
        item.redact();
        item
    });
    redacted.boxed()
}

impl Redact for ListProfilesResponse {
    fn redact(&mut self) {
        let Some(profile) = &mut self.profile else {
            return;
        };
        profile.annotations.clear();

        let spec: Value = serde_json::from_str(&profile.spec_json).unwrap_or_default();
        let charts = spec["helmCharts"].as_array().into_iter().flatten();
        let mut visible = only_fields(&spec, &VISIBLE_PROFILE_FIELDS);
        visible["helmCharts"] = charts
            .map(|chart| only_fields(chart, &VISIBLE_CHART_FIELDS))
            .collect();
        visible[REDACTED_FIELD] = true.into();
        profile.spec_json = visible.to_string();
    }
}

impl Redact for ListClustersResponse {
    fn redact(&mut self) {
        if let Some(cluster) = &mut self.cluster
            && !cluster.manifest_json.is_empty()
        {
            let visible = json!({
                "metadata": {"annotations": {}},
                "spec": {REDACTED_FIELD: true},
            });
            cluster.manifest_json = visible.to_string();
        }
    }
}

impl Redact for ListObjectsResponse {
    fn redact(&mut self) {
        let object: Value = serde_json::from_str(&self.json).unwrap_or_default();
        // With its own kind, `apply` would take this for the same object with no data.
        let visible = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "ObjectSummary",
            "metadata": only_fields(&object["metadata"], &VISIBLE_METADATA_FIELDS),
            "spec": only_fields(&object, &["kind"]),
            "status": {},
        });
        self.json = visible.to_string();
    }
}

fn only_fields(object: &Value, fields: &[&str]) -> Value {
    let mut kept = Map::new();
    for field in fields {
        if let Some(value) = object.get(field) {
            kept.insert((*field).to_owned(), value.clone());
        }
    }
    kept.into()
}
