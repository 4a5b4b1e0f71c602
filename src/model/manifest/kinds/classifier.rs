//! Decodes a Classifier.

use towline_render::version;

use super::{metadata, object_query, script, selector};
use crate::labels::check_label;
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{
    Classifier, ClassifierLabel, ClassifierSpec, ResourceConstraint, ResourceSelector,
    VersionComparison, VersionConstraint,
};

/// The limit is low because every cluster is sent the scripts of every Classifier.
const MAX_SPEC_BYTES: usize = 64 << 10;

const COMPARISONS: [VersionComparison; 6] = [
    VersionComparison::Equal,
    VersionComparison::NotEqual,
    VersionComparison::GreaterThan,
    VersionComparison::GreaterThanOrEqualTo,
    VersionComparison::LessThan,
    VersionComparison::LessThanOrEqualTo,
];

/// Decodes the top-level fields of a Classifier.
pub fn decode(document: &mut Mapping) -> Option<Classifier> {
    let spec = document.required("spec", read_spec);
    let metadata = metadata::decode(document, metadata::read_name, &[])?;
    Some(Classifier {
        name: metadata.id,
        labels: metadata.labels,
        annotations: metadata.annotations,
        spec: spec?,
    })
}

fn read_spec(field: &Field) -> Option<ClassifierSpec> {
    if field.json_size() > MAX_SPEC_BYTES {
        return field.refuse(format!(
            "it is larger than the limit of {} KiB",
            MAX_SPEC_BYTES >> 10
        ));
    }
    field.decode_mapping(decode_spec)
}

fn decode_spec(fields: &mut Mapping) -> Option<ClassifierSpec> {
    let labels = fields.list_of("classifierLabels", decode_label);
    let versions = fields.list_of("kubernetesVersionConstraints", decode_version_constraint);
    let resources = fields.nested("deployedResourceConstraint", decode_resource_constraint);

    if labels.is_empty() {
        return fields.refuse("it needs at least one of classifierLabels");
    }
    Some(ClassifierSpec {
        classifier_labels: labels,
        kubernetes_version_constraints: versions,
        deployed_resource_constraint: resources.unwrap_or_default(),
    })
}

fn decode_label(fields: &mut Mapping) -> Option<ClassifierLabel> {
    let key = fields.text("key");
    let value = fields.text("value");
    fields.ok_or_refuse(check_label(&key, &value))?;
    Some(ClassifierLabel { key, value })
}

fn decode_version_constraint(fields: &mut Mapping) -> Option<VersionConstraint> {
    let comparison = fields.required("comparison", |field| field.variant(&COMPARISONS));
    let version = fields.required("version", read_version);
    Some(VersionConstraint {
        version: version?,
        comparison: comparison?,
    })
}

fn read_version(field: &Field) -> Option<String> {
    let text = field.text()?;
    match version::parse(text) {
        Ok(_) => Some(text.to_owned()),
        Err(_) => field.refuse("expected a version, such as 1.32.0"),
    }
}

fn decode_resource_constraint(fields: &mut Mapping) -> Option<ResourceConstraint> {
    let resource_selectors = fields.list_of("resourceSelectors", decode_resource_selector);
    let aggregated_classification =
        fields.or_default("aggregatedClassification", script::read_sveltos_lua);

    if resource_selectors.is_empty() && !aggregated_classification.is_empty() {
        return fields.refuse("aggregatedClassification needs resourceSelectors");
    }
    Some(ResourceConstraint {
        resource_selectors,
        aggregated_classification,
    })
}

fn decode_resource_selector(fields: &mut Mapping) -> Option<ResourceSelector> {
    Some(ResourceSelector {
        name: fields.text("name"),
        selector: fields
            .nested("selector", selector::decode)
            .unwrap_or_default(),
        evaluate: fields.or_default("evaluate", script::read_sveltos_lua),
        query: object_query::decode(fields)?,
    })
}
