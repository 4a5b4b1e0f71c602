//! The state machine of one cluster that has been given a new revision.
//!
//! A cluster is `Moving` until it is healthy, then `Soaking` for its stage's soak time, and then
//! `Done`. While it is `AwaitingWindow` in place of `Moving`, its timeout does not run. `Failed`
//! lasts until a retry.

use std::fmt;

use towline_model::ClusterProgress;
use towline_model::text::{format_age, one_line};

use super::member::{MemberCondition, RolloutMember};
use super::policy::PolicyStage;

/// How long a rollout waits for a cluster that has just disconnected, and for every cluster after
/// the hub has started.
const RECONNECT_GRACE_SECONDS: i64 = 30;
/// How many times a cluster may become unsettled during its soak, and start again.
const MAX_RELAPSES: u32 = 3;
/// The longest reason that is stored for a cluster's failure.
const MAX_FAILURE_BYTES: usize = 500;

/// The times that a rollout's decisions depend on, in Unix seconds by the hub's clock.
#[derive(Debug, Clone, Copy)]
pub struct RolloutClock {
    pub now: i64,
    /// When this hub started. No cluster is blamed for its silence just after that.
    pub hub_started: i64,
}

impl RolloutClock {
    /// Whether the hub has only just started, so that agents have had no time to reconnect.
    fn is_hub_starting(self) -> bool {
        self.now < self.hub_started + RECONNECT_GRACE_SECONDS
    }

    /// Whether a disconnected cluster went so recently that it is worth waiting for.
    pub(super) fn expects_reconnect(self, member: &RolloutMember) -> bool {
        member.last_heard.is_some_and(|last_heard| {
            self.now < last_heard.max(self.hub_started) + RECONNECT_GRACE_SECONDS
        })
    }
}

/// Why a cluster has failed a rollout. Each `problem` is that of its [`MemberCondition`].
enum ClusterFailure<'a> {
    Unassigned { problem: &'a str },
    BadReceipt { problem: &'a str },
    TimedOut { seconds: i64, problem: &'a str },
    Relapsed { problem: &'a str },
}

impl fmt::Display for ClusterFailure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unassigned { problem } => f.write_str(problem),
            Self::BadReceipt { problem } => write!(f, "its receipt says that {problem}"),
            Self::TimedOut { seconds, problem } => {
                write!(
                    f,
                    "not healthy within {}: {problem}",
                    format_age(seconds as u64)
                )
            }
            Self::Relapsed { problem } => write!(f, "it did not stay healthy: {problem}"),
        }
    }
}

fn failed(failure: ClusterFailure<'_>) -> ClusterProgress {
    ClusterProgress::Failed(one_line(&failure.to_string(), MAX_FAILURE_BYTES))
}

/// The progress of a cluster that is given the revision, or a fresh attempt at it, at `now`.
pub(super) fn started_at(now: i64) -> ClusterProgress {
    ClusterProgress::Moving {
        since: now,
        relapses: 0,
    }
}

/// The facts from which one cluster's next progress follows.
pub(super) struct ProgressCheck<'a> {
    pub member: &'a RolloutMember,
    pub stage: &'a PolicyStage,
    /// Whether the cluster is in the canary stage.
    pub is_canary: bool,
    pub clock: RolloutClock,
}

impl ProgressCheck<'_> {
    /// Returns the progress that follows `current`, which may be the same.
    pub fn next(&self, current: &ClusterProgress) -> ClusterProgress {
        // The cluster is silent only because the hub was away.
        if self.member.is_silent() && self.clock.is_hub_starting() {
            return current.clone();
        }
        let changed = match *current {
            ClusterProgress::Moving { since, relapses } => self.after_moving(since, relapses),
            ClusterProgress::AwaitingWindow { relapses } => {
                let since = self.clock.now;
                let next = self.after_moving(since, relapses);
                next.or(Some(ClusterProgress::Moving { since, relapses }))
            }
            ClusterProgress::Soaking { since, relapses } => self.after_soaking(since, relapses),
            ClusterProgress::Done => self.after_done(),
            ClusterProgress::Failed(_) => None,
        };
        changed.unwrap_or_else(|| current.clone())
    }

    /// Whether the cluster's soak would end if it showed that it is still there.
    pub fn needs_probe(&self, progress: &ClusterProgress) -> bool {
        matches!(*progress, ClusterProgress::Soaking { since, .. }
            if self.clock.now > since + self.stage.soak_seconds)
    }

    /// Returns `None` if the cluster is still moving.
    fn after_moving(&self, since: i64, relapses: u32) -> Option<ClusterProgress> {
        let now = self.clock.now;
        let Some(problem) = self.member.condition.problem() else {
            return Some(match self.stage.soak_seconds {
                0 => ClusterProgress::Done,
                // A receipt may have travelled for weeks, which shows nothing of the site's health.
                _ => ClusterProgress::Soaking {
                    since: self.member.receipt_made.unwrap_or(now),
                    relapses,
                },
            });
        };

        let member = self.member;
        let timeout_seconds = if member.is_offline {
            self.stage.offline_timeout_seconds
        } else {
            self.stage.timeout_seconds
        };
        // A connected cluster may recover within its timeout, but a ship's next word is weeks away.
        let has_new_receipt = member.is_offline && member.last_heard >= Some(since);
        match (timeout_seconds, &member.condition) {
            (_, MemberCondition::AwaitingWindow(_)) => {
                Some(ClusterProgress::AwaitingWindow { relapses })
            }
            (_, MemberCondition::Broken(_)) if has_new_receipt => {
                Some(failed(ClusterFailure::BadReceipt { problem }))
            }
            (Some(seconds), _) if now - since > seconds => {
                Some(failed(ClusterFailure::TimedOut { seconds, problem }))
            }
            // Without a timeout, a cluster that has nothing to work on would hold its slot forever.
            (None, MemberCondition::Unassigned(_)) => {
                Some(failed(ClusterFailure::Unassigned { problem }))
            }
            _ => None,
        }
    }

    /// Returns `None` if the cluster is still soaking.
    fn after_soaking(&self, since: i64, relapses: u32) -> Option<ClusterProgress> {
        let Some(problem) = self.member.condition.problem() else {
            // The clock alone does not end a soak: the agent must be heard after its end.
            let soak_end = since + self.stage.soak_seconds;
            let last_word = self.member.receipt_made.or(self.member.last_heard);
            let was_heard = last_word.is_some_and(|time| time > soak_end);
            return was_heard.then_some(ClusterProgress::Done);
        };

        if !self.member.condition.is_broken() && relapses < MAX_RELAPSES {
            return Some(ClusterProgress::Moving {
                since: self.clock.now,
                relapses: relapses + 1,
            });
        }
        Some(failed(ClusterFailure::Relapsed { problem }))
    }

    /// Returns `None` if the cluster is still done.
    fn after_done(&self) -> Option<ClusterProgress> {
        if let MemberCondition::Broken(problem) = &self.member.condition
            && self.stage.timeout_seconds.is_some()
        {
            return Some(failed(ClusterFailure::Relapsed { problem }));
        }
        // The new revision may be what has cut the canary off, so it must prove itself again.
        if self.is_canary && self.member.is_silent() {
            return Some(started_at(self.clock.now));
        }
        None
    }
}
