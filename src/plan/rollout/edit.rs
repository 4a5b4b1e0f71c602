//! Keeps what an edit changes outside a revision's own content, so that it is staged too.
//!
//! Revisions read two things as they stand at the hub: the profile's targeting, and the objects
//! that a template or a cluster's namespace leads to. When one of those changes, the revisions so
//! far keep the old value, and a new revision reads the new one.

use std::collections::BTreeSet;

use towline_model::{Actor, Document, Targeting};

use super::state::ProfileState;

/// What one change at the hub means for one profile.
pub struct Edit<'a> {
    pub actor: Actor<'a>,
    /// The profile as it was before the change. `None` if it is new, or the change is seen to.
    pub before: Option<&'a ProfileState>,
    /// The changed objects that the profile reads, and that several clusters read.
    pub shared_inputs: Vec<&'a InputChange>,
    /// The names of all other changed objects. Whoever reads one of those gets it at once.
    pub other_inputs: &'a BTreeSet<String>,
}

/// A change to an object at the hub. A version is `None` if the object does not exist.
pub struct InputChange {
    /// The text of the object's id.
    pub name: String,
    pub old: Option<Document>,
    pub new: Option<Document>,
}

impl<'a> Edit<'a> {
    /// An edit that is known only by how the profile's content differs from its target revision.
    pub fn by(actor: Actor<'a>) -> Self {
        static NO_INPUTS: BTreeSet<String> = BTreeSet::new();
        Self {
            actor,
            before: None,
            shared_inputs: Vec::new(),
            other_inputs: &NO_INPUTS,
        }
    }
}

impl ProfileState {
    /// Lets every revision keep the old versions of the shared inputs. Returns the names of those
    /// for which a new revision is due.
    pub(super) fn keep_old_inputs(&mut self, edit: &Edit) -> BTreeSet<String> {
        let target = self.history.target;
        let mut changed = BTreeSet::new();
        for revision in &mut self.history.revisions {
            let content = revision.content.iter();
            let mut kept_names = content.flat_map(|content| content.kept_inputs.keys());
            let has_stale_copy = kept_names.any(|name| edit.other_inputs.contains(name));
            if edit.shared_inputs.is_empty() && !has_stale_copy {
                continue;
            }

            let is_target = revision.number == target;
            revision.edit_kept_inputs(|kept| {
                kept.retain(|name, _| !edit.other_inputs.contains(name));
                for input in &edit.shared_inputs {
                    let name = input.name.clone();
                    let version = kept.entry(name).or_insert_with(|| input.old.clone());
                    if !is_target {
                        continue;
                    }
                    if *version == input.new {
                        // An operator has taken back the change that an undo held back.
                        kept.remove(&input.name);
                    } else {
                        changed.insert(input.name.clone());
                    }
                }
            });
        }
        changed
    }

    /// If the edit has changed the targeting of a profile with stages, this lets every revision
    /// keep the old one, and returns that.
    pub(super) fn keep_old_targeting(&mut self, edit: &Edit) -> Option<Targeting> {
        // An undo or a retry brings the targeting of its revision along, which is no edit.
        let before = edit
            .before
            .filter(|before| before.history.target == self.history.target)?;
        let old = before.profile.targeting();
        if old == self.profile.targeting() {
            return None;
        }

        if !self.policy.is_staged() && !before.policy.is_staged() {
            for revision in &mut self.history.revisions {
                revision.targeting = None;
            }
            return None;
        }
        self.keep_targeting(&old);
        Some(old)
    }

    /// Gives the profile the targeting of the revision `number`, which is about to be the target.
    pub(super) fn restore_targeting(&mut self, number: u64) {
        let restored = self.history.revision(number);
        let Some(targeting) = restored.and_then(|revision| revision.targeting.clone()) else {
            return;
        };
        self.keep_targeting(&self.profile.targeting());
        for revision in &mut self.history.revisions {
            revision.targeting.take_if(|kept| *kept == targeting);
        }
        self.profile.set_targeting(targeting);
    }

    fn keep_targeting(&mut self, targeting: &Targeting) {
        for revision in &mut self.history.revisions {
            if revision.content.is_some() {
                revision.targeting.get_or_insert_with(|| targeting.clone());
            }
        }
    }

    /// Notes whether the rollout under way has lost its Rollout, or has one again. A file that goes
    /// missing must not send a revision to every cluster.
    pub(super) fn note_lost_rollout(&mut self, edit: &Edit) {
        let Some(progress) = &mut self.history.progress else {
            return;
        };
        if self.policy.rollout_name.is_some() {
            progress.lost_rollout = None;
        } else if let Some(before) = edit.before
            && before.policy.rollout_name.is_some()
        {
            progress.lost_rollout = before.policy.rollout_name.clone();
        }
    }
}
