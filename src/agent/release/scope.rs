//! Where the agent runs in its cluster, and which namespaces it may work in.

use towline_model::{Namespace, ReleaseKey};

/// This stands for the profile and for the agent while a command installs the agent's chart.
pub const INSTALLER_NAME: &str = "towline-site-install";

/// The agent's own namespace and release, and the limits of its rights.
#[derive(Clone)]
pub struct AgentScope {
    /// The namespace that holds the agent's state.
    pub agent_namespace: Namespace,
    /// The name of this agent process, which tells it from the site's other agents.
    pub instance: String,
    /// The release that the agent itself belongs to, if Helm installed it.
    pub own_release: Option<ReleaseKey>,
    /// The namespaces that the agent may work in besides its own. If this is empty, it may work in
    /// the whole cluster.
    pub granted_namespaces: Vec<Namespace>,
}

impl AgentScope {
    /// Whether the agent has rights in some namespaces only.
    pub fn is_confined(&self) -> bool {
        !self.granted_namespaces.is_empty()
    }

    /// Whether this is no agent, but the command that installs one.
    pub fn is_installer(&self) -> bool {
        self.instance == INSTALLER_NAME
    }

    /// Whether the agent may work in `namespace`.
    pub fn may_work_in(&self, namespace: &Namespace) -> bool {
        !self.is_confined()
            || *namespace == self.agent_namespace
            || self.granted_namespaces.contains(namespace)
    }

    /// Translates an assignment's key to the one that the release has in the cluster.
    ///
    /// The two differ only for plain manifests (`policyRefs`). Their Helm records are in the
    /// agent's own namespace, which the hub does not know.
    pub fn to_cluster_key(&self, key: &ReleaseKey) -> ReleaseKey {
        if key.is_resources() {
            ReleaseKey {
                namespace: self.agent_namespace.clone(),
                ..key.clone()
            }
        } else {
            key.clone()
        }
    }

    /// Translates a release's key in the cluster to the one that the hub knows it by.
    pub fn to_hub_key(&self, key: ReleaseKey) -> ReleaseKey {
        if self.is_plain_manifests(&key) {
            key.into_hub_resources_key()
        } else {
            key
        }
    }

    /// Whether `key`, as the cluster knows it, is the release of a profile's plain manifests.
    pub(crate) fn is_plain_manifests(&self, key: &ReleaseKey) -> bool {
        key.is_resources_in(self.agent_namespace.as_str())
    }

    /// Whether `key` is the release that the agent itself belongs to.
    pub fn is_own_release(&self, key: &ReleaseKey) -> bool {
        self.own_release.as_ref() == Some(key)
    }
}
