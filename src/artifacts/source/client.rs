//! The HTTP settings that all fetches share.

use std::time::Duration;

use reqwest::Certificate;

use super::error::Error;

/// The `User-Agent` of every request to a repository or a registry.
pub const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a response may stall. It is not a limit on the whole response.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes a client that trusts `extra_roots` as well as the system's roots.
pub fn http_client(
    extra_roots: Vec<Certificate>,
    insecure_skip_tls_verify: bool,
) -> Result<reqwest::Client, Error> {
    let builder = || {
        reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .proxy(reqwest::Proxy::custom(towline_link::net::proxy_for))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .tls_danger_accept_invalid_certs(insecure_skip_tls_verify)
    };

    // The first attempt fails on a machine that has no system roots at all. Such a machine can
    // still use plain HTTP or a private CA.
    builder()
        .tls_certs_merge(extra_roots.clone())
        .build()
        .or_else(|_| builder().tls_certs_only(extra_roots).build())
        .map_err(Error::tls_setup)
}
