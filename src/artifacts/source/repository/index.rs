//! Parses `index.yaml` as a stream of YAML events, and keeps only the wanted charts. A large
//! repository's index would take far too much memory as a whole document.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use towline_render::yaml::{Budget, Error, Event, Events, TreeBuilder};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
const MAX_VERSIONS_PER_CHART: usize = 100_000;
/// A version, URL or digest that is longer than this counts as missing.
const MAX_FIELD_BYTES: usize = 4096;

/// One published version of a chart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IndexEntry {
    pub version: String,
    /// The first of the archive's URLs. It may be relative to the repository.
    pub url: String,
    /// The archive's digest, if the index gives one.
    pub digest: Option<String>,
}

/// The entries by chart name. Every wanted chart has a key, even if the repository lacks it.
pub type Index = BTreeMap<String, Vec<IndexEntry>>;

/// Reads the entries of the `wanted` charts. Returns `None` if the text is YAML but not an index.
pub fn read(mut input: impl BufRead, wanted: &BTreeSet<String>) -> Result<Option<Index>, Error> {
    // The parser would count the mark as indentation, and end the document after its first line.
    let start = input
        .fill_buf()
        .map_err(|error| Error::new(1, error.to_string()))?;
    if start.starts_with(BYTE_ORDER_MARK) {
        input.consume(BYTE_ORDER_MARK.len());
    }

    let mut events = Events::new(input);
    let Some(document_start) = events.read()? else {
        return Ok(None);
    };

    let mut index: Index = wanted
        .iter()
        .map(|name| (name.clone(), Vec::new()))
        .collect();
    let mut has_api_version = false;
    for_each_field(&mut events, document_start, |events, key, value| {
        if key == "apiVersion" {
            has_api_version = true;
        }
        if key == "entries" {
            read_charts(events, value, &mut index)
        } else {
            events.skip(&value)
        }
    })?;
    Ok(has_api_version.then_some(index))
}

/// Reads the map under `entries`, and skips the charts that `index` has no key for.
fn read_charts<R: BufRead>(
    events: &mut Events<R>,
    map_start: Event,
    index: &mut Index,
) -> Result<(), Error> {
    for_each_field(events, map_start, |events, chart_name, value| {
        match index.get_mut(chart_name) {
            Some(entries) if matches!(value, Event::ListStart { .. }) => {
                read_versions(events, entries)
            }
            _ => events.skip(&value),
        }
    })
}

/// Reads one chart's list of versions, whose start has been consumed.
fn read_versions<R: BufRead>(
    events: &mut Events<R>,
    entries: &mut Vec<IndexEntry>,
) -> Result<(), Error> {
    loop {
        let item_start = events.require()?;
        if matches!(item_start, Event::End) {
            return Ok(());
        }
        let Some(entry) = read_entry(events, item_start)? else {
            continue;
        };

        if entries.len() == MAX_VERSIONS_PER_CHART {
            let problem =
                format!("a chart has more versions than the limit of {MAX_VERSIONS_PER_CHART}");
            return Err(Error::new(events.line(), problem));
        }
        entries.push(entry);
    }
}

/// Reads one version. As in Helm, an entry without a version or a URL is ignored, and gives `None`.
fn read_entry<R: BufRead>(
    events: &mut Events<R>,
    map_start: Event,
) -> Result<Option<IndexEntry>, Error> {
    let mut version = None;
    let mut url = None;
    let mut digest = None;
    for_each_field(events, map_start, |events, key, value| {
        match key {
            // An alias cannot be resolved, because its anchor has not been kept.
            _ if matches!(value, Event::Alias(_)) => {}
            "version" => version = read_text(events, value)?,
            "urls" => url = read_text(events, value)?,
            "digest" => digest = read_text(events, value)?,
            _ => events.skip(&value)?,
        }
        Ok(())
    })?;

    let (Some(version), Some(url)) = (version, url) else {
        return Ok(None);
    };
    Ok(Some(IndexEntry {
        version,
        url,
        digest,
    }))
}

