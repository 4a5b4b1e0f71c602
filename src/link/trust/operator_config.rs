//! The file that lets an operator reach the hub, much as a kubeconfig does for a cluster.

use serde::{Deserialize, Serialize};

use super::keys::PrivateKey;

/// The contents of an operator's config file. The certificates and the key are in PEM, so that
/// other gRPC clients can use them too.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OperatorConfig {
    /// A valid file has [`Self::API_VERSION`] here.
    pub api_version: String,
    /// A valid file has [`Self::KIND`] here.
    pub kind: String,
    /// The hub's URLs, which are tried in order.
    pub hubs: Vec<String>,
    /// The certificate of the hub's CA.
    pub ca: String,
    /// The operator's client certificate.
    pub certificate: String,
    /// The private key of `certificate`.
    pub key: PrivateKey,
}

impl OperatorConfig {
    /// The version of the file's format.
    pub const API_VERSION: &str = "towline.dev/v1";
    /// The kind that tells this file from other manifests.
    pub const KIND: &str = "OperatorConfig";

    /// Makes a config in the current format.
    pub fn new(hubs: Vec<String>, ca: String, certificate: String, key: PrivateKey) -> Self {
        Self {
            api_version: Self::API_VERSION.to_owned(),
            kind: Self::KIND.to_owned(),
            hubs,
            ca,
            certificate,
            key,
        }
    }
}
