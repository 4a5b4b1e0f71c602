//! Decodes a Secret, and references to one.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::metadata;
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{Secret, SecretRef, Sensitive, TEMPLATE_RESOURCE_ANNOTATION};

/// The limit on the data of a Secret or a ConfigMap. The figure is Kubernetes' own.
pub const MAX_DATA_BYTES: usize = 1 << 20;

/// Reads `name` and `namespace`, from a Secret's metadata or from a reference to a Secret.
pub fn read_ref(fields: &mut Mapping) -> Option<SecretRef> {
    let name = fields.required("name", Field::parse);
    let namespace = metadata::read_namespace(fields);
    Some(SecretRef {
        name: name?,
        namespace: namespace?,
    })
}

/// Decodes the top-level fields of a Secret.
pub fn decode(document: &mut Mapping) -> Option<Secret> {
    let type_ = document.optional("type", Field::parse);
    let data = read_data(document);
    document.unsupported("immutable", "remove it");
    let metadata = metadata::decode(document, read_ref, &[TEMPLATE_RESOURCE_ANNOTATION])?;

    let bytes: usize = data.values().map(Vec::len).sum();
    if bytes > MAX_DATA_BYTES {
        return document.refuse(format!(
            "this Secret's data is larger than the limit of {} MiB",
            MAX_DATA_BYTES >> 20
        ));
    }
    Some(Secret {
        id: metadata.id,
        labels: metadata.labels,
        annotations: metadata.annotations,
        type_: type_.unwrap_or_else(|| "Opaque".to_owned()),
        data: Sensitive::new(data),
    })
}

/// Merges `data` and `stringData`. As in Kubernetes, the second wins if both have a key.
fn read_data(document: &mut Mapping) -> BTreeMap<String, Vec<u8>> {
    let mut data = BTreeMap::new();
    for (key, field) in document.or_default("data", Field::entries) {
        if let Some(bytes) = read_base64(&field) {
            data.insert(key.to_owned(), bytes);
        }
    }
    for (key, field) in document.or_default("stringData", Field::entries) {
        if let Some(text) = field.text() {
            data.insert(key.to_owned(), text.into());
        }
    }
    data
}

/// Reads base64, which may be wrapped over several lines. The error does not quote the value.
pub fn read_base64(field: &Field) -> Option<Vec<u8>> {
    let unwrapped: String = field.text()?.split_whitespace().collect();
    match BASE64_STANDARD.decode(unwrapped) {
        Ok(bytes) => Some(bytes),
        Err(_) => field.refuse("this is not base64; plain text belongs under stringData"),
    }
}
