//! The Secrets that operators apply to the hub.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, Namespace, SecretName, Sensitive};

/// Identifies a Secret at the hub. It is displayed as `NAMESPACE/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    pub namespace: Namespace,
    pub name: SecretName,
}

impl fmt::Display for SecretRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A Secret at the hub. It holds the login for a repository, or data that a profile reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub id: SecretRef,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    /// The Secret's `type`, such as `Opaque`.
    #[serde(rename = "type")]
    pub type_: String,
    /// The manifest's `data`, decoded from base64, together with its `stringData`.
    pub data: Sensitive<BTreeMap<String, Vec<u8>>>,
}
