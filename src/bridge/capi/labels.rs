//! Tells the labels that the bridge has written to a Cluster API cluster from an operator's. Only
//! an operator's go to the hub, and only the bridge's are ever changed.

use serde_json::{Map, Value, json};
use towline_model::{Digest, Labels};

use crate::bridge::keys::{CLUSTER_ID_LABEL, FIELD_MANAGER, WRITTEN_LABELS_ANNOTATION};
use crate::bridge::object::{ObjectExt, elements};

const CLUSTER_ID_LENGTH: usize = 32;

/// Returns the value of the label by which a ClusterResourceSet selects this cluster. It is not the
/// UID, since `clusterctl move` changes that, and the selector cannot change.
pub fn cluster_id(cluster: &Value) -> String {
    let name = format!("{}/{}", cluster.namespace(), cluster.name());
    Digest::of(name.as_bytes()).hex()[..CLUSTER_ID_LENGTH].to_owned()
}

/// Returns the labels that the bridge has not written.
pub fn operator_labels(cluster: &Value) -> Labels {
    let written = written_labels(cluster);
    let mut labels = cluster.labels();
    labels.retain(|key, _| !written.contains_key(key));
    labels
}

/// Returns the merge patch that makes `wanted` the bridge's labels, and leaves an operator's as
/// they are. It is `None` if nothing has to change.
pub fn label_patch(cluster: &Value, mut wanted: Labels) -> Option<Value> {
    let written = written_labels(cluster);
    let operators = operator_labels(cluster);
    wanted.retain(|key, _| !operators.contains_key(key));

    let record = (!wanted.is_empty()).then(|| json!(wanted).to_string());
    let is_recorded = cluster.annotations().get(WRITTEN_LABELS_ANNOTATION) == record.as_ref();
    if wanted == written && is_recorded {
        return None;
    }

    // A label that is no longer wanted gets a null, which removes it.
    let mut labels = Map::new();
    for key in written.keys().chain(wanted.keys()) {
        labels.insert(key.clone(), json!(wanted.get(key)));
    }
    Some(json!({
        "metadata": {"labels": labels, "annotations": {WRITTEN_LABELS_ANNOTATION: record}},
    }))
}

/// Returns the labels that the bridge has written.
///
/// There are two records of that, and either is enough. The bridge's annotation outlasts a move to
/// another management cluster, and the API server's `managedFields` outlast an edit of that.
fn written_labels(cluster: &Value) -> Labels {
    let recorded: Labels = cluster
        .annotations()
        .get(WRITTEN_LABELS_ANNOTATION)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let mut labels = cluster.labels();
    labels.retain(|key, value| {
        key == CLUSTER_ID_LABEL
            || recorded.get(key) == Some(value)
            || is_managed_only_by_bridge(cluster, key)
    });
    labels
}

fn is_managed_only_by_bridge(cluster: &Value, label: &str) -> bool {
    let field = format!("f:{label}");
    let managers: Vec<_> = elements(&cluster["metadata"]["managedFields"])
        .iter()
        .filter(|entry| !entry["fieldsV1"]["f:metadata"]["f:labels"][&field].is_null())
        .map(|entry| &entry["manager"])
        .collect();
    !managers.is_empty() && managers.iter().all(|manager| *manager == FIELD_MANAGER)
}
