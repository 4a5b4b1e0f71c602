//! The parts of names, and the groups of parts that belong to one image.

use std::collections::BTreeMap;

use crate::images::find::key::{KeyHint, KeyMeaning, PartKind};
use crate::images::find::spelling::is_host;

const SHA256_HEX_LENGTH: usize = 64;

/// A field whose key names a part of an image's name, and whose value is one word.
pub struct NamePart<'a> {
    /// The field's position in its map.
    pub index: usize,
    pub key: &'a KeyMeaning,
    pub word: &'a str,
}

impl NamePart<'_> {
    /// Returns whether this is a registry whose key names no image in particular.
    pub fn is_common_registry(&self) -> bool {
        self.key.stem.is_empty() && self.key.part == Some(PartKind::Registry)
    }

    /// Returns whether this is a tag, a version or a digest whose key names no image in particular.
    pub fn is_common_pin(&self) -> bool {
        let is_pin = matches!(
            self.key.part,
            Some(PartKind::Tag | PartKind::Version | PartKind::Digest)
        );
        self.key.stem.is_empty() && is_pin
    }
}

/// The parts in one map whose keys have the same stem, and so describe the same image.
#[derive(Default, Clone)]
pub struct PartGroup<'a> {
    parts: Vec<&'a NamePart<'a>>,
}

/// The groups of one map, by their stems.
pub type GroupsByStem<'a> = BTreeMap<&'a [String], PartGroup<'a>>;

impl<'a> PartGroup<'a> {
    /// Returns the group of the parts whose keys name no image in particular.
    pub fn without_stem(parts: &'a [NamePart<'a>]) -> Self {
        let parts = parts
            .iter()
            .filter(|part| part.key.stem.is_empty())
            .collect();
        Self { parts }
    }

    /// Returns the parts of one kind, in the map's order.
    pub fn all(&self, kind: PartKind) -> impl Iterator<Item = &'a NamePart<'a>> {
        self.parts
            .iter()
            .copied()
            .filter(move |part| part.key.part == Some(kind))
    }

    pub fn first(&self, kind: PartKind) -> Option<&'a NamePart<'a>> {
        self.all(kind).next()
    }

    /// Returns the value of the first part of one kind.
    pub fn word(&self, kind: PartKind) -> Option<&'a str> {
        self.first(kind).map(|part| part.word)
    }

    /// Returns the registry, without a scheme before it or a slash after it.
    pub fn registry(&self) -> Option<&'a str> {
        let url = self
            .word(PartKind::Registry)
            .or_else(|| self.registry_in_prefix())?;
        let address = url.split_once("://").map_or(url, |(_, rest)| rest);
        Some(address.trim_end_matches('/'))
    }

    /// Returns a `prefix` that is spelt as a registry and an account. A host alone is not enough,
    /// because metrics and labels have prefixes with dots too.
    fn registry_in_prefix(&self) -> Option<&'a str> {
        let prefix = self.word(PartKind::Prefix)?;
        let has_account = prefix.trim_end_matches('/').contains('/');
        (is_registry_prefix(prefix) && has_account).then_some(prefix)
    }

    /// Returns the digest's hexadecimal digits, if it has as many as a SHA-256.
    pub fn digest_hex(&self) -> Option<&'a str> {
        let digest = self.word(PartKind::Digest)?;
        let hex = digest.strip_prefix("sha256:").unwrap_or(digest);
        (hex.len() == SHA256_HEX_LENGTH).then_some(hex)
    }

    /// Returns whether the group has a pin, which is a tag, a version or a digest.
    pub fn has_pin(&self) -> bool {
        self.first(PartKind::Tag).is_some()
            || self.first(PartKind::Version).is_some()
            || self.digest_hex().is_some()
    }

    fn mentions_images(&self) -> bool {
        self.parts.iter().any(|part| part.key.hint > KeyHint::None)
    }

    fn has_only_tags_and_versions(&self) -> bool {
        self.parts
            .iter()
            .all(|part| matches!(part.key.part, Some(PartKind::Tag | PartKind::Version)))
    }
}

/// Sorts a map's parts into a group for each image.
pub fn group_by_stem<'a>(parts: &'a [NamePart<'a>]) -> GroupsByStem<'a> {
    let mut groups = GroupsByStem::new();
    for part in parts {
        groups.entry(&part.key.stem).or_default().parts.push(part);
    }
    add_versions_of_related_stems(&mut groups);
    groups
}

/// Gives an image that has no pin the version with the most similar stem. For example,
/// `ACME_DATABASE_IMAGE` takes its version from `DATABASE_VERSION`.
fn add_versions_of_related_stems(groups: &mut GroupsByStem) {
    let lone_versions: GroupsByStem = groups
        .iter()
        .filter(|(stem, group)| !stem.is_empty() && group.has_only_tags_and_versions())
        .map(|(stem, group)| (*stem, group.clone()))
        .collect();

    for (stem, group) in groups {
        if !group.mentions_images() || group.has_pin() {
            continue;
        }
        let closest = lone_versions
            .iter()
            .filter(|(other_stem, _)| stem.ends_with(other_stem) || stem.starts_with(other_stem))
            .max_by_key(|(other_stem, _)| other_stem.len());
        if let Some((_, versions)) = closest {
            group.parts.extend(&versions.parts);
        }
    }
}

/// Returns whether a word's first segment is a registry's host.
pub fn starts_with_host(word: &str) -> bool {
    word.split('/').next().is_some_and(is_host)
}

/// Returns whether a word is a registry with at most an account after it, such as `quay.io/org`.
/// That is more often the start of a name than all of it.
pub fn is_registry_prefix(word: &str) -> bool {
    let segment_count = word.trim_end_matches('/').split('/').count();
    let has_tag = word
        .split_once('/')
        .is_some_and(|(_, path)| path.contains(':'));
    starts_with_host(word) && segment_count <= 2 && !word.contains("//") && !has_tag
}
