//! The `metadata` of any kind.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::fields::{Field, Fields};
use crate::{IMAGES, Invalid, Labels, Namespace, check_label_key, check_label_value};

/// kubectl's copy of the whole object, values and Secret data included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Kubernetes' own limit.
const MAX_BYTES: usize = 256 << 10;

/// What an API server adds to an object, and an export therefore carries.
const SERVER_METADATA: &[&str] = &[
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

pub struct Metadata<Id> {
    pub id: Id,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
}

/// For a cluster-scoped kind. An API server drops a namespace from such objects too.
pub fn plain_name<T: FromStr<Err = Invalid>>(fields: &mut Fields) -> Option<T> {
    fields.ignore(&["namespace"]);
    let field = fields.require("name")?;
    if field.text()?.contains('/') {
        field.refuse("a name cannot hold a slash")
    } else {
        field.parse()
    }
}

/// `default` if there is none.
pub fn namespace(fields: &mut Fields) -> Option<Namespace> {
    fields
        .take("namespace")
        .map_or(Some(Namespace::default()), |field| field.parse())
}

/// `ours` are the annotations of towline that this kind has.
pub fn decode<Id>(
    document: &mut Fields,
    read_id: impl FnOnce(&mut Fields) -> Option<Id>,
    ours: &[&str],
) -> Option<Metadata<Id>> {
    let field = document.require("metadata")?;
    let mut fields = field.map()?;
    let id = read_id(&mut fields);
    let labels = fields
        .take("labels")
        .map(|field| labels(&field))
        .unwrap_or_default();
    let mut annotations = fields
        .take("annotations")
        .map(|field| field.string_map(|key, value| check_annotation(key, value, ours)))
        .unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    fields.ignore(SERVER_METADATA);
    fields.finish();
    if labels
        .iter()
        .chain(&annotations)
        .map(|(key, value)| key.len() + value.len())
        .sum::<usize>()
        > MAX_BYTES
    {
        return field.refuse(format!(
            "labels and annotations are over the limit of {} KiB",
            MAX_BYTES >> 10
        ));
    }
    Some(Metadata {
        id: id?,
        labels,
        annotations,
    })
}

pub fn labels(field: &Field) -> Labels {
    field.string_map(|key, value| check_label_key(key).and(check_label_value(value)))
}

fn check_annotation(key: &str, value: &str, ours: &[&str]) -> Result<(), Invalid> {
    if key == IMAGES && ours.contains(&key) {
        let is_plain =
            |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || ",./:@_-".contains(c);
        let expected =
            || Invalid("expected names of images, separated by commas or spaces".to_owned());
        return value
            .chars()
            .all(is_plain)
            .then_some(())
            .ok_or_else(expected);
    }
    if ours.contains(&key) {
        return value
            .parse::<bool>()
            .map(drop)
            .map_err(|_| Invalid("expected \"true\" or \"false\"".to_owned()));
    }
    let refusal = match key {
        "projectsveltos.io/lua" => {
            "Lua policy sources are not supported; write it as a template, with projectsveltos.io/template"
        }
        "projectsveltos.io/subresources" => {
            "subresources are not applied; leave them to the object's controller"
        }
        _ if key.starts_with("towline.dev/") => "this kind has no such annotation of towline's",
        _ => "",
    };
    if !refusal.is_empty() {
        return Err(Invalid(refusal.to_owned()));
    }
    check_label_key(&key.to_lowercase())
}
