//! The flags with which `towline agent` stores and serves images.

use std::net::IpAddr;
use std::path::PathBuf;

use towline_agent::{ImageStoreSettings, RuntimeSettings};
use towline_artifacts::blobs::FolderLimits;

use crate::cli::input::quantities::{parse_rate, parse_size};

#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
pub struct ImageStoreArgs {
    /// Get the releases' images from the hub or from bundles, and keep them in this folder
    #[arg(
        long,
        env = "TOWLINE_IMAGE_STORE",
        value_name = "DIR",
        requires = "image_listen"
    )]
    image_store: Option<PathBuf>,
    /// Serve those images here, as a registry mirror over plain HTTP
    #[arg(
        long,
        env = "TOWLINE_IMAGE_LISTEN",
        value_name = "ADDR",
        requires = "image_store"
    )]
    image_listen: Option<String>,
    /// Serve the site's other agents and `bundle import` here [default: at --image-listen]
    #[arg(
        long,
        env = "TOWLINE_IMAGE_PEER_LISTEN",
        value_name = "ADDR",
        requires = "image_store"
    )]
    image_peer_listen: Option<String>,
    /// The IP at which they reach this node [default: the one that it listens on, or else the one
    /// from which it reaches the API server]
    #[arg(
        long,
        env = "TOWLINE_IMAGE_PEER_IP",
        value_name = "IP",
        requires = "image_store"
    )]
    image_peer_ip: Option<IpAddr>,
    /// The most that the folder may hold
    #[arg(
        long,
        env = "TOWLINE_IMAGE_STORE_LIMIT",
        value_name = "SIZE",
        default_value = "20Gi",
        value_parser = parse_size
    )]
    image_store_limit: u64,
    /// The share of the folder's disk to leave free, so that the kubelet evicts no pod
    #[arg(
        long,
        env = "TOWLINE_IMAGE_KEEP_FREE",
        value_name = "PERCENT",
        default_value_t = 0,
        value_parser = clap::value_parser!(u8).range(..100)
    )]
    image_keep_free: u8,
    /// The most that images may take of the link, such as 2Mbit [default: no limit]
    #[arg(
        long,
        env = "TOWLINE_DOWNLOAD_RATE",
        value_name = "RATE",
        value_parser = parse_rate,
        requires = "image_store"
    )]
    download_rate: Option<u64>,
    /// containerd's socket, through which images are put on this node ahead of an upgrade
    #[arg(
        long,
        env = "TOWLINE_CONTAINERD_SOCKET",
        value_name = "PATH",
        requires = "image_store"
    )]
    containerd_socket: Option<PathBuf>,
    /// containerd's registry config_path, in which the agent enters itself as a mirror
    #[arg(
        long,
        env = "TOWLINE_CONTAINERD_HOSTS",
        value_name = "DIR",
        requires = "image_store"
    )]
    containerd_hosts: Option<PathBuf>,
}

impl ImageStoreArgs {
    /// Returns `None` if the agent is to have no store.
    pub fn settings(self) -> Option<ImageStoreSettings> {
        Some(ImageStoreSettings {
            folder: self.image_store?,
            limits: FolderLimits {
                max_bytes: Some(self.image_store_limit),
                keep_free_percent: self.image_keep_free,
                keep_free_bytes: 0,
            },
            listen: self.image_listen?,
            peer_listen: self.image_peer_listen,
            peer_ip: self.image_peer_ip,
            download_rate: self.download_rate,
            runtime: RuntimeSettings {
                socket: self.containerd_socket,
                hosts_folder: self.containerd_hosts,
            },
        })
    }
}
