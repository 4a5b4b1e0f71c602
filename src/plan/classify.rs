//! Derives a cluster's labels from what its agent reports: its Kubernetes version, and its answers
//! to the Classifiers' questions.

use towline_model::{BUILT_IN_LABEL_KEYS, Classifier, ClusterFacts, Labels};
use towline_render::version::{self, Version, VersionRange};

/// Whether the Classifier matches the cluster. It does not while the site has yet to answer.
pub fn classifier_matches(classifier: &Classifier, facts: &ClusterFacts) -> bool {
    allows_version(classifier, facts) && has_resources(classifier, facts) == Some(true)
}

/// The labels that follow from a cluster's facts. Where several matching Classifiers set one key,
/// the first wins, so `classifiers` must be in the order of their names.
///
/// A Classifier that the site has not answered yet keeps those of its labels that are in
/// `labels_before`. Otherwise, renaming a Classifier would uninstall what its labels select.
pub fn derived_labels(
    classifiers: &[Classifier],
    facts: &ClusterFacts,
    labels_before: &Labels,
) -> Labels {
    let [agent_key, version_key] = BUILT_IN_LABEL_KEYS.map(str::to_owned);
    let mut labels = Labels::from([(agent_key, "present".to_owned())]);
    if let Some(version) = kubernetes_version(facts) {
        labels.insert(version_key, format!("v{version}"));
    }

    for classifier in classifiers {
        if !allows_version(classifier, facts) {
            continue;
        }
        let answer = has_resources(classifier, facts);
        for label in &classifier.spec.classifier_labels {
            let had_label = labels_before.get(&label.key) == Some(&label.value);
            if answer.unwrap_or(had_label) {
                labels
                    .entry(label.key.clone())
                    .or_insert_with(|| label.value.clone());
            }
        }
    }
    labels
}

/// Whether the cluster has the resources that the Classifier asks for. `None` until the site has
/// answered.
fn has_resources(classifier: &Classifier, facts: &ClusterFacts) -> Option<bool> {
    let constraint = &classifier.spec.deployed_resource_constraint;
    if constraint.resource_selectors.is_empty() {
        return Some(true);
    }
    facts.matches.get(classifier.name.as_str()).copied()
}

/// Whether the cluster meets all of the Classifier's version constraints. An unknown version meets
/// none.
fn allows_version(classifier: &Classifier, facts: &ClusterFacts) -> bool {
    let constraints = &classifier.spec.kubernetes_version_constraints;
    if constraints.is_empty() {
        return true;
    }
    let Some(version) = kubernetes_version(facts) else {
        return false;
    };
    constraints.iter().all(|constraint| {
        let range = constraint.to_range().parse::<VersionRange>();
        range.is_ok_and(|range| range.allows(&version))
    })
}

/// The cluster's version without a distribution's suffix, such as `-eks-1` or `+k3s1`.
fn kubernetes_version(facts: &ClusterFacts) -> Option<Version> {
    let without_suffix = facts.kubernetes_version.split(['-', '+']).next()?;
    version::parse(without_suffix).ok()
}
