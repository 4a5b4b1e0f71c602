//! The identity of a release within one cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Invalid, Namespace, ProfileName, ReleaseName};

/// The namespace by which the hub knows a resources release. An agent keeps the records of such a
/// release in its own namespace, whichever that is.
const RESOURCES_NAMESPACE: &str = "towline-system";
const RESOURCES_SUFFIX: &str = ".resources";

/// What is left of a release name's 53 bytes beside [`RESOURCES_SUFFIX`].
const MAX_STEM_BYTES: usize = 43;
/// The number of hex digits that keep shortened profile names distinct.
const STEM_HASH_DIGITS: usize = 8;

/// Identifies a Helm release within one cluster. It is displayed as `NAMESPACE/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReleaseKey {
    pub namespace: Namespace,
    pub name: ReleaseName,
}

impl ReleaseKey {
    /// Validates both parts, and makes a key of them.
    pub fn parse(namespace: &str, name: &str) -> Result<Self, Invalid> {
        Ok(Self {
            namespace: namespace.parse()?,
            name: name.parse()?,
        })
    }

    /// Returns the key of a profile's resources release, which is the release that holds the plain
    /// objects of its `policyRefs`.
    pub fn for_resources(profile: &ProfileName) -> Self {
        Self {
            namespace: Namespace(RESOURCES_NAMESPACE.to_owned()),
            name: ReleaseName(resources_stem(profile) + RESOURCES_SUFFIX),
        }
    }

    /// Turns the key that a resources release has at a site into the key that it has at the hub.
    pub fn into_hub_resources_key(self) -> Self {
        Self {
            namespace: Namespace(RESOURCES_NAMESPACE.to_owned()),
            ..self
        }
    }

    /// Returns whether this is the hub's key for a resources release.
    pub fn is_resources(&self) -> bool {
        self.is_resources_in(RESOURCES_NAMESPACE)
    }

    /// Returns whether this is the key of a resources release whose records are in `namespace`.
    pub fn is_resources_in(&self, namespace: &str) -> bool {
        self.namespace.as_str() == namespace && self.name.as_str().ends_with(RESOURCES_SUFFIX)
    }
}

/// Returns the profile's name if it can start a release name, and otherwise a shortened form of it
/// that ends in a hash of the whole name.
fn resources_stem(profile: &ProfileName) -> String {
    let full_name = profile.as_str();
    if full_name.len() <= MAX_STEM_BYTES && !full_name.contains('/') {
        return full_name.to_owned();
    }

    let name = profile.without_namespace();
    let kept_bytes = name
        .len()
        .min(MAX_STEM_BYTES - "-".len() - STEM_HASH_DIGITS);
    let prefix = name[..kept_bytes].trim_end_matches(['-', '.']);
    let hash = Digest::of(full_name.as_bytes()).hex();
    format!("{prefix}-{}", &hash[..STEM_HASH_DIGITS])
}

impl fmt::Display for ReleaseKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
