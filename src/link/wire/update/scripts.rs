//! The scripts of an assignment: its HealthRules and its Classifiers' questions.

use bytes::Bytes;
use towline_model::{Assignment, Digest, deflate};

use crate::wire::encode_assignment;

/// Scripts that are ready to send. A fleet has the same ones, so the hub packs them once.
pub struct PackedScripts {
    /// An assignment that has nothing but the scripts.
    source: Assignment,
    pub digest: Digest,
    pub(super) packed: Bytes,
}

impl PackedScripts {
    /// Packs the scripts of `assignment`.
    pub fn of(assignment: &Assignment) -> Self {
        let source = only_scripts(assignment);
        let encoded = encode_assignment(&source);
        Self {
            source,
            digest: Digest::of(&encoded),
            packed: deflate(&encoded).into(),
        }
    }

    /// Returns whether `assignment` has these very scripts.
    pub fn are_those_of(&self, assignment: &Assignment) -> bool {
        self.source.rules == assignment.rules
            && self.source.classifications == assignment.classifications
    }
}

/// Returns the digest by which both ends know the scripts of `assignment`.
pub fn digest_of_scripts(assignment: &Assignment) -> Digest {
    Digest::of(&encode_scripts(assignment))
}

pub(super) fn encode_scripts(assignment: &Assignment) -> Bytes {
    encode_assignment(&only_scripts(assignment))
}

fn only_scripts(assignment: &Assignment) -> Assignment {
    Assignment {
        rules: assignment.rules.clone(),
        classifications: assignment.classifications.clone(),
        ..Assignment::default()
    }
}
