//! Decides which other release or removal has to be finished first. There is no I/O here.

use towline_model::{Assignment, ProfileName, ReleaseKey, ReleaseState};

/// The two lists of an assignment. An entry only ever waits for others in the same list.
#[derive(Clone, Copy)]
pub enum Queue {
    Releases,
    Removals,
}

/// A release or a removal, as far as its order goes.
pub struct QueueEntry<'a> {
    pub key: &'a ReleaseKey,
    profile: &'a ProfileName,
    pub generation: u64,
}

impl Queue {
    /// Returns the state in which an entry no longer holds up the others.
    pub fn finished_state(self) -> ReleaseState {
        match self {
            Self::Releases => ReleaseState::Applied,
            Self::Removals => ReleaseState::Removed,
        }
    }

    fn entries(self, assignment: &Assignment) -> Vec<QueueEntry<'_>> {
        match self {
            Self::Releases => assignment
                .releases
                .iter()
                .map(|release| QueueEntry {
                    key: &release.key,
                    profile: &release.profile,
                    generation: release.generation,
                })
                .collect(),
            Self::Removals => assignment
                .removals
                .iter()
                .map(|removal| QueueEntry {
                    key: &removal.key,
                    profile: &removal.profile,
                    generation: removal.generation,
                })
                .collect(),
        }
    }
}

/// What one entry waits for.
pub struct Prerequisites<'a> {
    pub queue: Queue,
    /// The entry's own key, as the hub uses it.
    pub key: &'a ReleaseKey,
    /// Whether the earlier charts of its own profile go first.
    pub follows_profile_order: bool,
    /// The names of the profiles whose entries all go first, by `dependsOn`.
    pub after_profiles: &'a [String],
    /// Whether the entry only restores what ran, and so need not wait for the others' windows.
    pub is_repair: bool,
}

impl Prerequisites<'_> {
    /// Returns what the entry still waits for, as its status says it, or `None` if it may go ahead.
    pub fn reason_to_wait(
        &self,
        assignment: &Assignment,
        is_finished: impl Fn(&QueueEntry<'_>) -> bool,
    ) -> Option<String> {
        let entries = self.queue.entries(assignment);
        for entry in &entries {
            let mut dependencies = self.after_profiles.iter();
            if dependencies.any(|name| name == entry.profile.as_str()) && !is_finished(entry) {
                return Some(format!(
                    "waiting for {} of profile {}, which goes first by dependsOn",
                    entry.key, entry.profile
                ));
            }
        }

        // A profile's `policyRefs` neither wait for its charts nor hold them up.
        if !self.follows_profile_order || self.key.is_resources() {
            return None;
        }
        let position = entries.iter().position(|entry| entry.key == self.key)?;
        let profile = entries[position].profile;
        let unfinished = entries[..position].iter().find(|earlier| {
            earlier.profile == profile && !earlier.key.is_resources() && !is_finished(earlier)
        })?;
        Some(format!(
            "waiting for {}, which goes first in this profile",
            unfinished.key
        ))
    }
}
