//! Unpacks the kinds of object that cannot be searched as they stand: Secrets, ConfigMaps and
//! CustomResourceDefinitions.

use crate::images::find::embedded::decode_base64_text;
use crate::images::find::tree::Tree;

/// A kind of object that holds files, some of them in base64.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataObject {
    Secret,
    ConfigMap,
}

/// The content of a Secret or a ConfigMap.
#[derive(Default)]
pub struct DataContent {
    /// Each key of its data, with the decoded text. Values that are not text are left out.
    pub data: Vec<(String, Tree)>,
    /// Its metadata, and all its other fields.
    pub other_fields: Vec<(String, Tree)>,
}

impl DataObject {
    /// Separates an object's data from its other fields, and decodes it.
    pub fn decode(self, fields: &[(String, Tree)]) -> DataContent {
        let mut content = DataContent::default();
        for (field, value) in fields {
            match (self, field.as_str()) {
                (Self::ConfigMap, "data") | (Self::Secret, "stringData") => {
                    content.data.extend_from_slice(value.entries());
                }
                (Self::ConfigMap, "binaryData") | (Self::Secret, "data") => {
                    for (key, encoded) in value.entries() {
                        if let Some(text) = encoded.text().and_then(decode_base64_text) {
                            content.data.push((key.clone(), Tree::Text(text)));
                        }
                    }
                }
                _ => content.other_fields.push((field.clone(), value.clone())),
            }
        }
        content
    }
}

/// Returns the schema of each version of a CustomResourceDefinition.
pub fn schemas_of(definition: &Tree) -> impl Iterator<Item = &Tree> {
    let versions = definition.get("spec").and_then(|spec| spec.get("versions"));
    versions
        .map(Tree::items)
        .unwrap_or_default()
        .iter()
        .filter_map(|version| version.get("schema")?.get("openAPIV3Schema"))
}

/// Returns the defaults that the API server fills in for a schema, under their fields' names. The
/// schema's descriptions and examples are left out.
pub fn defaults_of(schema: &Tree) -> Tree {
    let mut defaults = Vec::new();
    if let Some(default) = schema.get("default") {
        defaults.push(default.clone());
    }
    for key in ["items", "additionalProperties"] {
        if let Some(element_schema) = schema.get(key) {
            defaults.push(defaults_of(element_schema));
        }
    }
    if let Some(properties) = schema.get("properties") {
        let fields = properties
            .entries()
            .iter()
            .map(|(name, field_schema)| (name.clone(), defaults_of(field_schema)));
        defaults.push(Tree::Map(fields.collect()));
    }

    // A single default is not wrapped in a list, so that it can be joined with its neighbours.
    if defaults.len() == 1 {
        defaults.remove(0)
    } else {
        Tree::List(defaults)
    }
}
