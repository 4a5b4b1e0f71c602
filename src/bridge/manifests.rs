//! A management cluster's objects as manifests for the hub. No I/O.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use towline_model::{Digest, Labels, TEMPLATE_DATA, TEMPLATE_RESOURCE, TOWLINE_API_VERSION};

use super::management::{FIELD_MANAGER, place};

pub const CONFIRM_REMOVAL: &str = "towline.dev/confirm-removal";
/// Holds the status where a CRD has no place for it.
pub const STATUS: &str = "towline.dev/status";
/// The labels that the bridge has written, as JSON.
pub const WRITTEN_LABELS: &str = "towline.dev/written-labels";
/// Lets a ClusterResourceSet select one cluster.
pub const ID_LABEL: &str = "towline.dev/cluster-id";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn texts(object: &Value, map: &str) -> Labels {
    Labels::deserialize(&object["metadata"][map]).unwrap_or_default()
}

/// Not its UID, which `clusterctl move` changes, while a ClusterResourceSet's selector cannot.
pub fn cluster_id(cluster: &Value) -> String {
    Digest::of(place(cluster).join("/").as_bytes()).hex()[..32].to_owned()
}

/// Without what the API server or the bridge has added.
fn metadata(object: &Value) -> Value {
    let [namespace, name] = place(object);
    let mut annotations = texts(object, "annotations");
    annotations.retain(|key, _| {
        ![CONFIRM_REMOVAL, STATUS, WRITTEN_LABELS, LAST_APPLIED].contains(&key.as_str())
    });
    towline_model::metadata_json(name, namespace, &texts(object, "labels"), &annotations)
}

/// Of a kind that the hub has too.
pub fn of_own_kind(object: &Value) -> Value {
    let spec = object.get("spec").cloned().unwrap_or(json!({}));
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata(object), "spec": spec})
}

/// Of an object that a profile refers to. One that has no namespace is put in `namespace`, where the profile looks.
pub fn of_source(object: &Value, namespace: &str) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.remove("immutable");
    let mut manifest = Value::from(fields);
    manifest["metadata"] = metadata(object);
    manifest["metadata"]["namespace"] = namespace.into();
    if object["apiVersion"] != "v1"
        || !matches!(object["kind"].as_str(), Some("ConfigMap" | "Secret"))
    {
        manifest["metadata"]["annotations"][TEMPLATE_RESOURCE] = "true".into();
    }
    manifest
}

/// Without the parts of its status that change all the time.
pub fn for_templates(object: &Value) -> Value {
    let mut status = object["status"].as_object().cloned().unwrap_or_default();
    status.retain(|key, _| {
        !["conditions", "deprecated", "observedGeneration", "v1beta2"].contains(&key.as_str())
    });
    let mut manifest = of_own_kind(object);
    let mut metadata = metadata(object);
    metadata["uid"] = object["metadata"]["uid"].clone();
    manifest["metadata"] = metadata;
    manifest["status"] = status.into();
    manifest
}

/// Either record is enough: an annotation outlasts a move to another cluster, and the API server's own outlasts an edit.
pub fn written_labels(cluster: &Value) -> Labels {
    let noted = texts(cluster, "annotations")
        .get(WRITTEN_LABELS)
        .and_then(|text| serde_json::from_str::<Labels>(text).ok());
    let is_written = |key: &String, value: &mut String| {
        let managers = cluster["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten();
        let owners = Vec::from_iter(managers.filter(|entry| {
            !entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{key}")].is_null()
        }));
        let is_owned =
            !owners.is_empty() && owners.iter().all(|entry| entry["manager"] == FIELD_MANAGER);
        is_owned
            || key == ID_LABEL
            || noted
                .as_ref()
                .is_some_and(|noted| noted.get(key) == Some(value))
    };
    let mut labels = texts(cluster, "labels");
    labels.retain(is_written);
    labels
}

/// The change that leaves `wanted` as the bridge's labels, and an operator's as they are. `None` if it is so already.
pub fn label_patch(cluster: &Value, mut wanted: Labels) -> Option<Value> {
    let present = texts(cluster, "labels");
    let written = written_labels(cluster);
    wanted.retain(|key, _| written.contains_key(key) || !present.contains_key(key));
    let note = (!wanted.is_empty()).then(|| json!(wanted).to_string());
    if wanted == written && texts(cluster, "annotations").get(WRITTEN_LABELS) == note.as_ref() {
        return None;
    }
    let labels = Map::from_iter(
        written
            .keys()
            .chain(wanted.keys())
            .map(|key| (key.clone(), json!(wanted.get(key)))),
    );
    Some(json!({"metadata": {"labels": labels, "annotations": {WRITTEN_LABELS: note}}}))
}

/// `data` has the objects that the cluster points at, under the names by which templates know them.
pub fn of_capi_cluster(cluster: &Value, mut data: Map<String, Value>) -> Value {
    let [namespace, name] = place(cluster);
    let mut labels = texts(cluster, "labels");
    let written = written_labels(cluster);
    labels.retain(|key, _| !written.contains_key(key));
    let mut itself = for_templates(cluster);
    // The hub has more of them.
    itself["metadata"]
        .as_object_mut()
        .map(|metadata| metadata.remove("labels"));
    data.insert("Cluster".to_owned(), itself);
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
    json!({"apiVersion": TOWLINE_API_VERSION, "kind": "Cluster", "metadata": metadata, "spec": {TEMPLATE_DATA: data}})
}

#[test]
fn the_bridges_labels_are_never_taken_for_an_operators_or_the_reverse() {
    let owner = |manager: &str, key: &str| json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": {format!("f:{key}"): {}}}}});
    let cluster = json!({"metadata": {
        "labels": {"env": "fv", "noted": "1", "owned": "1", "overruled": "mine", "same": "1"},
        "annotations": {WRITTEN_LABELS: r#"{"noted": "1", "overruled": "1"}"#},
        "managedFields": [owner(FIELD_MANAGER, "owned"), owner("kubectl", "overruled"), owner("kubectl", "same")],
    }});
    assert_eq!(
        of_capi_cluster(&cluster, Map::new())["metadata"]["labels"],
        json!({"env": "fv", "overruled": "mine", "same": "1"})
    );
    let wanted = Labels::from(["owned", "same", "new"].map(|key| (key.to_owned(), "1".to_owned())));
    assert_eq!(
        label_patch(&cluster, wanted).unwrap()["metadata"]["labels"],
        json!({"noted": null, "owned": "1", "new": "1"})
    );
}
