//! The labels that follow from what a cluster is and runs.

use towline_model::{Classifier, ClusterFacts, DEFAULT_LABELS, Labels};
use towline_render::version::{self, Constraint, Version};

fn kubernetes_version(facts: &ClusterFacts) -> Option<Version> {
    version::parse(facts.kubernetes_version.split(['-', '+']).next()?).ok()
}

/// What is not known yet does not match.
pub fn classifies(classifier: &Classifier, facts: &ClusterFacts) -> bool {
    allows_version(classifier, facts) && has_resources(classifier, facts) == Some(true)
}

/// `None` until the site has answered.
fn has_resources(classifier: &Classifier, facts: &ClusterFacts) -> Option<bool> {
    if classifier
        .spec
        .deployed_resource_constraint
        .resource_selectors
        .is_empty()
    {
        return Some(true);
    }
    facts.matches.get(classifier.name.as_str()).copied()
}

fn allows_version(classifier: &Classifier, facts: &ClusterFacts) -> bool {
    let allows = |range: String| {
        range
            .parse::<Constraint>()
            .ok()
            .zip(kubernetes_version(facts))
            .is_some_and(|(range, version)| range.allows(&version))
    };
    classifier
        .spec
        .kubernetes_version_constraints
        .iter()
        .all(|constraint| allows(constraint.range()))
}

/// Of the Classifiers that match and set one key, the first by name has it.
///
/// One that the site has not answered yet keeps those of its labels that the cluster had `before`. Otherwise renaming a
/// Classifier would uninstall what its labels select.
pub fn derived_labels(classifiers: &[Classifier], facts: &ClusterFacts, before: &Labels) -> Labels {
    let [agent_key, version_key] = DEFAULT_LABELS.map(str::to_owned);
    let mut labels = Labels::from([(agent_key, "present".to_owned())]);
    labels.extend(kubernetes_version(facts).map(|version| (version_key, format!("v{version}"))));
    for classifier in classifiers
        .iter()
        .filter(|classifier| allows_version(classifier, facts))
    {
        let answer = has_resources(classifier, facts);
        for label in &classifier.spec.classifier_labels {
            if answer.unwrap_or_else(|| before.get(&label.key) == Some(&label.value)) {
                labels
                    .entry(label.key.clone())
                    .or_insert_with(|| label.value.clone());
            }
        }
    }
    labels
}
