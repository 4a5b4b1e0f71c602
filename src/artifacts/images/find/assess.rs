//! Decides whether a candidate names an image, and how sure that is.

use std::collections::BTreeSet;

use super::candidate::{Candidate, FieldKind};
use super::findings::{Certainty, FoundImage, NameCompleteness, ObjectLocation};
use super::key::KeyHint;
use super::spelling::Spelling;
use crate::images::name::normalised;

/// Istio's injector replaces a container's image if it is this word.
const ISTIO_PLACEHOLDER: &str = "auto";

/// Returns the image's normalised name and what is known about it, or `None` if the candidate is
/// not an image. The caller fills in where it was found.
///
/// `known_origins` are the registries and Docker Hub accounts that the release is known to use.
pub fn assess(
    candidate: &Candidate,
    known_origins: &BTreeSet<&str>,
) -> Option<(String, FoundImage)> {
    let evidence = Evidence::new(candidate, known_origins);
    let image = FoundImage {
        certainty: evidence.certainty()?,
        completeness: evidence.completeness(),
        location: ObjectLocation::default(),
        is_unmistakable: evidence.is_unmistakable(),
        is_secret: candidate.is_secret,
    };
    Some((normalised(evidence.name).ok()?, image))
}

/// Everything that speaks for or against one candidate.
struct Evidence<'a> {
    candidate: &'a Candidate,
    /// The part of the candidate's text that would be the image's name.
    name: &'a str,
    spelling: Spelling<'a>,
    /// Whether other images of the release are at the same registry or Docker Hub account.
    has_known_origin: bool,
    /// Whether the host is a registry, by its name or because other images are there.
    is_at_registry: bool,
}

impl<'a> Evidence<'a> {
    fn new(candidate: &'a Candidate, known_origins: &BTreeSet<&str>) -> Self {
        let name = candidate.image_name();
        let spelling = Spelling::of(name);
        let has_known_origin = spelling
            .origin()
            .is_some_and(|origin| known_origins.contains(origin));
        let is_at_registry =
            spelling.host.is_some() && (has_known_origin || spelling.has_registry_like_host());
        Self {
            candidate,
            name,
            spelling,
            has_known_origin,
            is_at_registry,
        }
    }

    /// Returns whether the field holds exactly the name, with nothing removed from around it.
    fn is_whole_field(&self) -> bool {
        self.name == self.candidate.text
    }

    /// Returns whether the name is a container's image, even if that container is inside a text.
    fn is_container_image(&self) -> bool {
        let is_container_field = matches!(
            self.candidate.field,
            FieldKind::ContainerImage | FieldKind::EmbeddedContainerImage
        );
        is_container_field && self.is_whole_field()
    }

    /// Returns whether the field is known to hold an image, so that the name is not a guess.
    fn is_declared(&self) -> bool {
        let is_conclusive_field = match self.candidate.field {
            FieldKind::ContainerImage => self.name != ISTIO_PLACEHOLDER,
            FieldKind::ResourceImage => {
                self.spelling.has_tag_or_digest() && self.spelling.has_slash()
            }
            FieldKind::EmbeddedContainerImage | FieldKind::Other => false,
        };
        is_conclusive_field && self.is_whole_field()
    }

    fn certainty(&self) -> Option<Certainty> {
        if self.is_declared() {
            return Some(Certainty::Declared);
        }
        if !self.name.is_ascii() || self.spelling.is_something_else() {
            return None;
        }

        let guess = if self.spelling.has_digest {
            Certainty::Likely
        } else if let Some(tag) = self.spelling.tag {
            self.guess_with_tag(tag)?
        } else {
            self.guess_without_tag()?
        };
        if self.candidate.is_alternative || self.spelling.has_in_cluster_host() {
            return Some(Certainty::Possible);
        }
        Some(guess)
    }

