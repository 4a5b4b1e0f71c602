//! Chooses the next step from a release's revisions. Nothing here does I/O or reads the clock.
//!
//! Every history is oldest first, and every index is a position in the history that was passed in.

use jiff::Timestamp;

use super::revision::{Revision, RevisionStatus};

/// What to do next about a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NextStep {
    /// A person's `helm` is at work, and towline must not cross it.
    WaitForHelm,
    /// The latest revision is deployed. If it has the wanted chart and values, nothing is to be
    /// done. If not, [`place_new_revision`] says where the upgrade goes.
    CompareDeployed,
    /// The latest revision is not deployed, or there is none, so a new one is needed.
    Deploy,
}

/// Chooses the next step by the latest revision.
pub fn next_step(history: &[Revision], now: Timestamp) -> NextStep {
    match history.last() {
        Some(latest) if latest.is_helm_command_running(now) => NextStep::WaitForHelm,
        Some(latest) if latest.status == RevisionStatus::Deployed => NextStep::CompareDeployed,
        _ => NextStep::Deploy,
    }
}

/// Where a new revision goes in a history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RevisionPlacement {
    pub number: u32,
    /// The index of the revision that is upgraded, or `None` for an install.
    pub base_index: Option<usize>,
    /// How many of the last records are towline's own unfinished attempts. The first of them is
    /// overwritten and the others are deleted, which keeps retries from piling up revisions.
    pub abandoned_count: usize,
}

/// Chooses the number of a new revision, and the records that it builds on and replaces.
pub fn place_new_revision(history: &[Revision]) -> RevisionPlacement {
    let abandoned_count = history
        .iter()
        .rev()
        .take_while(|revision| revision.is_by_towline && revision.status.is_unfinished())
        .count();
    let first_abandoned = history.get(history.len() - abandoned_count);
    let number = match (first_abandoned, history.last()) {
        (Some(abandoned), _) => abandoned.number,
        (None, Some(latest)) => latest.number.saturating_add(1),
        (None, None) => 1,
    };
    RevisionPlacement {
        number,
        base_index: running_index(history),
        abandoned_count,
    }
}

/// Returns the index of the revision that is running, as far as the records tell.
pub fn running_index(history: &[Revision]) -> Option<usize> {
    let start = current_install_start(history);
    let newest_with = |status| {
        (start..history.len())
            .rev()
            .find(|&index| history[index].status == status)
    };
    newest_with(RevisionStatus::Deployed).or_else(|| newest_with(RevisionStatus::Superseded))
}

/// Returns the index after the last uninstalled revision, or 0 if there is none. The revisions
/// before it belong to an earlier release of the same name.
pub fn current_install_start(history: &[Revision]) -> usize {
    history
        .iter()
        .rposition(|revision| revision.status == RevisionStatus::Uninstalled)
        .map_or(0, |index| index + 1)
}

/// If the history ends in towline's rollback to `target`, as the revision `rollback`, changes it to
/// read as if that rollback had not finished. Returns whether it did.
///
/// Another try at the same upgrade then takes the same revision numbers, instead of two more.
pub fn rewind_rollback(history: &mut [Revision], target: u32, rollback: u32) -> bool {
    let [.., before, failed, latest] = history else {
        return false;
    };
    let ends_in_rollback = before.number == target
        && failed.is_by_towline
        && latest.number == rollback
        && latest.is_by_towline
        && latest.status == RevisionStatus::Deployed;
    if ends_in_rollback {
        before.status = RevisionStatus::Deployed;
        latest.status = RevisionStatus::Failed;
    }
    ends_in_rollback
}

#[cfg(test)]
mod tests {
    use super::NextStep::*;
    use super::RevisionStatus::*;
    use super::*;

    const NOW: i64 = 1_000_000;

    fn by_towline(number: u32, status: RevisionStatus) -> Revision {
        Revision {
            number,
            status,
            is_by_towline: true,
            generation: 0,
            modified_at: NOW,
        }
    }

