//! Joins the names that a map gives in parts, such as `registry`, `repository` and `tag`.

use std::collections::{BTreeMap, BTreeSet};

use super::key::{Hint, Key, Role};
use super::shape::{Candidate, Spelling, is_host};

/// A field whose value is one word, and whose key names a part.
pub struct Part<'a> {
    /// Its position in the map.
    pub index: usize,
    pub key: &'a Key,
    pub word: &'a str,
}

impl Part<'_> {
    pub fn is_prefix(&self) -> bool {
        self.key.stem.is_empty() && self.key.role == Some(Role::Registry)
    }

    pub fn is_pin(&self) -> bool {
        self.key.stem.is_empty()
            && matches!(
                self.key.role,
                Some(Role::Tag | Role::Version | Role::Digest)
            )
    }
}

/// The parts that an enclosing map gives to all the images in it, as `global.hub` and `global.tag` do.
#[derive(Debug, Clone, Default)]
pub struct Shared {
    registry: Option<String>,
    /// A `repository` that is only the start of a name.
    repository: Option<String>,
    tag: Option<String>,
    version: Option<String>,
}

/// The parts whose keys have one stem.
#[derive(Default, Clone)]
struct Group<'a> {
    parts: Vec<&'a Part<'a>>,
}

impl<'a> Group<'a> {
    fn all(&self, role: Role) -> impl Iterator<Item = &'a Part<'a>> {
        self.parts
            .iter()
            .copied()
            .filter(move |part| part.key.role == Some(role))
    }

    fn first(&self, role: Role) -> Option<&'a Part<'a>> {
        self.all(role).next()
    }

    fn word(&self, role: Role) -> Option<&'a str> {
        self.first(role).map(|part| part.word)
    }

    fn registry(&self) -> Option<&'a str> {
        // Metrics and labels have prefixes with dots too.
        let has_account = |word: &&str| word.trim_end_matches('/').contains('/');
        let prefix = self
            .word(Role::Prefix)
            .filter(|word| is_bare_prefix(word))
            .filter(has_account);
        let word = self.word(Role::Registry).or(prefix)?;
        Some(
            word.split_once("://")
                .map_or(word, |(_, rest)| rest)
                .trim_end_matches('/'),
        )
    }

    fn digest(&self) -> Option<&'a str> {
        let word = self.word(Role::Digest)?;
        Some(word.strip_prefix("sha256:").unwrap_or(word)).filter(|hex| hex.len() == 64)
    }

    fn names_image(&self) -> bool {
        self.parts.iter().any(|part| part.key.hint > Hint::None)
    }

    fn has_only_pins(&self) -> bool {
        self.parts
            .iter()
            .all(|part| matches!(part.key.role, Some(Role::Tag | Role::Version)))
    }

    fn has_pin(&self) -> bool {
        self.word(Role::Tag)
            .or(self.word(Role::Version))
            .or(self.digest())
            .is_some()
    }
}

fn starts_with_host(prefix: &str) -> bool {
    prefix.split('/').next().is_some_and(is_host)
}

/// A registry and at most an account there, which is more often the start of a name than all of it.
fn is_bare_prefix(word: &str) -> bool {
    starts_with_host(word)
        && word.trim_end_matches('/').matches('/').count() <= 1
        && !word.contains("//")
        && !word
            .split_once('/')
            .is_some_and(|(_, path)| path.contains(':'))
}

/// With `DATABASE_VERSION` beside it, `ACME_DATABASE_IMAGE` needs no version of its own.
fn borrow_pins(groups: &mut BTreeMap<&[String], Group>) {
    let lenders = Vec::from_iter(
        groups
            .iter()
            .filter(|(stem, group)| !stem.is_empty() && group.has_only_pins()),
    );
    let lenders = Vec::from_iter(
        lenders
            .into_iter()
            .map(|(stem, group)| (*stem, group.clone())),
    );
    for (stem, group) in groups
        .iter_mut()
        .filter(|(_, group)| group.names_image() && !group.has_pin())
    {
        let related = lenders
            .iter()
            .filter(|(other, _)| stem.ends_with(other) || stem.starts_with(other));
        if let Some((_, lender)) = related.max_by_key(|(other, _)| other.len()) {
            group.parts.extend(&lender.parts);
        }
    }
}

