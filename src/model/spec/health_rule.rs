//! HealthRules: scripts that tell every cluster how to judge the health of one kind of object.
//! [`crate::health`] runs them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Labels, RuleName};

/// The limit on the text of one script.
pub const MAX_SCRIPT_BYTES: usize = 64 << 10;
/// The limit on all rules together, since every cluster is sent all of them.
pub const MAX_RULES_BYTES: usize = 4 << 20;

/// A HealthRule manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthRule {
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    /// The name and `spec`, which are all that agents are sent.
    pub rule: HealthRuleBody,
}

/// A health script, and the kinds of object that it is for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthRuleBody {
    pub name: RuleName,
    /// The API group, in which `*` stands for any text. It is empty for the core group.
    pub group: String,
    /// The kind, in which `*` stands for any text.
    pub kind: String,
    pub script: HealthScript,
}

/// The source of a health script, in one of the two languages. It sees the object as `obj`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HealthScript {
    /// A Lua script in Argo CD's style.
    Lua(String),
    /// A CEL expression.
    Cel(String),
}

impl HealthScript {
    /// Returns the source, whatever the language.
    pub fn text(&self) -> &str {
        match self {
            Self::Lua(text) | Self::Cel(text) => text,
        }
    }
}

impl HealthRuleBody {
    /// Chooses the rule for a kind of object. Of the rules that match, one without wildcards beats
    /// any other. After that, the rule with the most literal text wins.
    pub fn choose<'a>(rules: &'a [Self], group: &str, kind: &str) -> Option<&'a Self> {
        rules
            .iter()
            .filter(|rule| {
                wildcard_matches(&rule.kind, kind) && wildcard_matches(&rule.group, group)
            })
            .max_by_key(|rule| (rule.wildcard_count() == 0, rule.literal_bytes()))
    }

    fn wildcard_count(&self) -> usize {
        self.group.matches('*').count() + self.kind.matches('*').count()
    }

    fn literal_bytes(&self) -> usize {
        self.group.len() + self.kind.len() - self.wildcard_count()
    }
}

fn wildcard_matches(pattern: &str, text: &str) -> bool {
    pattern == text || glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(name: &str, group: &str, kind: &str) -> HealthRuleBody {
        HealthRuleBody {
            name: name.parse().unwrap(),
            group: group.into(),
            kind: kind.into(),
            script: HealthScript::Cel("true".into()),
        }
    }

    #[test]
    fn the_most_specific_rule_is_chosen() {
        let rules = [
            rule("exact", "a.example.com", "Bucket"),
            rule("group", "a.example.com", "*"),
            rule("wide", "*.example.com", "*"),
            rule("core", "", "Pod"),
        ];
        for (group, kind, expected) in [
            ("a.example.com", "Bucket", Some("exact")),
            ("a.example.com", "Queue", Some("group")),
            ("b.c.example.com", "Bucket", Some("wide")),
            ("", "Pod", Some("core")),
            ("example.com", "Pod", None),
        ] {
            let chosen = HealthRuleBody::choose(&rules, group, kind).map(|rule| rule.name.as_str());
            assert_eq!(chosen, expected, "{group} {kind}");
        }
    }
}
