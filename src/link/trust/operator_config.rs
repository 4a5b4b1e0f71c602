//! The file that lets an operator reach the hub.

use serde::{Deserialize, Serialize};

use super::PrivateKey;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OperatorConfig {
    pub api_version: String,
    pub kind: String,
    /// Tried in order.
    pub hubs: Vec<String>,
    /// These three are PEM, so that other gRPC clients can use them too.
    pub ca: String,
    pub certificate: String,
    pub key: PrivateKey,
}

impl OperatorConfig {
    pub const API_VERSION: &str = "towline.dev/v1";
    pub const KIND: &str = "OperatorConfig";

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
