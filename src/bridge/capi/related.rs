//! The objects that a Cluster API cluster points at, which profiles' templates can read.
//!
//! They cost a read for each cluster, so they are copied only once a template names them.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use towline_model::{Document, DocumentId, Sensitive};

use crate::bridge::error::Result;
use crate::bridge::manifests;
use crate::bridge::object::ObjectExt;
use crate::bridge::references::{ObjectReference, ReferenceCache};

struct RelatedObject {
    /// What templates call the object.
    template_name: &'static str,
    /// The field of a Cluster's `spec` that points at it.
    spec_field: &'static str,
}

const RELATED_OBJECTS: [RelatedObject; 2] = [
    RelatedObject {
        template_name: "InfrastructureProvider",
        spec_field: "infrastructureRef",
    },
    RelatedObject {
        template_name: "KubeadmControlPlane",
        spec_field: "controlPlaneRef",
    },
];

/// Returns the names of the related objects that occur anywhere in a manifest.
pub fn related_names_in(manifest: &Value) -> Vec<&'static str> {
    let text = searchable_text(manifest);
    RELATED_OBJECTS
        .iter()
        .map(|related| related.template_name)
        .filter(|name| text.contains(name))
        .collect()
}

/// Returns the text in which a template could be. A Secret's data has to be decoded for that.
fn searchable_text(manifest: &Value) -> String {
    if manifest["kind"] != "Secret" {
        return manifest.to_string();
    }
    let secret = Document {
        id: DocumentId::of(manifest),
        object: Sensitive::new(manifest.clone()),
    };
    let bytes: Vec<u8> = secret.data().into_values().flatten().collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Reads those of a cluster's related objects that are `wanted` and exist, and returns them by the
/// names that templates use.
pub async fn read_related_objects(
    cluster: &Value,
    wanted: &BTreeSet<&'static str>,
    cache: &ReferenceCache,
) -> Result<Map<String, Value>> {
    let mut objects = Map::new();
    for related in &RELATED_OBJECTS {
        if wanted.contains(related.template_name)
            && let Some(reference) = reference_in(cluster, related.spec_field)
            && let Some(object) = cache.get(&reference).await?
        {
            let name = related.template_name.to_owned();
            objects.insert(name, manifests::for_templates(&object));
        }
    }
    Ok(objects)
}

fn reference_in(cluster: &Value, spec_field: &str) -> Option<ObjectReference> {
    let pointer = &cluster["spec"][spec_field];
    // Cluster API's v1beta1 gives a version, and v1beta2 only the group.
    let api_version = match pointer["apiVersion"].as_str() {
        Some(api_version) => api_version.to_owned(),
        None => format!("{}/", pointer["apiGroup"].as_str()?),
    };
    Some(ObjectReference::new(
        &api_version,
        pointer["kind"].as_str()?,
        cluster.namespace(),
        pointer["name"].as_str()?,
    ))
}
