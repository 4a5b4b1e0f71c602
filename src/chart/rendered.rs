//! A rendered chart, and the objects in it.

use serde_json::Value;

use super::{Document, Error, Hook, Output};
use crate::yaml;

#[derive(Debug, Default)]
pub struct Rendered {
    /// The files of `crds/` folders, framed like a manifest.
    pub crds: String,
    /// In the order of installation, as Helm's release record holds it.
    pub manifest: String,
    pub hooks: Vec<Hook>,
    pub notes: String,
    /// The chart's values with those of its subcharts, which `helm upgrade --reuse-values` reads from the record.
    pub defaults: Value,
}

impl Rendered {
    pub(super) fn new(Output { crd_files, manifests, hooks, notes }: Output, defaults: Value) -> Self {
        let crds = crd_files.iter().flat_map(Document::framed).collect();
        let manifest = manifests.iter().flat_map(|(_, document)| document.framed()).collect();
        Self { crds, manifest, hooks, notes, defaults }
    }
}

/// Visits the objects in those documents of a manifest whose text is `wanted`, with lists flattened. Only one document
/// is a tree at any time, since a tree is many times the size of its text.
pub fn each_object<E: From<Error>>(
    manifest: &str,
    wanted: impl Fn(&str) -> bool,
    mut visit: impl FnMut(Value) -> Result<(), E>,
) -> Result<(), E> {
    let (mut budget, mut source, mut start) = (yaml::Budget::default(), "the manifest", 0);
    // A document keeps its last line break, which a block of text at its end keeps too.
    let ends = memchr::memmem::find_iter(manifest.as_bytes(), "\n---\n").map(|at| at + 1);
    for end in ends.chain([manifest.len()]) {
        let text = &manifest[std::mem::replace(&mut start, end)..end];
        source = text.strip_prefix("---\n# Source: ").and_then(|rest| rest.lines().next()).unwrap_or(source);
        let syntax = |error| Error(format!("{source}: the rendered text is not valid YAML: {error}"));
        let mut objects = Vec::new();
        for node in if wanted(text) { yaml::parse(text, &mut budget).map_err(syntax)? } else { Vec::new() } {
            flatten(node.to_json().map_err(syntax)?, &mut objects)
                .map_err(|error| Error(format!("{source}: {error}")))?;
        }
        objects.into_iter().try_for_each(&mut visit)?;
    }
    Ok(())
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
