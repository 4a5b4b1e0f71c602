//! The parts of names that a map passes down to all the images inside it, as `global.hub` and
//! `global.tag` do.

use super::group::{NamePart, PartGroup, is_registry_prefix, starts_with_host};
use crate::images::find::key::PartKind;

/// The innermost value of each part that the enclosing maps have given.
#[derive(Debug, Clone, Default)]
pub struct InheritedParts {
    pub(super) registry: Option<String>,
    /// A `repository` that is only the start of a name.
    pub(super) repository: Option<String>,
    pub(super) tag: Option<String>,
    pub(super) version: Option<String>,
}

impl InheritedParts {
    /// Takes over those of a map's parts whose keys name no image in particular.
    pub fn update(&mut self, parts: &[NamePart]) {
        let common = PartGroup::without_stem(parts);
        if let Some(registry) = common.registry()
            && starts_with_host(registry)
        {
            self.registry = Some(registry.to_owned());
        }
        if let Some(repository) = common.word(PartKind::Repository)
            && is_registry_prefix(repository)
        {
            self.repository = Some(repository.to_owned());
        }
        if let Some(tag) = common.word(PartKind::Tag) {
            self.tag = Some(tag.to_owned());
        } else if let Some(version) = common.word(PartKind::Version) {
            self.version = Some(version.to_owned());
        }
    }

    /// Returns whether the only pin is a version without a dot. Such a version, like that of a
    /// file's format, may have nothing to do with any image.
    pub(super) fn has_only_doubtful_version(&self) -> bool {
        let is_doubtful = self
            .version
            .as_ref()
            .is_some_and(|version| !version.contains('.'));
        self.tag.is_none() && is_doubtful
    }
}
