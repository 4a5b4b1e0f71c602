//! JSON 6902 patches, as Kustomize applies them.

use json_patch::{AddOperation, PatchOperation};
use serde_json::Value;

use crate::Invalid;

/// The size, as JSON, past which a `copy` may not grow an object.
const MAX_OBJECT_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
enum OperationError {
    #[error("{}", .0.kind)]
    Failed(#[from] json_patch::PatchError),
    #[error("it grows past the limits of {} MiB and 128 levels", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
}

/// Applies the operations in order. `title` names the object in an error, after which the object
/// may be partly patched.
pub fn apply_all(
    object: &mut Value,
    operations: &[PatchOperation],
    title: &str,
) -> Result<(), Invalid> {
    for operation in operations {
        if let Err(error) = apply(object, operation) {
            let path = operation.path();
            return Err(Invalid(format!("cannot patch {title} at {path}: {error}")));
        }
    }
    Ok(())
}

fn apply(object: &mut Value, operation: &PatchOperation) -> Result<(), OperationError> {
    let parent = operation
        .path()
        .parent()
        .and_then(|parent| object.pointer(parent.as_str()));
    let is_in_map = parent.is_some_and(Value::is_object);
    let operation = match operation.clone() {
        // Kustomize lets `replace` add a key to a map.
        PatchOperation::Replace(replace) if is_in_map => PatchOperation::Add(AddOperation {
            path: replace.path,
            value: replace.value,
        }),
        other => other,
    };

    // Each copy can double the size and the depth of the object.
    let is_copy = matches!(operation, PatchOperation::Copy(_));
    json_patch::patch_unsafe(object, &[operation])?;
    if is_copy && !is_within_limits(object) {
        return Err(OperationError::TooLarge);
    }
    Ok(())
}

fn is_within_limits(object: &Value) -> bool {
    let json = object.to_string();
    // serde_json refuses to read more than 128 levels, so reading the text back tests the depth.
    json.len() <= MAX_OBJECT_BYTES && serde_json::from_str::<Value>(&json).is_ok()
}
