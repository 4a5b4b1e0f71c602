//! The agent's half of an update. Whatever does not fit the base is an error, and never a guess.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use towline_model::{
    Assignment, Digest, Invalid, MAX_ASSIGNMENT_BYTES, REMEDY_CAPABILITY, Release, ReleaseKey,
    ReleasePayload, Stamp, inflate,
};

use super::fingerprint;
use super::scripts::encode_scripts;
use crate::wire::decode_assignment;
use crate::wire::delta::{apply_delta, block_sums};
use crate::wire::identifiers::{decode_release_key, decode_stamp};
use crate::wire::v1::update_content::Form;
use crate::wire::v1::{self, BaseSums, BaseSumsRequest, UpdateContent};

/// An update that has arrived. Its payloads are still packed.
pub struct AssignmentUpdate {
    /// The stamp of the assignment that it builds on.
    pub base: Stamp,
    /// The new assignment without its scripts, and with only the releases that have changed. Those
    /// lack their payloads.
    pub outline: Assignment,
    /// The digest of the new assignment's scripts.
    pub scripts_digest: Digest,
    message: v1::AssignmentUpdate,
}

impl AssignmentUpdate {
    /// Decodes the protobuf message `AssignmentUpdate`.
    pub fn decode(bytes: Bytes) -> Result<Self, Invalid> {
        let message =
            v1::AssignmentUpdate::decode(bytes).map_err(|error| Invalid(error.to_string()))?;
        let outline = if message.outline_is_packed {
            decode_assignment(&inflate(&message.outline)?)?
        } else {
            decode_assignment(&message.outline)?
        };

        let sent = outline.releases.len();
        let total = sent + message.kept.len();
        let positions = &message.positions;
        let is_consistent = message.payloads.len() == sent
            && positions.len() == sent
            && positions.is_sorted_by(|earlier, later| earlier < later)
            && positions.last().is_none_or(|last| (*last as usize) < total);
        if !is_consistent {
            return Err(invalid("its lists of releases do not match"));
        }
        Ok(Self {
            base: decode_stamp(message.base.clone())?,
            outline,
            scripts_digest: message.scripts_digest.parse()?,
            message,
        })
    }

    /// Returns the bytes that it was decoded from.
    pub fn encode(&self) -> Bytes {
        self.message.encode_to_vec().into()
    }

    /// Returns whether it needs no base.
    pub fn is_whole(&self) -> bool {
        self.base.counter == 0
    }

    /// Picks the releases that stay as they are, in their new order. `base` gives the key and the
    /// generation of each release of the base, with the item to return for it.
    pub fn pick_kept<'a, T>(
        &self,
        base: impl Iterator<Item = (&'a ReleaseKey, u64, T)>,
    ) -> Result<Vec<T>, Invalid> {
        let mut by_fingerprint = HashMap::new();
        for (key, generation, item) in base {
            by_fingerprint
                .entry(fingerprint(&self.base, key, generation))
                .and_modify(|ambiguous| *ambiguous = None)
                .or_insert(Some(item));
        }
        let kept = self.message.kept.iter();
        kept.map(|name| by_fingerprint.remove(name).flatten())
            .collect::<Option<_>>()
            .ok_or_else(|| invalid("it keeps a release that the stored assignment lacks"))
    }

    /// Returns the whole new assignment, as the hub has it. A whole update takes the default
    /// assignment as its `base`.
    pub fn rebuild(&self, base: &Assignment) -> Result<Assignment, Invalid> {
        if base.stamp != self.base {
            return Err(invalid("it builds on another assignment"));
        }
        let scripts = self.rebuild_scripts(base)?;
        let mut assignment = Assignment {
            releases: self.rebuild_releases(base)?,
            rules: scripts.rules,
            classifications: scripts.classifications,
            ..self.outline.clone()
        };

        // It is the encoding that adds this capability, to the entries that have a remedy.
        for release in &mut assignment.releases {
            release.requires.remove(REMEDY_CAPABILITY);
        }
        for removal in &mut assignment.removals {
            removal.requires.remove(REMEDY_CAPABILITY);
        }
        Ok(assignment)
    }

    fn rebuild_releases(&self, base: &Assignment) -> Result<Vec<Release>, Invalid> {
        let stored = base.releases.iter();
        let stored = stored.map(|release| (&release.key, release.generation, release));
        let mut releases: Vec<_> = self.pick_kept(stored)?.into_iter().cloned().collect();

        let mut unpacked_bytes = 0;
        let sent = self.outline.releases.iter().zip(&self.message.payloads);
        for ((outline, content), position) in sent.zip(&self.message.positions) {
            let mut release = outline.clone();
            release.put_payload(rebuild_payload(content, base, &outline.key)?);
            unpacked_bytes += release.payload_bytes();
            if unpacked_bytes > MAX_ASSIGNMENT_BYTES {
                return Err(invalid("it is over the size limit of an assignment"));
            }
            // The positions ascend, so all that comes before this one is in place.
            releases.insert(*position as usize, release);
        }
        Ok(releases)
    }

    fn rebuild_scripts(&self, base: &Assignment) -> Result<Assignment, Invalid> {
        let content = self.message.scripts.as_ref();
        let encoded = match content.and_then(|content| content.form.as_ref()) {
            Some(Form::Packed(packed)) => inflate(packed)?,
            Some(Form::PackedDelta(delta)) => apply_delta(&encode_scripts(base), delta)?,
            None => encode_scripts(base).into(),
        };
        if Digest::of(&encoded) != self.scripts_digest {
            return Err(invalid("it has other scripts than the stored assignment"));
        }
        decode_assignment(&encoded)
    }
}

fn rebuild_payload(
    content: &UpdateContent,
    base: &Assignment,
    key: &ReleaseKey,
) -> Result<ReleasePayload, Invalid> {
    let unreadable = || invalid(&format!("the payload of {key} cannot be read"));
    match &content.form {
        Some(Form::Packed(packed)) => ReleasePayload::unpack(packed),
        Some(Form::PackedDelta(delta)) => {
            let json = apply_delta(&payload_json(base, key), delta)?;
            serde_json::from_slice(&json).map_err(|_| unreadable())
        }
        None => Err(unreadable()),
    }
}

/// Returns the JSON of a release's payload. It is empty if `base` has no such release.
fn payload_json(base: &Assignment, key: &ReleaseKey) -> Vec<u8> {
    match base.release(key) {
        Some(release) => release.clone().take_payload().to_json(),
        None => Vec::new(),
    }
}

fn invalid(cause: &str) -> Invalid {
    Invalid(cause.to_owned())
}

/// Answers `request` from the assignment that it asks about.
pub fn base_sums(request: BaseSumsRequest, base: &Assignment) -> BaseSums {
    let sums_of_payload = |key| match decode_release_key(Some(key)) {
        Ok(key) => block_sums(&payload_json(base, &key)),
        Err(_) => v1::BlockSums::default(),
    };
    BaseSums {
        releases: request.releases.into_iter().map(sums_of_payload).collect(),
        scripts: request.scripts.then(|| block_sums(&encode_scripts(base))),
    }
}
