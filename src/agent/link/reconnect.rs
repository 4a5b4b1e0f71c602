//! Decides what follows when a connection has failed or ended, and after how long. The caller
//! passes in the times and the randomness.

use std::time::Duration;

use super::error::{LinkError, Refusal};

/// A connection that lasted longer than this was a good one.
const STABLE_AFTER: Duration = Duration::from_secs(3);
/// The most that a hub can ask its agents to spread their reconnects over.
const MAX_SPREAD: Duration = Duration::from_secs(120);

/// How a site gets an identity that the hub will accept.
#[derive(Debug, PartialEq, Eq)]
pub enum IdentityRemedy {
    RenewCertificate,
    Enrol,
}

/// Decides whether a new identity would help after `failure`. `has_new_token` says whether the
/// agent was given another token than the one that its identity came from.
pub fn identity_remedy(failure: &LinkError, has_new_token: bool) -> Option<IdentityRemedy> {
    let refusal = failure.refusal();
    let is_rejected = refusal == Some(Refusal::PermissionDenied) || failure.is_another_hub();
    if refusal == Some(Refusal::CertificateExpired) {
        Some(IdentityRemedy::RenewCertificate)
    } else if is_rejected && has_new_token {
        Some(IdentityRemedy::Enrol)
    } else {
        None
    }
}

/// Returns whether an enrolment that ended in `failure` would fail again with the same token.
pub fn is_token_rejected(failure: &LinkError) -> bool {
    failure.refusal().is_some() || failure.is_another_hub()
}

/// Returns whether the backoff starts afresh after an attempt that `lasted` so long. The end of a
/// good connection is not held against the hub.
pub fn resets_backoff(was_welcomed: bool, lasted: Duration) -> bool {
    was_welcomed && lasted > STABLE_AFTER
}

/// The time over which the hub wants its fleet to spread out when it reconnects.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReconnectSpread(Duration);

impl ReconnectSpread {
    /// Takes the figure from the hub's welcome, within a limit.
    pub fn from_millis(millis: u32) -> Self {
        Self(Duration::from_millis(millis.into()).min(MAX_SPREAD))
    }

    /// Returns the pause after a connection has ended. `jitter` is a random number from 0 to 1.
    pub fn pause_after_disconnect(self, jitter: f64) -> Duration {
        self.0.mul_f64(jitter)
    }

    /// Returns the pause after every address has been tried. It is at least half the spread, since
    /// quick retries would gather the whole fleet at the moment that the hub comes back.
    pub fn pause_between_rounds(self, backoff: Duration, jitter: f64) -> Duration {
        backoff.max(self.0.mul_f64(0.5 + jitter / 2.0))
    }
}

#[cfg(test)]
mod tests {
    use tonic::{Code, Status};

    use super::*;

    fn enrolment_failure(code: Code) -> LinkError {
        LinkError::from_enrolment_status(Status::new(code, "no"))
    }

    #[test]
    fn a_site_changes_its_identity_only_when_the_hub_objects_to_it() {
        use Code::{InvalidArgument, PermissionDenied, Unauthenticated, Unavailable};
        use IdentityRemedy::{Enrol, RenewCertificate};
        for (case, code, has_new_token, expected) in [
            ("expired", Unauthenticated, false, Some(RenewCertificate)),
            (
                "expired, new token",
                Unauthenticated,
                true,
                Some(RenewCertificate),
            ),
            ("revoked", PermissionDenied, false, None),
            ("revoked, new token", PermissionDenied, true, Some(Enrol)),
            ("a bad hello", InvalidArgument, true, None),
            ("the hub is down", Unavailable, true, None),
        ] {
            let failure = LinkError::from_status(Status::new(code, "no"));
            assert_eq!(identity_remedy(&failure, has_new_token), expected, "{case}");
        }
    }

    #[test]
    fn only_the_hubs_own_refusal_rules_out_a_token() {
        for (case, code, expected) in [
            ("the token is not valid", Code::PermissionDenied, true),
            ("the name is taken", Code::AlreadyExists, true),
            ("it waits for approval", Code::FailedPrecondition, false),
            ("the hub is busy", Code::ResourceExhausted, false),
            ("the hub is down", Code::Unavailable, false),
        ] {
            let failure = enrolment_failure(code);
            assert_eq!(is_token_rejected(&failure), expected, "{case}");
        }
    }

    #[test]
    fn only_a_connection_that_lasted_resets_the_backoff() {
        for (case, was_welcomed, seconds, expected) in [
            ("it lasted", true, 4, true),
            ("it ended just after the welcome", true, 1, false),
            ("the dial hung", false, 30, false),
        ] {
            let lasted = Duration::from_secs(seconds);
            assert_eq!(resets_backoff(was_welcomed, lasted), expected, "{case}");
        }
    }

    #[test]
    fn a_fleet_spreads_out_after_a_disconnect() {
        for (case, spread_millis, jitter, expected_seconds) in [
            ("no spread", 0, 0.5, 0),
            ("the first agent", 60_000, 0.0, 0),
            ("one in the middle", 60_000, 0.5, 30),
            ("the spread is limited", u32::MAX, 1.0, 120),
        ] {
            let pause = ReconnectSpread::from_millis(spread_millis).pause_after_disconnect(jitter);
            assert_eq!(pause, Duration::from_secs(expected_seconds), "{case}");
        }
    }

    #[test]
    fn a_fleet_stays_spread_out_while_the_hub_is_down() {
        let backoff = Duration::from_secs(8);
        for (case, spread_millis, jitter, expected_seconds) in [
            ("never welcomed", 0, 0.5, 8),
            ("the backoff is longer", 4_000, 1.0, 8),
            ("the quickest agent", 60_000, 0.0, 30),
            ("the slowest agent", 60_000, 1.0, 60),
        ] {
            let spread = ReconnectSpread::from_millis(spread_millis);
            let pause = spread.pause_between_rounds(backoff, jitter);
            assert_eq!(pause, Duration::from_secs(expected_seconds), "{case}");
        }
    }
}
