//! The decisions of the election: when to take the Lease, when to renew it, when to stop writing
//! and when to step down. They do no I/O and read no clock.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use crate::lease;

/// The pause after a call about the Lease has failed.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The periods of the election, which all follow from how often the leader renews its Lease.
#[derive(Clone, Copy)]
pub struct LeaseTiming {
    pub renew_interval: Duration,
}

impl LeaseTiming {
    /// Returns how long the Lease has to stay unchanged before a standby takes it.
    fn lease_duration(self) -> Duration {
        self.renew_interval * 3
    }

    /// Returns the value for `leaseDurationSeconds`. It is rounded up, so no standby acts early.
    pub fn lease_duration_seconds(self) -> i32 {
        self.lease_duration().as_secs_f64().ceil() as i32
    }

    /// Returns how long to wait for the answer to a call about the Lease.
    pub fn call_timeout(self) -> Duration {
        (self.renew_interval * 3 / 2).clamp(Duration::from_secs(3), Duration::from_secs(30))
    }

    /// Returns the uptime until which the leader may write, once a renewal has succeeded.
    ///
    /// It counts from when the renewal was sent, since no standby can have seen it earlier, and it
    /// is half an interval short of the Lease's duration.
    pub fn fence_deadline(self, renewal_sent_at: Duration) -> Duration {
        renewal_sent_at + self.renew_interval * 5 / 2
    }

    /// Returns when to renew next, after an attempt that ran from `started` until `now`.
    pub fn next_renewal(self, started: Instant, now: Instant, outcome: RenewalOutcome) -> Instant {
        match outcome {
            RenewalOutcome::Renewed => started + self.renew_interval,
            RenewalOutcome::Failed => now + RETRY_PAUSE,
        }
    }
}

/// How an attempt to renew ended, if the leader did not have to step down.
#[derive(Clone, Copy)]
pub enum RenewalOutcome {
    Renewed,
    Failed,
}

/// The newest version of the Lease that a standby has seen. It is kept when the Lease is deleted,
/// since deleting a Lease does not stop its holder.
pub struct ObservedLease {
    pub lease: Lease,
    /// When this version was first seen.
    pub since: Instant,
}

/// An agent that wants the Lease.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub instance: &'a str,
    /// Whether another agent is known to run under the same name. Unless one does, a Lease in this
    /// name is one that the candidate left behind before a restart.
    pub has_namesake: bool,
    /// Whether the candidate is a self-upgrade that has not passed its check.
    pub is_unproven: bool,
}

/// Returns when `candidate` may take the Lease, if that does not change meanwhile.
///
/// `observed` is `None` if there has been no Lease since the candidate looked at `looked_at`.
pub fn acquire_time(
    observed: Option<&ObservedLease>,
    looked_at: Instant,
    candidate: Candidate<'_>,
    timing: LeaseTiming,
) -> Instant {
    let is_rival = |holder| holder != candidate.instance || candidate.has_namesake;
    let vacant_at = match observed {
        None => looked_at,
        Some(observed) if lease::holder(&observed.lease).is_some_and(is_rival) => {
            observed.since + lease::duration(&observed.lease)
        }
        Some(observed) => observed.since,
    };

    // An agent that has not proved itself leads only if no other will.
    if candidate.is_unproven {
        vacant_at + timing.lease_duration()
    } else {
        vacant_at
    }
}

/// What the leader does when the API server has rejected its renewal.
#[derive(Debug, PartialEq)]
pub enum RenewalRecovery {
    /// Renew this version. The leader's last write went unanswered, or someone edited the Lease.
    Renew(Box<Lease>),
    /// Create the Lease again. It was deleted, and no rival can have led yet.
    Recreate,
    /// End the term. `rival` is the holder's name, or "nobody".
    StepDown { rival: String },
}

