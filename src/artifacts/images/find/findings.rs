//! The result of a search for images.
//!
//! Each image that is found will be printed and looked up at a registry. A password can be spelt
//! like an image, so a guess that came from a Secret is withheld unless it is unmistakably an
//! image.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// How sure it is that a text names an image, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The text is spelt like an image, but so are other things.
    Possible,
    /// The text's key, registry or digest says that it is an image.
    Likely,
    /// It is not a guess. It is a container's image, a custom resource's `image` with a path and a
    /// tag or digest, or a name that an operator listed. The docs call such an image *certain*.
    Declared,
}

/// How much of an image's name the object spells out, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameCompleteness {
    /// The text has no tag. The name that was found says `latest`, but the program that reads the
    /// text may add another.
    Untagged,
    /// The name was joined with a version, or with a part from an enclosing map. The program that
    /// reads those parts may join them differently.
    Inferred,
    /// The object gives the whole name.
    Written,
}

/// The object in which a text was found. It displays as a phrase, such as "the Pod a of ns/web".
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectLocation {
    /// The release that the object belongs to, or empty if the caller has not set it.
    pub release: String,
    pub kind: String,
    /// The object's name, or empty if that may be secret and must not be shown.
    pub name: String,
}

impl fmt::Display for ObjectLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() {
            write!(f, "a {}", self.kind)?;
        } else {
            write!(f, "the {} {}", self.kind, self.name)?;
        }
        if !self.release.is_empty() {
            write!(f, " of {}", self.release)?;
        }
        Ok(())
    }
}

/// What is known about one image that was found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FoundImage {
    pub certainty: Certainty,
    pub completeness: NameCompleteness,
    /// Where the image was found with the most certainty.
    pub location: ObjectLocation,
    /// Whether the name's spelling and its field rule out that it is a password. If so, the name
    /// may be shown even if it came from a Secret.
    pub is_unmistakable: bool,
    /// Whether it was found only in text that came from a Secret.
    pub is_secret: bool,
}

impl FoundImage {
    /// Takes in another sighting of the same image, and keeps the stronger evidence of the two.
    fn merge(&mut self, other: Self) {
        if other.certainty > self.certainty {
            self.certainty = other.certainty;
            self.location = other.location;
        }
        self.completeness = self.completeness.max(other.completeness);
        self.is_unmistakable |= other.is_unmistakable;
        self.is_secret &= other.is_secret;
    }
}

/// The images of one or more releases, and the reasons why the list may be incomplete.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FoundImages {
    /// The images by their normalised names.
    pub images: BTreeMap<String, FoundImage>,
    /// The objects in which a secret text may be an image. The text itself is not kept.
    pub withheld_locations: BTreeSet<ObjectLocation>,
    /// The releases that could not be rendered as an upgrade. The images of their upgrade hooks may
    /// be missing.
    pub unrendered_upgrades: BTreeSet<String>,
}

impl FoundImages {
    /// Adds an image that an operator asks for, by its normalised name.
    pub fn declare(&mut self, name: String) {
        let image = FoundImage {
            certainty: Certainty::Declared,
            completeness: NameCompleteness::Written,
            location: ObjectLocation::default(),
            is_unmistakable: true,
            is_secret: false,
        };
        self.insert(name, image);
    }

    /// Adds everything that another search has found.
    pub fn merge(&mut self, other: Self) {
        for (name, image) in other.images {
            self.insert(name, image);
        }
        self.withheld_locations.extend(other.withheld_locations);
        self.unrendered_upgrades.extend(other.unrendered_upgrades);
    }

    /// Marks the images for whose names `is_secret` is true as having come from a Secret, and
    /// withholds those of them that could be something else.
    pub fn mark_secret(&mut self, is_secret: impl Fn(&str) -> bool) {
        for (name, image) in &mut self.images {
            image.is_secret |= is_secret(name);
        }
        self.withhold_possible_secrets();
    }

    /// Applies `edit` to the location of every image, and of every text that was withheld.
    pub fn edit_locations(&mut self, edit: impl Fn(&mut ObjectLocation)) {
        for image in self.images.values_mut() {
            edit(&mut image.location);
        }
        for mut location in std::mem::take(&mut self.withheld_locations) {
            edit(&mut location);
            self.withheld_locations.insert(location);
        }
    }

    /// Returns a sentence for each reason why an image may be missing. None of them holds a secret.
    pub fn doubts(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        for (name, image) in &self.images {
            if image.completeness == NameCompleteness::Untagged {
                let location = &image.location;
                doubts.push(format!(
                    "{name} has no tag in {location}, so the site may ask for another"
                ));
            }
        }
        for location in &self.withheld_locations {
            doubts.push(format!(
                "a secret text in {location} may be an image, and was not looked up"
            ));
        }
        for release in &self.unrendered_upgrades {
            doubts.push(format!(
                "{release} cannot be rendered as an upgrade here, \
                 so its upgrade's hooks are unknown"
            ));
        }
        doubts
    }

    pub(super) fn insert(&mut self, name: String, image: FoundImage) {
        if let Some(known) = self.images.get_mut(&name) {
            known.merge(image);
        } else {
            self.images.insert(name, image);
        }
    }

    /// Removes the images that came from a Secret and could be a password, and keeps only where
    /// they were.
    pub(super) fn withhold_possible_secrets(&mut self) {
        let possible_secrets = self
            .images
            .extract_if(.., |_, image| image.is_secret && !image.is_unmistakable);
        for (_, image) in possible_secrets {
            self.withheld_locations.insert(image.location);
        }
    }
}
