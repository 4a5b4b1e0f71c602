//! Where the hub is, and how it is reached.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;
use http::Uri;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// CAs to trust, beside the system's, for what stands between a caller and the hub.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WebCa(pub(super) Arc<[CertificateDer<'static>]>);

impl WebCa {
    pub fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else {
            return Ok(Self::default());
        };
        let all =
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Arc<[_]>, _>>);
        let all = all.with_context(|| format!("cannot read --web-ca {}", path.display()))?;
        anyhow::ensure!(
            !all.is_empty(),
            "--web-ca {} holds no certificate in PEM",
            path.display()
        );
        Ok(Self(all))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HubUrl {
    /// With its port.
    pub(super) uri: Uri,
    pub(super) web_ca: WebCa,
}

impl HubUrl {
    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn trusting(self, web_ca: &WebCa) -> Self {
        Self {
            web_ca: web_ca.clone(),
            ..self
        }
    }

    pub(super) fn is_web(&self) -> bool {
        self.uri.scheme_str() != Some("https")
    }

    /// Its host and port, as proxies and HTTP/2 know them.
    pub(super) fn origin(&self, scheme: &str) -> Uri {
        format!(
            "{scheme}://{}",
            self.uri
                .authority()
                .map_or("", |authority| authority.as_str())
        )
        .parse()
        .unwrap_or_default()
    }
}

impl FromStr for HubUrl {
    type Err = String;

    /// Takes `https://HOST:PORT`, just `HOST:PORT`, or a WebSocket's URL.
    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, address) = text
            .trim()
            .split_once("://")
            .unwrap_or(("https", text.trim()));
        let invalid = || {
            "write the hub's address as https://HOST:PORT, or wss://HOST[:PORT][/PATH] for a WebSocket".to_owned()
        };
        let url = ::url::Url::parse(&format!("{scheme}://{address}")).map_err(|_| invalid())?;
        let is_known = matches!(
            (url.scheme(), url.path()),
            ("https", "/") | ("ws" | "wss", _)
        );
        if !is_known
            || url.query().is_some()
            || url.fragment().is_some()
            || address.contains(['@', ',', ' '])
        {
            return Err(invalid());
        }
        let (host, port) = url
            .host_str()
            .zip(url.port_or_known_default())
            .ok_or_else(invalid)?;
        let uri = format!("{}://{host}:{port}{}", url.scheme(), url.path())
            .parse()
            .map_err(|_| invalid())?;
        Ok(Self {
            uri,
            web_ca: WebCa::default(),
        })
    }
}

impl fmt::Display for HubUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.uri.to_string();
        f.write_str(if self.uri.path() == "/" {
            text.trim_end_matches('/')
        } else {
            &text
        })
    }
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

#[test]
fn hub_urls_have_one_spelling() {
    for (text, url) in [
        ("hub:8443", "https://hub:8443"),
        ("https://Hub.example/", "https://hub.example:443"),
        ("[::1]:9", "https://[::1]:9"),
        ("ws://hub", "ws://hub:80"),
        ("wss://hub/towline/", "wss://hub:443/towline/"),
    ] {
        assert_eq!(text.parse::<HubUrl>().unwrap().to_string(), url);
    }
    for text in [
        "",
        "http://hub:1",
        "wss://hub?a",
        "https://hub/path",
        "https://me@hub",
        "hub:port",
    ] {
        assert!(text.parse::<HubUrl>().is_err(), "{text}");
    }
}
