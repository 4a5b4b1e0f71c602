//! Names, each with the rule that Kubernetes or Helm has for it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Invalid;
use super::text::one_line;

fn is_dns_label(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text
            .bytes()
            .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

pub(super) fn is_dns_subdomain(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

/// A Profile's has its namespace and a slash before it.
fn is_profile_name(text: &str) -> bool {
    text.split_once('/')
        .map_or(is_dns_subdomain(text), |(namespace, name)| {
            is_dns_label(namespace) && is_dns_subdomain(name)
        })
}

/// A chart's name, or one folder of its path in a registry.
pub fn is_chart_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

macro_rules! name {
    ($type:ident, $what:literal, $limit:literal, $fits:expr, $alphabet:literal) => {
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                if text.len() <= $limit && $fits(&text) {
                    return Ok(Self(text));
                }
                Err(Invalid(format!(
                    "{:?} is not a valid {}: use at most {} {}, starting and ending with a letter or digit",
                    one_line(&text, 80),
                    $what,
                    $limit,
                    $alphabet
                )))
            }
        }

        impl FromStr for $type {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name!(
    OperatorName,
    "operator name",
    63,
    is_dns_subdomain,
    "lower-case letters, digits, '-' and '.'"
);
name!(
    ClusterName,
    "cluster name",
    253,
    is_dns_subdomain,
    "lower-case letters, digits, '-' and '.'"
);
name!(
    ProfileName,
    "profile name",
    253,
    is_profile_name,
    "lower-case letters, digits, '-' and '.'"
);
name!(
    RuleName,
    "name",
    253,
    is_dns_subdomain,
    "lower-case letters, digits, '-' and '.'"
);
name!(
    SecretName,
    "name",
    253,
    is_dns_subdomain,
    "lower-case letters, digits, '-' and '.'"
);
name!(
    ReleaseName,
    "release name",
    53,
    is_dns_subdomain,
    "lower-case letters, digits, '-' and '.'"
);
name!(
    Namespace,
    "namespace",
    63,
    is_dns_label,
    "lower-case letters, digits and '-'"
);

impl ProfileName {
    /// `None` for a ClusterProfile.
    pub fn namespace(&self) -> Option<Namespace> {
        self.0
            .split_once('/')
            .map(|(namespace, _)| Namespace(namespace.to_owned()))
    }

    pub fn short(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn within(&self, namespace: Option<&Namespace>) -> Self {
        namespace.map_or_else(
            || self.clone(),
            |namespace| Self(format!("{namespace}/{}", self.short())),
        )
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

/// What identifies a Helm release within one cluster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReleaseKey {
    pub namespace: Namespace,
    pub name: ReleaseName,
}

const RESOURCES_NAMESPACE: &str = "towline-system";
const RESOURCES_SUFFIX: &str = ".resources";

impl ReleaseKey {
    /// The release that holds a profile's `policyRefs`. An agent keeps its records in its own namespace, whichever that is.
    pub fn of_resources(profile: &ProfileName) -> Self {
        let name = match profile.as_str() {
            name if name.len() <= 43 && !name.contains('/') => name.to_owned(),
            name => {
                let start =
                    profile.short()[..profile.short().len().min(34)].trim_end_matches(['-', '.']);
                format!("{start}-{}", &super::Digest::of(name.as_bytes()).hex()[..8])
            }
        };
        Self {
            namespace: Namespace(RESOURCES_NAMESPACE.to_owned()),
            name: ReleaseName(name + RESOURCES_SUFFIX),
        }
    }

    pub fn among_resources(self) -> Self {
        Self {
            namespace: Namespace(RESOURCES_NAMESPACE.to_owned()),
            ..self
        }
    }

    pub fn is_resources(&self) -> bool {
        self.is_resources_in(RESOURCES_NAMESPACE)
    }

    pub fn is_resources_in(&self, namespace: &str) -> bool {
        self.namespace.0 == namespace && self.name.0.ends_with(RESOURCES_SUFFIX)
    }

    pub fn parse(namespace: &str, name: &str) -> Result<Self, Invalid> {
        Ok(Self {
            namespace: namespace.parse()?,
            name: name.parse()?,
        })
    }
}

impl fmt::Display for ReleaseKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_to_their_rules() {
        assert!("shop-17.eu".parse::<ClusterName>().is_ok());
        for bad in ["", "Shop", "a_b", "-a", "a-", "a..b", "a/b", "é"] {
            assert!(bad.parse::<ClusterName>().is_err(), "{bad}");
        }
        assert!("a.b".parse::<Namespace>().is_err());
        assert!("a".repeat(53).parse::<ReleaseName>().is_ok());
        assert!("a".repeat(54).parse::<ReleaseName>().is_err());
    }
}
