//! Reads `index.yaml` as a stream, keeping only the wanted charts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use towline_render::yaml::{Budget, Builder, Error, Event, Events};

const MAX_VERSIONS: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub version: String,
    pub url: String,
    pub digest: Option<String>,
}

/// Has a key for each wanted chart, published or not.
pub type Index = BTreeMap<String, Vec<Entry>>;

/// `None` if the text is YAML but not an index.
pub fn read(input: impl BufRead, wanted: &BTreeSet<String>) -> Result<Option<Index>, Error> {
    let mut events = Events::new(input);
    let mut index: Index = wanted
        .iter()
        .map(|name| (name.clone(), Vec::new()))
        .collect();
    let mut is_index = false;
    let Some(first) = events.read()? else {
        return Ok(None);
    };
    each_pair(&mut events, first, |events, key, value| {
        is_index |= key == "apiVersion";
        if key != "entries" {
            return events.skip(&value);
        }
        each_pair(events, value, |events, name, value| {
            match (index.get_mut(name), &value) {
                (Some(entries), Event::ListStart { .. }) => read_versions(events, entries),
                _ => events.skip(&value),
            }
        })
    })?;
    Ok(is_index.then_some(index))
}

/// Calls `visit` with each key of a map and the first event of its value. Anything else is passed over.
fn each_pair<R: BufRead>(
    events: &mut Events<R>,
    first: Event,
    mut visit: impl FnMut(&mut Events<R>, &str, Event) -> Result<(), Error>,
) -> Result<(), Error> {
    if !matches!(first, Event::MapStart { .. }) {
        return events.skip(&first);
    }
    loop {
        let key = match events.require()? {
            Event::End => return Ok(()),
            Event::Scalar { scalar, .. } => scalar.text,
            other => events.skip(&other).map(|()| String::new())?,
        };
        let value = events.require()?;
        visit(events, &key, value)?;
    }
}

/// As in Helm, an entry that lacks what is needed is passed over.
fn read_versions<R: BufRead>(
    events: &mut Events<R>,
    entries: &mut Vec<Entry>,
) -> Result<(), Error> {
    loop {
        let first = events.require()?;
        if matches!(first, Event::End) {
            return Ok(());
        }
        let mut version = None;
        let mut url = None;
        let mut digest = None;
        each_pair(events, first, |events, key, value| {
            let slot = match key {
                _ if matches!(value, Event::Alias(_)) => return Ok(()),
                "version" => &mut version,
                "urls" => &mut url,
                "digest" => &mut digest,
                _ => return events.skip(&value),
            };
            let node = Builder::new(&mut Budget::default()).build(events, value)?;
            *slot = node
                .items()
                .first()
                .unwrap_or(&node)
                .text()
                .filter(|text| (1..=4096).contains(&text.len()))
                .map(str::to_owned);
            Ok(())
        })?;
        if let (Some(version), Some(url)) = (version, url) {
            if entries.len() == MAX_VERSIONS {
                return Err(Error::new(
                    events.line(),
                    format!("a chart has more versions than the limit of {MAX_VERSIONS}"),
                ));
            }
            entries.push(Entry {
                version,
                url,
                digest,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_usable_entries_of_wanted_charts_are_kept() {
        let text = "\
apiVersion: v1
entries:
  other: [{version: 1.0.0, urls: [o.tgz], maintainers: &people [{name: a}]}]
  web:
  - {version: 1.10, urls: [a.tgz, b.tgz], digest: abc, maintainers: *people, dependencies: [{version: 9.9.9}]}
  - {version: 2.0.0, urls: []}
  - null
generated: now";
        let wanted = BTreeSet::from(["web".to_owned(), "absent".to_owned()]);
        let entry = Entry {
            version: "1.10".into(),
            url: "a.tgz".into(),
            digest: Some("abc".into()),
        };
        assert_eq!(
            read(text.as_bytes(), &wanted),
            Ok(Some(Index::from([
                ("web".into(), vec![entry]),
                ("absent".into(), vec![])
            ])))
        );
        assert_eq!(read(&b"<html>Sign in</html>"[..], &wanted), Ok(None));
    }
}
