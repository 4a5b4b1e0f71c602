//! Decides whether a join token admits a site under the name that it asks for. It does no I/O.

use towline_model::{ClusterName, Digest};

use crate::error::{EnrolmentError, TokenProblem};
use crate::store::{Cluster, StoredToken, TokenState};

/// The facts about one request whose token this hub made.
pub struct EnrolmentAttempt<'a> {
    pub token: &'a StoredToken,
    pub name: &'a ClusterName,
    /// The fingerprint of the site's key.
    pub key: Digest,
    pub is_key_revoked: bool,
    /// Whether the site has asked before with this token and name, and waits for approval.
    pub is_applicant: bool,
    /// The cluster that has the name now, if one has.
    pub existing: Option<&'a Cluster>,
}

/// What to do with a site that is not refused.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// The site is enrolled already. It asks again because it never saw the answer.
    Repeat,
    Enrol,
    AwaitApproval,
}

/// Judges an attempt at the time `now`.
pub fn admit(attempt: &EnrolmentAttempt, now: i64) -> Result<Admission, EnrolmentError> {
    let EnrolmentAttempt {
        token,
        name,
        key,
        existing,
        ..
    } = *attempt;
    if existing.is_some_and(|cluster| cluster.key == Some(key) && cluster.token_id == token.id) {
        return Ok(Admission::Repeat);
    }
    if let Some(problem) = token_problem(attempt, now) {
        let id = token.id.clone();
        return Err(EnrolmentError::UnusableToken { id, problem });
    }
    if token.needs_approval {
        return Ok(Admission::AwaitApproval);
    }

    // Only a token that was made for this very cluster may take over its name.
    if token.cluster.is_none()
        && let Some(existing) = existing
        && existing.key != Some(key)
    {
        let name = name.clone();
        return Err(match existing.key {
            Some(_) => EnrolmentError::NameTaken { name },
            None => EnrolmentError::NameReserved { name },
        });
    }
    Ok(Admission::Enrol)
}

fn token_problem(attempt: &EnrolmentAttempt, now: i64) -> Option<TokenProblem> {
    let token = attempt.token;
    match token.state(now) {
        TokenState::Revoked => return Some(TokenProblem::Revoked),
        TokenState::Spent => return Some(TokenProblem::Spent),
        // A site that asked in time goes on waiting, however long the approval takes.
        TokenState::Expired if !attempt.is_applicant => {
            let expiry = jiff::Timestamp::from_second(token.expires).unwrap_or_default();
            return Some(TokenProblem::Expired(expiry));
        }
        TokenState::Expired | TokenState::Active => {}
    }

    if let Some(allowed) = &token.cluster
        && allowed != attempt.name
    {
        return Some(TokenProblem::OtherCluster {
            allowed: allowed.clone(),
            requested: attempt.name.clone(),
        });
    }
    attempt.is_key_revoked.then_some(TokenProblem::KeyRevoked)
}

#[cfg(test)]
mod tests {
    use towline_model::Labels;

    use super::*;

    const EXPIRY: i64 = 1_000;

    fn name() -> ClusterName {
        "site".parse().unwrap()
    }

    fn token() -> StoredToken {
        StoredToken {
            id: "token".to_owned(),
            hash: Digest::of(b"secret"),
            labels: Labels::new(),
            cluster: None,
            created: 0,
            expires: EXPIRY,
            max_uses: 1,
            times_used: 0,
            revoked: false,
            needs_approval: false,
        }
    }

    fn attempt<'a>(token: &'a StoredToken, name: &'a ClusterName) -> EnrolmentAttempt<'a> {
        EnrolmentAttempt {
            token,
            name,
            key: Digest::of(b"key"),
            is_key_revoked: false,
            is_applicant: false,
            existing: None,
        }
    }

    fn refused(problem: TokenProblem) -> Result<Admission, EnrolmentError> {
        let id = token().id;
        Err(EnrolmentError::UnusableToken { id, problem })
    }

    #[test]
    fn an_expired_token_admits_only_sites_that_wait_already() {
        let token = StoredToken {
            needs_approval: true,
            ..token()
        };
        let name = name();
        let expiry = jiff::Timestamp::from_second(EXPIRY).unwrap();
        let waits = || Ok(Admission::AwaitApproval);
        let expired = || refused(TokenProblem::Expired(expiry));

        for (case, now, is_applicant, expected) in [
            ("a second before the expiry", EXPIRY - 1, false, waits()),
            ("at the expiry", EXPIRY, false, expired()),
            ("a site that asked in time", EXPIRY + 60, true, waits()),
        ] {
            let attempt = EnrolmentAttempt {
                is_applicant,
                ..attempt(&token, &name)
            };
            assert_eq!(admit(&attempt, now), expected, "{case}");
        }
    }

    #[test]
    fn a_revoked_or_spent_token_admits_nobody() {
        for (case, revoked, times_used, expected) in [
            ("unused", false, 0, Ok(Admission::Enrol)),
            ("revoked", true, 0, refused(TokenProblem::Revoked)),
            ("spent", false, 1, refused(TokenProblem::Spent)),
        ] {
            let token = StoredToken {
                revoked,
                times_used,
                ..token()
            };
            assert_eq!(admit(&attempt(&token, &name()), 0), expected, "{case}");
        }
    }

    #[test]
    fn a_name_in_use_needs_a_token_for_that_cluster() {
        let own_key = Some(Digest::of(b"key"));
        let other_key = Some(Digest::of(b"other key"));
        let taken = Err(EnrolmentError::NameTaken { name: name() });
        let reserved = Err(EnrolmentError::NameReserved { name: name() });

        for (case, existing_key, token_cluster, expected) in [
            ("the same site again", own_key, None, Ok(Admission::Repeat)),
            ("another site has it", other_key, None, taken),
            ("an entry with no site has it", None, None, reserved),
            (
                "a replacement",
                other_key,
                Some(name()),
                Ok(Admission::Enrol),
            ),
        ] {
            let token = StoredToken {
                cluster: token_cluster,
                ..token()
            };
            let mut existing = Cluster::new(name(), Labels::new(), 0);
            existing.key = existing_key;
            existing.token_id = token.id.clone();
            let attempt = EnrolmentAttempt {
                existing: Some(&existing),
                ..attempt(&token, &existing.name)
            };
            assert_eq!(admit(&attempt, 0), expected, "{case}");
        }
    }
}