/// Reads a scalar, or the first item of a list. Returns `None` if that is empty or too long.
fn read_text<R: BufRead>(events: &mut Events<R>, start: Event) -> Result<Option<String>, Error> {
    let node = TreeBuilder::new(&mut Budget::default()).build(events, start)?;
    let scalar = node.items().first().unwrap_or(&node);
    let text = scalar
        .text()
        .filter(|text| (1..=MAX_FIELD_BYTES).contains(&text.len()));
    Ok(text.map(str::to_owned))
}

/// Calls `visit` with each key of a map and the first event of its value. `visit` must consume the
/// rest of the value. If `start` does not begin a map, its value is skipped.
fn for_each_field<R: BufRead>(
    events: &mut Events<R>,
    start: Event,
    mut visit: impl FnMut(&mut Events<R>, &str, Event) -> Result<(), Error>,
) -> Result<(), Error> {
    if !matches!(start, Event::MapStart { .. }) {
        return events.skip(&start);
    }
    loop {
        let key = match events.require()? {
            Event::End => return Ok(()),
            Event::Scalar { scalar, .. } => scalar.text,
            complex_key => {
                events.skip(&complex_key)?;
                String::new()
            }
        };
        let value_start = events.require()?;
        visit(events, &key, value_start)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted() -> BTreeSet<String> {
        BTreeSet::from(["web".to_owned(), "absent".to_owned()])
    }

    #[test]
    fn only_usable_entries_of_wanted_charts_are_kept() {
        let text = "\
apiVersion: v1
entries:
  other: [{version: 1.0.0, urls: [o.tgz], maintainers: &people [{name: a}]}]
  web:
  - {version: 1.10, urls: [a.tgz, b.tgz], digest: abc,
     maintainers: *people, dependencies: [{version: 9.9.9}]}
  - {version: 2.0.0, urls: []}
  - null
generated: now";
        let entry = IndexEntry {
            version: "1.10".into(),
            url: "a.tgz".into(),
            digest: Some("abc".into()),
        };
        let expected = Index::from([("web".into(), vec![entry]), ("absent".into(), vec![])]);

        assert_eq!(read(text.as_bytes(), &wanted()), Ok(Some(expected)));
    }

    #[test]
    fn what_helm_reads_in_an_index_is_read() {
        let as_json = |description: &str| {
            let entry = format!(
                r#"{{"description":"{description}","version":"1.0.0","urls":["a\/b.tgz"]}}"#
            );
            format!("{{\n\t\"apiVersion\":\"v1\",\"entries\":{{\"web\":[{entry}]}}}}")
        };
        let as_yaml = |field: &str| {
            format!(
                "apiVersion: v1\nentries:\n  web:\n  - {{{field}, version: 1.0.0, urls: [a/b.tgz]}}"
            )
        };
        for (case, text) in [
            ("a surrogate pair", as_json(r"\ud83d\ude80")),
            ("half of one", as_json(r"cut short \ud83d")),
            ("control characters", as_json("\u{7F}\u{80}\u{2028}")),
            ("an escaped apostrophe", as_yaml(r#"description: "it\'s""#)),
            ("a word that ends in a colon", as_yaml("keywords: [a:, b:]")),
            ("a byte-order mark", format!("\u{FEFF}{}", as_yaml("a: b"))),
        ] {
            let index = read(text.as_bytes(), &wanted()).expect(case).expect(case);
            let urls: Vec<_> = index["web"].iter().map(|entry| &entry.url).collect();
            assert_eq!(urls, ["a/b.tgz"], "{case}");
        }
    }

    #[test]
    fn a_web_page_is_not_an_index() {
        assert_eq!(read(&b"<html>Sign in</html>"[..], &wanted()), Ok(None));
    }
}
