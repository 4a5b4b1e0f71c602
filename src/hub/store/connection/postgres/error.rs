//! Why PostgreSQL cannot be used. No message quotes a password, or any part of a URL that may be
//! one.

use std::fmt;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

/// What is wrong with a database URL.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("it does not start with postgres:// or postgresql://")]
    Scheme,
    #[error("it has an @ after a /; write a / in the password as %2F, and an @ as %40")]
    MisplacedAt,
    #[error("a port is not a number from 1 to 65535; put an IPv6 address in brackets")]
    Port,
    #[error("an IPv6 address is not of the form [ADDRESS] or [ADDRESS]:PORT")]
    Brackets,
    #[error("it has {hosts} hosts and {ports} ports; give one port for all, or one for each")]
    PortCount { hosts: usize, ports: usize },
    #[error("hostaddr must have one IP address for each host")]
    HostAddresses,
    #[error("a parameter is not of the form NAME=VALUE")]
    Parameter,
    #[error("a part of it is not UTF-8 once it is percent-decoded")]
    Encoding,
    #[error("connect_timeout must be a whole number of seconds")]
    ConnectTimeout,
    #[error("the hub writes, so target_session_attrs must be read-write, primary or any")]
    SessionAttributes,
    #[error("load_balance_hosts must be disable or random")]
    LoadBalancing,
    #[error("sslmode or another parameter has a value that is not valid")]
    Value,
}

/// Why a transaction could not begin or go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum PostgresError {
    /// No host of the URL can be used.
    #[error("{}", list(.0))]
    NoPrimary(Arc<[HostFailure]>),
    /// The hub gave a transaction up. If that was during its commit, it may have been stored.
    #[error("{0} stopped answering, or is no longer the primary server; try again")]
    Abandoned(String),
}

impl PostgresError {
    /// Returns whether this may pass with no change to the hub's or the server's settings.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::NoPrimary(hosts) => hosts.iter().any(|host| host.problem.is_temporary()),
            Self::Abandoned(_) => true,
        }
    }

    /// Returns whether a hub that meets this as it starts should wait, and not exit.
    ///
    /// If no server answers a hub that has never run, the URL is probably wrong.
    pub fn is_worth_waiting_at_start(&self, has_run_before: bool) -> bool {
        let has_reached_server = match self {
            Self::NoPrimary(hosts) => hosts
                .iter()
                .any(|host| matches!(host.problem, HostProblem::ReadOnly)),
            Self::Abandoned(_) => true,
        };
        self.is_temporary() && (has_run_before || has_reached_server)
    }
}

fn list(failures: &[HostFailure]) -> String {
    let failures: Vec<_> = failures.iter().map(ToString::to_string).collect();
    failures.join("; ")
}

/// One host that cannot be used.
#[derive(Debug)]
pub struct HostFailure {
    pub host: String,
    pub problem: HostProblem,
}

impl fmt::Display for HostFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.host, self.problem)
    }
}

/// Why a host cannot be used. Each message continues a sentence that starts with the host.
#[derive(Debug, thiserror::Error)]
pub enum HostProblem {
    #[error("is read-only, and the hub needs the primary server")]
    ReadOnly,
    #[error("did not answer within {} s", .0.as_secs())]
    Silent(Duration),
    #[error(
        "pools by statement, and the hub needs transactions; set PgBouncer's pool_mode to \
             transaction or session"
    )]
    StatementPooling,
    #[error("cannot be used: {0}")]
    Failed(sqlx::Error),
}

impl HostProblem {
    /// Returns whether the server or the pooler has no room for another client.
    pub(super) fn is_lack_of_room(&self) -> bool {
        const TOO_MANY_CONNECTIONS: &str = "53300";
        let Self::Failed(error) = self else {
            return false;
        };
        let code = error.as_database_error().and_then(|refusal| refusal.code());
        code.as_deref() == Some(TOO_MANY_CONNECTIONS) || pooler_says(error, "no more connections")
    }

    fn is_temporary(&self) -> bool {
        match self {
            Self::ReadOnly | Self::Silent(_) => true,
            Self::StatementPooling => false,
            Self::Failed(error) => !is_misconfiguration(error),
        }
    }
}

impl From<sqlx::Error> for HostProblem {
    fn from(error: sqlx::Error) -> Self {
        if pooler_says(&error, "statement pooling") {
            Self::StatementPooling
        } else {
            Self::Failed(error)
        }
    }
}

/// Returns whether a login failed for a reason that only a person can mend.
fn is_misconfiguration(error: &sqlx::Error) -> bool {
    const BAD_LOGIN_CLASS: &str = "28";
    const NO_SUCH_DATABASE: &str = "3D000";
    const NO_PRIVILEGE: &str = "42501";
    const POOLER_REFUSALS: [&str; 3] = ["authentication failed", "no such", "startup parameter"];

    match error {
        // This is how rustls reports a certificate that it does not accept.
        sqlx::Error::Io(error) => error.kind() == ErrorKind::InvalidData,
        sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => true,
        sqlx::Error::Database(refusal) => {
            let code = refusal.code().unwrap_or_default();
            code.starts_with(BAD_LOGIN_CLASS)
                || code == NO_SUCH_DATABASE
                || code == NO_PRIVILEGE
                || POOLER_REFUSALS.iter().any(|text| pooler_says(error, text))
        }
        _ => false,
    }
}

/// PgBouncer gives nearly all of its errors the same code, so only their words tell them apart.
fn pooler_says(error: &sqlx::Error, words: &str) -> bool {
    const PROTOCOL_VIOLATION: &str = "08P01";
    error.as_database_error().is_some_and(|refusal| {
        refusal.code().as_deref() == Some(PROTOCOL_VIOLATION) && refusal.message().contains(words)
    })
}

#[cfg(test)]
mod tests {
    use super::HostProblem::{ReadOnly, Silent, StatementPooling};
    use super::*;

    #[test]
    fn a_starting_hub_waits_only_for_what_may_pass() {
        let failed = |kind: ErrorKind| HostProblem::Failed(sqlx::Error::Io(kind.into()));
        let down = || failed(ErrorKind::ConnectionRefused);
        let untrusted = failed(ErrorKind::InvalidData);
        // The last columns say whether a new hub waits, and whether one that has run does.
        for (case, problems, if_new, if_used) in [
            ("a failover", vec![down(), ReadOnly], true, true),
            ("all are down", vec![down(), down()], false, true),
            ("it hangs", vec![Silent(Duration::ZERO)], false, true),
            ("a wrong certificate", vec![untrusted], false, false),
            ("statement pooling", vec![StatementPooling], false, false),
        ] {
            let failures = problems.into_iter().map(|problem| HostFailure {
                host: "db:5432".to_owned(),
                problem,
            });
            let error = PostgresError::NoPrimary(failures.collect());
            assert_eq!(error.is_worth_waiting_at_start(false), if_new, "{case}");
            assert_eq!(error.is_worth_waiting_at_start(true), if_used, "{case}");
        }
    }
}
