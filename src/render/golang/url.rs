//! URLs as `net/url` sees them. Unlike a browser's parser, it keeps what was written and accepts relative ones.

use std::io::Write;

use bstr::ByteSlice;

/// The punctuation that each part may hold, besides `-_.~`.
pub const QUERY: &[u8] = b"";
const PATH: &[u8] = b"$&+,/:;=@";
const HOST: &[u8] = b"!$&'()*+,;=:[]<>\"";
const USER: &[u8] = b"$&+,;=";
const FRAGMENT: &[u8] = b"$&+,/:;=?@!()*";

type Result<T> = std::result::Result<T, &'static str>;

/// Host, path and fragment are decoded. The user's part and the query are not.
#[derive(Default)]
pub struct Url {
    pub scheme: Vec<u8>,
    pub opaque: Vec<u8>,
    pub user: Vec<u8>,
    pub host: Vec<u8>,
    pub path: Vec<u8>,
    pub query: Vec<u8>,
    pub fragment: Vec<u8>,
}

fn is_allowed(byte: u8, part: &[u8]) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) || part.contains(&byte)
}

pub fn escape(text: &[u8], part: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for &byte in text {
        match byte {
            _ if is_allowed(byte, part) => out.push(byte),
            b' ' if part == QUERY => out.push(b'+'),
            _ => _ = write!(out, "%{byte:02X}"),
        }
    }
    out
}

fn unescape(text: &[u8]) -> Result<Vec<u8>> {
    let mut pieces = text.split(|byte| *byte == b'%');
    let mut out = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        out.extend(
            piece
                .get(..2)
                .and_then(|digits| hex::decode(digits).ok())
                .ok_or("invalid URL escape")?,
        );
        out.extend_from_slice(&piece[2..]);
    }
    Ok(out)
}

fn cut<'a>(text: &'a [u8], separator: &str) -> (&'a [u8], &'a [u8]) {
    text.split_once_str(separator).unwrap_or((text, b""))
}

fn is_port(text: &[u8]) -> bool {
    text.is_empty()
        || text
            .strip_prefix(b":")
            .is_some_and(|digits| digits.iter().all(u8::is_ascii_digit))
}

/// `name:password`, with its escapes made regular.
pub fn user(text: &[u8]) -> Result<Vec<u8>> {
    if !text.iter().all(|byte| is_allowed(*byte, b":!$&'()*+,;=%@")) {
        return Err("invalid userinfo");
    }
    let parts: Result<Vec<_>> = text
        .splitn_str(2, ":")
        .map(|part| Ok(escape(&unescape(part)?, USER)))
        .collect();
    Ok(parts?.join(&b':'))
}

fn host(scheme: &[u8], text: &[u8]) -> Result<Vec<u8>> {
    let host = unescape(text)?;
    let port = match (text.rfind_byte(b'['), text.rfind_byte(b']')) {
        (Some(0), Some(end))
            if cut(&text[1..end], "%25")
                .0
                .to_str_lossy()
                .parse::<std::net::Ipv6Addr>()
                .is_ok() =>
        {
            end + 1
        }
        (Some(_), _) => return Err("invalid IP-literal"),
        // Other schemes may list several hosts.
        _ if scheme == b"http" || scheme == b"https" => text.find_byte(b':').unwrap_or(text.len()),
        _ => text.rfind_byte(b':').unwrap_or(text.len()),
    };
    let escapes_ascii = text
        .split_str("%")
        .skip(1)
        .any(|escape| escape[0] < b'8' && !escape.starts_with(b"25"));
    if !is_port(&text[port..]) {
        Err("invalid port after host")
    } else if escapes_ascii
        || text
            .iter()
            .any(|byte| byte.is_ascii() && *byte != b'%' && !is_allowed(*byte, HOST))
    {
        Err("invalid character in host name")
    } else {
        Ok(host)
    }
}

impl Url {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (mut rest, fragment) = cut(text, "#");
        if rest.iter().any(u8::is_ascii_control) {
            return Err("invalid control character in URL");
        }
        let mut url = Self {
            fragment: unescape(fragment)?,
            ..Self::default()
        };
        let in_scheme = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        if let Some((scheme @ [b'a'..=b'z' | b'A'..=b'Z', ..], tail)) = rest.split_once_str(":")
            && scheme.iter().all(in_scheme)
        {
            url.scheme = scheme.to_ascii_lowercase();
            rest = tail;
        }
        let (mut rest, query) = cut(rest, "?");
        url.query = query.to_vec();
        if !rest.starts_with(b"/") && !url.scheme.is_empty() {
            return Ok(Self {
                opaque: rest.to_vec(),
                ..url
            });
        }
        if cut(rest, "/").0.contains(&b':') {
            return Err("first path segment in URL cannot contain colon");
        }
        if let Some(tail) = rest
            .strip_prefix(b"//")
            .filter(|tail| !url.scheme.is_empty() || !tail.starts_with(b"/"))
        {
            let (authority, path) = tail.split_at(tail.find_byte(b'/').unwrap_or(tail.len()));
            let (name, address) = authority.rsplit_once_str("@").unwrap_or((b"", authority));
            (url.user, url.host, rest) = (user(name)?, host(&url.scheme, address)?, path);
        }
        Ok(Self {
            path: unescape(rest)?,
            ..url
        })
    }

    pub fn hostname(&self) -> &[u8] {
        let end = self
            .host
            .rfind_byte(b':')
            .filter(|colon| is_port(&self.host[*colon..]));
        let name = &self.host[..end.unwrap_or(self.host.len())];
        name.strip_prefix(b"[")
            .and_then(|name| name.strip_suffix(b"]"))
            .unwrap_or(name)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut add = |wanted: bool, parts: &[&[u8]]| {
            out.extend(parts.concat().into_iter().filter(|_| wanted))
        };
        let Self {
            scheme,
            opaque,
            user,
            host,
            path,
            query,
            fragment,
        } = self;
        add(!scheme.is_empty(), &[scheme, b":"]);
        add(true, &[opaque]);
        if opaque.is_empty() {
            let has_authority = !host.is_empty() || !user.is_empty();
            let path = if path == b"*" {
                path.clone()
            } else {
                escape(path, PATH)
            };
            add(
                has_authority || !scheme.is_empty() && !path.is_empty(),
                &[b"//"],
            );
            add(!user.is_empty(), &[user, b"@"]);
            add(true, &[&escape(host, HOST)]);
            add(
                !host.is_empty() && !path.is_empty() && !path.starts_with(b"/"),
                &[b"/"],
            );
            add(
                scheme.is_empty() && !has_authority && cut(&path, "/").0.contains(&b':'),
                &[b"./"],
            );
            add(true, &[&path]);
        }
        add(!query.is_empty(), &[b"?", query]);
        add(!fragment.is_empty(), &[b"#", &escape(fragment, FRAGMENT)]);
        out
    }
}
