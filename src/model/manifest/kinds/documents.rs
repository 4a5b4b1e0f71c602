//! Decodes the kinds that the hub stores as documents: a ConfigMap, a Cluster, and any other object
//! that is kept for templates.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::secret::{self, MAX_DATA_BYTES};
use super::{metadata, window};
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{
    ClusterManifest, ClusterName, Document, DocumentId, Namespace, Sensitive, TEMPLATE_ANNOTATION,
    TEMPLATE_DATA_FIELD, TEMPLATE_RESOURCE_ANNOTATION, api_group_of, metadata_json,
};

/// The names by which Sveltos's templates know Cluster API's objects.
const CLUSTER_API_OBJECTS: [&str; 3] = ["Cluster", "InfrastructureProvider", "KubeadmControlPlane"];

/// Reads the id of `document` from its `metadata`.
pub fn read_id(document: &Field, metadata: &mut Mapping) -> Option<DocumentId> {
    let namespace = metadata::read_namespace(metadata)?;
    let name = metadata.require("name")?.text()?;
    let group = api_group_of(document.peek_text("apiVersion")?);
    let kind = document.peek_text("kind")?;
    Some(DocumentId::new(group, kind, namespace.as_str(), name))
}

/// Decodes the top-level fields of a ConfigMap.
pub fn decode_config_map(document: &mut Mapping) -> Option<Document> {
    let text_entries = document.or_default("data", Field::entries);
    let binary_entries = document.or_default("binaryData", Field::entries);
    document.unsupported("immutable", "remove it");
    let metadata = metadata::decode(document, secret::read_ref, &[TEMPLATE_RESOURCE_ANNOTATION])?;

    let is_template = metadata.annotations.contains_key(TEMPLATE_ANNOTATION);
    let mut data = BTreeMap::new();
    for (key, field) in &text_entries {
        if let Some(text) = field.text() {
            if is_template {
                field.check_template_syntax(text);
            }
            data.insert(*key, text.to_owned());
        }
    }

    let mut binary_data = BTreeMap::new();
    for (key, field) in &binary_entries {
        if let Some(bytes) = secret::read_base64(field) {
            binary_data.insert(*key, BASE64_STANDARD.encode(bytes));
        }
    }

    let bytes: usize = data
        .values()
        .chain(binary_data.values())
        .map(String::len)
        .sum();
    if bytes > MAX_DATA_BYTES {
        return document.refuse(format!(
            "its data is larger than the limit of {} MiB",
            MAX_DATA_BYTES >> 20
        ));
    }

    let metadata = metadata_json(
        metadata.id.name.as_str(),
        metadata.id.namespace.as_str(),
        &metadata.labels,
        &metadata.annotations,
    );
    let mut object = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": data,
    });
    if !binary_data.is_empty() {
        object["binaryData"] = json!(binary_data);
    }
    Some(Document::from_object(object))
}

/// Decodes an object that is kept for templates. Only its `metadata` is validated and tidied.
pub fn decode_template_resource(document: &Field, fields: &mut Mapping) -> Option<Document> {
    let mut metadata = metadata::decode(
        fields,
        |metadata| read_id(document, metadata),
        &[TEMPLATE_RESOURCE_ANNOTATION],
    )?;
    metadata.annotations.remove(TEMPLATE_RESOURCE_ANNOTATION);

    let id = metadata.id;
    let mut object = document.json()?;
    object["metadata"] = metadata_json(
        &id.name,
        &id.namespace,
        &metadata.labels,
        &metadata.annotations,
    );
    document_within_limit(fields, id, object)
}

/// Decodes the top-level fields of a Cluster.
pub fn decode_cluster(document: &mut Mapping) -> Option<ClusterManifest> {
    let spec = document.nested("spec", decode_cluster_spec);
    let metadata = metadata::decode(document, read_cluster_id, &[])?;

    let (namespace, name) = metadata.id;
    let object = json!({
        "metadata": {"annotations": metadata.annotations},
        "spec": spec.unwrap_or_else(|| json!({"variables": {}})),
    });
    let is_offline = object["spec"]["offline"] == true;
    let time_zone = object["spec"]["timeZone"].as_str().map(str::to_owned);
    let document = document_within_limit(document, DocumentId::of_cluster(&name), object)?;
    Some(ClusterManifest {
        name,
        namespace,
        labels: metadata.labels,
        is_offline,
        time_zone: time_zone.unwrap_or_default(),
        document,
    })
}

fn read_cluster_id(metadata: &mut Mapping) -> Option<(Namespace, ClusterName)> {
    let namespace = metadata::read_namespace(metadata);
    let name = metadata::read_name(metadata);
    Some((namespace?, name?))
}

fn decode_cluster_spec(fields: &mut Mapping) -> Option<Value> {
    let variables = take_map(fields, "variables").and_then(|field| read_variable(&field));
    let mut spec = json!({"variables": variables.unwrap_or(json!({}))});
    if let Some(template_data) = fields.nested(TEMPLATE_DATA_FIELD, decode_template_data) {
        spec[TEMPLATE_DATA_FIELD] = template_data;
    }
    if fields.flag("offline") {
        spec["offline"] = true.into();
    }
    if let Some(zone) = fields.optional("timeZone", window::read_time_zone) {
        spec["timeZone"] = zone.into();
    }
    Some(spec)
}

/// Reads one of a cluster's variables, or a map or list of them. A scalar that YAML would change,
/// such as `1.10`, `01234` or `no`, stays the text that it was written as.
fn read_variable(field: &Field) -> Option<Value> {
    match field.json()? {
        Value::Object(_) => field
            .entries()?
            .iter()
            .map(|(key, value)| Some((*key, read_variable(value)?)))
            .collect(),
        Value::Array(_) => field.items().iter().map(read_variable).collect(),
        typed @ (Value::Bool(_) | Value::Number(_)) => {
            let written = field.text()?;
            let canonical = typed.to_string();
            Some(if written == canonical {
                typed
            } else {
                written.into()
            })
        }
        text_or_null => Some(text_or_null),
    }
}

fn decode_template_data(fields: &mut Mapping) -> Option<Value> {
    let mut objects = Map::new();
    for name in CLUSTER_API_OBJECTS {
        if let Some(object) = take_map(fields, name).and_then(|field| field.json()) {
            objects.insert(name.to_owned(), object);
        }
    }
    Some(objects.into())
}

/// Takes out an optional field, and refuses it unless it is a map.
fn take_map<'a>(fields: &mut Mapping<'a>, name: &'static str) -> Option<Field<'a>> {
    let field = fields.take(name)?;
    field.entries()?;
    Some(field)
}

fn document_within_limit(fields: &Mapping, id: DocumentId, object: Value) -> Option<Document> {
    // The limit is doubled because JSON spells a line break with two characters.
    if object.to_string().len() > 2 * MAX_DATA_BYTES {
        return fields.refuse(format!(
            "it is larger than the limit of {} MiB",
            MAX_DATA_BYTES >> 20
        ));
    }
    Some(Document {
        id,
        object: Sensitive::new(object),
    })
}
