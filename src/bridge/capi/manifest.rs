//! Turns a Cluster API cluster into a towline `Cluster` manifest.

use serde_json::{Map, Value, json};
use towline_model::{TEMPLATE_DATA_FIELD, TOWLINE_API_VERSION};

use super::labels::operator_labels;
use crate::bridge::manifests;
use crate::bridge::object::ObjectExt;

/// Returns the manifest for `cluster`. `related` has the objects that the cluster points at, under
/// the names by which templates know them.
pub fn manifest_of(cluster: &Value, related: Map<String, Value>) -> Value {
    let mut cluster_data = manifests::for_templates(cluster);
    // Templates get the labels from the hub, which has more of them.
    if let Some(metadata) = cluster_data["metadata"].as_object_mut() {
        metadata.remove("labels");
    }
    let mut template_data = related;
    template_data.insert("Cluster".to_owned(), cluster_data);

    json!({
        "apiVersion": TOWLINE_API_VERSION,
        "kind": "Cluster",
        "metadata": {
            "name": cluster.name(),
            "namespace": cluster.namespace(),
            "labels": operator_labels(cluster),
        },
        "spec": {TEMPLATE_DATA_FIELD: template_data},
    })
}

#[cfg(test)]
mod tests {
    use towline_model::Labels;

    use super::*;
    use crate::bridge::capi::labels::label_patch;
    use crate::bridge::keys::{FIELD_MANAGER, WRITTEN_LABELS_ANNOTATION};

    fn managed_label(manager: &str, label: &str) -> Value {
        let labels = json!({format!("f:{label}"): {}});
        json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": labels}}})
    }

    /// The bridge wrote `recorded` and `managed`. It also wrote `overruled`, which an operator has
    /// changed since. The operator's `same` has the value that the bridge would give it.
    fn cluster() -> Value {
        json!({"metadata": {
            "labels": {
                "env": "fv",
                "recorded": "1",
                "managed": "1",
                "overruled": "mine",
                "same": "1",
            },
            "annotations": {WRITTEN_LABELS_ANNOTATION: r#"{"recorded": "1", "overruled": "1"}"#},
            "managedFields": [
                managed_label(FIELD_MANAGER, "managed"),
                managed_label("kubectl", "overruled"),
                managed_label("kubectl", "same"),
            ],
        }})
    }

    #[test]
    fn the_bridges_labels_are_never_taken_for_an_operators() {
        let manifest = manifest_of(&cluster(), Map::new());
        assert_eq!(
            manifest["metadata"]["labels"],
            json!({"env": "fv", "overruled": "mine", "same": "1"})
        );
    }

    #[test]
    fn an_operators_labels_are_never_taken_for_the_bridges() {
        let wanted = ["managed", "same", "new"].map(|key| (key.to_owned(), "1".to_owned()));
        let patch = label_patch(&cluster(), Labels::from(wanted)).unwrap();
        assert_eq!(
            patch["metadata"]["labels"],
            json!({"recorded": null, "managed": "1", "new": "1"})
        );
    }
}
