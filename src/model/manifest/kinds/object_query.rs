//! Decodes the fields that a profile's check and a Classifier's resource selector share.

use super::script;
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{CelRule, HealthScript, LabelFilter, LabelOperation, Namespace, ObjectQuery};

/// Takes the query's fields out of `fields`, and leaves the others to the caller.
pub fn decode(fields: &mut Mapping) -> Option<ObjectQuery> {
    let group = fields.or_default("group", read_path_segment);
    let namespace = fields.validated_text::<Namespace>("namespace");
    let label_filters = fields.list_of("labelFilters", decode_label_filter);
    let evaluate_cel = fields.list_of("evaluateCEL", decode_cel_rule);
    let version = fields.required("version", read_path_segment);
    let kind = fields.required("kind", read_path_segment);
    Some(ObjectQuery {
        group,
        version: version?,
        kind: kind?,
        namespace,
        label_filters,
        evaluate_cel,
    })
}

/// Reads a group, a version or a kind. The agent builds a URL from these, so they must not be able
/// to change its path.
fn read_path_segment(field: &Field) -> Option<String> {
    let text = field.text()?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    if text.starts_with('.') || !text.bytes().all(is_allowed) {
        return field.refuse("expected one word, such as apps, v1 or Deployment");
    }
    Some(text.to_owned())
}

fn decode_label_filter(fields: &mut Mapping) -> Option<LabelFilter> {
    const OPERATIONS: [LabelOperation; 4] = [
        LabelOperation::Equal,
        LabelOperation::Different,
        LabelOperation::Has,
        LabelOperation::DoesNotHave,
    ];

    let key = fields.text("key");
    let value = fields.text("value");
    let operation = fields.require("operation")?.variant(&OPERATIONS)?;

    let filter = LabelFilter {
        key,
        operation,
        value,
    };
    fields.ok_or_refuse(filter.requirement())?;
    Some(filter)
}

fn decode_cel_rule(fields: &mut Mapping) -> Option<CelRule> {
    let name = fields.text("name");
    let expression = script::read(&fields.require("rule")?, HealthScript::Cel)?;
    Some(CelRule {
        name,
        rule: expression.text().to_owned(),
    })
}
