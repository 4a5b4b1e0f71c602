//! A ConfigMap, a Cluster, and any other object that is kept for templates.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fields::{Field, Fields};
use super::metadata::{self, Metadata};
use super::secret::{self, MAX_DATA_BYTES};
use crate::{
    ClusterEntry, Document, DocumentId, SecretRef, Sensitive, TEMPLATE, TEMPLATE_DATA,
    TEMPLATE_RESOURCE, group_of, metadata_json,
};

fn bounded(document: &Fields, id: DocumentId, object: Value) -> Option<Document> {
    // JSON spells a line break with two characters.
    if object.to_string().len() > 2 * MAX_DATA_BYTES {
        return document.refuse(format!(
            "it is larger than the limit of {} MiB",
            MAX_DATA_BYTES >> 20
        ));
    }
    Some(Document {
        id,
        object: Sensitive::new(object),
    })
}

pub fn config_map(document: &mut Fields) -> Option<Document> {
    let [data, binary] = ["data", "binaryData"].map(|name| {
        document
            .take(name)
            .and_then(|field| field.entries())
            .unwrap_or_default()
    });
    document.unsupported("immutable", "remove it");
    let Metadata {
        id: SecretRef { name, namespace },
        labels,
        annotations,
    } = metadata::decode(document, secret::id, &[TEMPLATE_RESOURCE])?;
    let text = |(key, field): &(&str, Field)| {
        let text = field.text()?;
        if annotations.contains_key(TEMPLATE) {
            field.check_template(text);
        }
        Some(((*key).to_owned(), text.to_owned()))
    };
    let data = BTreeMap::from_iter(data.iter().filter_map(text));
    let binary =
        BTreeMap::from_iter(binary.iter().filter_map(|(key, field)| {
            Some((*key, BASE64_STANDARD.encode(secret::base64(field)?)))
        }));
    if data
        .values()
        .chain(binary.values())
        .map(String::len)
        .sum::<usize>()
        > MAX_DATA_BYTES
    {
        return document.refuse(format!(
            "its data is larger than the limit of {} MiB",
            MAX_DATA_BYTES >> 20
        ));
    }
    let metadata = metadata_json(name.as_str(), namespace.as_str(), &labels, &annotations);
    let mut object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    if !binary.is_empty() {
        object["binaryData"] = json!(binary);
    }
    Some(Document {
        id: DocumentId::of(&object),
        object: Sensitive::new(object),
    })
}

/// What YAML would change, such as `1.10`, `01234` or `no`, stays the text that it was written as.
fn variable(field: &Field) -> Option<Value> {
    Some(match field.json()? {
        Value::Object(_) => field
            .entries()?
            .iter()
            .map(|(key, inner)| Some((*key, variable(inner)?)))
            .collect::<Option<_>>()?,
        Value::Array(_) => field.list().iter().map(variable).collect::<Option<_>>()?,
        typed @ (Value::Bool(_) | Value::Number(_))
            if field.text()? != typed.to_string().as_str() =>
        {
            field.text()?.into()
        }
        other => other,
    })
}

fn template_data(fields: &mut Fields) -> Option<Value> {
    let object = |name| {
        Some((
            name,
            fields
                .take(name)
                .filter(|field| field.entries().is_some())?
                .json()?,
        ))
    };
    Some(
        ["Cluster", "InfrastructureProvider", "KubeadmControlPlane"]
            .into_iter()
            .filter_map(object)
            .collect(),
    )
}

pub fn cluster(document: &mut Fields) -> Option<ClusterEntry> {
    let spec = |spec: &mut Fields| {
        let variables = spec
            .take("variables")
            .filter(|field| field.entries().is_some())
            .and_then(|field| variable(&field));
        Some((variables, spec.nested(TEMPLATE_DATA, template_data)))
    };
    let (variables, template_data) = document.nested("spec", spec).unwrap_or_default();
    let place = |fields: &mut Fields| metadata::namespace(fields).zip(metadata::plain_name(fields));
    let Metadata {
        id: (namespace, name),
        labels,
        annotations,
    } = metadata::decode(document, place, &[])?;
    let mut object = json!({"metadata": {"annotations": annotations}, "spec": {"variables": variables.unwrap_or(json!({}))}});
    if let Some(data) = template_data {
        object["spec"][TEMPLATE_DATA] = data;
    }
    Some(ClusterEntry {
        document: bounded(document, DocumentId::of_cluster(&name), object)?,
        name,
        namespace,
        labels,
    })
}

pub fn id(whole: &Field, metadata: &mut Fields) -> Option<DocumentId> {
    let namespace = metadata::namespace(metadata)?;
    let name = metadata.require("name")?.text()?;
    Some(DocumentId::new(
        group_of(whole.peek("apiVersion")?),
        whole.peek("kind")?,
        namespace.as_str(),
        name,
    ))
}

pub fn any(whole: &Field, document: &mut Fields) -> Option<Document> {
    let Metadata {
        id,
        labels,
        mut annotations,
    } = metadata::decode(document, |fields| id(whole, fields), &[TEMPLATE_RESOURCE])?;
    annotations.remove(TEMPLATE_RESOURCE);
    let mut object = whole.json()?;
    object["metadata"] = metadata_json(&id.name, &id.namespace, &labels, &annotations);
    bounded(document, id, object)
}
