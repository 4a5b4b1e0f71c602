//! Parses and writes URLs as Go's `net/url` does. Unlike a browser's parser, and so unlike the
//! `url` crate, it keeps what was written and accepts relative URLs.

use std::io::Write;
use std::net::Ipv6Addr;

use bstr::ByteSlice;

/// Why a URL cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("invalid control character in URL")]
    ControlCharacter,
    #[error("invalid URL escape")]
    InvalidEscape,
    #[error("invalid userinfo")]
    InvalidUserinfo,
    #[error("invalid IP-literal")]
    InvalidIpLiteral,
    #[error("invalid port after host")]
    InvalidPort,
    #[error("invalid character in host name")]
    InvalidHost,
    #[error("first path segment in URL cannot contain colon")]
    ColonInFirstSegment,
}

/// The parts of `scheme://userinfo@host/path?query#fragment`. A part that is absent is empty.
#[derive(Default)]
pub struct Url {
    /// The scheme, in lower case.
    pub scheme: Vec<u8>,
    /// What follows the scheme if no slash does, as in `mailto:a@b`. It is not decoded.
    pub opaque: Vec<u8>,
    /// `name:password`, still escaped.
    pub userinfo: Vec<u8>,
    /// The host with its port, decoded.
    pub host: Vec<u8>,
    /// The path, decoded.
    pub path: Vec<u8>,
    /// The query, still escaped.
    pub query: Vec<u8>,
    /// The fragment, decoded.
    pub fragment: Vec<u8>,
}

impl Url {
    /// Implements `url.Parse`.
    pub fn parse(text: &[u8]) -> Result<Self, UrlError> {
        let (rest, fragment) = split_at_first(text, "#");
        if rest.iter().any(u8::is_ascii_control) {
            return Err(UrlError::ControlCharacter);
        }
        let (scheme, rest) = split_scheme(rest);
        let (rest, query) = split_at_first(rest, "?");
        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            query: query.to_vec(),
            fragment: unescape(fragment)?,
            ..Self::default()
        };

        if !scheme.is_empty() && !rest.starts_with(b"/") {
            url.opaque = rest.to_vec();
            return Ok(url);
        }
        if first_segment_has_colon(rest) {
            return Err(UrlError::ColonInFirstSegment);
        }

        // Without a scheme, three slashes start a path and not an empty authority.
        let has_authority =
            rest.starts_with(b"//") && (!scheme.is_empty() || !rest.starts_with(b"///"));
        let mut path = rest;
        if has_authority {
            let after_slashes = &rest["//".len()..];
            let length = after_slashes.find_byte(b'/').unwrap_or(after_slashes.len());
            let authority = &after_slashes[..length];
            path = &after_slashes[length..];

            let (userinfo, host) = authority.rsplit_once_str("@").unwrap_or((b"", authority));
            url.userinfo = normalize_userinfo(userinfo)?;
            url.host = parse_host(&url.scheme, host)?;
        }
        url.path = unescape(path)?;
        Ok(url)
    }

    /// Returns the host without its port, and without the brackets of an IPv6 address.
    pub fn hostname(&self) -> &[u8] {
        let name = match self.host.rfind_byte(b':') {
            Some(colon) if is_optional_port(&self.host[colon..]) => &self.host[..colon],
            _ => &self.host,
        };
        match name {
            [b'[', address @ .., b']'] => address,
            _ => name,
        }
    }

    /// Implements `URL.String`.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if !self.scheme.is_empty() {
            out.extend_from_slice(&self.scheme);
            out.push(b':');
        }
        if self.opaque.is_empty() {
            self.write_authority_and_path(&mut out);
        } else {
            out.extend_from_slice(&self.opaque);
        }
        if !self.query.is_empty() {
            out.push(b'?');
            out.extend_from_slice(&self.query);
        }
        if !self.fragment.is_empty() {
            out.push(b'#');
            out.extend(escape(&self.fragment, Component::Fragment));
        }
        out
    }

    fn write_authority_and_path(&self, out: &mut Vec<u8>) {
        let has_scheme = !self.scheme.is_empty();
        let has_authority = !self.host.is_empty() || !self.userinfo.is_empty();
        let path = match &self.path[..] {
            b"*" => self.path.clone(),
            path => escape(path, Component::Path),
        };

        if has_authority || (has_scheme && !path.is_empty()) {
            out.extend_from_slice(b"//");
        }
        if !self.userinfo.is_empty() {
            out.extend_from_slice(&self.userinfo);
            out.push(b'@');
        }
        out.extend(escape(&self.host, Component::Host));

        if !self.host.is_empty() && !path.is_empty() && !path.starts_with(b"/") {
            out.push(b'/');
        }
        // Otherwise the first segment would read back as a scheme.
        if !has_scheme && !has_authority && first_segment_has_colon(&path) {
            out.extend_from_slice(b"./");
        }
        out.extend(path);
    }
}

/// The parts of a URL that have different rules for escaping.
#[derive(Clone, Copy, PartialEq)]
enum Component {
    /// A user's name or password.
    User,
    Host,
    Path,
    /// A key or a value in the query.
    Query,
    Fragment,
}