    fn by_person(number: u32, status: RevisionStatus, idle_seconds: i64) -> Revision {
        Revision {
            is_by_towline: false,
            modified_at: NOW - idle_seconds,
            ..by_towline(number, status)
        }
    }

    fn placed(number: u32, base_index: Option<usize>, abandoned_count: usize) -> RevisionPlacement {
        RevisionPlacement {
            number,
            base_index,
            abandoned_count,
        }
    }

    #[test]
    fn each_history_has_one_next_step() {
        let first = by_towline(1, Deployed);
        let cases = [
            ("first install", vec![], Deploy),
            ("deployed", vec![first], CompareDeployed),
            (
                "killed while installing",
                vec![by_towline(1, PendingInstall)],
                Deploy,
            ),
            (
                "the upgrade failed",
                vec![first, by_towline(2, Failed)],
                Deploy,
            ),
            (
                "a person is upgrading",
                vec![first, by_person(2, PendingUpgrade, 60)],
                WaitForHelm,
            ),
            (
                "a person is slow",
                vec![first, by_person(2, PendingUpgrade, 899)],
                WaitForHelm,
            ),
            (
                "a person gave up",
                vec![first, by_person(2, PendingUpgrade, 900)],
                Deploy,
            ),
            (
                "a person's upgrade failed",
                vec![first, by_person(2, Failed, 0)],
                Deploy,
            ),
            (
                "a person is uninstalling",
                vec![by_towline(2, Superseded), by_person(3, Uninstalling, 0)],
                WaitForHelm,
            ),
            (
                "uninstalled with history",
                vec![by_person(4, Uninstalled, 0)],
                Deploy,
            ),
        ];
        let now = Timestamp::from_second(NOW).unwrap();
        for (case, history, expected) in cases {
            assert_eq!(next_step(&history, now), expected, "{case}");
        }
    }

    #[test]
    fn a_new_revision_replaces_only_towlines_own_unfinished_attempts() {
        let first = by_towline(1, Deployed);
        let cases = [
            ("first install", vec![], placed(1, None, 0)),
            (
                "the inputs changed",
                vec![by_towline(1, Superseded), by_towline(2, Deployed)],
                placed(3, Some(1), 0),
            ),
            (
                "killed while installing",
                vec![by_towline(1, PendingInstall)],
                placed(1, None, 1),
            ),
            (
                "the upgrade failed",
                vec![first, by_towline(2, Failed)],
                placed(2, Some(0), 1),
            ),
            (
                "a person gave up",
                vec![first, by_person(2, PendingUpgrade, 3_600)],
                placed(3, Some(0), 0),
            ),
            (
                "a person's upgrade failed",
                vec![first, by_person(2, Failed, 0)],
                placed(3, Some(0), 0),
            ),
            (
                "killed while rolling back",
                vec![first, by_towline(2, Failed), by_towline(3, PendingRollback)],
                placed(2, Some(0), 2),
            ),
            (
                "a second install failed",
                vec![
                    by_towline(1, Superseded),
                    by_towline(2, Uninstalled),
                    by_towline(3, Failed),
                ],
                placed(3, None, 1),
            ),
            (
                "uninstalled with history",
                vec![by_person(4, Uninstalled, 0)],
                placed(5, None, 0),
            ),
        ];
        for (case, history, expected) in cases {
            assert_eq!(place_new_revision(&history), expected, "{case}");
        }
    }

    #[test]
    fn a_retry_after_a_rollback_takes_the_same_revision_numbers() {
        let mut history = [
            by_towline(1, Superseded),
            by_towline(2, Failed),
            by_towline(3, Deployed),
        ];
        assert!(!rewind_rollback(&mut history, 1, 4), "another rollback");
        assert!(rewind_rollback(&mut history, 1, 3));
        assert_eq!(place_new_revision(&history), placed(2, Some(0), 2));
    }
}
