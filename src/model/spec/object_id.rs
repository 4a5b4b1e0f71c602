//! Names any object that an operator can apply.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ClusterName, DocumentId, ProfileName, RuleName, SecretRef};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ObjectId {
    Profile(ProfileName),
    Secret(SecretRef),
    Rule(RuleName),
    Document(DocumentId),
    Cluster(ClusterName),
    Classifier(RuleName),
    Rollout(RuleName),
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
        }
    }
}
