//! Questions about a cluster's objects, for a profile's checks and for Classifiers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, Relation, Requirement, Selector};

/// One question, as an agent gets it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// For messages.
    pub title: String,
    pub api_version: String,
    pub kind: String,
    /// These three narrow the objects, unless they are empty.
    pub namespace: String,
    pub name: String,
    pub label_selector: String,
    /// It has a function `evaluate`.
    pub lua: String,
    /// One of them must hold.
    pub cel: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Feature {
    #[default]
    Helm,
    Resources,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperation {
    Equal,
    Different,
    Has,
    DoesNotHave,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LabelFilter {
    pub key: String,
    pub operation: LabelOperation,
    pub value: String,
}

impl LabelFilter {
    pub fn requirement(&self) -> Result<Requirement, Invalid> {
        let (operator, values) = match self.operation {
            LabelOperation::Equal => (Relation::In, vec![self.value.clone()]),
            LabelOperation::Different => (Relation::NotIn, vec![self.value.clone()]),
            LabelOperation::Has => (Relation::Exists, Vec::new()),
            LabelOperation::DoesNotHave => (Relation::DoesNotExist, Vec::new()),
        };
        Requirement::new(self.key.clone(), operator, values)
    }
}

sparse! {
    pub struct CelRule {
        pub name: String,
        pub rule: String,
    }
}

sparse! {
    /// The fields that a check and a Classifier's selector share.
    pub struct ObjectQuery {
        pub group: String,
        pub version: String,
        pub kind: String,
        pub namespace: String,
        pub label_filters: Vec<LabelFilter>,
        #[serde(rename = "evaluateCEL")]
        pub evaluate_cel: Vec<CelRule>,
    }
}

impl ObjectQuery {
    pub(super) fn check(&self, title: &str, mut selector: Selector, lua: &str) -> Check {
        selector.match_expressions.extend(
            self.label_filters
                .iter()
                .filter_map(|filter| filter.requirement().ok()),
        );
        Check {
            title: title.to_owned(),
            api_version: format!("{}/{}", self.group, self.version)
                .trim_start_matches('/')
                .to_owned(),
            kind: self.kind.clone(),
            namespace: self.namespace.clone(),
            name: String::new(),
            label_selector: selector.to_string(),
            lua: lua.to_owned(),
            cel: self
                .evaluate_cel
                .iter()
                .map(|rule| rule.rule.clone())
                .collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    pub name: String,
    #[serde(rename = "featureID")]
    pub feature: Feature,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub script: String,
    #[serde(flatten)]
    pub query: ObjectQuery,
}

pub fn checks_of(feature: Feature, all: &[HealthCheck]) -> Vec<Check> {
    let fitting = all.iter().filter(|check| check.feature == feature);
    fitting
        .map(|check| {
            check
                .query
                .check(&check.name, Selector::default(), &check.script)
        })
        .collect()
}
