//! Applies Kustomize's patches to rendered objects.
//!
//! Start with [`Patches`], which parses a list of patches and applies it to one object. A patch is
//! a strategic merge (`merge`) or a list of JSON 6902 operations (`operations`).

mod merge;
mod operations;

use json_patch::PatchOperation;
use serde_json::Value;
use towline_render::chart::{self, RenderedChart};
use towline_render::yaml;

use crate::{Invalid, ObjectFilter, Patch, api_group_of};

/// Why a patch cannot be parsed. No message quotes the patch, which may be secret.
#[derive(Debug, thiserror::Error)]
enum ParseError {
    #[error("the patch is not valid YAML: {0}")]
    Yaml(#[from] yaml::Error),
    #[error("the patch needs a target, or an apiVersion, kind and metadata.name")]
    MergeWithoutTarget,
    #[error("a patch is an object to merge, or a list of operations with `op` and `path`")]
    UnknownShape,
    #[error("a list of operations needs a target")]
    OperationsWithoutTarget,
}

/// A list of patches that have been parsed, and are ready to apply.
pub struct Patches(Vec<ParsedPatch>);

/// One YAML document of a patch.
struct ParsedPatch {
    target: ObjectFilter,
    body: PatchBody,
}

enum PatchBody {
    StrategicMerge(Value),
    Operations(Vec<PatchOperation>),
}

/// Patches the objects that a chart rendered to, and its hooks unless `skips_hooks` is set.
/// `namespace` is where an object goes if it names none.
pub fn apply_patches(
    rendered: &mut RenderedChart,
    patches: &[Patch],
    namespace: &str,
    skips_hooks: bool,
) -> Result<(), chart::Error> {
    if patches.is_empty() {
        return Ok(());
    }
    let to_chart_error = |error: Invalid| chart::Error(error.0);
    let patches = Patches::parse(patches).map_err(to_chart_error)?;
    rendered.edit_objects(skips_hooks, |object| {
        patches.apply(object, namespace).map_err(to_chart_error)
    })
}

impl Patches {
    /// Parses every document of every patch. An error never quotes a patch.
    pub fn parse(patches: &[Patch]) -> Result<Self, Invalid> {
        parse_documents(patches)
            .map(Self)
            .map_err(|error| Invalid(error.to_string()))
    }

    /// Applies, in order, the patches that target `object`, and returns whether any did. An object
    /// that a patch deletes becomes null. `namespace` is where the object goes if it names none.
    pub fn apply(&self, object: &mut Value, namespace: &str) -> Result<bool, Invalid> {
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(namespace)
            .to_owned();
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let title = format!("{kind} {name}");

        let mut is_patched = false;
        for patch in &self.0 {
            if object.is_null() || !patch.target.matches(object, &namespace) {
                continue;
            }
            is_patched = true;
            match &patch.body {
                PatchBody::StrategicMerge(merge) => merge::merge_object(object, merge),
                PatchBody::Operations(list) => operations::apply_all(object, list, &title)?,
            }
        }
        Ok(is_patched)
    }
}

fn parse_documents(patches: &[Patch]) -> Result<Vec<ParsedPatch>, ParseError> {
    let mut parsed = Vec::new();
    for patch in patches {
        for document in yaml::parse(&patch.patch, &mut yaml::Budget::default())? {
            let document = document.to_json()?;
            if !document.is_null() {
                parsed.push(parse_document(document, patch.target.clone())?);
            }
        }
    }
    Ok(parsed)
}

fn parse_document(
    document: Value,
    target: Option<ObjectFilter>,
) -> Result<ParsedPatch, ParseError> {
    if document.is_object() {
        let target = target.or_else(|| implied_target(&document));
        return Ok(ParsedPatch {
            target: target.ok_or(ParseError::MergeWithoutTarget)?,
            body: PatchBody::StrategicMerge(document),
        });
    }

    let operations = serde_json::from_value(document).map_err(|_| ParseError::UnknownShape)?;
    Ok(ParsedPatch {
        target: target.ok_or(ParseError::OperationsWithoutTarget)?,
        body: PatchBody::Operations(operations),
    })
}

/// Returns a filter for exactly the object that a strategic merge names, if it names one.
fn implied_target(merge: &Value) -> Option<ObjectFilter> {
    let metadata = &merge["metadata"];
    Some(ObjectFilter {
        group: regex::escape(api_group_of(merge["apiVersion"].as_str()?)),
        kind: regex::escape(merge["kind"].as_str()?),
        name: regex::escape(metadata["name"].as_str()?),
        namespace: regex::escape(metadata["namespace"].as_str().unwrap_or_default()),
        ..ObjectFilter::default()
    })
}
