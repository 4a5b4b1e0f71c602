//! All that the agent acts on: the assignment, the version that each release can be rolled back
//! to, and the holds. There is no I/O here.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_model::{Assignment, Release, ReleaseKey};

use crate::release::needs_upgrade;

/// Someone at the site has taken a release out of the hub's control.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub key: ReleaseKey,
    /// Whether the agent keeps the release at its previous version. Otherwise it leaves it alone.
    pub rolled_back: bool,
}

/// The decoded copy of what is stored in the cluster.
#[derive(Clone, Default)]
pub struct StoredAssignment {
    pub assignment: Arc<Assignment>,
    /// Lists, for each release, the last version that ran and differs from the assigned one.
    pub previous: Arc<Assignment>,
    pub holds: Vec<Hold>,
}

impl StoredAssignment {
    /// Returns the hold on a release, if there is one.
    pub fn hold(&self, key: &ReleaseKey) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.key == *key)
    }

    /// Returns the assigned and the previous versions of all releases. Their charts are kept.
    pub fn all_versions(&self) -> impl Iterator<Item = &Release> {
        let assigned = self.assignment.releases.iter();
        assigned.chain(&self.previous.releases)
    }

    /// Returns the assigned releases that `next` would upgrade or drop.
    pub fn replaced_by<'a>(&'a self, next: &'a Assignment) -> impl Iterator<Item = &'a Release> {
        let assigned = self.assignment.releases.iter();
        assigned.filter(|old| match next.release(&old.key) {
            Some(new) => new != *old && needs_upgrade(old, new),
            None => true,
        })
    }

    /// Returns what `previous` becomes once `next` is stored.
    ///
    /// `running` are those releases of [`Self::replaced_by`] that were applied.
    pub fn previous_after(&self, next: &Assignment, running: &[&Release]) -> Assignment {
        let is_rolled_back = |key| self.hold(key).is_some_and(|hold| hold.rolled_back);
        let is_in_next = |key| next.release(key).is_some() || has_removal(next, key);

        // For each release the first candidate wins: the version that it is held at, then the one
        // that runs now, then the one that was previous already.
        let earlier = self.previous.releases.iter();
        let held = earlier.clone().filter(|old| is_rolled_back(&old.key));
        let others = running.iter().copied().chain(earlier);
        let candidates = held.chain(others.filter(|old| is_in_next(&old.key)));

        let mut chosen = BTreeSet::new();
        let releases = candidates.filter(|old| chosen.insert(&old.key));
        Assignment {
            releases: releases.cloned().collect(),
            ..Assignment::default()
        }
    }
}

/// Returns whether `assignment` orders the removal of a release.
pub fn has_removal(assignment: &Assignment, key: &ReleaseKey) -> bool {
    let mut removals = assignment.removals.iter();
    removals.any(|removal| removal.key == *key)
}

#[cfg(test)]
mod tests {
    use towline_model::{ChartRef, Digest, ReleaseContent, Values};

    use super::*;

    fn key() -> ReleaseKey {
        ReleaseKey::parse("ns", "web").unwrap()
    }

    /// Returns an assignment with this version of one release, or an empty one.
    fn assignment_at(version: Option<&str>) -> Assignment {
        let mut assignment = Assignment::default();
        if let Some(version) = version {
            let chart = ChartRef {
                name: "web".into(),
                version: version.into(),
                digest: Digest::of(version.as_bytes()),
                size: 1,
            };
            let content = ReleaseContent::chart(chart, Values::default());
            let release = Release::new(key(), "p".parse().unwrap(), content);
            assignment.releases.push(release);
        }
        assignment
    }

    #[test]
    fn the_previous_version_is_the_last_one_that_ran() {
        // Version 2 is assigned, and version 1 is the previous one.
        for (case, next, has_run, rolled_back, expected) in [
            ("an upgrade", Some("3"), true, false, Some("2")),
            ("another release changed", Some("2"), true, false, Some("1")),
            ("2 never succeeded", Some("3"), false, false, Some("1")),
            ("it is held at 1", Some("3"), true, true, Some("1")),
            ("it is gone", None, true, false, None),
            ("it is gone, and held", None, true, true, Some("1")),
        ] {
            let stored = StoredAssignment {
                assignment: assignment_at(Some("2")).into(),
                previous: assignment_at(Some("1")).into(),
                holds: vec![Hold {
                    key: key(),
                    rolled_back,
                }],
            };
            let next = assignment_at(next);
            let running: Vec<_> = stored.replaced_by(&next).filter(|_| has_run).collect();

            let previous = stored.previous_after(&next, &running);

            assert_eq!(previous, assignment_at(expected), "{case}");
        }
    }
}
