//! The identity of any object that an operator can apply or delete.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ClusterName, DocumentId, ProfileName, RuleName, SecretRef};

/// The kind and name of an object at the hub. It is displayed as commands print it, such as
/// `profile/web`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ObjectId {
    /// A ClusterProfile or a Profile.
    Profile(ProfileName),
    Secret(SecretRef),
    /// A HealthRule.
    Rule(RuleName),
    /// A ConfigMap, or an object of any kind that is kept for templates.
    Document(DocumentId),
    Cluster(ClusterName),
    Classifier(RuleName),
    Rollout(RuleName),
    Window(RuleName),
    Registry(RuleName),
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Profile(name) => write!(f, "profile/{name}"),
            Self::Secret(id) => write!(f, "secret/{id}"),
            Self::Rule(name) => write!(f, "healthrule/{name}"),
            Self::Document(id) => {
                write!(f, "{}/{}/{}", id.kind.to_lowercase(), id.namespace, id.name)
            }
            Self::Cluster(name) => write!(f, "cluster/{name}"),
            Self::Classifier(name) => write!(f, "classifier/{name}"),
            Self::Rollout(name) => write!(f, "rollout/{name}"),
            Self::Window(name) => write!(f, "window/{name}"),
            Self::Registry(name) => write!(f, "registry/{name}"),
        }
    }
}