/// Decides how to go on from the Lease that was `found` after a renewal of `ours` was rejected.
pub fn recover_renewal(ours: &Lease, found: Option<Lease>, is_fence_open: bool) -> RenewalRecovery {
    match found {
        Some(found) if lease::is_same_term(ours, &found) => RenewalRecovery::Renew(Box::new(found)),
        None if is_fence_open => RenewalRecovery::Recreate,
        // If the Lease is gone and the fence has closed, a rival may have come and gone.
        other => {
            let rival = other.as_ref().and_then(lease::holder).unwrap_or("nobody");
            RenewalRecovery::StepDown {
                rival: rival.to_owned(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::api::coordination::v1::LeaseSpec;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    const TIMING: LeaseTiming = LeaseTiming {
        renew_interval: seconds(10),
    };

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// The Lease lasts for 45 s, which is not what `TIMING` would promise.
    fn lease_of(holder: &str, acquired_at: i64) -> Lease {
        let spec = LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: Some(45),
            acquire_time: Some(MicroTime(Timestamp::from_second(acquired_at).unwrap())),
            ..LeaseSpec::default()
        };
        Lease {
            spec: Some(spec),
            ..Lease::default()
        }
    }

    #[test]
    fn a_candidate_waits_for_as_long_as_a_rival_may_lead() {
        let plain = Candidate {
            instance: "me",
            has_namesake: false,
            is_unproven: false,
        };
        let with_namesake = Candidate {
            has_namesake: true,
            ..plain
        };
        let unproven = Candidate {
            is_unproven: true,
            ..plain
        };
        let start = Instant::now();
        // The candidate looked at 0 s, and saw the Lease change at 2 s.
        for (case, holder, candidate, expected_second) in [
            ("there is no Lease", None, plain, 0),
            ("the holder resigned", Some(""), plain, 2),
            ("a rival holds it", Some("rival"), plain, 47),
            ("this agent held it before a restart", Some("me"), plain, 2),
            ("a namesake holds it", Some("me"), with_namesake, 47),
            ("unproven, and vacant", Some(""), unproven, 32),
            ("unproven, and held", Some("rival"), unproven, 77),
        ] {
            let observed = holder.map(|holder| ObservedLease {
                lease: lease_of(holder, 0),
                since: start + seconds(2),
            });
            let time = acquire_time(observed.as_ref(), start, candidate, TIMING);
            assert_eq!(time - start, seconds(expected_second), "{case}");
        }
    }

    #[test]
    fn the_fence_outlasts_a_missed_renewal_and_closes_before_a_standby_may_act() {
        let sent_at = seconds(1_000);
        for (case, renew_interval) in [
            ("under a second", Duration::from_millis(100)),
            ("not a whole second", Duration::from_millis(1_100)),
            ("some seconds", seconds(10)),
            ("an hour", seconds(3_600)),
        ] {
            let timing = LeaseTiming { renew_interval };
            let deadline = timing.fence_deadline(sent_at);
            let takeover = sent_at + seconds(timing.lease_duration_seconds() as u64);
            assert!(deadline > sent_at + renew_interval * 2, "{case}");
            assert!(deadline < takeover, "{case}");
        }
    }

    #[test]
    fn renewals_keep_their_rhythm_and_a_failed_one_is_repeated_soon() {
        let started = Instant::now();
        for (case, took, outcome, expected_millis) in [
            ("a quick success", 0, RenewalOutcome::Renewed, 10_000),
            ("a slow success", 4, RenewalOutcome::Renewed, 10_000),
            ("a quick failure", 0, RenewalOutcome::Failed, 500),
            ("a timeout", 15, RenewalOutcome::Failed, 15_500),
        ] {
            let next = TIMING.next_renewal(started, started + seconds(took), outcome);
            assert_eq!((next - started).as_millis(), expected_millis, "{case}");
        }
    }

    #[test]
    fn a_leader_steps_down_if_another_may_have_led() {
        let ours = lease_of("me", 1);
        let renew = || RenewalRecovery::Renew(Box::new(ours.clone()));
        let step_down = |rival: &str| RenewalRecovery::StepDown {
            rival: rival.to_owned(),
        };
        let held_by = |holder| Some(lease_of(holder, 2));
        for (case, found, is_fence_open, expected) in [
            ("still ours", Some(ours.clone()), true, renew()),
            ("ours after an outage", Some(ours.clone()), false, renew()),
            ("a rival has it", held_by("you"), true, step_down("you")),
            ("a namesake has it", held_by("me"), true, step_down("me")),
            ("a rival resigned", held_by(""), true, step_down("nobody")),
            ("just deleted", None, true, RenewalRecovery::Recreate),
            ("deleted in an outage", None, false, step_down("nobody")),
        ] {
            let recovery = recover_renewal(&ours, found, is_fence_open);
            assert_eq!(recovery, expected, "{case}");
        }
    }
}
