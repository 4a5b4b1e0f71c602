//! Labels and label selectors, with the syntax and meaning that they have in Kubernetes.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::names::is_dns_subdomain;
use crate::text::one_line;

/// Label values by key.
pub type Labels = BTreeMap<String, String>;

const MAX_NAME_BYTES: usize = 63;
const MAX_PREFIX_BYTES: usize = 253;
const NAME_RULE: &str =
    "at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit";

/// Checks the rule that a label's value shares with the part of a key that follows the prefix.
fn is_label_name(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Checks that `key` is `NAME` or `DNS_PREFIX/NAME`.
pub fn check_label_key(key: &str) -> Result<(), Invalid> {
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => {
            prefix.len() <= MAX_PREFIX_BYTES && is_dns_subdomain(prefix) && is_label_name(name)
        }
        None => is_label_name(key),
    };
    if is_valid {
        return Ok(());
    }
    Err(Invalid(format!(
        "{:?} is not a valid label key: use an optional DNS prefix and '/', then {NAME_RULE}",
        one_line(key, 80)
    )))
}

/// Checks that `value` can be a label's value. It may be empty.
pub fn check_label_value(value: &str) -> Result<(), Invalid> {
    if value.is_empty() || is_label_name(value) {
        return Ok(());
    }
    Err(Invalid(format!(
        "{:?} is not a valid label value: use {NAME_RULE}",
        one_line(value, 80)
    )))
}

/// Checks the key and then the value of one label.
pub(crate) fn check_label(key: &str, value: &str) -> Result<(), Invalid> {
    check_label_key(key)?;
    check_label_value(value)
}

/// Checks every key and value, and returns the first error.
pub fn check_labels(labels: &Labels) -> Result<(), Invalid> {
    labels
        .iter()
        .try_for_each(|(key, value)| check_label(key, value))
}

/// Parses `key=value` into the key and the value.
pub fn parse_label(text: &str) -> Result<(String, String), Invalid> {
    let Some((key, value)) = text.split_once('=') else {
        return Err(Invalid(format!("{text:?} is not a label: write key=value")));
    };
    check_label(key, value)?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A Kubernetes `LabelSelector`. It parses from, and displays in, the syntax of `kubectl -l`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LabelSelector {
    /// Labels that must all be present, with exactly these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: Labels,
    /// Requirements that must all be met too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelRequirement>,
}

impl LabelSelector {
    /// Returns whether the selector asks for nothing.
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Returns whether `labels` satisfy the selector.
    ///
    /// An empty selector matches everything, as `kubectl -l ""` does. A profile's empty
    /// `clusterSelector` selects nothing, so its callers test [`Self::is_empty`] first.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_values(|key| labels.get(key))
    }

    /// Works like [`Self::matches`], for labels that are in no single map. `value_of` looks one up.
    pub fn matches_values<'a>(&self, value_of: impl Fn(&str) -> Option<&'a String>) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| value_of(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.accepts(value_of(&requirement.key)))
    }

    /// Finds the first condition that `labels` do not satisfy. Returns that condition in selector
    /// syntax, and the label key that it is about.
    pub fn first_unmet_condition(&self, labels: &Labels) -> Option<(String, String)> {
        for (key, value) in &self.match_labels {
            if labels.get(key) != Some(value) {
                return Some((format!("{key}={value}"), key.clone()));
            }
        }
        let unmet = self
            .match_expressions
            .iter()
            .find(|requirement| !requirement.accepts(labels.get(&requirement.key)))?;
        Some((unmet.to_string(), unmet.key.clone()))
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self
            .match_labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let expressions = self
            .match_expressions
            .iter()
            .map(LabelRequirement::to_string);
        let conditions: Vec<_> = labels.chain(expressions).collect();
        f.write_str(&conditions.join(","))
    }
}

impl FromStr for LabelSelector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }

        // A comma separates requirements, except in the value list of `key in (a,b)`.
        let mut in_value_list = false;
        let is_separator = |character| {
            match character {
                '(' => in_value_list = true,
                ')' => in_value_list = false,
                _ => {}
            }
            character == ',' && !in_value_list
        };
        let requirements = text.split(is_separator).map(str::parse);
        Ok(Self {
            match_labels: Labels::new(),
            match_expressions: requirements.collect::<Result<_, _>>()?,
        })
    }
}

