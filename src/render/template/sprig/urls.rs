//! The functions on URLs and host names. They work only on text, and never use the network.

use crate::golang::url::{self, Url};
use crate::template::{Error, Function, Map, Result, Text, Value, functions};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "urlParse"(text: &Text) => parse_url(text)?,
    "urlJoin"(parts: &Map) => join_url(parts)?,
    // Helm gives the same result unless it is run with `--enable-dns`.
    "getHostByName"(_name: &Text) => "",
};

fn parse_url(text: &[u8]) -> Result<Map> {
    let url =
        Url::parse(text).map_err(|error| Error::new(error).prefixed("unable to parse url"))?;
    let parts = [
        ("hostname", url.hostname().to_vec()),
        ("scheme", url.scheme),
        ("host", url.host),
        ("path", url.path),
        ("query", url.query),
        ("opaque", url.opaque),
        ("fragment", url.fragment),
        ("userinfo", url.userinfo),
    ];
    Ok(parts.into_iter().collect())
}

/// Makes a URL from a map such as `urlParse` returns. It ignores `hostname`.
fn join_url(parts: &Map) -> Result<Vec<u8>> {
    let url = Url {
        scheme: url_part(parts, "scheme")?,
        opaque: url_part(parts, "opaque")?,
        userinfo: url::normalize_userinfo(&url_part(parts, "userinfo")?).map_err(Error::new)?,
        host: url_part(parts, "host")?,
        path: url_part(parts, "path")?,
        query: url_part(parts, "query")?,
        fragment: url_part(parts, "fragment")?,
    };
    Ok(url.to_bytes())
}

fn url_part(parts: &Map, key: &str) -> Result<Vec<u8>> {
    match parts.get(key) {
        None => Ok(Vec::new()),
        Some(Value::Text(text)) => Ok(text.to_vec()),
        Some(other) => Err(Error::new(format!(
            "unable to parse {key} key, must be of type string, but {} found",
            other.kind()
        ))),
    }
}
