//! Whether a profile's `clusterSelector` or `clusterRefs` ask for a cluster.

use towline_model::{ClusterRef, DEFAULT_TIER, LabelSelector, Profile, ProfileName, Targeting};

use crate::expand::{NameOrigin, TargetCluster};

/// A profile's targeting, as it stands or as a revision had it.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    profile: &'a ProfileName,
    selector: &'a LabelSelector,
    references: &'a [ClusterRef],
    depends_on: &'a [ProfileName],
    pub tier: u32,
}

impl<'a> Selection<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        Self {
            profile: &profile.name,
            selector: &profile.spec.cluster_selector,
            references: &profile.spec.cluster_refs,
            depends_on: &profile.spec.depends_on,
            tier: profile.spec.tier.unwrap_or(DEFAULT_TIER),
        }
    }

    pub fn of_targeting(profile: &'a ProfileName, targeting: &'a Targeting) -> Self {
        Self {
            profile,
            selector: &targeting.cluster_selector,
            references: &targeting.cluster_refs,
            depends_on: &targeting.depends_on,
            tier: targeting.tier.unwrap_or(DEFAULT_TIER),
        }
    }

    /// Returns a copy that asks for the same clusters as `other`.
    pub fn with_clusters_of(self, other: Self) -> Self {
        Self {
            selector: other.selector,
            references: other.references,
            ..self
        }
    }

    /// Whether the profile itself asks for the cluster. A namespaced Profile can ask only for the
    /// clusters of its own namespace.
    pub fn selects(self, cluster: &TargetCluster) -> bool {
        let own_namespace = self.profile.namespace();
        own_namespace.is_none_or(|own| own == cluster.namespace)
            && (self.refs_name(cluster) || self.selector_matches(cluster))
    }

    /// Whether the profile asks for the cluster by its labels, whatever the cluster is called.
    pub(super) fn selects_by_labels(self, cluster: &TargetCluster) -> bool {
        self.selects(cluster) && self.selector_matches(cluster)
    }

    /// Whether the profile asks for the cluster only by a name that the site chose itself.
    pub(super) fn selects_by_chosen_name(self, cluster: &TargetCluster) -> bool {
        cluster.name_origin != NameOrigin::Approved
            && self.selects(cluster)
            && !self.selector_matches(cluster)
    }

    /// Returns the full names of the profiles in `dependsOn`.
    pub(super) fn prerequisites(self) -> Vec<ProfileName> {
        let namespace = self.profile.namespace();
        let names = self.depends_on.iter();
        names
            .map(|name| name.in_namespace(namespace.as_ref()))
            .collect()
    }

    /// Whether one of the profile's `clusterRefs` names the cluster.
    fn refs_name(self, cluster: &TargetCluster) -> bool {
        // A namespaced Profile looks in its own namespace, whichever one the reference gives.
        let is_namespaced = self.profile.as_str().contains('/');
        self.references.iter().any(|reference| {
            let namespace_fits = is_namespaced
                || reference.namespace.is_empty()
                || reference.namespace == cluster.namespace.as_str();
            namespace_fits && reference.name == cluster.name.as_str()
        })
    }

    /// An empty `clusterSelector` matches no cluster.
    fn selector_matches(self, cluster: &TargetCluster) -> bool {
        !self.selector.is_empty() && self.selector.matches(&cluster.labels)
    }
}

/// Whether a profile applies to a cluster. Each variant holds the reason, for an operator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Applicability {
    Applies(String),
    DoesNotApply(String),
}

/// Gives the same answer as [`Selection::selects`], with a sentence for an operator.
pub(super) fn explain_selection(profile: &Profile, cluster: &TargetCluster) -> Applicability {
    let namespace = &cluster.namespace;
    if let Some(own) = profile.name.namespace()
        && own != *namespace
    {
        return Applicability::DoesNotApply(format!(
            "it is a Profile of the namespace {own}, and the cluster is in {namespace}"
        ));
    }
    if Selection::of(profile).refs_name(cluster) {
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
