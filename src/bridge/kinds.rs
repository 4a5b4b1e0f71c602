//! The kinds that the bridge follows in the management cluster.

use towline_model::{CLASSIFIER_API_VERSION, PROFILE_API_VERSION, TOWLINE_API_VERSION};

/// The variants are in the order in which they are copied: what governs a profile comes before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchedKind {
    HealthRule,
    Rollout,
    Window,
    Registry,
    Classifier,
    /// towline's own `Cluster`.
    Cluster,
    /// Cluster API's `Cluster`.
    CapiCluster,
    ClusterProfile,
    Profile,
}

impl WatchedKind {
    pub const ALL: [Self; 9] = [
        Self::HealthRule,
        Self::Rollout,
        Self::Window,
        Self::Registry,
        Self::Classifier,
        Self::Cluster,
        Self::CapiCluster,
        Self::ClusterProfile,
        Self::Profile,
    ];

    /// Returns what the objects have in their `kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::HealthRule => "HealthRule",
            Self::Rollout => "Rollout",
            Self::Window => "Window",
            Self::Registry => "Registry",
            Self::Classifier => "Classifier",
            Self::Cluster | Self::CapiCluster => "Cluster",
            Self::ClusterProfile => "ClusterProfile",
            Self::Profile => "Profile",
        }
    }

    /// Returns `GROUP/VERSION`. An empty version stands for whichever the cluster prefers.
    pub fn api_version(self) -> &'static str {
        match self {
            Self::HealthRule | Self::Rollout | Self::Window | Self::Registry | Self::Cluster => {
                TOWLINE_API_VERSION
            }
            Self::Classifier => CLASSIFIER_API_VERSION,
            Self::CapiCluster => "cluster.x-k8s.io/",
            Self::ClusterProfile | Self::Profile => PROFILE_API_VERSION,
        }
    }

    /// Returns whether this is either kind of profile.
    pub fn is_profile(self) -> bool {
        matches!(self, Self::ClusterProfile | Self::Profile)
    }

    /// Returns whether this is either kind of cluster.
    pub fn is_cluster(self) -> bool {
        matches!(self, Self::Cluster | Self::CapiCluster)
    }
}
