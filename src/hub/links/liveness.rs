//! The rules that say whether a replica runs and a cluster is connected. They do no I/O, and all
//! their times are Unix seconds by the hub's clock.

use std::time::Duration;

/// How often each replica records in a shared database that it runs.
pub const REPLICA_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// With SQLite, the heartbeat only bounds how old a cluster's `lastSeen` can be after a kill.
const SINGLE_HUB_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// A hub that is this many intervals behind with its own heartbeat has been stalled.
const MAX_HEARTBEAT_DELAY_INTERVALS: u32 = 3;
/// A replica whose last heartbeat is older than this is taken for dead.
const MAX_HEARTBEAT_AGE_SECONDS: i64 = 15;
/// A heartbeat further in the future than this comes from a damaged row, which must not keep a dead
/// replica's clusters connected for good.
const MAX_HEARTBEAT_LEAD_SECONDS: i64 = 600;

/// Returns whether a replica with this last heartbeat is taken to run.
pub fn is_replica_running(last_heartbeat: i64, now: i64) -> bool {
    let age = now.saturating_sub(last_heartbeat);
    (-MAX_HEARTBEAT_LEAD_SECONDS..=MAX_HEARTBEAT_AGE_SECONDS).contains(&age)
}

/// What decides how a hub paces its own heartbeats.
#[derive(Clone, Copy)]
pub struct HeartbeatConditions {
    pub is_database_shared: bool,
    pub has_outage: bool,
}

impl HeartbeatConditions {
    /// Returns how long to wait before the next heartbeat. During an outage even a single hub is
    /// quick, because a heartbeat that is stored is what ends the outage.
    pub fn interval(self) -> Duration {
        if self.is_database_shared || self.has_outage {
            REPLICA_HEARTBEAT_INTERVAL
        } else {
            SINGLE_HUB_HEARTBEAT_INTERVAL
        }
    }
}

/// Returns whether a hub's own heartbeat came so late that its view of other replicas is stale.
pub fn is_heartbeat_overdue(since_previous: Duration, interval: Duration) -> bool {
    since_previous > MAX_HEARTBEAT_DELAY_INTERVALS * interval
}

/// What this hub knows of another replica that the database names as having a cluster's link.
#[derive(Clone, Copy)]
pub struct RemoteReplica {
    /// This is `None` if the database no longer lists the replica.
    pub last_heartbeat: Option<i64>,
    pub is_running: bool,
}

/// Whether a cluster is connected, and when it last was. A time is `None` if it never was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Contact {
    pub connected: bool,
    /// The last time at which the cluster is known to have had a link.
    pub last_seen: Option<i64>,
    /// The last time at which the agent itself was heard. For a link at another replica, this is
    /// when that link last stored something.
    pub last_heard: Option<i64>,
}

impl Contact {
    /// Returns the contact with a cluster that has a link to this process.
    pub fn over_local_link(last_heard: i64) -> Self {
        Self {
            connected: true,
            last_seen: Some(last_heard),
            last_heard: Some(last_heard),
        }
    }

    /// Returns the contact with a cluster that has no link to this process. `replica` is `None` if
    /// it has none to another replica either.
    pub fn from_database(stored_last_seen: Option<i64>, replica: Option<RemoteReplica>) -> Self {
        let connected = replica.is_some_and(|replica| replica.is_running);
        // A replica stores the end of a link, so a listed link lasted as long as its replica did.
        let last_seen = stored_last_seen.max(replica.and_then(|replica| replica.last_heartbeat));
        Self {
            connected,
            last_seen,
            last_heard: if connected {
                stored_last_seen
            } else {
                last_seen
            },
        }
    }

    /// Returns how long the cluster has been away, or `None` if it is connected or was never seen.
    pub fn seconds_away(self, now: i64) -> Option<u64> {
        if self.connected {
            return None;
        }
        Some((now - self.last_seen?).max(0) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_000_000;

    #[test]
    fn a_replica_runs_while_its_heartbeat_is_recent() {
        for (case, last_heartbeat, is_running) in [
            ("just now", NOW, true),
            ("at the limit", NOW - 15, true),
            ("past the limit", NOW - 16, false),
            ("from a clock ten minutes ahead", NOW + 600, true),
            ("from a damaged row far ahead", NOW + 601, false),
            ("from a damaged row far behind", i64::MIN, false),
        ] {
            assert_eq!(
                is_replica_running(last_heartbeat, NOW),
                is_running,
                "{case}"
            );
        }
    }

    #[test]
    fn only_a_single_healthy_hub_has_a_slow_heartbeat() {
        for (case, is_database_shared, has_outage, seconds) in [
            ("a single hub", false, false, 30),
            ("a single hub in an outage", false, true, 2),
            ("a replica", true, false, 2),
        ] {
            let conditions = HeartbeatConditions {
                is_database_shared,
                has_outage,
            };
            assert_eq!(conditions.interval().as_secs(), seconds, "{case}");
        }
    }

    #[test]
    fn a_heartbeat_is_overdue_after_three_intervals() {
        for (case, seconds, is_overdue) in [
            ("on time", 2, false),
            ("at the limit", 6, false),
            ("after a stall", 7, true),
        ] {
            let since_previous = Duration::from_secs(seconds);
            let actual = is_heartbeat_overdue(since_previous, REPLICA_HEARTBEAT_INTERVAL);
            assert_eq!(actual, is_overdue, "{case}");
        }
    }

    #[test]
    fn a_cluster_at_another_replica_is_connected_while_that_replica_runs() {
        let replica = |last_heartbeat, is_running| {
            Some(RemoteReplica {
                last_heartbeat,
                is_running,
            })
        };
        for (case, replica, connected, last_seen, last_heard) in [
            ("no link", None, false, 100, 100),
            (
                "a running replica",
                replica(Some(200), true),
                true,
                200,
                100,
            ),
            ("a dead replica", replica(Some(200), false), false, 200, 200),
            ("a forgotten replica", replica(None, false), false, 100, 100),
        ] {
            let expected = Contact {
                connected,
                last_seen: Some(last_seen),
                last_heard: Some(last_heard),
            };
            assert_eq!(
                Contact::from_database(Some(100), replica),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_cluster_is_away_from_when_it_was_last_seen() {
        let last_seen = |time| Contact::from_database(time, None);
        for (case, contact, seconds) in [
            ("connected", Contact::over_local_link(NOW - 5), None),
            ("never seen", last_seen(None), None),
            ("seen a minute ago", last_seen(Some(NOW - 60)), Some(60)),
            ("the clock was set back", last_seen(Some(NOW + 60)), Some(0)),
        ] {
            assert_eq!(contact.seconds_away(NOW), seconds, "{case}");
        }
    }
}
