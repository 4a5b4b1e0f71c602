//! Finds the server that accepts writes, among all the addresses of all of a URL's hosts.

use std::net::SocketAddr;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::begin::{Begun, TransactionKind, connect_and_begin};
use super::error::{HostFailure, HostProblem, PostgresError};
use super::url::{Host, PostgresUrl};

/// The server that accepts writes, and the way in which it is reached.
pub struct Primary {
    /// Its host's place in the URL.
    pub(super) host_index: usize,
    /// Its host and port, for messages.
    pub(super) name: String,
    /// When it started, which tells it from any other server.
    pub(super) server_start: String,
    pub(super) connect_timeout: Duration,
    /// These lead to the very address at which it was found.
    pub options: PgConnectOptions,
    /// Whether a pooler is in between, so that a connection may not be one session of the server.
    pub is_pooled: bool,
    /// This is cancelled once another server has taken over, or this one has stopped answering.
    /// Every call to it then ends.
    pub retired: CancellationToken,
}

impl Primary {
    /// Returns whether the connections to this one serve for `other` too.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.host_index == other.host_index
            && self.server_start == other.server_start
            && self.is_pooled == other.is_pooled
            && !self.retired.is_cancelled()
    }
}

/// Tries the host `first` and then the others in order, and begins a transaction on the first
/// server that accepts writes.
pub async fn find_primary(
    url: &PostgresUrl,
    first: usize,
    kind: TransactionKind,
) -> Result<(Primary, Begun), PostgresError> {
    let connect_timeout = url.connect_timeout;
    let others = (0..url.hosts.len()).filter(|index| *index != first);
    let order: Vec<_> = std::iter::once(first).chain(others).collect();

    let mut failures = Vec::new();
    for host_index in order {
        let host = &url.hosts[host_index];
        let mut fail = |problem| {
            let host = host.to_string();
            failures.push(HostFailure { host, problem });
        };
        let addresses = resolve(host, connect_timeout)
            .await
            .unwrap_or_else(|problem| {
                fail(problem);
                Vec::new()
            });
        for options in addresses {
            match connect_and_begin(&options, kind, connect_timeout).await {
                Ok((begun, is_pooled)) => {
                    let primary = Primary {
                        host_index,
                        name: host.to_string(),
                        server_start: begun.backend.server_start.clone(),
                        connect_timeout,
                        options,
                        is_pooled,
                        retired: CancellationToken::new(),
                    };
                    return Ok((primary, begun));
                }
                Err(problem) => fail(problem),
            }
        }
    }
    Err(PostgresError::NoPrimary(failures.into()))
}

/// Returns the options for each address that a host has now. One name may stand for a primary and
/// its standbys.
async fn resolve(host: &Host, limit: Duration) -> Result<Vec<PgConnectOptions>, HostProblem> {
    let Some(name) = host.tcp_name() else {
        return Ok(vec![host.options.clone()]);
    };
    let addresses = timeout(limit, lookup_host((name, host.options.get_port())))
        .await
        .map_err(|_| HostProblem::Silent(limit))?
        .map_err(sqlx::Error::Io)?;
    let options_for = |address| match address {
        // `hostaddr` has no place for the interface of a link-local address.
        SocketAddr::V6(address) if address.scope_id() != 0 => host.options.clone(),
        address => host.options.clone().hostaddr(address.ip()),
    };
    Ok(addresses.map(options_for).collect())
}
