//! A rendered chart as objects.

use serde_json::Value;

use super::{Document, Error, Hook, Output};
use crate::yaml;

#[derive(Debug, Default)]
pub struct Rendered {
    /// From `crds/` folders.
    pub crds: Vec<Value>,
    /// In the order of installation.
    pub objects: Vec<Value>,
    /// The text of `objects`, as Helm's release record holds it.
    pub manifest: String,
    pub hooks: Vec<Hook>,
    pub notes: String,
    /// The chart's values with those of its subcharts, which `helm upgrade --reuse-values` reads from the record.
    pub defaults: Value,
}

impl Rendered {
    pub(super) fn new(Output { crd_files, manifests, hooks, notes }: Output, defaults: Value) -> Result<Self, Error> {
        let (mut rendered, mut budget) = (Self { hooks, notes, defaults, ..Self::default() }, yaml::Budget::default());
        // With its final line break, which a block of text at the end keeps.
        let mut objects = |Document { path, text }: &Document| {
            objects_within(&format!("{text}\n"), &mut budget).map_err(|error| Error(format!("{path}: {error}")))
        };
        for file in crd_files {
            rendered.crds.extend(objects(&file)?);
        }
        for (_, document) in manifests {
            rendered.objects.extend(objects(&document)?);
            rendered.manifest.extend(document.framed());
        }
        Ok(rendered)
    }
}

impl Hook {
    pub fn objects(&self) -> Result<Vec<Value>, Error> {
        objects_in(&format!("{}\n", self.document.text))
    }
}

/// The objects in a manifest, with lists flattened.
pub fn objects_in(manifest: &str) -> Result<Vec<Value>, Error> {
    objects_within(manifest, &mut yaml::Budget::default())
}

fn objects_within(manifest: &str, budget: &mut yaml::Budget) -> Result<Vec<Value>, Error> {
    let syntax = |error| Error(format!("the rendered text is not valid YAML: {error}"));
    let mut objects = Vec::new();
    for node in yaml::parse(manifest, budget).map_err(syntax)? {
        flatten(node.to_json().map_err(syntax)?, &mut objects)?;
    }
    Ok(objects)
}

fn flatten(mut value: Value, objects: &mut Vec<Value>) -> Result<(), Error> {
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some();
    match value {
        Value::Null => {}
        _ if is_list => {
            if let Value::Array(items) = value["items"].take() {
                items.into_iter().try_for_each(|item| flatten(item, objects))?;
            }
        }
        _ if value["apiVersion"].is_string() && value["kind"].is_string() && value["metadata"].is_object() => {
            objects.push(value)
        }
        _ => return Err(Error("a rendered object lacks apiVersion, kind or metadata".to_owned())),
    }
    Ok(())
}
