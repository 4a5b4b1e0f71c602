//! Decodes a profile's `patches` and `driftExclusions`, both of which choose objects by a `target`.

use std::slice;

use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::patch::Patches;
use crate::{DriftExclusion, LabelSelector, ObjectFilter, Patch};

/// The limit for one profile. It is low because each of the profile's releases has a copy.
const MAX_DRIFT_EXCLUSION_BYTES: usize = 8 << 10;

/// Decodes one patch. Its text must parse, unless it is a template.
pub fn decode_patch(fields: &mut Mapping) -> Option<Patch> {
    let target = fields.nested("target", decode_target);
    let field = fields.require("patch")?;
    let patch = Patch {
        patch: field.text()?.to_owned(),
        target,
    };

    if !field.allowing_templates().accept_template() {
        field.ok_or_refuse(Patches::parse(slice::from_ref(&patch)))?;
    }
    Some(patch)
}

/// Reads the list `driftExclusions`.
pub fn read_drift_exclusions(list: &Field) -> Option<Vec<DriftExclusion>> {
    if list.json_size() > MAX_DRIFT_EXCLUSION_BYTES {
        return list.refuse(format!(
            "they are larger than the limit of {} KiB",
            MAX_DRIFT_EXCLUSION_BYTES >> 10
        ));
    }
    Some(
        list.items()
            .iter()
            .filter_map(|item| item.decode_mapping(decode_drift_exclusion))
            .collect(),
    )
}

fn decode_drift_exclusion(fields: &mut Mapping) -> Option<DriftExclusion> {
    let paths = fields
        .require("paths")
        .map(|list| list.items())
        .unwrap_or_default();
    Some(DriftExclusion {
        paths: paths.iter().filter_map(read_json_pointer).collect(),
        target: fields.nested("target", decode_target).unwrap_or_default(),
    })
}

fn read_json_pointer(field: &Field) -> Option<String> {
    let pointer = field.text()?;
    if !pointer.starts_with('/') || pointer == "/" {
        return field.refuse("expected a JSON pointer, such as /spec/replicas");
    }
    Some(pointer.to_owned())
}

fn decode_target(fields: &mut Mapping) -> Option<ObjectFilter> {
    Some(ObjectFilter {
        group: fields.or_default("group", read_regex),
        version: fields.or_default("version", read_regex),
        kind: fields.or_default("kind", read_regex),
        namespace: fields.or_default("namespace", read_regex),
        name: fields.or_default("name", read_regex),
        label_selector: fields.validated_text::<LabelSelector>("labelSelector"),
        annotation_selector: fields.validated_text::<LabelSelector>("annotationSelector"),
    })
}

fn read_regex(field: &Field) -> Option<String> {
    let text = field.text()?;
    field.ok_or_refuse(ObjectFilter::compile_pattern(text))?;
    Some(text.to_owned())
}
