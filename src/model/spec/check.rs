//! Checks: questions about a cluster's objects, which profiles and Classifiers ask.
//!
//! Operators write a [`HealthCheck`] or a Classifier's resource selector. The hub turns both into
//! an [`ObjectCheck`], which the agent evaluates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, LabelRequirement, LabelSelector, SelectorOperator, is_default};

/// A check in the form that an agent gets: which objects to list, and how to test each of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectCheck {
    /// What messages call the check.
    pub title: String,
    /// The API version of the objects to list, such as `apps/v1`.
    pub api_version: String,
    /// The kind of the objects to list.
    pub kind: String,
    /// Limits the objects to one namespace, unless it is empty.
    pub namespace: String,
    /// Limits the objects to one name, unless it is empty.
    pub name: String,
    /// Limits the objects by their labels, unless it is empty. It has the syntax of `kubectl -l`.
    pub label_selector: String,
    /// A Lua script that defines a function `evaluate`. It is empty if there is none.
    pub lua: String,
    /// CEL expressions. If there are any, one of them must be true.
    pub cel: Vec<String>,
}

/// An entry of a profile's `validateHealths`, or of one of its three other lists of checks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    /// What messages call the check.
    pub name: String,
    /// The part of the profile that waits for this check.
    #[serde(rename = "featureID")]
    pub feature: ProfileFeature,
    /// A Lua script that defines a function `evaluate`. It is empty if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub script: String,
    /// The objects to test.
    #[serde(flatten)]
    pub query: ObjectQuery,
}

/// Picks the checks that are for `feature`, and converts them to the form that an agent gets.
pub fn checks_for_feature(feature: ProfileFeature, all: &[HealthCheck]) -> Vec<ObjectCheck> {
    all.iter()
        .filter(|check| check.feature == feature)
        .map(|check| {
            check
                .query
                .to_check(&check.name, LabelSelector::default(), &check.script)
        })
        .collect()
}

/// Sveltos's `featureID`, which names one of the two things that a profile deploys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProfileFeature {
    /// The releases of `helmCharts`.
    #[default]
    Helm,
    /// The plain objects of `policyRefs`.
    Resources,
}

sparse_struct! {
    /// The fields that a profile's check and a Classifier's resource selector share.
    pub struct ObjectQuery {
        /// The API group of the objects. It is empty for the core group.
        pub group: String,
        /// The API version, without the group.
        pub version: String,
        pub kind: String,
        /// Limits the objects to one namespace, unless it is empty.
        pub namespace: String,
        /// Limits the objects to those that pass all of these filters.
        pub label_filters: Vec<LabelFilter>,
        /// If there are any rules, one of them must be true of an object.
        #[serde(rename = "evaluateCEL")]
        pub evaluate_cel: Vec<CelRule>,
    }
}

impl ObjectQuery {
    /// Makes a check of the objects that pass both `selector` and the label filters.
    pub(super) fn to_check(
        &self,
        title: &str,
        mut selector: LabelSelector,
        lua: &str,
    ) -> ObjectCheck {
        // The filters were validated when their manifest was decoded.
        let requirements = self
            .label_filters
            .iter()
            .filter_map(|filter| filter.requirement().ok());
        selector.match_expressions.extend(requirements);

        let api_version = if self.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.group, self.version)
        };
        ObjectCheck {
            title: title.to_owned(),
            api_version,
            kind: self.kind.clone(),
            namespace: self.namespace.clone(),
            name: String::new(),
            label_selector: selector.to_string(),
            lua: lua.to_owned(),
            cel: self
                .evaluate_cel
                .iter()
                .map(|cel| cel.rule.clone())
                .collect(),
        }
    }
}

sparse_struct! {
    /// One entry of `evaluateCEL`.
    pub struct CelRule {
        /// A name for readers of the manifest. It has no effect.
        pub name: String,
        /// A CEL expression, in which the object is `resource`.
        pub rule: String,
    }
}

/// One entry of `labelFilters`, which is Sveltos's way to write a label requirement.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LabelFilter {
    /// The key of the label that is tested.
    pub key: String,
    pub operation: LabelOperation,
    /// The value to compare with. `Has` and `DoesNotHave` ignore it.
    pub value: String,
}

impl LabelFilter {
    /// Converts the filter to a Kubernetes requirement. It fails if the key or value is invalid.
    pub fn requirement(&self) -> Result<LabelRequirement, Invalid> {
        let (operator, values) = match self.operation {
            LabelOperation::Equal => (SelectorOperator::In, vec![self.value.clone()]),
            LabelOperation::Different => (SelectorOperator::NotIn, vec![self.value.clone()]),
            LabelOperation::Has => (SelectorOperator::Exists, Vec::new()),
            LabelOperation::DoesNotHave => (SelectorOperator::DoesNotExist, Vec::new()),
        };
        LabelRequirement::new(self.key.clone(), operator, values)
    }
}

/// How a [`LabelFilter`] tests its label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperation {
    /// The label has the value.
    Equal,
    /// The label is absent, or has another value.
    Different,
    /// The label is present, with any value.
    Has,
    /// The label is absent.
    DoesNotHave,
}
