//! Makes whole names from the parts in one map.
//!
//! A name is built around an `image` if the group has one, else around a `repository`, and else
//! around a `name`. Where programs differ in how they join such fields, the less common way is
//! added too, as an alternative.

use std::collections::BTreeSet;

use super::group::{NamePart, PartGroup, group_by_stem, is_registry_prefix, starts_with_host};
use super::inherited::InheritedParts;
use crate::images::find::candidate::Candidate;
use crate::images::find::key::{KeyHint, PartKind};
use crate::images::find::spelling::Spelling;

/// The result of joining one map's parts.
#[derive(Default)]
pub struct JoinedNames {
    pub candidates: Vec<Candidate>,
    /// The positions of the fields that are only parts, and must not count as names by themselves.
    pub consumed_fields: BTreeSet<usize>,
}

/// Joins the parts of one map. `inherited` has already been updated with them, and `map_hint` is
/// the hint of the key that the map is under.
pub fn join_parts(
    parts: &[NamePart],
    inherited: &InheritedParts,
    map_hint: KeyHint,
) -> JoinedNames {
    let groups = group_by_stem(parts);
    let common_repository = PartGroup::without_stem(parts).first(PartKind::Repository);
    let mut joiner = Joiner {
        inherited,
        map_hint,
        result: JoinedNames::default(),
    };

    // All images come first, because one may consume a repository of another group.
    for group in groups.values() {
        let repository = group.first(PartKind::Repository).or(common_repository);
        for image in group.all(PartKind::Image) {
            joiner.join_image(group, image, repository);
        }
    }

    for group in groups.values() {
        if let Some(repository) = group.first(PartKind::Repository) {
            if !joiner.result.consumed_fields.contains(&repository.index) {
                joiner.join_repository(group, repository);
            }
        } else if group.first(PartKind::Image).is_none() {
            joiner.join_name(group);
        }
        joiner.consume_registries(group);
    }
    joiner.result
}

struct Joiner<'a> {
    inherited: &'a InheritedParts,
    map_hint: KeyHint,
    result: JoinedNames,
}

