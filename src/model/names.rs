//! Names, each a type that enforces the rule that Kubernetes or Helm has for it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::text::one_line;

const SUBDOMAIN_ALPHABET: &str = "lower-case letters, digits, '-' and '.'";

/// Checks the characters of an RFC 1123 label, but not its length.
fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(is_allowed)
}

/// Checks the characters of an RFC 1123 subdomain, but not its length.
pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

fn is_profile_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((namespace, name)) => is_dns_label(namespace) && is_dns_subdomain(name),
        None => is_dns_subdomain(text),
    }
}

/// Returns whether `text` can be a chart's name, or one folder of a chart's path in a registry.
pub fn is_chart_name_segment(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.starts_with(|first: char| first.is_ascii_alphanumeric()) && text.bytes().all(is_allowed)
}

/// Declares a string type that is validated when it is parsed or deserialised. `noun` and
/// `alphabet` go into the error message.
macro_rules! validated_name {
    (
        $(#[$meta:meta])*
        $type:ident {
            noun: $noun:literal,
            max_bytes: $max_bytes:literal,
            is_valid: $is_valid:expr,
            alphabet: $alphabet:expr,
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $type(pub(crate) String);

        impl $type {
            /// Returns the name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                if text.len() <= $max_bytes && $is_valid(&text) {
                    return Ok(Self(text));
                }
                Err(Invalid(format!(
                    "{:?} is not a valid {}: use at most {} {}, starting and ending with a letter \
                     or digit",
                    one_line(&text, 80),
                    $noun,
                    $max_bytes,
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

validated_name! {
    /// The name of an operator.
    OperatorName {
        noun: "operator name",
        max_bytes: 63,
        is_valid: is_dns_subdomain,
        alphabet: SUBDOMAIN_ALPHABET,
    }
}

validated_name! {
    /// The name of a cluster. It is unique in the fleet, whatever namespace the cluster is in.
    ClusterName {
        noun: "cluster name",
        max_bytes: 253,
        is_valid: is_dns_subdomain,
        alphabet: SUBDOMAIN_ALPHABET,
    }
}

validated_name! {
    /// The name of a profile: `NAME` for a ClusterProfile, and `NAMESPACE/NAME` for a Profile.
    ProfileName {
        noun: "profile name",
        max_bytes: 253,
        is_valid: is_profile_name,
        alphabet: SUBDOMAIN_ALPHABET,
    }
}

validated_name! {
    /// The name of a HealthRule, a Classifier, a Window, a Registry, a Rollout, or a Rollout's stage.
    RuleName {
        noun: "name",
        max_bytes: 253,
        is_valid: is_dns_subdomain,
        alphabet: SUBDOMAIN_ALPHABET,
    }
}

validated_name! {
    /// The name of a Secret or a ConfigMap.
    SecretName {
        noun: "name",
        max_bytes: 253,
        is_valid: is_dns_subdomain,
        alphabet: SUBDOMAIN_ALPHABET,
    }
}

validated_name! {
    /// The name of a Helm release.
    ReleaseName {
        noun: "release name",
        max_bytes: 53,
        is_valid: is_dns_subdomain,
        alphabet: SUBDOMAIN_ALPHABET,
    }
}

validated_name! {
    /// The name of a Kubernetes namespace, or of a namespace at the hub.
    Namespace {
        noun: "namespace",
        max_bytes: 63,
        is_valid: is_dns_label,
        alphabet: "lower-case letters, digits and '-'",
    }
}

impl ProfileName {
    /// Returns the namespace of a Profile, or `None` for a ClusterProfile.
    pub fn namespace(&self) -> Option<Namespace> {
        let (namespace, _) = self.0.split_once('/')?;
        Some(Namespace(namespace.to_owned()))
    }

    /// Returns the name without its namespace, as `metadata.name` has it.
    pub fn without_namespace(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the same name in `namespace`. With `None` the name is unchanged.
    pub fn in_namespace(&self, namespace: Option<&Namespace>) -> Self {
        match namespace {
            Some(namespace) => Self(format!("{namespace}/{}", self.without_namespace())),
            None => self.clone(),
        }
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_name_is_a_dns_subdomain() {
        assert!("shop-17.eu".parse::<ClusterName>().is_ok());
        for invalid in ["", "Shop", "a_b", "-a", "a-", "a..b", "a/b", "é"] {
            assert!(invalid.parse::<ClusterName>().is_err(), "{invalid}");
        }
    }

    #[test]
    fn a_namespace_has_no_dots() {
        assert!("a.b".parse::<Namespace>().is_err());
    }

    #[test]
    fn a_release_name_has_helms_length_limit() {
        assert!("a".repeat(53).parse::<ReleaseName>().is_ok());
        assert!("a".repeat(54).parse::<ReleaseName>().is_err());
    }
}
