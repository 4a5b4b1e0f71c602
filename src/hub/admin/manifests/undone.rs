//! Leaves out of an `apply` what would bring back a revision that was undone. A folder in Git still
//! has that revision, and must go on delivering everything else.

use std::collections::BTreeSet;

use towline_model::{DocumentId, ObjectId, Profile, ProfileName};
use towline_plan::ProfileState;

use super::checks::Applied;
use crate::error::{ManifestError, Result};
use crate::reconciler::{Change, Fleet, inputs};
use crate::store::document_label;

/// A profile that stays at the revision to which an undo has led.
struct LeftOut {
    profile: ProfileName,
    /// The undone revision, if it is known.
    revision: Option<u64>,
    /// The applied objects of which the profile keeps an earlier version.
    inputs: BTreeSet<DocumentId>,
}

impl LeftOut {
    fn undone_change(&self) -> String {
        let profile = &self.profile;
        match (self.revision, self.inputs.first()) {
            (Some(number), _) => format!("revision {number} of profile/{profile}"),
            (None, Some(id)) => format!("a change to the {id} for profile/{profile}"),
            (None, None) => format!("a revision of profile/{profile}"),
        }
    }
}

/// Takes back what `applied` has done to such profiles, adds to `warnings`, and returns their ids.
/// It fails if that leaves nothing of the `object_count` objects to apply.
pub async fn leave_out_undone_revisions(
    change: &mut Change,
    before: &Fleet,
    applied: &Applied<'_>,
    object_count: usize,
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<ObjectId>> {
    let mut all_left_out = Vec::new();
    for old in before.profile_states().filter(|old| old.has_bars()) {
        let name = &old.profile.name;
        let mut profiles = applied.objects.profiles.iter().copied();
        let profile = profiles.find(|profile| profile.name == *name);
        if !applied.pruned.contains(&ObjectId::Profile(name.clone())) {
            let profile = profile.unwrap_or(&old.profile);
            all_left_out.extend(check_profile(change, old, profile, applied, warnings).await?);
        }
    }

    let names: BTreeSet<_> = all_left_out.iter().map(|one| &one.profile).collect();
    let inputs: BTreeSet<_> = all_left_out.iter().flat_map(|one| &one.inputs).collect();
    let profiles = applied.objects.profiles.iter();
    let profile_count = profiles.filter(|one| names.contains(&one.name)).count();
    if let Some(first) = all_left_out.first()
        && profile_count + inputs.len() == object_count
        && applied.pruned.is_empty()
        && !is_new_to_other_profiles(change, &inputs, before, &names)
    {
        return Err(ManifestError::RepeatsUndoneRevision {
            profile: first.profile.clone(),
            change: first.undone_change(),
        }
        .into());
    }

    for left_out in &all_left_out {
        let profile = &left_out.profile;
        warnings.push(format!(
            "profile/{profile} is left out, since this would bring back {}, which was undone; \
             change it, or run `towline rollout retry {profile}`",
            left_out.undone_change()
        ));
    }
    Ok(names.into_iter().cloned().map(ObjectId::Profile).collect())
}

/// Whether one of `inputs` has changed, and a profile that is not left out names it too.
fn is_new_to_other_profiles(
    change: &Change,
    inputs: &BTreeSet<&DocumentId>,
    fleet: &Fleet,
    left_out: &BTreeSet<&ProfileName>,
) -> bool {
    let others = fleet.profile_states().map(|state| &state.profile);
    others
        .filter(|profile| !left_out.contains(&profile.name))
        .flat_map(Profile::shared_inputs)
        .any(|id| inputs.contains(&id) && has_changed(change, &id))
}

fn has_changed(change: &Change, id: &DocumentId) -> bool {
    let changed = change.tx.changed_documents();
    changed.contains_key(&document_label(id))
}

/// `profile` is as the `apply` has stored it. It is put back as `old` has it, if it is left out.
async fn check_profile(
    change: &mut Change,
    old: &ProfileState,
    profile: &Profile,
    applied: &Applied<'_>,
    warnings: &mut Vec<String>,
) -> Result<Option<LeftOut>> {
    let name = &profile.name;
    let Some(target) = old.history.content(old.history.target) else {
        return Ok(None);
    };
    let mut state = ProfileState {
        profile: profile.clone(),
        ..old.clone()
    };
    let content = inputs::current_content(&mut change.tx, &state).await?;
    let mut left_out = LeftOut {
        profile: name.clone(),
        revision: state.repeated_undone_revision(&content, applied.document_ids, old),
        inputs: BTreeSet::new(),
    };
    if !target.kept_inputs.is_empty() {
        let is_held_back =
            |id: &&DocumentId| target.kept_input(id).is_some() && !has_changed(change, id);
        let ids = applied.document_ids.iter();
        left_out.inputs.extend(ids.filter(is_held_back).cloned());
    }

    if left_out.revision.is_none() {
        if let Some(input) = state.revived_undone_input(&content) {
            warnings.push(format!(
                "profile/{name} now gets the {input} as it was in the revision that was undone"
            ));
            return Ok(None);
        }
        // Whatever else has changed in the profile goes ahead.
        let is_left_out = !left_out.inputs.is_empty() && *profile == old.profile;
        return Ok(is_left_out.then_some(left_out));
    }

    for input in &content.documents {
        if applied.document_ids.contains(&input.id) && !target.documents.contains(input) {
            left_out.inputs.insert(input.id.clone());
        }
    }
    state.profile = old.profile.clone();
    change.save_reverted_profile(&mut state).await?;
    change.tx.save_object(&state.history).await?;
    Ok(Some(left_out))
}
