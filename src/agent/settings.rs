//! What the agent is started with.

use std::path::PathBuf;
use std::time::Duration;

use towline_link::net::HubUrl;
use towline_link::trust::{BundleKey, JoinToken};
use towline_model::ClusterName;

use crate::images::ImageStoreSettings;
use crate::release::AgentScope;

/// The flags of `towline agent`, parsed.
///
/// `src/cli/daemons/agent.rs` declares the flags and their defaults. The workers do not see these
/// settings, so `leader.rs` copies what they need into their `WorkerContext`.
pub struct AgentSettings {
    /// The addresses of the hub, which are tried in turn. A site that bundles serve has none.
    pub hubs: Vec<HubUrl>,
    /// The token to enrol with, if the site has no identity or the hub rejects the one it has.
    pub token: Option<JoinToken>,
    /// The public key that signs the bundles which this site accepts.
    pub bundle_key: Option<BundleKey>,
    /// The name under which the hub knows this cluster.
    pub cluster_name: ClusterName,
    /// Whether a name that the site already has takes precedence over `cluster_name`.
    pub keep_cluster_name: bool,
    /// The kubeconfig of the agent's cluster. Without one, the agent uses its pod's credentials.
    pub kubeconfig: Option<PathBuf>,
    /// The agent's namespace, its name in the election, and the namespaces that it may use.
    pub scope: AgentScope,
    /// How often the leader renews its Lease.
    pub lease_interval: Duration,
    /// The TCP address on which to serve metrics and probes.
    pub metrics_listen: Option<String>,
    /// The name of an abstract Unix socket on which to serve metrics and probes.
    pub probe_socket: Option<String>,
    /// A `helm` program that renders charts in place of the built-in renderer.
    pub helm_binary: Option<PathBuf>,
    /// Whether operators may reach the API server through the hub.
    pub allow_tunnel: bool,
    /// `None` if the site has no image store.
    pub image_store: Option<ImageStoreSettings>,
}
