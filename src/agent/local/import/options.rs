//! What a person can ask of an import.

use std::path::PathBuf;
use std::time::Duration;

use towline_artifacts::images::TargetRegistry;
use towline_link::trust::BundleKey;

use crate::local::connection::AgentLocator;

/// This allows for the nodes to pull images, and for pods to start.
const DEFAULT_LONG_TIMEOUT: Duration = Duration::from_secs(600);

/// Says how to import a bundle.
pub struct ImportOptions {
    /// The path of the bundle's file.
    pub path: PathBuf,
    pub mode: ImportMode,
    /// A key that must have signed the bundle. The agent's own key is checked in any case.
    pub key: Option<BundleKey>,
    pub images: ImageDestinations,
    pub agent: AgentLocator,
    /// How long each wait may take. `None` means 30 seconds for an agent that should be running
    /// already, and 10 minutes for anything else.
    pub timeout: Option<Duration>,
}

impl ImportOptions {
    /// Returns how long to wait for a new agent, for the agent's answer, or for the releases.
    pub fn long_timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_LONG_TIMEOUT)
    }
}

/// Says how far an import goes.
pub enum ImportMode {
    /// The bundle is handed to an agent that is running.
    ToRunningAgent,
    /// The agent is first installed from the bundle, with these values for its chart. This needs
    /// [`ImportOptions::key`], which becomes the key that the new agent trusts.
    InstallAgent { values: serde_json::Value },
    /// Only the images are delivered, and no cluster is needed.
    ImagesOnly,
}

/// Says how the bundle's images reach the nodes.
pub struct ImageDestinations {
    /// The images are pushed to this registry.
    pub registry: Option<TargetRegistry>,
    /// The images are written to this archive, which someone takes to each node.
    pub archive: Option<PathBuf>,
    /// The person at the site vouches that the nodes get the images in some other way.
    pub delivered_otherwise: bool,
    /// The registries, as `HOST:PORT`, that may have any certificate or no TLS.
    pub insecure_registries: Vec<String>,
}

impl ImageDestinations {
    /// Returns whether this import itself puts the images anywhere.
    pub fn has_any(&self) -> bool {
        self.registry.is_some() || self.archive.is_some()
    }
}
