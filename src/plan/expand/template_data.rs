//! The data that a profile's templates see as `.`, laid out as in Sveltos.

use serde_json::{Value, json};
use towline_model::{TEMPLATE_DATA_FIELD, TOWLINE_API_VERSION, TemplateResourceRef};
use towline_render::yaml;

use super::inputs::TargetCluster;

/// The key under which templates find the objects of `templateResourceRefs`, by identifier.
pub(super) const MGMT_RESOURCES: &str = "MgmtResources";

/// The fields that a template sees of a resource even if its `watchFields` do not list them.
const IDENTITY_PATHS: [&str; 4] = ["apiVersion", "kind", "metadata.name", "metadata.namespace"];

/// Builds what templates know of a cluster. `manifest` holds the annotations and `spec` of the
/// cluster's manifest, and is null if it has none.
pub fn template_data(cluster: &TargetCluster, mut manifest: Value) -> Value {
    // A manifest can supply the Cluster API objects that templates written for Sveltos expect.
    let supplied = manifest
        .get_mut("spec")
        .and_then(Value::as_object_mut)
        .and_then(|spec| spec.remove(TEMPLATE_DATA_FIELD))
        .unwrap_or_default();
    let defaults = json!({
        "apiVersion": TOWLINE_API_VERSION,
        "kind": "Cluster",
        "metadata": {"annotations": {}},
        "spec": {"variables": {}},
    });
    let identity = json!({
        "metadata": {
            "name": cluster.name,
            "namespace": cluster.namespace,
            "labels": cluster.labels,
        },
    });

    json!({
        "Cluster": yaml::merge_layers(&[&defaults, &manifest, &supplied["Cluster"], &identity]),
        "ClusterName": cluster.name,
        "ClusterNamespace": cluster.namespace,
        "InfrastructureProvider": yaml::merge_layers(&[&supplied["InfrastructureProvider"]]),
        "KubeadmControlPlane": yaml::merge_layers(&[&supplied["KubeadmControlPlane"]]),
        MGMT_RESOURCES: {},
    })
}

/// The part of `object` that templates see, as `watchFields` and `ignoreStatusChanges` limit it.
pub(super) fn visible_fields(object: &Value, reference: &TemplateResourceRef) -> Value {
    if reference.watch_fields.is_empty() {
        let mut fields = object.as_object().cloned().unwrap_or_default();
        if reference.ignore_status_changes {
            fields.remove("status");
        }
        return fields.into();
    }

    let watched_paths = reference.watch_fields.iter().map(String::as_str);
    let parts: Vec<Value> = IDENTITY_PATHS
        .into_iter()
        .chain(watched_paths)
        .filter_map(|path| only_field(object, path))
        .collect();
    let layers: Vec<&Value> = parts.iter().collect();
    yaml::merge_layers(&layers).into()
}

/// A copy of `object` that has only the field at the dotted `path`. `None` if there is none.
fn only_field(object: &Value, path: &str) -> Option<Value> {
    let field = path
        .split('.')
        .try_fold(object, |parent, key| parent.get(key))?;
    let mut nested = field.clone();
    for key in path.rsplit('.') {
        nested = [(key, nested)].into_iter().collect();
    }
    Some(nested)
}
