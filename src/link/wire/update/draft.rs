//! The hub's half of an update. In the usual case it compresses nothing, and passes the stored
//! payloads on as they are.

use bytes::Bytes;
use prost::Message;
use towline_model::{
    Assignment, Digest, ObjectsById, Release, ReleaseContent, Removal, Stamp, deflate, inflate,
};

use super::fingerprint;
use super::scripts::PackedScripts;
use crate::wire::delta::make_delta;
use crate::wire::encode_assignment;
use crate::wire::v1::update_content::Form;
use crate::wire::v1::{self, BaseSums, BaseSumsRequest, BlockSums, UpdateContent};

/// An outline up to this size is not worth the CPU that setting up a compressor takes.
const MAX_UNPACKED_OUTLINE_BYTES: usize = 1 << 10;
/// Packed content up to this size is not worth a round trip, and the CPU that a delta takes.
const MAX_BYTES_WITHOUT_DELTA: usize = 4 << 10;

/// The numbers in an assignment that are one cluster's own.
pub struct Numbers<'a> {
    pub stamp: &'a Stamp,
    /// The generation of each release, followed by that of each removal.
    pub generations: &'a [u64],
    pub rules_generation: u64,
}

/// An update that is being put together.
pub struct UpdateDraft {
    message: v1::AssignmentUpdate,
    /// The keys of the releases that are sent.
    sent_keys: Vec<v1::ReleaseKey>,
}

impl UpdateDraft {
    /// Starts the update from `base` to `assignment` with these `numbers`. The releases of
    /// `assignment` must have no payloads. With the default stamp as `base`, the update is whole.
    ///
    /// Call [`Self::set_payloads`] and [`Self::set_scripts`] next.
    pub fn new(base: &Stamp, assignment: &Assignment, numbers: &Numbers<'_>) -> Self {
        let generation_at = |index: usize| {
            let generation = numbers.generations.get(index).copied();
            generation.unwrap_or(numbers.stamp.counter)
        };

        let mut message = v1::AssignmentUpdate {
            base: Some(base.into()),
            ..v1::AssignmentUpdate::default()
        };
        let mut releases = Vec::new();
        for (index, release) in assignment.releases.iter().enumerate() {
            let generation = generation_at(index);
            if base.counter > 0 && generation <= base.counter {
                let name = fingerprint(base, &release.key, generation);
                message.kept.push(name);
            } else {
                message.positions.push(index as u32);
                releases.push(outline_of_release(release, generation));
            }
        }
        let removals = assignment.removals.iter().zip(assignment.releases.len()..);
        let removals = removals.map(|(removal, index)| Removal {
            generation: generation_at(index),
            ..removal.clone()
        });

        let outline = Assignment {
            stamp: numbers.stamp.clone(),
            releases,
            removals: removals.collect(),
            rules: Vec::new(),
            rules_generation: numbers.rules_generation,
            classifications: Vec::new(),
            reserved_objects: assignment.reserved_objects.clone(),
            undone_items: assignment.undone_items.clone(),
            remedies: assignment.remedies.clone(),
            windows: assignment.windows.clone(),
        };
        message.outline = encode_assignment(&outline);
        if message.outline.len() > MAX_UNPACKED_OUTLINE_BYTES {
            message.outline = deflate(&message.outline).into();
            message.outline_is_packed = true;
        }

        let sent = outline.releases.iter();
        let sent_keys = sent.map(|release| (&release.key).into()).collect();
        Self { message, sent_keys }
    }

    /// Returns the indexes in the assignment of the releases that are sent.
    pub fn sent_indexes(&self) -> Vec<usize> {
        let positions = self.message.positions.iter();
        positions.map(|position| *position as usize).collect()
    }

    /// Takes the packed payloads of the releases at [`Self::sent_indexes`].
    pub fn set_payloads(&mut self, payloads: Vec<Bytes>) {
        self.message.payloads = payloads.into_iter().map(packed_content).collect();
    }

    /// Takes the assignment's scripts. They are sent unless `digest_in_base` is theirs.
    pub fn set_scripts(&mut self, scripts: &PackedScripts, digest_in_base: Option<Digest>) {
        self.message.scripts_digest = scripts.digest.to_string();
        if self.is_whole() || digest_in_base != Some(scripts.digest) {
            self.message.scripts = Some(packed_content(scripts.packed.clone()));
        }
    }

    fn is_whole(&self) -> bool {
        let base = self.message.base.as_ref();
        base.is_none_or(|base| base.counter == 0)
    }

    /// Returns what to ask the agent for [`Self::use_deltas`], or `None` if nothing is large.
    pub fn sums_request(&self) -> Option<BaseSumsRequest> {
        if self.is_whole() {
            return None;
        }
        let payloads = self.sent_keys.iter().zip(&self.message.payloads);
        let releases: Vec<_> = payloads
            .filter(|(_, payload)| is_large(payload))
            .map(|(key, _)| key.clone())
            .collect();
        let scripts = self.message.scripts.as_ref().is_some_and(is_large);
        (scripts || !releases.is_empty()).then(|| BaseSumsRequest {
            base: self.message.base.clone(),
            releases,
            scripts,
        })
    }

    /// Replaces large contents by deltas, where those are smaller. This can take a while.
    pub fn use_deltas(&mut self, sums: &BaseSums) {
        let payloads = self.message.payloads.iter_mut();
        let large_payloads = payloads.filter(|payload| is_large(payload));
        for (payload, old) in large_payloads.zip(&sums.releases) {
            use_delta_if_smaller(payload, old);
        }
        if let (Some(scripts), Some(old)) = (&mut self.message.scripts, &sums.scripts) {
            use_delta_if_smaller(scripts, old);
        }
    }

    /// Encodes the update. The same inputs give the same bytes, so a transfer can resume.
    pub fn encode(self) -> Bytes {
        self.message.encode_to_vec().into()
    }
}

fn outline_of_release(release: &Release, generation: u64) -> Release {
    let mut outline = Release {
        generation,
        ..release.clone()
    };
    // The payload has the ids of plain objects too.
    if let ReleaseContent::Objects(objects) = &mut outline.content {
        *objects = objects.with_objects(ObjectsById::new());
    }
    outline
}

fn packed_content(packed: Bytes) -> UpdateContent {
    UpdateContent {
        form: Some(Form::Packed(packed)),
    }
}

fn is_large(content: &UpdateContent) -> bool {
    content.encoded_len() > MAX_BYTES_WITHOUT_DELTA
}

fn use_delta_if_smaller(content: &mut UpdateContent, old: &BlockSums) {
    if let Some(Form::Packed(packed)) = &content.form
        && !old.sums.is_empty()
        && let Ok(new) = inflate(packed)
        && let Some(delta) = make_delta(old, &new)
        && delta.len() < packed.len()
    {
        content.form = Some(Form::PackedDelta(delta.into()));
    }
}
