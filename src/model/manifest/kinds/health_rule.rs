//! Decodes a HealthRule.

use super::{metadata, script};
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::text::one_line;
use crate::{HealthRule, HealthRuleBody, HealthScript};

const MAX_PATTERN_BYTES: usize = 253;

struct HealthRuleSpec {
    group: String,
    kind: String,
    script: HealthScript,
}

/// Decodes the top-level fields of a HealthRule.
pub fn decode(document: &mut Mapping) -> Option<HealthRule> {
    let spec = document.required("spec", |field| field.decode_mapping(decode_spec));
    let metadata = metadata::decode(document, metadata::read_name, &[])?;
    let spec = spec?;
    Some(HealthRule {
        labels: metadata.labels,
        annotations: metadata.annotations,
        rule: HealthRuleBody {
            name: metadata.id,
            group: spec.group,
            kind: spec.kind,
            script: spec.script,
        },
    })
}

fn decode_spec(fields: &mut Mapping) -> Option<HealthRuleSpec> {
    let group = match fields.take("group") {
        Some(field) => read_group_pattern(&field),
        None => Some(String::new()),
    };
    let kind = fields.required("kind", read_kind_pattern);
    let script = match (fields.take("lua"), fields.take("cel")) {
        (Some(lua), None) => script::read(&lua, HealthScript::Lua),
        (None, Some(cel)) => script::read(&cel, HealthScript::Cel),
        _ => fields.refuse("give either `lua` or `cel`"),
    };
    Some(HealthRuleSpec {
        group: group?,
        kind: kind?,
        script: script?,
    })
}

fn read_group_pattern(field: &Field) -> Option<String> {
    let is_allowed = |character| matches!(character, 'a'..='z' | '0'..='9' | '.' | '-');
    read_pattern(
        field,
        is_allowed,
        "an API group without its version, such as apps",
    )
}

fn read_kind_pattern(field: &Field) -> Option<String> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric();
    let kind = read_pattern(field, is_allowed, "a kind, such as Deployment")?;
    if kind.is_empty() {
        return field.refuse("a kind cannot be empty; write \"*\" for all");
    }
    Some(kind)
}

/// Reads text that has only allowed characters and single `*` wildcards. `expected` describes it in
/// the error.
fn read_pattern(field: &Field, is_allowed: fn(char) -> bool, expected: &str) -> Option<String> {
    let text = field.text()?;
    let is_valid = text.len() <= MAX_PATTERN_BYTES
        && !text.contains("**")
        && text
            .chars()
            .all(|character| character == '*' || is_allowed(character));
    if !is_valid {
        return field.refuse(format!("{:?} is not {expected}", one_line(text, 80)));
    }
    Some(text.to_owned())
}
