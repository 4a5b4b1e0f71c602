//! `--chart-mirror FROM=TO`.

use std::str::FromStr;

use towline_model::Repository;

#[derive(Debug, Clone)]
pub struct Mirror {
    from: Repository,
    to: Repository,
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text
            .split_once('=')
            .ok_or("write FROM=TO, such as https://charts.example.com=http://mirror:8080")?;
        let parse = |url: &str| url.parse::<Repository>().map_err(|error| error.0);
        Ok(Self {
            from: parse(from)?,
            to: parse(to)?,
        })
    }
}

/// The longest FROM wins. It must end where a part of the URL ends, so that `charts` does not capture `charts-dev`.
pub fn apply(mirrors: &[Mirror], url: &str) -> String {
    let matches = mirrors
        .iter()
        .filter_map(|mirror| Some((mirror, url.strip_prefix(mirror.from.as_str())?)));
    let best = matches
        .filter(|(_, rest)| rest.is_empty() || rest.starts_with('/'))
        .min_by_key(|(_, rest)| rest.len());
    best.map_or_else(
        || url.to_owned(),
        |(mirror, rest)| format!("{}{rest}", mirror.to),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_whole_prefix_wins() {
        let mirrors = [
            "https://a.example=http://m/all/",
            "https://a.example/charts/=http://m",
        ]
        .map(|text| text.parse().unwrap());
        for (url, mirrored) in [
            ("https://a.example/charts", "http://m"),
            ("https://a.example/charts/x.tgz", "http://m/x.tgz"),
            ("https://a.example/charts-dev", "http://m/all/charts-dev"),
            ("https://a.example.org", "https://a.example.org"),
        ] {
            assert_eq!(apply(&mirrors, url), mirrored);
        }
    }
}