/// One entry of a selector's `matchExpressions`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    /// The key of the label that is tested.
    pub key: String,
    pub operator: SelectorOperator,
    /// The values for `In` and `NotIn`. The other operators take none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl LabelRequirement {
    /// Makes a requirement, if the key and values are valid and the values suit the operator.
    pub fn new(
        key: String,
        operator: SelectorOperator,
        values: Vec<String>,
    ) -> Result<Self, Invalid> {
        check_label_key(&key)?;
        for value in &values {
            check_label_value(value)?;
        }

        let takes_values = matches!(operator, SelectorOperator::In | SelectorOperator::NotIn);
        if takes_values && values.is_empty() {
            return Err(Invalid(format!("{operator:?} needs at least one value")));
        }
        if !takes_values && !values.is_empty() {
            return Err(Invalid(format!("{operator:?} takes no values")));
        }
        Ok(Self {
            key,
            operator,
            values,
        })
    }

    fn from_untrimmed(
        key: &str,
        operator: SelectorOperator,
        values: &[&str],
    ) -> Result<Self, Invalid> {
        let values = values.iter().map(|value| value.trim().to_owned());
        Self::new(key.trim().to_owned(), operator, values.collect())
    }

    /// Returns whether the requirement holds if its label has this value, or is absent.
    fn accepts(&self, value: Option<&String>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            SelectorOperator::In => is_listed,
            SelectorOperator::NotIn => !is_listed,
            SelectorOperator::Exists => value.is_some(),
            SelectorOperator::DoesNotExist => value.is_none(),
        }
    }
}

impl fmt::Display for LabelRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match self.operator {
            SelectorOperator::In => write!(f, "{key} in ({})", self.values.join(",")),
            SelectorOperator::NotIn => write!(f, "{key} notin ({})", self.values.join(",")),
            SelectorOperator::Exists => write!(f, "{key}"),
            SelectorOperator::DoesNotExist => write!(f, "!{key}"),
        }
    }
}

impl FromStr for LabelRequirement {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // `=` comes last, because the other two signs contain it.
        const SIGNS: [(&str, SelectorOperator); 3] = [
            ("!=", SelectorOperator::NotIn),
            ("==", SelectorOperator::In),
            ("=", SelectorOperator::In),
        ];

        let text = text.trim();
        if let Some(unclosed) = text.strip_suffix(')')
            && let Some((head, list)) = unclosed.split_once('(')
        {
            let words: Vec<_> = head.split_whitespace().collect();
            let values: Vec<_> = list.split(',').collect();
            return match words[..] {
                [key, "in"] => Self::from_untrimmed(key, SelectorOperator::In, &values),
                [key, "notin"] => Self::from_untrimmed(key, SelectorOperator::NotIn, &values),
                _ => Err(Invalid(format!(
                    "{text:?} is not a requirement: write `key in (a,b)` or `key notin (a,b)`"
                ))),
            };
        }

        for (sign, operator) in SIGNS {
            if let Some((key, value)) = text.split_once(sign) {
                return Self::from_untrimmed(key, operator, &[value]);
            }
        }

        match text.strip_prefix('!') {
            Some(key) => Self::from_untrimmed(key, SelectorOperator::DoesNotExist, &[]),
            None => Self::from_untrimmed(text, SelectorOperator::Exists, &[]),
        }
    }
}

/// How a [`LabelRequirement`] tests its label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectorOperator {
    /// The label has one of the values.
    In,
    /// The label is absent, or has none of the values.
    NotIn,
    /// The label is present, with any value.
    Exists,
    /// The label is absent.
    DoesNotExist,
}

impl FromStr for SelectorOperator {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let labels = Labels::from([
            ("env".into(), "fv".into()),
            ("example.com/ring".into(), "1".into()),
        ]);
        for (text, expected) in [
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
            let selector: LabelSelector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for (case, text) in [
            ("no key", "=fv"),
            ("space in a value", "env=a b"),
            ("unknown operator", "env within (a)"),
            ("unclosed list", "env in (a"),
            ("empty requirement", "a,,b"),
            ("two prefixes", "a/b/c=d"),
        ] {
            assert!(text.parse::<LabelSelector>().is_err(), "{case}");
        }
    }
}
