//! Chooses the proxy of every outgoing connection, from the environment.

use std::sync::LazyLock;

use url::Url;

use super::no_proxy::NoProxy;
use super::url::is_loopback;

/// When the proxy in `HTTPS_PROXY` is used. `NO_PROXY` exempts hosts in every case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProxyPolicy {
    Always,
    /// A loopback address is dialled directly, as Go programs do it.
    ExceptLoopback,
    Never,
}

static ENVIRONMENT: LazyLock<ProxySettings> =
    LazyLock::new(|| ProxySettings::read(|name| std::env::var(name).ok()));

/// Returns the proxy for an `http://` or `https://` URL, or `None` to connect directly. The proxy's
/// URL may hold a password.
///
/// Give this to every HTTP client, since the libraries each read `NO_PROXY` in a way of their own:
/// `reqwest::Client::builder().proxy(reqwest::Proxy::custom(proxy_for))`.
pub fn proxy_for(destination: &Url) -> Option<Url> {
    proxy_with_policy(destination, ProxyPolicy::ExceptLoopback)
}

/// Like [`proxy_for`], but it ignores `ALL_PROXY`, as kubectl does.
pub fn proxy_for_api_server(server: &Url) -> Option<Url> {
    ENVIRONMENT.proxy_of_scheme(server)?;
    proxy_for(server)
}

pub(super) fn proxy_with_policy(destination: &Url, policy: ProxyPolicy) -> Option<Url> {
    ENVIRONMENT.choose(destination, policy).cloned()
}

/// What the environment says about proxies. It has no `Debug`, because of the passwords.
struct ProxySettings {
    http: Option<Url>,
    https: Option<Url>,
    /// This serves a scheme that has no proxy of its own.
    all: Option<Url>,
    no_proxy: NoProxy,
}

impl ProxySettings {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        // The name in uppercase wins, unless its value is empty.
        let in_either_case = |name: &str| {
            let values = [variable(name), variable(&name.to_lowercase())];
            values.into_iter().flatten().find(|value| !value.is_empty())
        };
        let proxy = |name: &str| parse_proxy(name, &in_either_case(name)?);
        Self {
            http: proxy("HTTP_PROXY"),
            https: proxy("HTTPS_PROXY"),
            all: proxy("ALL_PROXY"),
            no_proxy: NoProxy::parse(&in_either_case("NO_PROXY").unwrap_or_default()),
        }
    }

    fn choose(&self, destination: &Url, policy: ProxyPolicy) -> Option<&Url> {
        let may_use_proxy = match policy {
            ProxyPolicy::Always => true,
            ProxyPolicy::ExceptLoopback => !is_loopback(destination.host_str()?),
            ProxyPolicy::Never => false,
        };
        let port = destination.port_or_known_default()?;
        if !may_use_proxy || self.no_proxy.exempts(&destination.host()?, port) {
            return None;
        }
        self.proxy_of_scheme(destination).or(self.all.as_ref())
    }

    fn proxy_of_scheme(&self, destination: &Url) -> Option<&Url> {
        match destination.scheme() {
            "https" => self.https.as_ref(),
            _ => self.http.as_ref(),
        }
    }
}

/// Reads a URL, or `HOST:PORT` for an HTTP proxy.
fn parse_proxy(variable: &str, value: &str) -> Option<Url> {
    let value = value.trim();
    let (scheme, address) = value.split_once("://").unwrap_or(("http", value));
    let parsed = Url::parse(&format!("{scheme}://{address}"));
    if let Err(error) = &parsed {
        // The value is left out, because it may hold a password.
        tracing::warn!(
            "{variable} is ignored: {error}; write it as http://HOST:PORT, with an IPv6 address \
             in brackets, and with a password's special characters percent-encoded"
        );
    }
    parsed.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `environment` is a list of `NAME=VALUE`, separated by spaces.
    fn choose(environment: &str, destination: &str, policy: ProxyPolicy) -> Option<String> {
        let settings = ProxySettings::read(|name| {
            let mut variables = environment.split(' ').flat_map(|pair| pair.split_once('='));
            let (_, value) = variables.find(|(key, _)| *key == name)?;
            Some(value.to_owned())
        });
        let proxy = settings.choose(&destination.parse().unwrap(), policy);
        proxy.map(Url::to_string)
    }

    #[test]
    fn the_variables_choose_the_proxy() {
        for (environment, scheme, expected) in [
            ("", "https", None),
            ("HTTPS_PROXY=a:1 HTTP_PROXY=b", "https", Some("http://a:1/")),
            ("HTTPS_PROXY=a:1 HTTP_PROXY=b", "http", Some("http://b/")),
            ("HTTP_PROXY=b", "https", None),
            ("HTTPS_PROXY=a https_proxy=b", "https", Some("http://a/")),
            ("HTTPS_PROXY= https_proxy=b", "https", Some("http://b/")),
            ("ALL_PROXY=https://u:p@a", "https", Some("https://u:p@a/")),
            (
                "HTTPS_PROXY=[::1]:3128",
                "https",
                Some("http://[::1]:3128/"),
            ),
            ("HTTPS_PROXY=::1:3128", "https", None),
            ("HTTPS_PROXY=a NO_PROXY= no_proxy=hub", "https", None),
            ("HTTP_PROXY=a NO_PROXY=hub:80", "http", None),
            (
                "HTTP_PROXY=a NO_PROXY=b no_proxy=*",
                "http",
                Some("http://a/"),
            ),
        ] {
            let actual = choose(environment, &format!("{scheme}://hub"), ProxyPolicy::Always);
            assert_eq!(actual.as_deref(), expected, "{scheme} with {environment}");
        }
    }

    #[test]
    fn the_policy_decides_about_loopback() {
        for host in ["localhost", "127.8.9.1", "[::1]", "[::ffff:127.0.0.1]"] {
            let proxy = |policy| choose("HTTPS_PROXY=a", &format!("https://{host}"), policy);
            assert!(proxy(ProxyPolicy::Always).is_some(), "{host}");
            assert_eq!(proxy(ProxyPolicy::ExceptLoopback), None, "{host}");
        }
    }
}
