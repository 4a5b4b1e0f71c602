//! Parses the words that name objects, as kubectl does: `profile NAME` or `profile/NAME`, with the
//! kind in the singular or the plural.

use towline_model::Namespace;

use crate::cli::exit::usage_error;

/// A kind of object that the hub keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    Cluster,
    /// A ClusterProfile or a Profile.
    Profile,
    Release,
    Chart,
    Secret,
    HealthRule,
    Token,
    Event,
    ConfigMap,
    Classifier,
    Rollout,
    Window,
    Registry,
    /// Any other Kubernetes object that the hub keeps for profiles' templates to read.
    Resource,
    Operator,
    /// An entry of the audit log.
    Audit,
    /// The objects that `apply --set` has recorded together.
    Set,
}

impl ObjectKind {
    /// Every kind, in the order in which an error message lists them.
    pub const ALL: [Self; 17] = [
        Self::Cluster,
        Self::Profile,
        Self::Release,
        Self::Chart,
        Self::Secret,
        Self::HealthRule,
        Self::Token,
        Self::Event,
        Self::ConfigMap,
        Self::Classifier,
        Self::Rollout,
        Self::Window,
        Self::Registry,
        Self::Resource,
        Self::Operator,
        Self::Audit,
        Self::Set,
    ];

    /// Returns the kind as the hub's API spells it.
    pub fn api_name(self) -> &'static str {
        match self {
            Self::Cluster => "Cluster",
            Self::Profile => "Profile",
            Self::Release => "Release",
            Self::Chart => "Chart",
            Self::Secret => "Secret",
            Self::HealthRule => "HealthRule",
            Self::Token => "Token",
            Self::Event => "Event",
            Self::ConfigMap => "ConfigMap",
            Self::Classifier => "Classifier",
            Self::Rollout => "Rollout",
            Self::Window => "Window",
            Self::Registry => "Registry",
            Self::Resource => "Resource",
            Self::Operator => "Operator",
            Self::Audit => "Audit",
            Self::Set => "Set",
        }
    }

    /// Returns the kind as a user types it, in the singular.
    pub fn name(self) -> String {
        self.api_name().to_lowercase()
    }

    fn parse(word: &str, allowed: &[Self]) -> anyhow::Result<Self> {
        let lowercase = word.to_lowercase().replace("clusterprofile", "profile");
        let singular = match lowercase.as_str() {
            "registries" => "registry",
            other => other.strip_suffix('s').unwrap_or(other),
        };
        if let Some(kind) = allowed.iter().find(|kind| kind.name() == singular) {
            return Ok(*kind);
        }

        let names: Vec<_> = allowed.iter().map(|kind| kind.name()).collect();
        Err(usage_error(format!(
            "{word:?} is not a kind that this command takes; use {}",
            names.join(", ")
        )))
    }
}

/// Returns the kind that `words` start with, and the words that follow it.
pub fn split_kind(
    words: &[String],
    allowed: &[ObjectKind],
) -> anyhow::Result<(ObjectKind, Vec<String>)> {
    let Some((first, rest)) = words.split_first() else {
        return Err(usage_error("say what kind of object is meant"));
    };
    let (kind, mut names) = match first.split_once('/') {
        Some((kind, name)) => (kind, vec![name.to_owned()]),
        None => (first.as_str(), Vec::new()),
    };
    names.extend_from_slice(rest);

    // The protocol reads an empty name as "all", and an unset shell variable must not mean that.
    if names.iter().any(String::is_empty) {
        return Err(usage_error("a name cannot be empty"));
    }
    Ok((ObjectKind::parse(kind, allowed)?, names))
}

/// Returns the only one of `names`, and fails if there are more or none.
pub fn single_name(kind: ObjectKind, mut names: Vec<String>) -> anyhow::Result<String> {
    if names.len() != 1 {
        let kind = kind.name();
        return Err(usage_error(format!("name one {kind}, as in {kind}/NAME")));
    }
    Ok(names.remove(0))
}

/// Returns a profile's name as the hub knows it. That is `NAMESPACE/NAME` for a Profile, which a
/// user may also give as `NAME` with `-n NAMESPACE`.
pub fn qualified_profile_name(name: &str, namespace: Option<&Namespace>) -> String {
    match namespace {
        Some(namespace) if !name.is_empty() && !name.contains('/') => format!("{namespace}/{name}"),
        _ => name.to_owned(),
    }
}
