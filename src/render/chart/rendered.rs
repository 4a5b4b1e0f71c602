//! A rendered chart as Helm's release record holds it, and the functions that read objects out of
//! such text.

use std::borrow::Cow;
use std::iter;

use serde_json::Value;

use super::error::Error;
use super::output::{Hook, RenderOutput, RenderedDocument, SOURCE_HEADER};
use crate::yaml;

/// What an agent needs of a render in order to install it, and to write the release record.
#[derive(Debug, Default)]
pub struct RenderedChart {
    /// The files of the `crds/` folders, in the same format as `manifest`.
    pub crds: String,
    /// The documents that are not hooks, in the order of installation, each under a `# Source:`
    /// header.
    pub manifest: String,
    pub hooks: Vec<Hook>,
    /// The rendered `NOTES.txt`.
    pub notes: String,
    /// The default values of the chart and its subcharts. `helm upgrade --reuse-values` reads them
    /// from the record.
    pub defaults: Value,
}

impl RenderedChart {
    pub(super) fn new(output: RenderOutput, defaults: Value) -> Self {
        let manifests = output.manifests.iter().map(|(_, document)| document);
        Self {
            crds: output
                .crd_files
                .iter()
                .flat_map(RenderedDocument::manifest_parts)
                .collect(),
            manifest: manifests
                .flat_map(RenderedDocument::manifest_parts)
                .collect(),
            hooks: output.hooks,
            notes: output.notes,
            defaults,
        }
    }

    /// Makes what a chart without default values renders to, if its only template is at `path` and
    /// prints `documents`.
    pub fn from_documents(path: &str, documents: &str) -> Result<Self, Error> {
        let mut output = RenderOutput::default();
        output.add_file(path, documents.as_bytes(), &mut yaml::Budget::default())?;
        output.sort();
        Ok(Self::new(output, Value::Object(serde_json::Map::new())))
    }

    /// Returns the manifest and then each hook, all in the format that [`for_each_object`] reads.
    pub fn manifest_and_hooks(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let hooks = self
            .hooks
            .iter()
            .map(|hook| Cow::Owned(hook.document.manifest_parts().concat()));
        iter::once(Cow::Borrowed(self.manifest.as_str())).chain(hooks)
    }