fn under(prefix: Option<&str>, name: &str) -> String {
    match prefix {
        Some(prefix) if Spelling::of(name).host.is_none() => {
            format!("{}/{name}", prefix.trim_end_matches('/'))
        }
        _ => name.to_owned(),
    }
}

impl Shared {
    /// Takes over those of a map's parts that are for no image in particular.
    pub fn update(&mut self, parts: &[Part]) {
        let group = Group {
            parts: parts
                .iter()
                .filter(|part| part.key.stem.is_empty())
                .collect(),
        };
        if let Some(registry) = group
            .registry()
            .filter(|registry| starts_with_host(registry))
        {
            self.registry = Some(registry.to_owned());
        }
        if let Some(repository) = group
            .word(Role::Repository)
            .filter(|word| is_bare_prefix(word))
        {
            self.repository = Some(repository.to_owned());
        }
        if let Some(tag) = group.word(Role::Tag) {
            self.tag = Some(tag.to_owned());
        } else if let Some(version) = group.word(Role::Version) {
            self.version = Some(version.to_owned());
        }
    }
}

#[derive(Default)]
pub struct Joined {
    pub candidates: Vec<Candidate>,
    /// The positions of the fields that are no names by themselves.
    pub used: BTreeSet<usize>,
}

/// `shared` includes the map's own parts. `hint` is that of the key which the map is under.
pub fn join(parts: &[Part], shared: &Shared, hint: Hint) -> Joined {
    let mut groups = BTreeMap::<&[String], Group>::new();
    for part in parts {
        groups.entry(&part.key.stem).or_default().parts.push(part);
    }
    borrow_pins(&mut groups);
    let common_repository = groups
        .get([].as_slice())
        .and_then(|group| group.first(Role::Repository));
    let mut joiner = Joiner {
        shared,
        hint,
        joined: Joined::default(),
    };
    for group in groups.values() {
        for image in group.all(Role::Image) {
            joiner.join_image(group, image, common_repository);
        }
    }
    for group in groups.values() {
        match group.first(Role::Repository) {
            Some(repository) if !joiner.joined.used.contains(&repository.index) => {
                joiner.join_repository(group, repository);
            }
            None if group.first(Role::Image).is_none() => joiner.join_name(group),
            _ => {}
        }
        let prefixes = group
            .all(Role::Registry)
            .chain(group.all(Role::Prefix))
            .filter(|part| !Spelling::of(part.word).is_pinned());
        joiner.joined.used.extend(prefixes.map(|part| part.index));
    }
    joiner.joined
}

struct Joiner<'a> {
    shared: &'a Shared,
    hint: Hint,
    joined: Joined,
}

