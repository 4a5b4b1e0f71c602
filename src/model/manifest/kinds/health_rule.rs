//! A HealthRule.

use super::fields::{Field, Fields};
use super::metadata::{self, Metadata};
use crate::text::one_line;
use crate::{HealthRule, Rule, Script, health};

pub fn decode(document: &mut Fields) -> Option<HealthRule> {
    let spec = document.require("spec").and_then(|field| spec(&field));
    let Metadata {
        id: name,
        labels,
        annotations,
    } = metadata::decode(document, metadata::plain_name, &[])?;
    let (group, kind, script) = spec?;
    Some(HealthRule {
        labels,
        annotations,
        rule: Rule {
            name,
            group,
            kind,
            script,
        },
    })
}

fn spec(field: &Field) -> Option<(String, String, Script)> {
    let mut fields = field.map()?;
    let is_in_group = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
    let group = fields.take("group").map_or(Some(String::new()), |field| {
        pattern(
            &field,
            is_in_group,
            "an API group without its version, such as apps",
        )
    });
    let kind = fields.require("kind").and_then(|field| {
        let kind = pattern(
            &field,
            |c| c.is_ascii_alphanumeric(),
            "a kind, such as Deployment",
        )?;
        if kind.is_empty() {
            field.refuse("a kind cannot be empty; write \"*\" for all")
        } else {
            Some(kind)
        }
    });
    let script = match (fields.take("lua"), fields.take("cel")) {
        (Some(field), None) => script(&field, Script::Lua),
        (None, Some(field)) => script(&field, Script::Cel),
        _ => fields.refuse("give either `lua` or `cel`"),
    };
    fields.finish();
    Some((group?, kind?, script?))
}

fn pattern(field: &Field, is_allowed: fn(char) -> bool, what: &str) -> Option<String> {
    let text = field.text()?;
    if text.len() > 253 || text.contains("**") || !text.chars().all(|c| c == '*' || is_allowed(c)) {
        return field.refuse(format!("{:?} is not {what}", one_line(text, 80)));
    }
    Some(text.to_owned())
}

pub fn script(field: &Field, language: fn(String) -> Script) -> Option<Script> {
    let script = language(field.text()?.to_owned());
    match health::check(&script) {
        Ok(()) => Some(script),
        Err(health::CompileError { line, problem }) => field.refuse_within(line, problem),
    }
}
