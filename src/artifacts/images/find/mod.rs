//! Finds the images that Kubernetes objects name. It does no I/O, and goes by shape, never by a chart's name.
//!
//! `walk` visits every text of an object, also inside the documents that `embedded` reads out of other texts. `split`
//! joins the names that come in parts, and `shape` judges each text by its spelling and by the `key` that it is under.

mod embedded;
mod key;
mod shape;
mod split;
mod tree;
mod walk;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;
use towline_model::text::one_line;

use self::shape::Candidate;

/// How sure it is that a text names an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// It is spelt like one, and so are other things.
    Possible,
    /// Its key, its registry or its digest says so.
    Likely,
    /// It is no guess: a container has it, or an operator listed it.
    Declared,
}

/// How much of a name the object spells out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wording {
    /// It has no tag. The name says `latest`, though whoever reads it may add another.
    Untagged,
    /// It is joined with a version, or with a part from further up. Whoever reads it may join them otherwise.
    Inferred,
    Written,
}

/// The object in which a text was found.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub release: String,
    pub kind: String,
    /// Empty if it may not be shown.
    pub name: String,
}

impl fmt::Display for Place {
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    pub certainty: Certainty,
    pub wording: Wording,
    pub place: Place,
    /// No password would be spelt and placed like this, so it may be shown even if it came from a Secret.
    pub is_plain: bool,
    /// It was found nowhere but in what came from a Secret.
    pub is_secret: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Findings {
    /// By their normalised names.
    pub images: BTreeMap<String, Found>,
    /// Where a secret text may be an image. The text itself is not kept.
    pub withheld: BTreeSet<Place>,
    /// The releases that could not be rendered as an upgrade, which may have hooks of its own.
    pub without_upgrade: BTreeSet<String>,
}

impl Findings {
    /// Adds an image that an operator asks for.
    pub fn declare(&mut self, name: String) {
        let found = Found {
            certainty: Certainty::Declared,
            wording: Wording::Written,
            place: Place::default(),
            is_plain: true,
            is_secret: false,
        };
        self.insert(name, found);
    }

    pub fn merge(&mut self, other: Self) {
        for (name, found) in other.images {
            self.insert(name, found);
        }
        self.withheld.extend(other.withheld);
        self.without_upgrade.extend(other.without_upgrade);
    }

    /// Marks the guesses that came from a Secret, and withholds those of them that are not plainly images.
    pub fn mark_secret(&mut self, is_secret: impl Fn(&str) -> bool) {
        self.images.retain(|name, found| {
            found.is_secret |= is_secret(name);
            let is_withheld = found.is_secret && !found.is_plain;
            if is_withheld {
                self.withheld.insert(found.place.clone());
            }
            !is_withheld
        });
    }

    pub fn edit_places(&mut self, edit: impl Fn(&mut Place)) {
        for found in self.images.values_mut() {
            edit(&mut found.place);
        }
        for mut place in std::mem::take(&mut self.withheld) {
            edit(&mut place);
            self.withheld.insert(place);
        }
    }

    /// What may be missing although nothing is known to be, as sentences that hold no secret.
    pub fn doubts(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        for (name, found) in &self.images {
            if found.wording == Wording::Untagged {
                doubts.push(format!(
                    "{name} has no tag in {}, so the site may ask for another",
                    found.place
                ));
            }
        }
        for place in &self.withheld {
            doubts.push(format!(
                "a secret text in {place} may be an image, and was not looked up"
            ));
        }
        for release in &self.without_upgrade {
            doubts.push(format!("{release} cannot be rendered as an upgrade here, so its upgrade's hooks are unknown"));
        }
        doubts
    }

    fn insert(&mut self, name: String, found: Found) {
        let known = match self.images.entry(name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(found);
                return;
            }
        };
        if found.certainty > known.certainty {
            known.certainty = found.certainty;
            known.place = found.place;
        }
        known.wording = known.wording.max(found.wording);
        known.is_plain |= found.is_plain;
        known.is_secret &= found.is_secret;
    }
}

/// Takes the objects of one release, one at a time.
#[derive(Default)]
pub struct Finder {
    candidates: BTreeMap<Candidate, Place>,
}

impl Finder {
    pub fn add(&mut self, object: &Value) {
        let place = Place {
            release: String::new(),
            kind: one_line(object["kind"].as_str().unwrap_or_default(), 63),
            name: one_line(object["metadata"]["name"].as_str().unwrap_or_default(), 253),
        };
        for candidate in walk::candidates(object) {
            self.candidates
                .entry(candidate)
                .or_insert_with(|| place.clone());
        }
    }

    pub fn finish(self) -> Findings {
        // A text is more likely an image if it lies where the release's other images do.
        let unknown = BTreeSet::new();
        let is_sure = |candidate: &&Candidate| {
            candidate
                .judge(&unknown)
                .is_some_and(|(_, found)| found.certainty >= Certainty::Likely)
        };
        let origins = self
            .candidates
            .keys()
            .filter(is_sure)
            .filter_map(Candidate::origin)
            .collect();

        let mut findings = Findings::default();
        for (candidate, place) in &self.candidates {
            if let Some((name, found)) = candidate.judge(&origins) {
                findings.insert(
                    name,
                    Found {
                        place: place.clone(),
                        ..found
                    },
                );
            }
        }
        findings.mark_secret(|_| false);
        findings
    }
}

#[cfg(test)]
mod tests;
