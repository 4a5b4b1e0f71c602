//! Parses a Registry's `prefix` and `mirror`, each of which is the start of images' names.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

const DOCKER_HUB: &str = "docker.io";
const MAX_PREFIX_BYTES: usize = 512;

static HOST_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let label = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?";
    Regex::new(&format!(r"^{label}(?:\.{label})*$")).unwrap()
});
static PATH: LazyLock<Regex> = LazyLock::new(|| {
    let segment = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    Regex::new(&format!("^{segment}(?:/{segment})*$")).unwrap()
});

/// A registry's host, and any number of whole segments of a path.
#[derive(Debug)]
pub(crate) struct ImagePrefix {
    /// It is in lower case, and has its port if one is written.
    host: String,
    /// It may be empty, and has no slash at either end.
    path: String,
}

/// The place that replaces a prefix.
#[derive(Debug)]
pub(crate) struct RegistryMirror {
    pub prefix: ImagePrefix,
    /// It is `None` if no scheme is written.
    pub is_plain_http: Option<bool>,
}

/// Why a text is no prefix or mirror. No message quotes text that could hold a password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ImagePrefixError {
    #[error("it is empty; write a registry's host and perhaps a path, as in docker.io/library/")]
    Empty,
    #[error("it is longer than {MAX_PREFIX_BYTES} bytes")]
    TooLong,
    #[error("it cannot hold whitespace")]
    Whitespace,
    #[error("a prefix has no scheme; for a registry without TLS, set plainHTTP")]
    Scheme,
    #[error("the scheme is not supported; use http:// or https://")]
    UnknownScheme,
    #[error("it cannot hold a login; put that in a Secret and name it in credentials")]
    Login,
    #[error("it cannot hold a query or a fragment")]
    QueryOrFragment,
    #[error("it cannot hold a wildcard; a prefix covers everything below it")]
    Wildcard,
    #[error("it cannot hold a digest; end it with the repository")]
    Digest,
    #[error("it cannot hold a tag; end it with the repository")]
    Tag,
    #[error("it must start with a registry's host; for Docker Hub, write {suggestion}")]
    NoHost { suggestion: String },
    #[error("it must start with a registry's host, or with http:// or https://")]
    NoMirrorHost,
    #[error("its host is not a host name or an IP address")]
    InvalidHost,
    #[error("what follows the colon must be a port from 1 to 65535, and cannot be a tag")]
    InvalidPort,
    #[error(
        "its path must be lower-case letters and digits, with `.`, `_`, `-` or `/` between them"
    )]
    InvalidPath,
}

impl ImagePrefix {
    /// Returns the rest of `image` if this covers it. The rest starts with `/`, `:` or `@`, unless
    /// it is empty.
    pub fn strip_from<'a>(&self, image: &'a str) -> Option<&'a str> {
        let (host, after_host) = image.split_at(image.find('/')?);
        if normalise_host(host) != self.host {
            return None;
        }
        if self.path.is_empty() {
            return Some(after_host);
        }
        let rest = after_host.strip_prefix('/')?.strip_prefix(&self.path)?;
        let ends_segment = rest.is_empty() || rest.starts_with(['/', ':', '@']);
        ends_segment.then_some(rest)
    }

    /// Appends what [`Self::strip_from`] returned. Returns `None` if the name would have no
    /// repository, since its tag would then be read as a port.
    pub fn join(&self, rest: &str) -> Option<String> {
        let has_repository = !self.path.is_empty() || rest.starts_with('/');
        has_repository.then(|| format!("{self}{rest}"))
    }

    /// Parses `HOST[/PATH]`, whose host need not look like a registry's.
    fn parse_with_any_host(text: &str) -> Result<Self, ImagePrefixError> {
        check_characters(text)?;
        let text = text.strip_suffix('/').unwrap_or(text);
        let (host, path) = text.split_once('/').unwrap_or((text, ""));
        let host = normalise_host(host);
        check_host(&host)?;
        if path.contains(':') {
            return Err(ImagePrefixError::Tag);
        }
        if text.contains('/') && !PATH.is_match(path) {
            return Err(ImagePrefixError::InvalidPath);
        }
        let path = path.to_owned();
        Ok(Self { host, path })
    }

    /// Container runtimes take any other first segment for a folder at Docker Hub.
    fn has_registry_host(&self) -> bool {
        self.host == "localhost" || self.host.contains(['.', ':'])
    }
}

impl FromStr for ImagePrefix {
    type Err = ImagePrefixError;

