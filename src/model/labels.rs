//! Labels and selectors, with Kubernetes' syntax and meaning.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Invalid;
use super::names::is_dns_subdomain;
use super::text::one_line;

pub type Labels = BTreeMap<String, String>;

const WORD_RULE: &str =
    "at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit";

fn is_label_word(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.ends_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

pub fn check_label_key(key: &str) -> Result<(), Invalid> {
    let fits = match key.split_once('/') {
        Some((prefix, name)) => {
            prefix.len() <= 253 && is_dns_subdomain(prefix) && is_label_word(name)
        }
        None => is_label_word(key),
    };
    if fits {
        return Ok(());
    }
    Err(Invalid(format!(
        "{:?} is not a valid label key: use an optional DNS prefix and '/', then {WORD_RULE}",
        one_line(key, 80)
    )))
}

pub fn check_label_value(value: &str) -> Result<(), Invalid> {
    if value.is_empty() || is_label_word(value) {
        return Ok(());
    }
    Err(Invalid(format!(
        "{:?} is not a valid label value: use {WORD_RULE}",
        one_line(value, 80)
    )))
}

pub fn check_labels(labels: &Labels) -> Result<(), Invalid> {
    labels
        .iter()
        .try_for_each(|(key, value)| check_label_key(key).and(check_label_value(value)))
}

/// Parses `key=value`.
pub fn parse_label(text: &str) -> Result<(String, String), Invalid> {
    let (key, value) = text
        .split_once('=')
        .ok_or_else(|| Invalid(format!("{text:?} is not a label: write key=value")))?;
    check_label_key(key).and(check_label_value(value))?;
    Ok((key.to_owned(), value.to_owned()))
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    pub key: String,
    pub operator: Relation,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Relation {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl FromStr for Relation {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "In" => Ok(Self::In),
            "NotIn" => Ok(Self::NotIn),
            "Exists" => Ok(Self::Exists),
            "DoesNotExist" => Ok(Self::DoesNotExist),
            _ => Err(Invalid(format!(
                "{:?} is not an operator: use In, NotIn, Exists or DoesNotExist",
                one_line(text, 80)
            ))),
        }
    }
}

impl Requirement {
    pub fn new(key: String, operator: Relation, values: Vec<String>) -> Result<Self, Invalid> {
        check_label_key(&key)?;
        values
            .iter()
            .try_for_each(|value| check_label_value(value))?;
        match (operator, values.is_empty()) {
            (Relation::In | Relation::NotIn, true) => {
                Err(Invalid(format!("{operator:?} needs at least one value")))
            }
            (Relation::Exists | Relation::DoesNotExist, false) => {
                Err(Invalid(format!("{operator:?} takes no values")))
            }
            _ => Ok(Self {
                key,
                operator,
                values,
            }),
        }
    }

    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Relation::In => listed,
            Relation::NotIn => !listed,
            Relation::Exists => value.is_some(),
            Relation::DoesNotExist => value.is_none(),
        }
    }
}

impl FromStr for Requirement {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let new = |key: &str, operator, values: Vec<&str>| {
            Self::new(
                key.trim().to_owned(),
                operator,
                values.iter().map(|value| value.trim().to_owned()).collect(),
            )
        };
        if let Some((head, list)) = text.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            return match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => new(key, Relation::In, list.split(',').collect()),
                [key, "notin"] => new(key, Relation::NotIn, list.split(',').collect()),
                _ => Err(Invalid(format!(
                    "{text:?} is not a requirement: write `key in (a,b)` or `key notin (a,b)`"
                ))),
            };
        }
        for (sign, operator) in [
            ("!=", Relation::NotIn),
            ("==", Relation::In),
            ("=", Relation::In),
        ] {
            if let Some((key, value)) = text.split_once(sign) {
                return new(key, operator, vec![value]);
            }
        }
        match text.strip_prefix('!') {
            Some(key) => new(key, Relation::DoesNotExist, vec![]),
            None => new(text, Relation::Exists, vec![]),
        }
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// The first thing that it asks for and `labels` lack, with the key concerned.
    pub fn first_miss(&self, labels: &Labels) -> Option<(String, String)> {
        let label = self
            .match_labels
            .iter()
            .find(|(key, value)| labels.get(*key) != Some(value));
        label
            .map(|(key, value)| (format!("{key}={value}"), key.clone()))
            .or_else(|| {
                let missed = self
                    .match_expressions
                    .iter()
                    .find(|requirement| !requirement.matches(labels))?;
                Some((
                    Self {
                        match_expressions: vec![missed.clone()],
                        ..Self::default()
                    }
                    .to_string(),
                    missed.key.clone(),
                ))
            })
    }

    /// An empty selector matches everything, as `-l ""` does. In a profile it selects nothing.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.matches(labels))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self
            .match_labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let expressions = self.match_expressions.iter().map(
            |Requirement {
                 key,
                 operator,
                 values,
             }| match operator {
                Relation::In => format!("{key} in ({})", values.join(",")),
                Relation::NotIn => format!("{key} notin ({})", values.join(",")),
                Relation::Exists => key.clone(),
                Relation::DoesNotExist => format!("!{key}"),
            },
        );
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Selector {
    type Err = Invalid;

    /// Parses kubectl's `-l` syntax.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let separates = |c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        };
        let match_expressions = text
            .split(separates)
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            match_labels: Labels::new(),
            match_expressions,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let labels = Labels::from([
            ("env".into(), "fv".into()),
            ("example.com/ring".into(), "1".into()),
        ]);
        for (selector, expected) in [
            ("", true),
            ("env=fv", true),
            ("env == fv, example.com/ring", true),
            ("env!=fv", false),
            ("zone!=eu", true),
            ("env in (prod, fv),!zone", true),
            ("env notin (prod,fv)", false),
            ("zone notin (eu)", true),
            ("zone", false),
        ] {
            assert_eq!(
                selector.parse::<Selector>().unwrap().matches(&labels),
                expected,
                "{selector}"
            );
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for selector in [
            "=fv",
            "env=a b",
            "env within (a)",
            "env in (a",
            "a,,b",
            "a/b/c=d",
        ] {
            assert!(selector.parse::<Selector>().is_err(), "{selector}");
        }
    }
}