impl Joiner<'_> {
    fn add(&mut self, candidate: Candidate) {
        self.result.candidates.push(candidate);
    }

    fn consume(&mut self, part: &NamePart) {
        self.result.consumed_fields.insert(part.index);
    }

    /// Consumes a group's registries and prefixes, unless one is a whole name with a tag.
    fn consume_registries(&mut self, group: &PartGroup) {
        for part in group
            .all(PartKind::Registry)
            .chain(group.all(PartKind::Prefix))
        {
            if !Spelling::of(part.word).has_tag_or_digest() {
                self.consume(part);
            }
        }
    }

    /// Returns whether anything besides its spelling says that a `repository` or a `name` belongs
    /// to an image.
    fn is_about_image(&self, group: &PartGroup, part: &NamePart) -> bool {
        self.map_hint.max(part.key.hint) > KeyHint::None || group.registry().is_some()
    }

    /// Builds a name around an `image`, which a `repository` beside it may be the start of.
    fn join_image(&mut self, group: &PartGroup, image: &NamePart, repository: Option<&NamePart>) {
        if is_url(image.word) {
            return;
        }
        let spelling = Spelling::of(image.word);
        let repository = repository.filter(|repository| can_precede(repository.word, &spelling));
        if spelling.has_tag_or_digest() {
            self.join_tagged_image(group, image, repository);
        } else {
            self.join_untagged_image(group, image, repository);
        }
    }

    /// An image that has a tag is not consumed, so it is also assessed as it stands. Whether the
    /// program that reads it adds a prefix cannot be known.
    fn join_tagged_image(
        &mut self,
        group: &PartGroup,
        image: &NamePart,
        repository: Option<&NamePart>,
    ) {
        let prefix = repository
            .map(|repository| repository.word)
            .filter(|word| starts_with_host(word));
        let candidate = self.complete(group, &with_prefix(prefix, image.word));
        if candidate.text == image.word {
            return;
        }

        let has_own_registry =
            group.registry().is_some() || Spelling::of(image.word).host.is_some();
        if has_own_registry {
            self.add(candidate);
        } else {
            self.add(candidate.into_alternative());
        }
    }

    fn join_untagged_image(
        &mut self,
        group: &PartGroup,
        image: &NamePart,
        repository: Option<&NamePart>,
    ) {
        let has_slash = Spelling::of(image.word).has_slash();
        self.consume(image);

        let mut prefix = None;
        if let Some(repository) = repository {
            self.consume(repository);
            prefix = Some(repository.word);
        } else if let Some(inherited_repository) = &self.inherited.repository
            && !has_slash
            && group.registry().is_none()
        {
            // The repository is from further up, and may not be meant for this image.
            prefix = Some(inherited_repository.as_str());
            self.add(self.complete(group, image.word).into_alternative());
        }

        if has_slash && !group.has_pin() && self.inherited.has_only_doubtful_version() {
            self.add(Candidate::called_image(image.word.to_owned()));
        } else {
            self.add(self.complete(group, &with_prefix(prefix, image.word)));
        }
    }

    /// Builds a name around a `repository` that no `image` has consumed.
    fn join_repository(&mut self, group: &PartGroup, repository: &NamePart) {
        if is_url(repository.word) {
            return;
        }
        let is_about_image = self.is_about_image(group, repository);
        let inherits_tag = self.inherited.tag.is_some() && starts_with_host(repository.word);
        if !is_about_image && !group.has_pin() && !inherits_tag {
            return;
        }
        self.consume(repository);

        // A `name` beside it is either the end of the path, or only what the thing is called.
        let without_name = self.complete(group, repository.word);
        let with_name = group
            .word(PartKind::Name)
            .filter(|name| !repository.word.ends_with(name))
            .map(|name| self.complete(group, &with_prefix(Some(repository.word), name)));
        let (preferred, alternative) = match with_name {
            Some(with_name) if is_registry_prefix(repository.word) => {
                let could_be_whole = Spelling::of(repository.word).host.is_some();
                (with_name, could_be_whole.then_some(without_name))
            }
            Some(with_name) if is_about_image => (without_name, Some(with_name)),
            _ => (without_name, None),
        };

        if is_about_image {
            self.add(preferred);
        } else {
            // Charts and Git have repositories and versions too, so the spelling has to decide. A
            // `tag` is still enough to make it possible.
            if group.first(PartKind::Tag).is_some() {
                self.add(preferred.clone().into_alternative());
            }
            self.add(preferred.without_hint());
        }
        if let Some(alternative) = alternative {
            self.add(alternative.into_alternative());
        }
    }

    /// Builds a name around a `name`, in a group that has neither an `image` nor a `repository`.
    fn join_name(&mut self, group: &PartGroup) {
        // Kustomize's `newName` replaces `name`.
        let new_name = group
            .all(PartKind::Name)
            .find(|part| part.key.is_replacement);
        let Some(name) = new_name.or(group.first(PartKind::Name)) else {
            return;
        };
        let spelling = Spelling::of(name.word);
        let has_tag_field = group.first(PartKind::Tag).is_some();

        let is_more_than_a_word =
            group.has_pin() || spelling.has_slash() || spelling.has_tag_or_digest();
        if self.is_about_image(group, name) && is_more_than_a_word {
            for part in group.all(PartKind::Name) {
                self.consume(part);
            }
            let mut candidate = self.complete(group, name.word);
            // A single word with a `version` beside it could be any kind of thing.
            candidate.is_alternative = !has_tag_field
                && !spelling.has_tag_or_digest()
                && !Spelling::of(&candidate.text).has_slash();
            self.add(candidate);
            return;
        }

        let is_spelt_like_image =
            spelling.host.is_some() || (spelling.has_slash() && has_tag_field);
        if group.has_pin() && is_spelt_like_image {
            self.consume(name);
            self.add(self.complete(group, name.word).without_hint());
        }
    }

    /// Adds the registry, the tag and the digest that `name` lacks. They come from the group, or
    /// else from the enclosing maps.
    fn complete(&self, group: &PartGroup, name: &str) -> Candidate {
        let registry = group.registry().or(self.inherited.registry.as_deref());
        let mut text = with_prefix(registry, name);
        let mut is_inferred = group.registry().is_none() && text != name;

        if !Spelling::of(name).has_tag_or_digest()
            && let Some(tag) = self.tag_or_version(group)
            // No tag can hold these characters, so the program must make something else of it.
            && !tag.contains(['+', '/', '*'])
        {
            let separator = if tag.starts_with("sha256:") { '@' } else { ':' };
            text = format!("{text}{separator}{tag}");
            is_inferred |= group.first(PartKind::Tag).is_none();
        }

        if let Some(hex) = group.digest_hex()
            && !text.contains('@')
        {
            text = format!("{text}@sha256:{hex}");
        }
        Candidate {
            is_inferred,
            ..Candidate::called_image(text)
        }
    }

    /// Returns the text to use as a tag. A group that has any pin of its own inherits none.
    fn tag_or_version<'a>(&'a self, group: &PartGroup<'a>) -> Option<&'a str> {
        if group.has_pin() {
            group.word(PartKind::Tag).or(group.word(PartKind::Version))
        } else {
            let inherited = self.inherited;
            inherited.tag.as_deref().or(inherited.version.as_deref())
        }
    }
}

fn is_url(word: &str) -> bool {
    word.contains("://")
}

/// Returns whether a `repository` can be the start of the name whose end is `image`.
fn can_precede(repository: &str, image: &Spelling) -> bool {
    let is_plain_path = !is_url(repository) && !Spelling::of(repository).has_digest;
    let fits_image = image.host.is_none() && (starts_with_host(repository) || !image.has_slash());
    is_plain_path && fits_image
}

/// Puts a prefix before a name, unless the name already has a registry.
fn with_prefix(prefix: Option<&str>, name: &str) -> String {
    match prefix {
        Some(prefix) if Spelling::of(name).host.is_none() => {
            format!("{}/{name}", prefix.trim_end_matches('/'))
        }
        _ => name.to_owned(),
    }
}
