//! Paths, URLs and host names. These only work on text: nothing is opened or resolved.

use bstr::ByteSlice;

use crate::golang::url::{self, Url};
use crate::template::{Error, Function, Map, Result, Text, Value, function};

pub static FUNCTIONS: &[Function] = &[
    function!("base", |path: &Text| base_name(path)),
    function!("dir", |path: &Text| clean(
        &path[..path.rfind_byte(b'/').map_or(0, |slash| slash + 1)]
    )),
    function!("clean", |path: &Text| clean(path)),
    function!("ext", |path: &Text| path
        .rfind_byteset("./")
        .filter(|at| path[*at] == b'.')
        .map_or(&[][..], |dot| &path[dot..])),
    function!("isAbs", |path: &Text| path.starts_with(b"/")),
    function!("urlParse", |text: &Text| parse_url(text)?),
    function!("urlJoin", |parts: &Map| join_url(parts)?),
    // As in Helm without `--enable-dns`.
    function!("getHostByName", |_name: &Text| ""),
];

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit_str("/")
        .find(|part| !part.is_empty())
        .unwrap_or(if path.is_empty() { b"." } else { b"/" })
}

fn clean(path: &[u8]) -> Vec<u8> {
    let is_absolute = path.starts_with(b"/");
    let mut parts = Vec::<&[u8]>::new();
    for part in path.split_str("/") {
        match part {
            b"" | b"." => {}
            b".." if parts.pop_if(|last| *last != b"..").is_some() || is_absolute => {}
            _ => parts.push(part),
        }
    }
    match is_absolute {
        true => [&b"/"[..], &parts.join(&b'/')].concat(),
        false if parts.is_empty() => b".".to_vec(),
        false => parts.join(&b'/'),
    }
}

fn parse_url(text: &[u8]) -> Result<Map> {
    let url = Url::parse(text)
        .map_err(|problem| Error::new(format!("unable to parse url: {problem}")))?;
    Ok(Map::from_iter([
        ("hostname", url.hostname().to_vec()),
        ("scheme", url.scheme),
        ("host", url.host),
        ("path", url.path),
        ("query", url.query),
        ("opaque", url.opaque),
        ("fragment", url.fragment),
        ("userinfo", url.user),
    ]))
}

fn join_url(parts: &Map) -> Result<Vec<u8>> {
    let part = |key: &str| match parts.get(key) {
        None => Ok(Vec::new()),
        Some(Value::Text(text)) => Ok(text.to_vec()),
        Some(other) => Err(Error::new(format!(
            "unable to parse {key} key, must be of type string, but {} found",
            other.kind()
        ))),
    };
    let url = Url {
        scheme: part("scheme")?,
        opaque: part("opaque")?,
        user: url::user(&part("userinfo")?).map_err(Error::new)?,
        host: part("host")?,
        path: part("path")?,
        query: part("query")?,
        fragment: part("fragment")?,
    };
    Ok(url.to_bytes())
}
