//! The hub's address, which also says how the hub is reached.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::Uri;
use url::Url;

use super::web_ca::WebCa;

/// What carries the hub's TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HubScheme {
    /// With `https://`, the hub's TLS runs directly on TCP.
    Direct,
    /// With `ws://`, it runs in a WebSocket.
    WebSocket,
    /// With `wss://`, it runs in a WebSocket, which is itself in TLS with an ingress.
    SecureWebSocket,
}

/// An address of the hub. Two texts that mean the same address give equal values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HubUrl {
    /// The address, which always has a port.
    pub(super) uri: Uri,
    /// The further CAs to trust for an ingress or a proxy on the way.
    pub(super) web_ca: WebCa,
}

impl HubUrl {
    /// The host's name or IP address. An IPv6 address has no brackets.
    pub fn host(&self) -> &str {
        without_brackets(self.uri.host().unwrap_or_default())
    }

    /// Returns the same address, with `web_ca` trusted for an ingress or a proxy on the way.
    pub fn with_web_ca(self, web_ca: &WebCa) -> Self {
        Self {
            web_ca: web_ca.clone(),
            ..self
        }
    }

    pub(super) fn scheme(&self) -> HubScheme {
        match self.uri.scheme_str() {
            Some("ws") => HubScheme::WebSocket,
            Some("wss") => HubScheme::SecureWebSocket,
            _ => HubScheme::Direct,
        }
    }

    /// The host and port under another scheme, since proxies and HTTP/2 know only HTTP's schemes.
    pub(super) fn origin(&self, scheme: &str) -> Uri {
        let authority = self.uri.authority().map_or("", |parts| parts.as_str());
        let origin = format!("{scheme}://{authority}");
        origin.parse().unwrap_or_default()
    }
}

/// A text is not an address of a hub.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "write the hub's address as https://HOST:PORT, or wss://HOST[:PORT][/PATH] for a WebSocket, \
     with an IPv6 address in brackets"
)]
pub struct InvalidHubUrl;

impl FromStr for HubUrl {
    type Err = InvalidHubUrl;

    /// Takes `https://HOST:PORT`, just `HOST:PORT`, or the URL of a WebSocket.
    fn from_str(text: &str) -> Result<Self, InvalidHubUrl> {
        let uri = normalise(text.trim()).ok_or(InvalidHubUrl)?;
        Ok(Self {
            uri,
            web_ca: WebCa::default(),
        })
    }
}

impl fmt::Display for HubUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.uri.to_string();
        if self.uri.path() == "/" {
            return f.write_str(text.trim_end_matches('/'));
        }
        f.write_str(&text)
    }
}

/// Gives the address a scheme and a port, and its host in lowercase. `None` if it is not valid.
fn normalise(text: &str) -> Option<Uri> {
    let (scheme, address) = text.split_once("://").unwrap_or(("https", text));
    // These would be a login, or several addresses in one.
    if address.contains(['@', ',', ' ']) {
        return None;
    }

    let url = Url::parse(&format!("{scheme}://{address}")).ok()?;
    let is_supported = match url.scheme() {
        "https" => url.path() == "/",
        "ws" | "wss" => true,
        _ => false,
    };
    if !is_supported || url.query().is_some() || url.fragment().is_some() {
        return None;
    }

    let host = url.host_str()?;
    let port = url.port_or_known_default()?;
    let normalised = format!("{}://{host}:{port}{}", url.scheme(), url.path());
    normalised.parse().ok()
}

/// Whether `host` is `localhost` or a loopback address. It looks no name up.
pub fn is_loopback(host: &str) -> bool {
    let address = without_brackets(host).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Like [`is_loopback`], for a host that may have a port.
pub fn is_loopback_address(address: &str) -> bool {
    match address.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => is_loopback(host),
        _ => is_loopback(address),
    }
}

/// Removes the brackets that an IPv6 address has in a URL.
pub(super) fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_spelling() {
        for (case, text, expected) in [
            ("no scheme", "hub:8443", "https://hub:8443"),
            (
                "capitals",
                "https://Hub.example/",
                "https://hub.example:443",
            ),
            ("IPv6", "[::1]:9", "https://[::1]:9"),
            ("long IPv6", "wss://[FD00:0::1]/a", "wss://[fd00::1]:443/a"),
            ("a WebSocket", "ws://hub", "ws://hub:80"),
            ("a path", "wss://hub/towline/", "wss://hub:443/towline/"),
        ] {
            let url: HubUrl = text.parse().expect(case);
            assert_eq!(url.to_string(), expected, "{case}");
        }
    }

    #[test]
    fn an_address_with_anything_else_is_refused() {
        for (case, text) in [
            ("nothing", ""),
            ("plain HTTP", "http://hub:1"),
            ("a query", "wss://hub?a"),
            ("a path without a WebSocket", "https://hub/path"),
            ("IPv6 without brackets", "fd00::1:8443"),
            ("a login", "https://me@hub"),
            ("a port that is no number", "hub:port"),
        ] {
            assert!(text.parse::<HubUrl>().is_err(), "{case}");
        }
    }
}
