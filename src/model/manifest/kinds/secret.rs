//! A Secret, which holds a repository's login, or what a profile draws on.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::fields::{Field, Fields};
use super::metadata::{self, Metadata};
use crate::{Secret, SecretRef, Sensitive, TEMPLATE_RESOURCE};

/// Kubernetes' own limit.
pub const MAX_DATA_BYTES: usize = 1 << 20;

/// Reads `name` and `namespace`, from metadata or from a reference.
pub fn id(fields: &mut Fields) -> Option<SecretRef> {
    let name = fields.require("name").and_then(|field| field.parse());
    let namespace = metadata::namespace(fields);
    Some(SecretRef {
        name: name?,
        namespace: namespace?,
    })
}

pub fn decode(document: &mut Fields) -> Option<Secret> {
    let type_ = document
        .take("type")
        .and_then(|field| field.parse())
        .unwrap_or_else(|| "Opaque".to_owned());
    let mut data = BTreeMap::new();
    for (key, field) in document
        .take("data")
        .and_then(|field| field.entries())
        .unwrap_or_default()
    {
        data.extend(base64(&field).map(|bytes| (key.to_owned(), bytes)));
    }
    for (key, field) in document
        .take("stringData")
        .and_then(|field| field.entries())
        .unwrap_or_default()
    {
        data.extend(field.text().map(|text| (key.to_owned(), text.into())));
    }
    document.unsupported("immutable", "remove it");
    let Metadata {
        id,
        labels,
        annotations,
    } = metadata::decode(document, id, &[TEMPLATE_RESOURCE])?;
    if data.values().map(Vec::len).sum::<usize>() > MAX_DATA_BYTES {
        return document.refuse(format!(
            "this Secret's data is larger than the limit of {} MiB",
            MAX_DATA_BYTES >> 20
        ));
    }
    Some(Secret {
        id,
        labels,
        annotations,
        type_,
        data: Sensitive::new(data),
    })
}

pub fn base64(field: &Field) -> Option<Vec<u8>> {
    let unwrapped: String = field.text()?.split_whitespace().collect();
    BASE64_STANDARD
        .decode(unwrapped)
        .ok()
        .or_else(|| field.refuse("this is not base64; plain text belongs under stringData"))
}