impl Component {
    /// Returns whether `byte` may stand in this part without an escape.
    fn allows(self, byte: u8) -> bool {
        let punctuation: &[u8] = match self {
            Self::User => b"$&+,;=",
            Self::Host => b"!$&'()*+,;=:[]<>\"",
            Self::Path => b"$&+,/:;=@",
            Self::Query => b"",
            Self::Fragment => b"$&+,/:;=?@!()*",
        };
        is_unreserved(byte) || punctuation.contains(&byte)
    }
}

/// Returns whether `byte` needs no escape in any part of a URL.
fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte)
}

/// Implements `url.QueryEscape`.
pub fn escape_query(text: &[u8]) -> Vec<u8> {
    escape(text, Component::Query)
}

fn escape(text: &[u8], component: Component) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for &byte in text {
        if component.allows(byte) {
            out.push(byte);
        } else if byte == b' ' && component == Component::Query {
            out.push(b'+');
        } else {
            _ = write!(out, "%{byte:02X}");
        }
    }
    out
}

fn unescape(text: &[u8]) -> Result<Vec<u8>, UrlError> {
    let mut pieces = text.split(|byte| *byte == b'%');
    let mut out = pieces.next().unwrap_or_default().to_vec();
    for after_percent in pieces {
        let (digits, rest) = after_percent
            .split_at_checked(2)
            .ok_or(UrlError::InvalidEscape)?;
        out.extend(hex::decode(digits).map_err(|_| UrlError::InvalidEscape)?);
        out.extend_from_slice(rest);
    }
    Ok(out)
}

/// Returns what is before and after `separator`. Without one, the second part is empty.
fn split_at_first<'a>(text: &'a [u8], separator: &str) -> (&'a [u8], &'a [u8]) {
    text.split_once_str(separator).unwrap_or((text, b""))
}

/// Returns the scheme, which may be empty, and what follows its colon.
fn split_scheme(text: &[u8]) -> (&[u8], &[u8]) {
    let is_scheme_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    if let Some((scheme, rest)) = text.split_once_str(":")
        && scheme.first().is_some_and(u8::is_ascii_alphabetic)
        && scheme.iter().all(is_scheme_byte)
    {
        return (scheme, rest);
    }
    (b"", text)
}

fn first_segment_has_colon(path: &[u8]) -> bool {
    let (first_segment, _) = split_at_first(path, "/");
    first_segment.contains(&b':')
}

/// Returns whether `text` is empty, or is a colon with any number of digits.
fn is_optional_port(text: &[u8]) -> bool {
    match text {
        [] => true,
        [b':', digits @ ..] => digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

/// Checks `name` or `name:password`, and escapes it as Go would write it.
pub fn normalize_userinfo(text: &[u8]) -> Result<Vec<u8>, UrlError> {
    let is_valid = |byte: &u8| is_unreserved(*byte) || b":!$&'()*+,;=%@".contains(byte);
    if !text.iter().all(is_valid) {
        return Err(UrlError::InvalidUserinfo);
    }
    let mut parts = Vec::new();
    for part in text.splitn_str(2, ":") {
        parts.push(escape(&unescape(part)?, Component::User));
    }
    Ok(parts.join(&b':'))
}

/// Checks and decodes a host with its optional port.
fn parse_host(scheme: &[u8], text: &[u8]) -> Result<Vec<u8>, UrlError> {
    let host = unescape(text)?;
    if !is_optional_port(&text[port_start(scheme, text)?..]) {
        return Err(UrlError::InvalidPort);
    }

    // An escape may stand only for a byte outside ASCII, or for the `%` before an IPv6 zone.
    // `unescape` has checked that two digits follow each `%`.
    let escapes_ascii = text
        .split_str("%")
        .skip(1)
        .any(|digits| digits[0] < b'8' && !digits.starts_with(b"25"));
    let is_valid = |byte: &u8| !byte.is_ascii() || *byte == b'%' || Component::Host.allows(*byte);
    if escapes_ascii || !text.iter().all(is_valid) {
        return Err(UrlError::InvalidHost);
    }
    Ok(host)
}

/// Returns the offset at which the host's name or address ends.
fn port_start(scheme: &[u8], host: &[u8]) -> Result<usize, UrlError> {
    match (host.rfind_byte(b'['), host.rfind_byte(b']')) {
        (Some(0), Some(close)) if is_ipv6_address(&host[1..close]) => Ok(close + 1),
        (Some(_), _) => Err(UrlError::InvalidIpLiteral),
        _ if matches!(scheme, b"http" | b"https") => Ok(host.find_byte(b':').unwrap_or(host.len())),
        // Other schemes may list several hosts with their ports, and Go checks only the last port.
        _ => Ok(host.rfind_byte(b':').unwrap_or(host.len())),
    }
}

/// Accepts an address with a zone too, such as `fe80::1%25eth0`.
fn is_ipv6_address(text: &[u8]) -> bool {
    let (address, _zone) = split_at_first(text, "%25");
    address.to_str_lossy().parse::<Ipv6Addr>().is_ok()
}
