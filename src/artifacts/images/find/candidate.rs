//! A word that may name an image, with what its surroundings say about it.

use super::key::KeyHint;
use super::spelling::Spelling;

/// The kind of field that holds a word.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FieldKind {
    #[default]
    Other,
    /// A container's `image`, in a pod template that is itself inside a text.
    EmbeddedContainerImage,
    /// A field named `image` in the object itself, outside any container.
    ResourceImage,
    /// A container's `image`, or that of an image volume.
    ContainerImage,
}

/// A word that may name an image.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub text: String,
    /// What the keys above the word say about it.
    pub hint: KeyHint,
    pub field: FieldKind,
    /// Whether it is the value of a field, a flag or a variable, and not one word among others.
    pub has_key: bool,
    /// Whether it came from a Secret, or from under a key such as `password`.
    pub is_secret: bool,
    /// Whether it was joined with a version, or with a part from an enclosing map.
    pub is_inferred: bool,
    /// Whether it is the less probable of two ways to join the same fields.
    pub is_alternative: bool,
}

impl Candidate {
    /// Makes a candidate for a text that its key calls an image.
    pub fn called_image(text: String) -> Self {
        Self {
            text,
            hint: KeyHint::NamesImage,
            ..Self::default()
        }
    }

    /// Marks this as the less probable way to join its fields.
    pub fn into_alternative(self) -> Self {
        Self {
            is_alternative: true,
            ..self
        }
    }

    /// Drops the hint, so that only the word's spelling can make it an image.
    pub fn without_hint(self) -> Self {
        Self {
            hint: KeyHint::None,
            ..self
        }
    }

    /// Returns whether the word is worth keeping until all objects have been seen.
    pub fn could_be_image(&self) -> bool {
        self.hint == KeyHint::NamesImage || self.text.contains([':', '/'])
    }

    /// Returns the parts of [`Self::image_name`].
    pub fn spelling(&self) -> Spelling<'_> {
        Spelling::of(self.image_name())
    }

    /// Returns the part of the word that would be the image's name. That leaves out a transport or
    /// a label before it, and a tag that is still a placeholder.
    pub fn image_name(&self) -> &str {
        let mut name = self.text.as_str();
        for transport in ["docker://", "docker-pullable://"] {
            name = name.strip_prefix(transport).unwrap_or(name);
        }
        // Charts and other artifacts use this scheme too, so it takes a key that says "image".
        if self.hint == KeyHint::NamesImage {
            name = name.strip_prefix("oci://").unwrap_or(name);
        }
        without_placeholder_tag(without_label(name))
    }
}

/// Removes the label from `label:registry/path:tag`, as a properties file may have it.
fn without_label(text: &str) -> &str {
    let Some((label, rest)) = text.split_once(':') else {
        return text;
    };
    // If a digit follows, the colon is more likely the one in `host:5000/path:tag`.
    let starts_with_letter = rest.starts_with(|c: char| c.is_ascii_alphabetic());
    let has_path_and_tag = rest
        .split_once('/')
        .is_some_and(|(_, path)| path.contains(':'));
    if !label.contains(['/', '[']) && starts_with_letter && has_path_and_tag {
        rest
    } else {
        text
    }
}

/// Removes a tag such as `$VERSION` or `%s`.
fn without_placeholder_tag(text: &str) -> &str {
    match text.rsplit_once(':') {
        Some((name, tag)) if tag.contains(['$', '%']) && !tag.contains('/') => name,
        _ => text,
    }
}