    fn from_str(text: &str) -> Result<Self, ImagePrefixError> {
        if text.contains("://") {
            return Err(ImagePrefixError::Scheme);
        }
        let prefix = Self::parse_with_any_host(text)?;
        if !prefix.has_registry_host() {
            let folder = if text.contains('/') { "" } else { "library/" };
            let suggestion = format!("{DOCKER_HUB}/{folder}{}", text.to_ascii_lowercase());
            return Err(ImagePrefixError::NoHost { suggestion });
        }
        Ok(prefix)
    }
}

impl fmt::Display for ImagePrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host)?;
        if !self.path.is_empty() {
            write!(f, "/{}", self.path)?;
        }
        Ok(())
    }
}

impl FromStr for RegistryMirror {
    type Err = ImagePrefixError;

    fn from_str(text: &str) -> Result<Self, ImagePrefixError> {
        let (is_plain_http, location) = match text.split_once("://") {
            None => (None, text),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Some(true), rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Some(false), rest),
            Some(_) => return Err(ImagePrefixError::UnknownScheme),
        };
        let mut prefix = ImagePrefix::parse_with_any_host(location)?;

        // With its port, a host of one word cannot be taken for a folder at Docker Hub.
        if !prefix.has_registry_host() {
            prefix.host.push_str(match is_plain_http {
                Some(true) => ":80",
                Some(false) => ":443",
                None => return Err(ImagePrefixError::NoMirrorHost),
            });
        }
        Ok(Self {
            prefix,
            is_plain_http,
        })
    }
}

fn normalise_host(host: &str) -> String {
    if host.eq_ignore_ascii_case("index.docker.io") {
        return DOCKER_HUB.to_owned();
    }
    host.to_ascii_lowercase()
}

/// Names the likely mistakes, which the checks of the host and the path would only call invalid.
fn check_characters(text: &str) -> Result<(), ImagePrefixError> {
    if text.is_empty() {
        Err(ImagePrefixError::Empty)
    } else if text.len() > MAX_PREFIX_BYTES {
        Err(ImagePrefixError::TooLong)
    } else if text.contains(char::is_whitespace) {
        Err(ImagePrefixError::Whitespace)
    } else if text.contains("@sha256:") || text.contains("@sha512:") {
        Err(ImagePrefixError::Digest)
    } else if text.contains('@') {
        Err(ImagePrefixError::Login)
    } else if text.contains('*') {
        Err(ImagePrefixError::Wildcard)
    } else if text.contains(['?', '#']) {
        Err(ImagePrefixError::QueryOrFragment)
    } else {
        Ok(())
    }
}

fn check_host(host: &str) -> Result<(), ImagePrefixError> {
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !host.ends_with(']') => (name, Some(port)),
        _ => (host, None),
    };
    let in_brackets = name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let is_valid_name = match in_brackets {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => HOST_NAME.is_match(name),
    };
    if !is_valid_name {
        return Err(ImagePrefixError::InvalidHost);
    }
    if let Some(port) = port
        && (port.starts_with(['+', '0']) || port.parse::<u16>().is_err())
    {
        return Err(ImagePrefixError::InvalidPort);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_in_a_prefix_is_named() {
        for (text, expected) in [
            ("", "is empty"),
            ("nginx", "write docker.io/library/nginx"),
            ("bitnami/", "write docker.io/bitnami/"),
            ("https://r.example", "no scheme"),
            ("r.example/a:1", "a tag"),
            ("nginx:1.27", "a tag"),
            ("r.example/a@sha256:00", "a digest"),
            ("r.example/*", "a wildcard"),
            ("r.example/a ", "whitespace"),
            ("r.example:70000", "a port"),
            ("/a", "its host"),
            ("[zz]/a", "its host"),
            ("r.example//", "its path"),
            ("r.example/a/../b", "its path"),
            ("r.example/Team", "lower-case"),
        ] {
            let error = text.parse::<ImagePrefix>().unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }

    #[test]
    fn each_mistake_in_a_mirror_is_named_without_its_password() {
        for (text, expected) in [
            ("https://me:hunter2@m.example", "a login"),
            ("me:hunter2/#@m.example", "a login"),
            ("m.example/?token=hunter2", "a query"),
            ("m.example/#hunter2", "a fragment"),
            ("oci://m.example", "use http://"),
            ("http://", "is empty"),
            ("cache/team", "a registry's host"),
        ] {
            let error = text.parse::<RegistryMirror>().unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
