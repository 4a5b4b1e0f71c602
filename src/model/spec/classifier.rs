//! Classifiers, which label a cluster according to what it runs. Agents report the facts, and the
//! hub sets the labels.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LabelSelector, Labels, ObjectCheck, ObjectQuery, RuleName};

/// The `apiVersion` of a Classifier.
pub const CLASSIFIER_API_VERSION: &str = "lib.projectsveltos.io/v1beta1";
/// The keys of the two labels that every cluster gets without a Classifier. The first says that it
/// has an agent, and the second holds its version of Kubernetes.
pub const BUILT_IN_LABEL_KEYS: [&str; 2] = ["sveltos-agent", "projectsveltos.io/k8s-version"];
/// The most Classifiers that a hub stores.
pub const MAX_CLASSIFIERS: usize = 200;

/// A Classifier manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classifier {
    pub name: RuleName,
    /// The manifest's own labels. The labels for clusters are in `spec`.
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: ClassifierSpec,
}

impl Classifier {
    /// Returns the question for agents, or `None` if the Classifier asks about no objects.
    pub fn classification(&self) -> Option<Classification> {
        let constraint = &self.spec.deployed_resource_constraint;
        if constraint.resource_selectors.is_empty() {
            return None;
        }
        Some(Classification {
            name: self.name.to_string(),
            selectors: constraint
                .resource_selectors
                .iter()
                .map(ResourceSelector::to_check)
                .collect(),
            aggregate: constraint.aggregated_classification.clone(),
        })
    }
}

sparse_struct! {
    /// A Classifier's `spec`. A cluster gets the labels if it meets all of the constraints.
    pub struct ClassifierSpec {
        /// The labels to set on a cluster that matches.
        pub classifier_labels: Vec<ClassifierLabel>,
        /// Constraints on the cluster's version of Kubernetes, which the hub evaluates.
        pub kubernetes_version_constraints: Vec<VersionConstraint>,
        /// A constraint on the cluster's objects, which its agent evaluates.
        pub deployed_resource_constraint: ResourceConstraint,
    }
}

/// A label that a Classifier sets on clusters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClassifierLabel {
    pub key: String,
    pub value: String,
}

/// A constraint on a cluster's version of Kubernetes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VersionConstraint {
    /// The version to compare with, such as `1.32.0`.
    pub version: String,
    pub comparison: VersionComparison,
}

impl VersionConstraint {
    /// Returns the constraint as a range in Helm's syntax, such as `>=1.32.0`. A pre-release or
    /// build suffix of the version is dropped.
    pub fn to_range(&self) -> String {
        let sign = match self.comparison {
            VersionComparison::Equal => "=",
            VersionComparison::NotEqual => "!=",
            VersionComparison::GreaterThan => ">",
            VersionComparison::GreaterThanOrEqualTo => ">=",
            VersionComparison::LessThan => "<",
            VersionComparison::LessThanOrEqualTo => "<=",
        };
        let numbers = self.version.split(['-', '+']).next().unwrap_or_default();
        format!("{sign}{numbers}")
    }
}

/// How a cluster's version must compare with the version in a [`VersionConstraint`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VersionComparison {
    Equal,
    NotEqual,
    GreaterThan,
    GreaterThanOrEqualTo,
    LessThan,
    LessThanOrEqualTo,
}

sparse_struct! {
    /// A Classifier's `deployedResourceConstraint`.
    pub struct ResourceConstraint {
        /// Each selector must find an object, unless `aggregated_classification` is given.
        pub resource_selectors: Vec<ResourceSelector>,
        /// A Lua script that decides from all the objects that the selectors find. It may be empty.
        pub aggregated_classification: String,
    }
}

sparse_struct! {
    /// Selects some of a cluster's objects for a Classifier.
    pub struct ResourceSelector {
        /// Limits the objects to one name, unless it is empty.
        pub name: String,
        /// Limits the objects by their labels.
        pub selector: LabelSelector,
        /// A Lua script that decides whether one object is selected. It may be empty.
        pub evaluate: String,
        /// The kind of the objects, and further limits on them.
        #[serde(flatten)]
        pub query: ObjectQuery,
    }
}

impl ResourceSelector {
    fn to_check(&self) -> ObjectCheck {
        let untitled = self
            .query
            .to_check("", self.selector.clone(), &self.evaluate);
        ObjectCheck {
            name: self.name.clone(),
            ..untitled
        }
    }
}

/// The part of a Classifier that only an agent can answer, in the form that an agent gets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classification {
    /// The Classifier's name, under which the agent reports its answer.
    pub name: String,
    /// Each selector must find an object, unless `aggregate` is given.
    pub selectors: Vec<ObjectCheck>,
    /// A Lua script that decides from all the objects that the selectors find. It may be empty.
    pub aggregate: String,
}
