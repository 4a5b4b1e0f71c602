//! Data that must reach no log, status or event.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Namespace, SecretName};

/// Hides its content from `Debug`. Unlike `secrecy`'s types it can be compared and stored.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Sensitive<T>(T);

impl<T> Sensitive<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Sensitive<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

/// A chart's values as the operator wrote them. They stay text all the way to the renderer,
/// so that no number or quoted word changes its type on the way.
pub type Values = Sensitive<String>;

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

/// A Secret that an operator applied to the hub.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub id: SecretRef,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    #[serde(rename = "type")]
    pub type_: String,
    pub data: Sensitive<BTreeMap<String, Vec<u8>>>,
}
