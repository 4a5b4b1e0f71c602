//! Finds the images that Kubernetes objects name.
//!
//! A container's `image` is easy. But operators also start pods with images that they are given in
//! flags, variables, custom resources and configuration files, so much of this is guessing. It goes
//! by how a text is spelt and where it stands, never by a chart's name, and it does no I/O.
//!
//! Start with the finder in this file. For each object:
//!
//! 1. `walk` visits every text in it. `embedded` and `plain_text` parse a text that is itself a
//!    document into a `tree`, after `variables` are filled in, and the walk goes on inside that.
//! 2. `key` says what each field's name hints at. `parts` uses that to join names that are given as
//!    a registry, a repository and a tag.
//! 3. Each word that could be an image becomes a `candidate`.
//!
//! Once all objects are seen, `assess` weighs each candidate's context and its `spelling`, and the
//! results are collected in `findings`.

mod assess;
mod candidate;
mod embedded;
mod findings;
mod key;
mod parts;
mod plain_text;
mod spelling;
mod tree;
mod variables;
mod walk;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use towline_model::text::one_line;

use assess::assess;
use candidate::Candidate;
pub use findings::{Certainty, FoundImage, FoundImages, NameCompleteness, ObjectLocation};

const MAX_KIND_BYTES: usize = 63;
const MAX_NAME_BYTES: usize = 253;

/// Finds the images of one release. Give it each of the release's objects, and then finish it.
#[derive(Default)]
pub struct ImageFinder {
    /// Each candidate, with the first object in which it was seen.
    candidates: BTreeMap<Candidate, ObjectLocation>,
}

impl ImageFinder {
    /// Searches one Kubernetes object.
    pub fn add(&mut self, object: &Value) {
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let location = ObjectLocation {
            release: String::new(),
            kind: one_line(kind, MAX_KIND_BYTES),
            name: one_line(name, MAX_NAME_BYTES),
        };
        for candidate in walk::candidates_in(object) {
            self.candidates
                .entry(candidate)
                .or_insert_with(|| location.clone());
        }
    }

    /// Decides which of the texts that were seen are images.
    pub fn finish(self) -> FoundImages {
        let known_origins = self.origins_of_likely_images();
        let mut findings = FoundImages::default();
        for (candidate, location) in &self.candidates {
            if let Some((name, mut image)) = assess(candidate, &known_origins) {
                image.location = location.clone();
                findings.insert(name, image);
            }
        }
        findings.withhold_possible_secrets();
        findings
    }

    /// Returns the registries and Docker Hub accounts of the candidates that are likely images by
    /// themselves. Any other text is more likely an image if it points to the same place.
    fn origins_of_likely_images(&self) -> BTreeSet<&str> {
        let no_origins = BTreeSet::new();
        let mut origins = BTreeSet::new();
        for candidate in self.candidates.keys() {
            if let Some((_, image)) = assess(candidate, &no_origins)
                && image.certainty >= Certainty::Likely
                && let Some(origin) = candidate.spelling().origin()
            {
                origins.insert(origin);
            }
        }
        origins
    }
}

#[cfg(test)]
mod tests;