impl Joiner<'_> {
    fn join_image(&mut self, group: &Group, image: &Part, common_repository: Option<&Part>) {
        let spelling = Spelling::of(image.word);
        if image.word.contains("://") {
            return;
        }
        let repository = group
            .first(Role::Repository)
            .or(common_repository)
            .filter(|repository| {
                let prefix = Spelling::of(repository.word);
                let is_prefix = starts_with_host(repository.word) || !spelling.has_slash();
                is_prefix
                    && spelling.host.is_none()
                    && !repository.word.contains("://")
                    && !prefix.has_digest
            });
        if spelling.is_pinned() {
            // It is whole as it stands, and is judged as that too. Whether its reader adds a prefix cannot be known.
            let repository = repository
                .map(|part| part.word)
                .filter(|word| starts_with_host(word));
            let name = self.pinned(group, &under(repository, image.word));
            if name.text != image.word {
                let is_own = group.registry().is_some() || spelling.host.is_some();
                self.add(Candidate {
                    is_second_reading: !is_own,
                    ..name
                });
            }
            return;
        }
        self.joined.used.insert(image.index);
        self.joined.used.extend(repository.map(|part| part.index));
        let shared = self
            .shared
            .repository
            .as_deref()
            .filter(|_| !spelling.has_slash() && group.registry().is_none());
        if repository.is_none() && shared.is_some() {
            self.add(Candidate {
                is_second_reading: true,
                ..self.pinned(group, image.word)
            });
        }
        let name = self.pinned(
            group,
            &under(repository.map(|part| part.word).or(shared), image.word),
        );
        // A version far above, such as that of a file's format, may have nothing to do with it.
        if !group.has_pin() && spelling.has_slash() && self.has_only_vague_version() {
            self.add(Candidate {
                text: image.word.to_owned(),
                hint: Hint::Named,
                ..Candidate::default()
            });
        } else {
            self.add(name);
        }
    }

    fn has_only_vague_version(&self) -> bool {
        self.shared.tag.is_none()
            && self
                .shared
                .version
                .as_ref()
                .is_some_and(|version| !version.contains('.'))
    }

    fn join_repository(&mut self, group: &Group, repository: &Part) {
        if repository.word.contains("://") {
            return;
        }
        let is_for_image =
            self.hint.max(repository.key.hint) > Hint::None || group.registry().is_some();
        let has_shared_tag = self.shared.tag.is_some() && starts_with_host(repository.word);
        if !is_for_image && !group.has_pin() && !has_shared_tag {
            return;
        }
        self.joined.used.insert(repository.index);
        let alone = self.pinned(group, repository.word);
        // `name` is either the end of the path, or only what the thing is called.
        let name = group
            .word(Role::Name)
            .filter(|name| !repository.word.ends_with(name));
        let longer = name.map(|name| self.pinned(group, &under(Some(repository.word), name)));
        let spelling = Spelling::of(repository.word);
        let (first, second) = match longer {
            Some(longer) if is_bare_prefix(repository.word) => {
                (longer, spelling.host.is_some().then_some(alone))
            }
            longer => (alone, longer.filter(|_| is_for_image)),
        };
        if is_for_image {
            self.add(first);
        } else {
            // Charts and Git have repositories and versions too, so its spelling has to speak for it.
            if group.word(Role::Tag).is_some() {
                self.add(Candidate {
                    is_second_reading: true,
                    ..first.clone()
                });
            }
            self.add(Candidate {
                hint: Hint::None,
                ..first
            });
        }
        if let Some(second) = second {
            self.add(Candidate {
                is_second_reading: true,
                ..second
            });
        }
    }

    fn join_name(&mut self, group: &Group) {
        // Kustomize's `newName` replaces `name`.
        let new_name = group.all(Role::Name).find(|part| part.key.is_replacement);
        let Some(name) = new_name.or(group.first(Role::Name)) else {
            return;
        };
        let spelling = Spelling::of(name.word);
        let is_for_image = self.hint.max(name.key.hint) > Hint::None || group.registry().is_some();
        let has_own_tag = group.word(Role::Tag).is_some();
        if is_for_image && (group.has_pin() || spelling.has_slash() || spelling.is_pinned()) {
            self.joined
                .used
                .extend(group.all(Role::Name).map(|part| part.index));
            let candidate = self.pinned(group, name.word);
            let is_vague =
                !has_own_tag && !spelling.is_pinned() && !Spelling::of(&candidate.text).has_slash();
            self.add(Candidate {
                is_second_reading: is_vague,
                ..candidate
            });
        } else if group.has_pin()
            && (spelling.host.is_some() || (spelling.has_slash() && has_own_tag))
        {
            self.joined.used.insert(name.index);
            self.add(Candidate {
                hint: Hint::None,
                ..self.pinned(group, name.word)
            });
        }
    }

    /// Adds the registry, the tag and the digest that `name` lacks.
    fn pinned(&self, group: &Group, name: &str) -> Candidate {
        let spelling = Spelling::of(name);
        let mut text = under(group.registry().or(self.shared.registry.as_deref()), name);
        let mut is_inferred = group.registry().is_none() && text != name;
        if !spelling.is_pinned() {
            let own = (group.word(Role::Tag), group.word(Role::Version));
            let (tag, version) = if group.has_pin() {
                own
            } else {
                (self.shared.tag.as_deref(), self.shared.version.as_deref())
            };
            // No tag can have a `+`, so the reader must make something else of such a version.
            if let Some(pin) = tag.or(version).filter(|pin| !pin.contains(['+', '/', '*'])) {
                text.push(if pin.starts_with("sha256:") { '@' } else { ':' });
                text.push_str(pin);
                is_inferred |= tag.is_none() || !group.has_pin();
            }
        }
        if let Some(digest) = group.digest().filter(|_| !text.contains('@')) {
            text = format!("{text}@sha256:{digest}");
        }
        Candidate {
            text,
            hint: Hint::Named,
            is_inferred,
            ..Candidate::default()
        }
    }

    fn add(&mut self, candidate: Candidate) {
        self.joined.candidates.push(candidate);
    }
}
