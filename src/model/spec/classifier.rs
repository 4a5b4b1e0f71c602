//! Classifiers: labels that follow from what a cluster runs. Agents report facts, and the hub makes the labels.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Labels, ObjectQuery, RuleName, Selector};

pub const CLASSIFIER_API_VERSION: &str = "lib.projectsveltos.io/v1beta1";
/// The keys of the labels that every cluster has: that it has an agent, and its version of Kubernetes.
pub const DEFAULT_LABELS: [&str; 2] = ["sveltos-agent", "projectsveltos.io/k8s-version"];
pub const MAX_CLASSIFIERS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classifier {
    pub name: RuleName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: ClassifierSpec,
}

sparse! {
    pub struct ClassifierSpec {
        pub classifier_labels: Vec<ClassifierLabel>,
        pub kubernetes_version_constraints: Vec<VersionConstraint>,
        pub deployed_resource_constraint: ResourceConstraint,
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClassifierLabel {
    pub key: String,
    pub value: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Comparison {
    Equal,
    NotEqual,
    GreaterThan,
    GreaterThanOrEqualTo,
    LessThan,
    LessThanOrEqualTo,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VersionConstraint {
    pub version: String,
    pub comparison: Comparison,
}

impl VersionConstraint {
    /// As Helm would write it.
    pub fn range(&self) -> String {
        let sign = match self.comparison {
            Comparison::Equal => "=",
            Comparison::NotEqual => "!=",
            Comparison::GreaterThan => ">",
            Comparison::GreaterThanOrEqualTo => ">=",
            Comparison::LessThan => "<",
            Comparison::LessThanOrEqualTo => "<=",
        };
        format!(
            "{sign}{}",
            self.version.split(['-', '+']).next().unwrap_or_default()
        )
    }
}

sparse! {
    pub struct ResourceConstraint {
        pub resource_selectors: Vec<ResourceSelector>,
        pub aggregated_classification: String,
    }
}

sparse! {
    pub struct ResourceSelector {
        pub name: String,
        pub selector: Selector,
        pub evaluate: String,
        #[serde(flatten)]
        pub query: ObjectQuery,
    }
}

/// The part of a Classifier that only an agent can answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classification {
    pub name: String,
    /// Each must find an object, unless `aggregate` decides.
    pub selectors: Vec<Check>,
    /// Lua, over all that they find.
    pub aggregate: String,
}

impl Classifier {
    pub fn classification(&self) -> Option<Classification> {
        let ResourceConstraint {
            resource_selectors,
            aggregated_classification,
        } = &self.spec.deployed_resource_constraint;
        let check = |one: &ResourceSelector| Check {
            name: one.name.clone(),
            ..one.query.check("", one.selector.clone(), &one.evaluate)
        };
        (!resource_selectors.is_empty()).then(|| Classification {
            name: self.name.to_string(),
            selectors: resource_selectors.iter().map(check).collect(),
            aggregate: aggregated_classification.clone(),
        })
    }
}

/// What an agent has found out about its cluster. What it leaves out stays as it was.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterFacts {
    pub kubernetes_version: String,
    /// These two by Classifier.
    pub matches: BTreeMap<String, bool>,
    pub problems: BTreeMap<String, String>,
}

impl ClusterFacts {
    pub fn updated(&self, news: &Self) -> Self {
        let mut facts = news.clone();
        if news.kubernetes_version.is_empty() {
            facts
                .kubernetes_version
                .clone_from(&self.kubernetes_version);
        }
        for (name, matches) in self.matches.iter().take(2 * MAX_CLASSIFIERS) {
            facts.matches.entry(name.clone()).or_insert(*matches);
        }
        facts
    }
}
