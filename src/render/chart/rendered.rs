//! A rendered chart, and the objects in it.

use std::borrow::Cow;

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
    pub(super) fn new(
        Output {
            crd_files,
            manifests,
            hooks,
            notes,
        }: Output,
        defaults: Value,
    ) -> Self {
        let crds = crd_files.iter().flat_map(Document::framed).collect();
        let manifest = manifests
            .iter()
            .flat_map(|(_, document)| document.framed())
            .collect();
        Self {
            crds,
            manifest,
            hooks,
            notes,
            defaults,
        }
    }

    /// The manifest, then each hook, each framed as a manifest.
    pub fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let hooks = self
            .hooks
            .iter()
            .map(|hook| Cow::Owned(hook.document.framed().concat()));
        [Cow::Borrowed(self.manifest.as_str())]
            .into_iter()
            .chain(hooks)
    }

    /// Passes each object to `edit`, as Helm passes them to a post-renderer, so `crds/` is left out.
    ///
    /// `edit` returns whether it changed the object, and deletes one by making it null. A document whose objects are
    /// all unchanged keeps its text.
    pub fn edit_objects(
        &mut self,
        skips_hooks: bool,
        mut edit: impl FnMut(&mut Value) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let mut manifest = String::new();
        for original in documents(&self.manifest) {
            match edit_document(original, &mut edit)? {
                Some(text) => {
                    let path = source_of(original).unwrap_or_default().to_owned();
                    manifest += &Document { path, text }.framed().concat();
                }
                None => manifest += original,
            }
        }
        self.manifest = manifest;
        if skips_hooks {
            return Ok(());
        }
        for hook in &mut self.hooks {
            if let Some(text) = edit_document(&hook.document.framed().concat(), &mut edit)? {
                hook.document.text = text;
            }
        }
        Ok(())
    }
}

/// Returns the document's new text, or `None` if `edit` changed none of its objects.
fn edit_document(
    text: &str,
    edit: &mut impl FnMut(&mut Value) -> Result<bool, Error>,
) -> Result<Option<String>, Error> {
    let mut objects = Vec::new();
    let mut is_changed = false;
    let visit = |mut object| {
        is_changed |= edit(&mut object)?;
        if !object.is_null() {
            objects.push(yaml::to_flow(&object));
        }
        Ok::<_, Error>(())
    };
    each_object(text, |_| true, visit)?;
    Ok(is_changed.then(|| objects.join("\n---\n")))
}

/// A document keeps its last line break, which a block of text at its end keeps too.
fn documents(manifest: &str) -> impl Iterator<Item = &str> {
    let ends = memchr::memmem::find_iter(manifest.as_bytes(), "\n---\n").map(|at| at + 1);
    let mut start = 0;
    ends.chain([manifest.len()])
        .map(move |end| &manifest[std::mem::replace(&mut start, end)..end])
}

fn source_of(document: &str) -> Option<&str> {
    document.strip_prefix("---\n# Source: ")?.lines().next()
}

/// Visits the objects in those documents of a manifest whose text is `wanted`, with lists flattened. Only one document
/// is a tree at any time, since a tree is many times the size of its text.
pub fn each_object<E: From<Error>>(
    manifest: &str,
    wanted: impl Fn(&str) -> bool,
    mut visit: impl FnMut(Value) -> Result<(), E>,
) -> Result<(), E> {
    let mut budget = yaml::Budget::default();
    let mut source = "the manifest";
    for text in documents(manifest) {
        source = source_of(text).unwrap_or(source);
        let syntax = |error| {
            Error(format!(
                "{source}: the rendered text is not valid YAML: {error}"
            ))
        };
        let mut objects = Vec::new();
        for node in if wanted(text) {
            yaml::parse(text, &mut budget).map_err(syntax)?
        } else {
            Vec::new()
        } {
            flatten(node.to_json().map_err(syntax)?, &mut objects)
                .map_err(|error| Error(format!("{source}: {error}")))?;
        }
        objects.into_iter().try_for_each(&mut visit)?;
    }
    Ok(())
}

/// The objects in text that a person wrote, with lists flattened.
pub fn objects_in(text: &str) -> Result<Vec<Value>, Error> {
    let mut objects = Vec::new();
    let syntax = |error: yaml::Error| Error(error.to_string());
    for node in yaml::parse(text, &mut yaml::Budget::default()).map_err(syntax)? {
        let incomplete = |_| {
            Error(format!(
                "line {}: the object lacks apiVersion, kind or metadata",
                node.line
            ))
        };
        flatten(node.to_json().map_err(syntax)?, &mut objects).map_err(incomplete)?;
    }
    Ok(objects)
}

fn flatten(mut value: Value, objects: &mut Vec<Value>) -> Result<(), Error> {
    let is_list = value["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"))
        && value.get("items").is_some();
    match value {
        Value::Null => {}
        _ if is_list => {
            if let Value::Array(items) = value["items"].take() {
                items
                    .into_iter()
                    .try_for_each(|item| flatten(item, objects))?;
            }
        }
        _ if value["apiVersion"].is_string()
            && value["kind"].is_string()
            && value["metadata"].is_object() =>
        {
            objects.push(value)
        }
        _ => {
            return Err(Error(
                "a rendered object lacks apiVersion, kind or metadata".to_owned(),
            ));
        }
    }
    Ok(())
}