    /// Passes each object to `edit`, as Helm passes them to a post-renderer. The files of `crds/`
    /// are therefore left out, and so are the hooks if `skips_hooks` is set.
    ///
    /// `edit` returns whether it changed the object, and deletes an object by making it null. A
    /// document whose objects are all unchanged keeps its text.
    pub fn edit_objects(
        &mut self,
        skips_hooks: bool,
        mut edit: impl FnMut(&mut Value) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let mut manifest = String::new();
        for original in split_manifest(&self.manifest) {
            match edit_document(original, &mut edit)? {
                Some(text) => {
                    let path = source_path(original).unwrap_or_default().to_owned();
                    manifest.extend(RenderedDocument { path, text }.manifest_parts());
                }
                None => manifest.push_str(original),
            }
        }
        self.manifest = manifest;

        if !skips_hooks {
            for hook in &mut self.hooks {
                if let Some(text) =
                    edit_document(&hook.document.manifest_parts().concat(), &mut edit)?
                {
                    hook.document.text = text;
                }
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
    let mut kept_objects = Vec::new();
    let mut is_changed = false;
    let edit_one = |mut object| {
        is_changed |= edit(&mut object)?;
        if !object.is_null() {
            kept_objects.push(yaml::to_flow(&object));
        }
        Ok::<_, Error>(())
    };
    for_each_object(text, |_| true, edit_one)?;
    Ok(is_changed.then(|| kept_objects.join("\n---\n")))
}

/// Splits a manifest before each `---` line. A document keeps its last line break, because that is
/// part of the value of a `|` block at its end.
fn split_manifest(manifest: &str) -> impl Iterator<Item = &str> {
    let separators = memchr::memmem::find_iter(manifest.as_bytes(), "\n---\n");
    let ends = separators
        .map(|line_break| line_break + 1)
        .chain([manifest.len()]);
    let mut start = 0;
    ends.map(move |end| {
        let document = &manifest[start..end];
        start = end;
        document
    })
}

/// Returns the path in a document's `# Source:` header.
fn source_path(document: &str) -> Option<&str> {
    document.strip_prefix(SOURCE_HEADER)?.lines().next()
}

/// Why text cannot be read as Kubernetes objects.
#[derive(Debug, thiserror::Error)]
enum ObjectError<'a> {
    #[error("{path}: the rendered text is not valid YAML: {error}")]
    RenderedNotYaml { path: &'a str, error: yaml::Error },
    #[error("{path}: a rendered object lacks apiVersion, kind or metadata")]
    RenderedIncomplete { path: &'a str },
    #[error(transparent)]
    WrittenNotYaml(yaml::Error),
    #[error("line {line}: the object lacks apiVersion, kind or metadata")]
    WrittenIncomplete { line: usize },
}

impl From<ObjectError<'_>> for Error {
    fn from(error: ObjectError) -> Self {
        Self(error.to_string())
    }
}

/// Calls `visit` with each object of a manifest. A `List` gives its items.
///
/// A document is parsed only if `wanted` accepts its text. Only one document is held as a tree at
/// any time, because a tree is many times the size of its text.
pub fn for_each_object<E: From<Error>>(
    manifest: &str,
    wanted: impl Fn(&str) -> bool,
    mut visit: impl FnMut(Value) -> Result<(), E>,
) -> Result<(), E> {
    let mut budget = yaml::Budget::default();
    // A document without a header came from the same file as the one before it.
    let mut path = "the manifest";
    for document in split_manifest(manifest) {
        path = source_path(document).unwrap_or(path);
        if wanted(document) {
            for object in rendered_objects(document, path, &mut budget)? {
                visit(object)?;
            }
        }
    }
    Ok(())
}

fn rendered_objects(
    document: &str,
    path: &str,
    budget: &mut yaml::Budget,
) -> Result<Vec<Value>, Error> {
    let not_yaml = |error| ObjectError::RenderedNotYaml { path, error };
    let mut objects = Vec::new();
    for node in parse_as_helm_does(document, budget).map_err(not_yaml)? {
        let value = node.to_json().map_err(not_yaml)?;
        collect_objects(value, &mut objects)
            .map_err(|NotAnObject| ObjectError::RenderedIncomplete { path })?;
    }
    Ok(objects)
}

/// Helm never looks at what follows a complete document, up to the next `---`. So a mistake there
/// is no error.
fn parse_as_helm_does(
    text: &str,
    budget: &mut yaml::Budget,
) -> Result<Vec<yaml::Node>, yaml::Error> {
    match yaml::parse(text, budget) {
        Err(_) if !text.contains("\n---") => {
            Ok(Vec::from_iter(yaml::parse_first(text.as_bytes(), budget)?))
        }
        outcome => outcome,
    }
}

/// Returns the objects in YAML that a person wrote, with line numbers in the errors. A `List` gives
/// its items.
pub fn parse_objects(text: &str) -> Result<Vec<Value>, Error> {
    let mut objects = Vec::new();
    for node in
        yaml::parse(text, &mut yaml::Budget::default()).map_err(ObjectError::WrittenNotYaml)?
    {
        let value = node.to_json().map_err(ObjectError::WrittenNotYaml)?;
        collect_objects(value, &mut objects)
            .map_err(|NotAnObject| ObjectError::WrittenIncomplete { line: node.line })?;
    }
    Ok(objects)
}

/// A value lacks `apiVersion`, `kind` or `metadata`.
struct NotAnObject;

/// Adds `value` to `objects`, or its items if it is a `List`. Null adds nothing.
fn collect_objects(mut value: Value, objects: &mut Vec<Value>) -> Result<(), NotAnObject> {
    if value.is_null() {
        return Ok(());
    }

    if is_list(&value) {
        if let Value::Array(items) = value["items"].take() {
            for mut item in items {
                inherit_kind(&mut item, &value);
                collect_objects(item, objects)?;
            }
        }
        return Ok(());
    }

    let is_object = value["apiVersion"].is_string()
        && value["kind"].is_string()
        && value["metadata"].is_object();
    if !is_object {
        return Err(NotAnObject);
    }
    // A template that joins an empty group and a version makes this, and Kubernetes accepts it.
    if value["apiVersion"] == "/v1" {
        value["apiVersion"] = "v1".into();
    }
    objects.push(value);
    Ok(())
}

/// Kubernetes' clients go by `items` alone, so a list may have the kind of its items.
fn is_list(value: &Value) -> bool {
    let Some(items) = value.get("items") else {
        return false;
    };
    let has_list_kind = value["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    has_list_kind || (items.is_array() && value["metadata"]["name"].is_null())
}

/// The items of a list such as a `RoleList` need not repeat their API version and kind.
fn inherit_kind(item: &mut Value, list: &Value) {
    let list_kind = list["kind"].as_str().unwrap_or_default();
    let kind = list_kind.strip_suffix("List").unwrap_or(list_kind);
    let is_untyped = item.is_object() && item["apiVersion"].is_null() && item["kind"].is_null();
    if is_untyped && !kind.is_empty() {
        item["apiVersion"] = list["apiVersion"].clone();
        item["kind"] = kind.into();
    }
}
