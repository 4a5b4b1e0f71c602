//! Kustomize's patches, on rendered objects.

mod merge;

use json_patch::{AddOperation, PatchOperation};
use serde_json::Value;
use towline_render::chart::{self, Rendered};
use towline_render::yaml;

use crate::{Invalid, ObjectFilter, Patch, group_of};

enum Body {
    Merge(Value),
    Operations(Vec<PatchOperation>),
}

/// The documents of a list of patches, each with its target.
pub struct Patches(Vec<(ObjectFilter, Body)>);

/// Patches what a chart rendered to. `namespace` is where an object goes if it names none.
pub fn apply_patches(
    rendered: &mut Rendered,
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

fn own_target(merge: &Value) -> Option<ObjectFilter> {
    let exactly = |text: &str| regex::escape(text);
    Some(ObjectFilter {
        group: exactly(group_of(merge["apiVersion"].as_str()?)),
        kind: exactly(merge["kind"].as_str()?),
        name: exactly(merge["metadata"]["name"].as_str()?),
        namespace: exactly(merge["metadata"]["namespace"].as_str().unwrap_or_default()),
        ..ObjectFilter::default()
    })
}

impl Patches {
    /// An error never quotes a patch.
    pub fn parse(patches: &[Patch]) -> Result<Self, Invalid> {
        let mut all = Vec::new();
        let refuse = |why: &str| Invalid(why.to_owned());
        let unreadable =
            |error: yaml::Error| Invalid(format!("the patch is not valid YAML: {error}"));
        for Patch { patch, target } in patches {
            for document in yaml::parse(patch, &mut yaml::Budget::default()).map_err(unreadable)? {
                all.push(match document.to_json().map_err(unreadable)? {
                    Value::Null => continue,
                    merge @ Value::Object(_) => {
                        let target = target.clone().or_else(|| own_target(&merge));
                        (
                            target.ok_or_else(|| {
                                refuse("the patch needs a target, or an apiVersion, kind and metadata.name")
                            })?,
                            Body::Merge(merge),
                        )
                    }
                    list => {
                        let operations = serde_json::from_value(list).map_err(|_| {
                            refuse("a patch is an object to merge, or a list of operations with `op` and `path`")
                        })?;
                        (
                            target.clone().ok_or_else(|| refuse("a list of operations needs a target"))?,
                            Body::Operations(operations),
                        )
                    }
                });
            }
        }
        Ok(Self(all))
    }

    /// Whether any was for it. One that a patch deletes becomes null. `namespace` is where it goes if it does not say.
    pub fn apply(&self, object: &mut Value, namespace: &str) -> Result<bool, Invalid> {
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(namespace)
            .to_owned();
        let mut is_patched = false;
        let title = ["/kind", "/metadata/name"]
            .map(|path| {
                object
                    .pointer(path)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
            })
            .join(" ");
        for (target, body) in &self.0 {
            if object.is_null() || !target.matches(object, &namespace) {
                continue;
            }
            is_patched = true;
            match body {
                Body::Merge(patch) => merge::merge_object(object, patch),
                Body::Operations(operations) => operations
                    .iter()
                    .try_for_each(|operation| operate(object, operation, &title))?,
            }
        }
        Ok(is_patched)
    }
}

fn operate(object: &mut Value, operation: &PatchOperation, title: &str) -> Result<(), Invalid> {
    const MAX_BYTES: usize = 8 << 20;
    let path = operation.path();
    let is_in_map = path
        .parent()
        .and_then(|parent| object.pointer(parent.as_str()))
        .is_some_and(Value::is_object);
    let operation = match operation.clone() {
        // Kustomize lets `replace` add a key.
        PatchOperation::Replace(replace) if is_in_map => PatchOperation::Add(AddOperation {
            path: replace.path,
            value: replace.value,
        }),
        other => other,
    };
    let copies = matches!(operation, PatchOperation::Copy(_));
    let refuse = |why: String| Invalid(format!("cannot patch {title} at {path}: {why}"));
    json_patch::patch_unsafe(object, &[operation])
        .map_err(|error| refuse(error.kind.to_string()))?;
    // Each copy can double its size and its depth. The reader has a limit on the second.
    let fits =
        |text: String| text.len() <= MAX_BYTES && serde_json::from_str::<Value>(&text).is_ok();
    if copies && !fits(object.to_string()) {
        return Err(refuse(format!(
            "it grows past the limits of {} MiB and 128 levels",
            MAX_BYTES >> 20
        )));
    }
    Ok(())
}
