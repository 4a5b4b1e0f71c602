//! The Secret in which each agent tells the leader about its node's copy of the store.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_model::Digest;

use crate::release::{Result, StateStore};

/// The content of the Secret `towline.image-node.DIGEST`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeRecord {
    /// The agent's name in the election, which in a pod is the pod's name.
    pub instance: String,
    /// Whether the agent runs in a pod, which the API server can pass requests to.
    #[serde(rename = "pod")]
    pub is_pod: bool,
    /// Where its peers reach it, as `IP:PORT`.
    pub address: String,
    /// The version of the catalog that it has last worked through.
    pub version: u64,
    /// It rises while the node works, which shows that it is still there.
    pub pulse: u64,
    /// By `NAMESPACE/NAME/GENERATION`, why that version of a release could not run on the node.
    pub problems: BTreeMap<String, String>,
    /// The blobs that it needs, and that no node has.
    pub wanted: BTreeSet<Digest>,
}

impl NodeRecord {
    /// Returns the name of an agent's Secret. An instance can be any text.
    pub fn secret_name(instance: &str) -> String {
        let digest = Digest::of(instance.as_bytes());
        format!("towline.image-node.{}", digest.short_hex())
    }

    /// Returns the key of a release's generation in `problems`.
    pub fn problem_key(key: &towline_model::ReleaseKey, generation: u64) -> String {
        format!("{key}/{generation}")
    }

    /// Reads an agent's record. One that is damaged counts as none.
    pub async fn read(store: &StateStore, instance: &str) -> Result<Option<Self>> {
        let name = Self::secret_name(instance);
        Ok(store.read_unless_damaged(&name).await?.1)
    }
}