    fn guess_with_tag(&self, tag: &str) -> Option<Certainty> {
        if self.candidate.hint == KeyHint::NamesImage || self.is_at_registry {
            Some(Certainty::Likely)
        } else if let Some(host) = self.spelling.host {
            self.guess_at_unknown_host(host)
        } else if self.spelling.has_slash() {
            self.guess_with_account()
        } else {
            self.guess_single_name(tag)
        }
    }

    /// Guesses about `example.com/app:1`, whose host is not known to be a registry.
    fn guess_at_unknown_host(&self, host: &str) -> Option<Certainty> {
        let has_version = self.spelling.has_version_tag();
        let has_port = host.contains(':');
        if has_version && (self.key_mentions_images() || has_port) {
            Some(Certainty::Likely)
        } else if has_version || self.key_mentions_images() {
            Some(Certainty::Possible)
        } else {
            None
        }
    }

    /// Guesses about `account/app:1`, which could also be `namespace/service:port`.
    fn guess_with_account(&self) -> Option<Certainty> {
        let has_version = self.spelling.has_version_tag();
        let has_context = self.key_mentions_images() || self.has_known_origin;
        if has_version && has_context {
            Some(Certainty::Likely)
        } else if has_version || (has_context && !self.spelling.has_port_like_tag()) {
            Some(Certainty::Possible)
        } else {
            None
        }
    }

    /// Guesses about `app:1`, which is far more often an address, a label or a login than an image.
    fn guess_single_name(&self, tag: &str) -> Option<Certainty> {
        let has_version = self.spelling.has_version_tag();
        let is_name_and_version = has_version
            && (tag.contains('.') || tag == "latest")
            && !self.spelling.path.contains('.');
        if is_name_and_version && self.key_mentions_images() {
            return Some(Certainty::Likely);
        }

        let is_possible = (has_version && self.spelling.is_official_image())
            || (is_name_and_version && self.candidate.has_key)
            || (self.key_mentions_images() && !self.spelling.has_port_like_tag());
        is_possible.then_some(Certainty::Possible)
    }

    fn guess_without_tag(&self) -> Option<Certainty> {
        if self.spelling.is_setting_value() {
            return None;
        }

        let is_in_container = self.candidate.field == FieldKind::EmbeddedContainerImage;
        let is_path_at_registry =
            self.spelling.has_registry_like_host() && self.spelling.path.contains('/');
        match self.candidate.hint {
            KeyHint::NamesImage if self.is_at_registry || is_in_container => {
                Some(Certainty::Likely)
            }
            KeyHint::NamesImage => Some(Certainty::Possible),
            KeyHint::MentionsImages if self.is_at_registry => Some(Certainty::Possible),
            _ if is_path_at_registry => Some(Certainty::Possible),
            _ => None,
        }
    }

    fn key_mentions_images(&self) -> bool {
        self.candidate.hint == KeyHint::MentionsImages
    }

    fn completeness(&self) -> NameCompleteness {
        // A container's image without a tag is complete, because the kubelet adds `latest`.
        if !self.spelling.has_tag_or_digest() && !self.is_container_image() {
            NameCompleteness::Untagged
        } else if self.candidate.is_inferred && !self.candidate.is_alternative {
            NameCompleteness::Inferred
        } else {
            NameCompleteness::Written
        }
    }

    /// Returns whether the name cannot be a password. For a guess, that takes a digest, or two of
    /// three signs: a key that calls it an image, a registry, and a version.
    fn is_unmistakable(&self) -> bool {
        if self.is_declared() || self.is_container_image() {
            return true;
        }
        if self.candidate.is_alternative {
            return false;
        }

        let is_called_image = self.candidate.hint == KeyHint::NamesImage
            || (self.key_mentions_images() && self.spelling.has_slash());
        let has_registry = self.is_at_registry || (is_called_image && self.spelling.host.is_some());
        let has_version = self.spelling.has_unmistakable_version_tag();
        let signs = u8::from(is_called_image) + u8::from(has_registry) + u8::from(has_version);
        self.spelling.has_digest || signs >= 2
    }
}
