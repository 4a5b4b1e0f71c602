//! Decodes a Kubernetes label selector.

use super::metadata::read_labels;
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{LabelRequirement, LabelSelector};

/// Decodes `matchLabels` and `matchExpressions`.
pub fn decode(fields: &mut Mapping) -> Option<LabelSelector> {
    let match_labels = fields.or_default("matchLabels", read_labels);
    let expressions = fields.items("matchExpressions");
    Some(LabelSelector {
        match_labels,
        match_expressions: expressions.iter().filter_map(read_requirement).collect(),
    })
}

fn read_requirement(field: &Field) -> Option<LabelRequirement> {
    let mut fields = field.mapping()?;
    let key = fields.required("key", Field::parse);
    let operator = fields.required("operator", Field::parse);
    let values: Option<Vec<String>> = fields.items("values").iter().map(Field::parse).collect();
    fields.finish();

    field.ok_or_refuse(LabelRequirement::new(key?, operator?, values?))
}
