//! Decodes the `metadata` of any kind.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::labels::check_label;
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{IMAGES_ANNOTATION, Invalid, Labels, Namespace, check_label_key};

/// kubectl's copy of the whole object. It is dropped, because it includes values and Secret data.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The limit on labels and annotations together. The figure is Kubernetes' own.
const MAX_METADATA_BYTES: usize = 256 << 10;

/// The fields that an API server adds to an object, and that an export therefore has.
const SERVER_SET_FIELDS: &[&str] = &[
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
    "finalizers",
    "ownerReferences",
    "generateName",
];

/// The parts of `metadata` that the hub keeps. `Id` is the kind's type of name.
pub struct Metadata<Id> {
    pub id: Id,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
}

/// Takes `metadata` out of a document's fields, and decodes it. `read_id` reads the name and the
/// namespace. `allowed_annotations` are the `towline.dev/` annotations that this kind may have.
pub fn decode<Id>(
    document: &mut Mapping,
    read_id: impl FnOnce(&mut Mapping) -> Option<Id>,
    allowed_annotations: &[&str],
) -> Option<Metadata<Id>> {
    let metadata = document.require("metadata")?;
    let mut fields = metadata.mapping()?;
    let id = read_id(&mut fields);
    let labels = fields.or_default("labels", read_labels);
    let mut annotations = fields.or_default("annotations", |field| {
        Some(field.string_map(|key, value| check_annotation(key, value, allowed_annotations)))
    });
    annotations.remove(LAST_APPLIED);
    fields.ignore(SERVER_SET_FIELDS);
    fields.finish();

    let bytes: usize = labels
        .iter()
        .chain(&annotations)
        .map(|(key, value)| key.len() + value.len())
        .sum();
    if bytes > MAX_METADATA_BYTES {
        return metadata.refuse(format!(
            "labels and annotations are over the limit of {} KiB",
            MAX_METADATA_BYTES >> 10
        ));
    }
    Some(Metadata {
        id: id?,
        labels,
        annotations,
    })
}

/// Reads `name`, and ignores any `namespace` that has not been read. An API server too drops the
/// namespace of a cluster-scoped object.
pub fn read_name<T: FromStr<Err = Invalid>>(metadata: &mut Mapping) -> Option<T> {
    metadata.ignore(&["namespace"]);
    metadata.required("name", read_unqualified_name)
}

/// Reads a name that has no `NAMESPACE/` before it.
pub fn read_unqualified_name<T: FromStr<Err = Invalid>>(field: &Field) -> Option<T> {
    if field.text()?.contains('/') {
        return field.refuse("a name cannot hold a slash");
    }
    field.parse()
}

/// Reads `namespace`, which is `default` if it is absent.
pub fn read_namespace(metadata: &mut Mapping) -> Option<Namespace> {
    match metadata.take("namespace") {
        Some(field) => field.parse(),
        None => Some(Namespace::default()),
    }
}

/// Reads a map of labels. An invalid label is reported and left out.
pub fn read_labels(field: &Field) -> Option<Labels> {
    Some(field.string_map(check_label))
}

/// Checks the key of an annotation. Unlike that of a label, its prefix may have capital letters.
pub fn check_annotation_key(key: &str) -> Result<(), Invalid> {
    check_label_key(&key.to_lowercase())
}

fn check_annotation(key: &str, value: &str, allowed: &[&str]) -> Result<(), Invalid> {
    if allowed.contains(&key) {
        return check_towline_annotation(key, value);
    }
    let refusal = match key {
        "projectsveltos.io/lua" => {
            "Lua policy sources are not supported; write it as a template, with \
             projectsveltos.io/template"
        }
        "projectsveltos.io/subresources" => {
            "subresources are not applied; leave them to the object's controller"
        }
        _ if key.starts_with("towline.dev/") => "this kind has no such annotation of towline's",
        _ => return check_annotation_key(key),
    };
    Err(Invalid(refusal.to_owned()))
}

/// Of towline's own annotations, one is a list of images, and all the others are booleans.
fn check_towline_annotation(key: &str, value: &str) -> Result<(), Invalid> {
    let is_image_list_character = |character: char| {
        character.is_ascii_alphanumeric()
            || character.is_whitespace()
            || ",./:@_-".contains(character)
    };
    if key == IMAGES_ANNOTATION {
        if !value.chars().all(is_image_list_character) {
            let expected = "expected names of images, separated by commas or spaces";
            return Err(Invalid(expected.to_owned()));
        }
    } else if !matches!(value, "true" | "false") {
        return Err(Invalid("expected \"true\" or \"false\"".to_owned()));
    }
    Ok(())
}
