//! From a release's history to the next step. No I/O.

/// How long a person's `helm` may stay silent before its operation counts as abandoned. Three of Helm's default timeouts.
const ABANDONED_AFTER_SECONDS: i64 = 900;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Deployed,
    Superseded,
    Failed,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Uninstalling,
    Uninstalled,
    Unknown,
}

const NAMES: [(Status, &str); 8] = [
    (Status::Deployed, "deployed"),
    (Status::Superseded, "superseded"),
    (Status::Failed, "failed"),
    (Status::PendingInstall, "pending-install"),
    (Status::PendingUpgrade, "pending-upgrade"),
    (Status::PendingRollback, "pending-rollback"),
    (Status::Uninstalling, "uninstalling"),
    (Status::Uninstalled, "uninstalled"),
];

impl Status {
    pub fn parse(text: &str) -> Self {
        NAMES
            .iter()
            .find(|(_, name)| *name == text)
            .map_or(Self::Unknown, |(status, _)| *status)
    }

    pub fn as_str(self) -> &'static str {
        NAMES
            .iter()
            .find(|(status, _)| *status == self)
            .map_or("unknown", |(_, name)| name)
    }

    pub fn is_under_way(self) -> bool {
        matches!(
            self,
            Self::PendingInstall
                | Self::PendingUpgrade
                | Self::PendingRollback
                | Self::Uninstalling
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision {
    pub number: u32,
    pub status: Status,
    /// towline began it, not a person's `helm`. While it is being uninstalled, this is about the uninstall.
    pub ours: bool,
    /// The generation of the order for which towline wrote it; 0 if its record does not say.
    pub generation: u64,
    pub idle_seconds: i64,
}

impl Revision {
    pub fn is_someone_elses_operation(&self) -> bool {
        self.status.is_under_way() && !self.ours && self.idle_seconds < ABANDONED_AFTER_SECONDS
    }
}

/// Positions are in the history that was passed in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// The latest revision is what is wanted.
    Settle,
    Wait,
    Deploy {
        revision: u32,
        /// What is being upgraded; `None` for an install.
        base: Option<usize>,
        /// How many of the last records are our own unfinished attempts. The first is overwritten and the others
        /// are deleted, which keeps retries from piling up revisions.
        abandoned: usize,
    },
}

/// `history` is oldest first. `latest_is_wanted` says that the latest record has the wanted chart and values.
pub fn next_step(history: &[Revision], latest_is_wanted: bool) -> Step {
    let Some(latest) = history.last() else {
        return Step::Deploy {
            revision: 1,
            base: None,
            abandoned: 0,
        };
    };
    if latest.is_someone_elses_operation() {
        return Step::Wait;
    }
    if latest.status == Status::Deployed && latest_is_wanted {
        return Step::Settle;
    }
    let is_abandoned = |revision: &&Revision| {
        revision.ours && (revision.status.is_under_way() || revision.status == Status::Failed)
    };
    let abandoned = history.iter().rev().take_while(is_abandoned).count();
    let revision = history
        .get(history.len() - abandoned)
        .map_or(latest.number.saturating_add(1), |first| first.number);
    Step::Deploy {
        revision,
        base: base(history),
        abandoned,
    }
}

/// The revision that is running, as far as the records tell.
pub fn base(history: &[Revision]) -> Option<usize> {
    let newest = |status| {
        history
            .iter()
            .rposition(|revision| revision.status == status)
    };
    let running = |status| newest(status).filter(|at| Some(*at) > newest(Status::Uninstalled));
    running(Status::Deployed).or_else(|| running(Status::Superseded))
}

/// Reads a history that ends in our `rollback` to `target` as it stood before that, so that another try at the same
/// upgrade takes the same revisions. Whether it did.
pub fn rewind(history: &mut [Revision], target: u32, rollback: u32) -> bool {
    match history {
        [.., before, failed, latest]
            if (before.number, latest.number) == (target, rollback)
                && latest.ours
                && failed.ours
                && latest.status == Status::Deployed =>
        {
            before.status = Status::Deployed;
            latest.status = Status::Failed;
            true
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;

    #[test]
    fn each_history_has_one_next_step() {
        let ours = |number, status| Revision {
            number,
            status,
            ours: true,
            generation: 0,
            idle_seconds: 0,
        };
        let theirs = |number, status, idle_seconds| Revision {
            number,
            status,
            ours: false,
            generation: 0,
            idle_seconds,
        };
        let deploy = |revision, base, abandoned| Step::Deploy {
            revision,
            base,
            abandoned,
        };
        for (case, history, wanted, step) in [
            ("first install", vec![], false, deploy(1, None, 0)),
            ("up to date", vec![ours(1, Deployed)], true, Step::Settle),
            (
                "inputs changed",
                vec![ours(1, Superseded), ours(2, Deployed)],
                false,
                deploy(3, Some(1), 0),
            ),
            (
                "killed while installing",
                vec![ours(1, PendingInstall)],
                true,
                deploy(1, None, 1),
            ),
            (
                "upgrade failed",
                vec![ours(1, Deployed), ours(2, Failed)],
                true,
                deploy(2, Some(0), 1),
            ),
            (
                "a person is upgrading",
                vec![ours(1, Deployed), theirs(2, PendingUpgrade, 60)],
                false,
                Step::Wait,
            ),
            (
                "a person gave up",
                vec![ours(1, Deployed), theirs(2, PendingUpgrade, 3_600)],
                false,
                deploy(3, Some(0), 0),
            ),
            (
                "a person's upgrade failed",
                vec![ours(1, Deployed), theirs(2, Failed, 0)],
                false,
                deploy(3, Some(0), 0),
            ),
            (
                "killed while rolling back",
                vec![ours(1, Deployed), ours(2, Failed), ours(3, PendingRollback)],
                false,
                deploy(2, Some(0), 2),
            ),
            (
                "a second install failed",
                vec![ours(1, Superseded), ours(2, Uninstalled), ours(3, Failed)],
                false,
                deploy(3, None, 1),
            ),
            (
                "a person is uninstalling",
                vec![ours(2, Superseded), theirs(3, Uninstalling, 0)],
                true,
                Step::Wait,
            ),
            (
                "uninstalled with history",
                vec![theirs(4, Uninstalled, 0)],
                true,
                deploy(5, None, 0),
            ),
        ] {
            assert_eq!(next_step(&history, wanted), step, "{case}");
        }
        let mut undone = [ours(1, Superseded), ours(2, Failed), ours(3, Deployed)];
        assert!(!rewind(&mut undone, 1, 4) && rewind(&mut undone, 1, 3));
        assert_eq!(next_step(&undone, false), deploy(2, Some(0), 2));
    }
}
