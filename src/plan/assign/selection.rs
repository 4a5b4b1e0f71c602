//! Whether a profile's `clusterSelector` or `clusterRefs` ask for a cluster.

use towline_model::Profile;

use crate::expand::{NameOrigin, TargetCluster};

/// Whether the profile itself asks for the cluster. A namespaced Profile can ask only for the
/// clusters of its own namespace.
pub(crate) fn selects(profile: &Profile, cluster: &TargetCluster) -> bool {
    let own_namespace = profile.name.namespace();
    own_namespace.is_none_or(|own| own == cluster.namespace)
        && (refs_name(profile, cluster) || selector_matches(profile, cluster))
}

/// Whether the profile asks for the cluster by its labels, whatever the cluster is called.
pub(super) fn selects_by_labels(profile: &Profile, cluster: &TargetCluster) -> bool {
    selects(profile, cluster) && selector_matches(profile, cluster)
}

/// Whether the profile asks for the cluster only by a name that the site chose itself.
pub(super) fn selects_by_chosen_name(profile: &Profile, cluster: &TargetCluster) -> bool {
    cluster.name_origin != NameOrigin::Approved
        && selects(profile, cluster)
        && !selector_matches(profile, cluster)
}

/// Whether a profile applies to a cluster. Each variant holds the reason, for an operator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Applicability {
    Applies(String),
    DoesNotApply(String),
}

/// Gives the same answer as [`selects`], with a sentence for an operator.
pub(super) fn explain_selection(profile: &Profile, cluster: &TargetCluster) -> Applicability {
    let namespace = &cluster.namespace;
    if let Some(own) = profile.name.namespace()
        && own != *namespace
    {
        return Applicability::DoesNotApply(format!(
            "it is a Profile of the namespace {own}, and the cluster is in {namespace}"
        ));
    }
    if refs_name(profile, cluster) {
        return Applicability::Applies("its clusterRefs name the cluster".to_owned());
    }

    let selector = &profile.spec.cluster_selector;
    if selector.is_empty() {
        let mut references = profile.spec.cluster_refs.iter();
        let namesake = references.find(|reference| reference.name == cluster.name.as_str());
        return Applicability::DoesNotApply(match namesake {
            Some(reference) => format!(
                "its clusterRefs look in the namespace {}, and the cluster is in {namespace}",
                reference.namespace
            ),
            None => "it has no clusterSelector, and no clusterRefs name the cluster".to_owned(),
        });
    }

    let Some((requirement, key)) = selector.first_unmet_condition(&cluster.labels) else {
        return Applicability::Applies(format!("its selector {selector} matches"));
    };
    let actual = match cluster.labels.get(&key) {
        Some(value) => format!("{key}={value}"),
        None => format!("no label {key}"),
    };
    Applicability::DoesNotApply(format!(
        "its selector needs {requirement}, and the cluster has {actual}"
    ))
}

/// Whether one of the profile's `clusterRefs` names the cluster.
fn refs_name(profile: &Profile, cluster: &TargetCluster) -> bool {
    // A namespaced Profile looks in its own namespace, whichever one the reference gives.
    let is_namespaced = profile.name.as_str().contains('/');
    profile.spec.cluster_refs.iter().any(|reference| {
        let namespace_fits = is_namespaced
            || reference.namespace.is_empty()
            || reference.namespace == cluster.namespace.as_str();
        namespace_fits && reference.name == cluster.name.as_str()
    })
}

/// An empty `clusterSelector` matches no cluster.
fn selector_matches(profile: &Profile, cluster: &TargetCluster) -> bool {
    let selector = &profile.spec.cluster_selector;
    !selector.is_empty() && selector.matches(&cluster.labels)
}
