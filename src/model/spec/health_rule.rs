//! HealthRules: how every cluster judges one kind of object.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Labels, RuleName};

pub const TOWLINE_API_VERSION: &str = "towline.dev/v1";
pub const MAX_SCRIPT_BYTES: usize = 64 << 10;
/// Of all rules together, since every cluster is sent them all.
pub const MAX_RULES_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthRule {
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub rule: Rule,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub name: RuleName,
    /// In these two, `*` stands for any text.
    pub group: String,
    pub kind: String,
    pub script: Script,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Script {
    Lua(String),
    Cel(String),
}

impl Script {
    pub fn text(&self) -> &str {
        let (Self::Lua(text) | Self::Cel(text)) = self;
        text
    }
}

impl Rule {
    /// Of the rules that match, the one with the most literal text. An exact one beats any wildcard.
    pub fn choose<'a>(rules: &'a [Self], group: &str, kind: &str) -> Option<&'a Self> {
        let fits = |pattern: &str, text| {
            pattern == text
                || glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text))
        };
        let precision = |rule: &&Self| {
            let both = [rule.group.as_str(), &rule.kind].concat();
            (!both.contains('*'), both.replace('*', "").len())
        };
        rules
            .iter()
            .filter(|rule| fits(&rule.kind, kind) && fits(&rule.group, group))
            .max_by_key(precision)
    }
}

#[test]
fn the_most_exact_rule_is_chosen() {
    let rule = |(name, group, kind): (&str, &str, &str)| Rule {
        name: name.parse().unwrap(),
        group: group.into(),
        kind: kind.into(),
        script: Script::Cel("true".into()),
    };
    let rules = [
        ("exact", "a.example.com", "Bucket"),
        ("group", "a.example.com", "*"),
        ("wide", "*.example.com", "*"),
        ("core", "", "Pod"),
    ]
    .map(rule);
    for (group, kind, expected) in [
        ("a.example.com", "Bucket", Some("exact")),
        ("a.example.com", "Queue", Some("group")),
        ("b.c.example.com", "Bucket", Some("wide")),
        ("", "Pod", Some("core")),
        ("example.com", "Pod", None),
    ] {
        assert_eq!(
            Rule::choose(&rules, group, kind).map(|rule| rule.name.as_str()),
            expected,
            "{group} {kind}"
        );
    }
}
