//! How commands name things: `profile NAME` or `profile/NAME`, singular or plural.

use towline_model::Namespace;

use super::usage;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Cluster,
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
    /// Any other object that is kept for templates.
    Resource,
    Operator,
    Audit,
    Set,
}

impl Kind {
    pub const ALL: [Self; 15] = [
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
        Self::Resource,
        Self::Operator,
        Self::Audit,
        Self::Set,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn parse(word: &str, allowed: &[Self]) -> anyhow::Result<Self> {
        let lowered = word.to_lowercase().replace("clusterprofile", "profile");
        match allowed
            .iter()
            .find(|kind| kind.name() == lowered.strip_suffix('s').unwrap_or(&lowered))
        {
            Some(kind) => Ok(*kind),
            None => usage(format!(
                "{word:?} is not a kind that this command takes; use {}",
                allowed
                    .iter()
                    .map(|kind| kind.name())
                    .collect::<Vec<_>>()
                    .join(", ")
            )),
        }
    }
}

/// The kind, and the words that follow it.
pub fn split(words: &[String], allowed: &[Kind]) -> anyhow::Result<(Kind, Vec<String>)> {
    let Some((first, rest)) = words.split_first() else {
        return usage("say what kind of object is meant");
    };
    let (word, name) = first
        .split_once('/')
        .map_or((first.as_str(), None), |(word, name)| {
            (word, Some(name.to_owned()))
        });
    let words: Vec<_> = name.into_iter().chain(rest.iter().cloned()).collect();
    // The protocol reads an empty name as "all", and an unset shell variable must not mean that.
    if words.iter().any(String::is_empty) {
        return usage("a name cannot be empty");
    }
    Ok((Kind::parse(word, allowed)?, words))
}

/// A Profile is `NAMESPACE/NAME`, or `NAME` with `-n`.
pub fn profile_name(name: &str, namespace: Option<&Namespace>) -> String {
    namespace
        .filter(|_| !name.is_empty() && !name.contains('/'))
        .map_or_else(
            || name.to_owned(),
            |namespace| format!("{namespace}/{name}"),
        )
}

pub fn one(words: &[String], allowed: &[Kind]) -> anyhow::Result<(Kind, String)> {
    match split(words, allowed)? {
        (kind, mut names) if names.len() == 1 => Ok((kind, names.remove(0))),
        (kind, _) => usage(format!("name one {0}, as in {0}/NAME", kind.name())),
    }
}
