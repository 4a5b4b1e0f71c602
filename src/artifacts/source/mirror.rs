//! Chart mirrors, which the hub's flag `--chart-mirror FROM=TO` sets.

use std::str::FromStr;

use towline_model::{Invalid, Repository};

/// A rule that replaces the start of a URL.
#[derive(Debug, Clone)]
pub struct ChartMirror {
    from: Repository,
    to: Repository,
}

/// Why a value of `--chart-mirror` is refused.
#[derive(Debug, thiserror::Error)]
pub enum InvalidMirror {
    #[error("write FROM=TO, such as https://charts.example.com=http://mirror:8080")]
    NoEqualsSign,
    #[error(transparent)]
    Url(#[from] Invalid),
}

impl FromStr for ChartMirror {
    type Err = InvalidMirror;

    fn from_str(text: &str) -> Result<Self, InvalidMirror> {
        let (from, to) = text.split_once('=').ok_or(InvalidMirror::NoEqualsSign)?;
        Ok(Self {
            from: from.parse()?,
            to: to.parse()?,
        })
    }
}

impl ChartMirror {
    /// Returns what follows `FROM` in a URL that this mirror applies to. `FROM` must end where a
    /// segment of the URL ends, so that `charts` does not capture `charts-dev`.
    fn rest_of<'a>(&self, url: &'a str) -> Option<&'a str> {
        let rest = url.strip_prefix(self.from.as_str())?;
        (rest.is_empty() || rest.starts_with(['/', '?'])).then_some(rest)
    }
}

/// Rewrites a URL by the mirror with the longest matching `FROM`. If none matches, it is unchanged.
pub fn apply(mirrors: &[ChartMirror], url: &str) -> String {
    let longest_match = mirrors
        .iter()
        .filter_map(|mirror| Some((mirror, mirror.rest_of(url)?)))
        .min_by_key(|(_, rest)| rest.len());
    match longest_match {
        Some((mirror, rest)) => format!("{}{rest}", mirror.to),
        None => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_whole_prefix_wins() {
        let mirrors = [
            "https://a.example=http://m/all/".parse().unwrap(),
            "https://a.example/charts/=http://m".parse().unwrap(),
        ];
        for (case, url, expected) in [
            (
                "exactly the longer prefix",
                "https://a.example/charts",
                "http://m",
            ),
            (
                "a file under the longer prefix",
                "https://a.example/charts/x.tgz",
                "http://m/x.tgz",
            ),
            (
                "a query after the longer prefix",
                "https://a.example/charts?a=b",
                "http://m?a=b",
            ),
            (
                "a folder that only starts alike",
                "https://a.example/charts-dev",
                "http://m/all/charts-dev",
            ),
            (
                "a host that only starts alike",
                "https://a.example.org",
                "https://a.example.org",
            ),
        ] {
            assert_eq!(apply(&mirrors, url), expected, "{case}");
        }
    }
}
