//! The flags of the image store, parsed.

use std::net::IpAddr;
use std::path::PathBuf;

use towline_artifacts::blobs::FolderLimits;

/// How the agent stores and serves images.
#[derive(Clone)]
pub struct ImageStoreSettings {
    pub folder: PathBuf,
    pub limits: FolderLimits,
    /// The address of the registry mirror.
    pub listen: String,
    /// The address for the other agents, and for imports. Without it they use `listen`.
    pub peer_listen: Option<String>,
    /// The IP at which they reach this node, if that is not the one that is listened on.
    pub peer_ip: Option<IpAddr>,
    /// The most bytes in a second that images may take of the link. `None` sets no limit.
    pub download_rate: Option<u64>,
    pub runtime: RuntimeSettings,
}

/// Where the node's containerd is. Without it the agent only serves.
#[derive(Clone, Default)]
pub struct RuntimeSettings {
    /// The socket through which images are put on the node ahead of an upgrade.
    pub socket: Option<PathBuf>,
    /// containerd's `config_path`, in which the agent enters itself as a mirror.
    pub hosts_folder: Option<PathBuf>,
}
