//! Puts the values that a chart once made up into what it renders now. No I/O.
//!
//! Two renders of one Secret differ only where the chart makes something up. Those places get the text that the Secret in
//! the cluster has there, and all the rest is as the chart and its values say now.

use std::collections::BTreeMap;

/// A Secret's decoded data.
pub(super) type Data = BTreeMap<String, Vec<u8>>;

/// Two random texts do not share this many bytes at an end, so the template wrote those.
const MIN_FIXED_BYTES: usize = 6;
/// The same for a text that ends in punctuation.
const MIN_CONTEXT_BYTES: usize = 3;
/// A made-up text of this length is nowhere else by chance.
const MIN_UNIQUE_BYTES: usize = 8;
/// Each costs one round of bcrypt.
const MAX_PASSWORDS_TRIED: usize = 10;

/// One Secret, as two renders gave it and as the cluster has it.
pub(super) struct Versions<'a> {
    pub first: &'a Data,
    pub second: &'a Data,
    pub live: &'a Data,
}

/// A text that the first render made up, and the one that takes its place.
pub(super) struct Replacement {
    pub new: String,
    pub old: String,
}

/// For each Secret, the keys that get other data than the first render gave. Also gives what must be replaced in other
/// objects, so that they go on agreeing with the Secrets.
pub(super) fn take_up(secrets: &[Versions]) -> (Vec<Data>, Vec<Replacement>) {
    let mut results = vec![Data::new(); secrets.len()];
    let mut replacements = Vec::new();
    let mut undecided = Vec::new();
    for (
        index,
        Versions {
            first,
            second,
            live,
        },
    ) in secrets.iter().enumerate()
    {
        let differs = |key: &String| second.get(key).is_some_and(|again| *again != first[key]);
        // The CA that signed a new certificate is also in objects that cannot keep theirs, such as a webhook's.
        let has_new_certificate = first
            .iter()
            .any(|(key, new)| differs(key) && starts(new, "-----BEGIN CERTIFICATE"));
        for (key, new) in first.iter().filter(|(key, _)| differs(key)) {
            if has_new_certificate && starts(new, "-----BEGIN") {
                continue;
            }
            let old = live.get(key).filter(|old| !old.is_empty());
            match old
                .filter(|_| hashes_in(new).is_empty())
                .and_then(|old| merge(new, &second[key], old))
            {
                Some((merged, found)) => {
                    results[index].insert(key.clone(), merged);
                    replacements.extend(found);
                }
                None => undecided.push((index, key, new, old)),
            }
        }
    }
    replacements.retain(|one| one.new.len() >= MIN_UNIQUE_BYTES && one.new != one.old);

    for (index, key, new, old) in undecided {
        if let Some(old) = old.filter(|old| has_hash_of_any(old, &replacements)) {
            results[index].insert(key.clone(), old.clone());
        } else if let Ok(text) = str::from_utf8(new) {
            let replaced = replacements.iter().fold(text.to_owned(), |text, one| {
                text.replace(&one.new, &one.old)
            });
            if replaced != text {
                results[index].insert(key.clone(), replaced.into_bytes());
            }
        }
    }
    (results, replacements)
}

fn starts(bytes: &[u8], start: &str) -> bool {
    bytes.trim_ascii_start().starts_with(start.as_bytes())
}

/// Those of `bcrypt` and `htpasswd`, which differ at each render even for one password.
fn hashes_in(bytes: &[u8]) -> Vec<&str> {
    const HASH_BYTES: usize = 60;
    let text = str::from_utf8(bytes).unwrap_or_default();
    text.match_indices("$2a$10$")
        .filter_map(|(start, _)| text.get(start..start + HASH_BYTES))
        .collect()
}

/// The hash of a password that the values set is made anew, or a new password would have no effect.
fn has_hash_of_any(bytes: &[u8], replacements: &[Replacement]) -> bool {
    let passwords = || {
        replacements
            .iter()
            .take(MAX_PASSWORDS_TRIED)
            .map(|one| &one.old)
    };
    let is_of_any =
        |hash: &&str| passwords().any(|password| bcrypt::verify(password, hash).unwrap_or(false));
    hashes_in(bytes).first().is_some_and(is_of_any)
}

/// `None` if `live` is not what the template that made both `first` and `second` made at an earlier time.
fn merge(first: &[u8], second: &[u8], live: &[u8]) -> Option<(Vec<u8>, Vec<Replacement>)> {
    let texts = [first, second, live].map(|bytes| str::from_utf8(bytes).ok());
    if let [Some(first), Some(second), Some(live)] = texts
        && let Some((merged, replacements)) = merge_lines(first, second, live)
    {
        return Some((merged.into_bytes(), replacements));
    }
    let whole = texts[0].zip(texts[2]).map(|(new, old)| Replacement {
        new: new.to_owned(),
        old: old.to_owned(),
    });
    has_same_ends(first, second, live).then(|| (live.to_vec(), whole.into_iter().collect()))
}

/// For a URL or a configuration file, in which each made-up text comes after fixed text on its line.
fn merge_lines(first: &str, second: &str, live: &str) -> Option<(String, Vec<Replacement>)> {
    if first.split('\n').count() != second.split('\n').count() {
        return None;
    }
    let mut unused = Vec::from_iter(live.split('\n'));
    let mut lines = Vec::new();
    let mut replacements = Vec::new();
    for (line, again) in first.split('\n').zip(second.split('\n')) {
        if line == again {
            lines.push(line.to_owned());
            continue;
        }
        let before = fixed_start(line, again)?;
        let rest = &line[before.len()..];
        let after = fixed_end(rest, &again[before.len()..]);
        let position = unused
            .iter()
            .position(|old_line| old_line.starts_with(before))?;
        let old_rest = &unused.remove(position)[before.len()..];
        let old = old_rest
            .strip_suffix(after)
            .or_else(|| Some(old_rest.split_once(after.chars().next()?)?.0))?;
        lines.push(format!("{before}{old}{after}"));
        replacements.push(Replacement {
            new: rest[..rest.len() - after.len()].to_owned(),
            old: old.to_owned(),
        });
    }
    Some((lines.join("\n"), replacements))
}

/// Letters and digits beside the made-up text may agree by chance, and so count as part of it.
fn fixed_start<'a>(one: &'a str, other: &str) -> Option<&'a str> {
    let shared = one
        .bytes()
        .zip(other.bytes())
        .take_while(|(left, right)| left == right)
        .count();
    let start = one[..one.floor_char_boundary(shared)].trim_end_matches(char::is_alphanumeric);
    (start.len() >= MIN_CONTEXT_BYTES).then_some(start)
}

fn fixed_end<'a>(one: &'a str, other: &str) -> &'a str {
    let shared = one
        .bytes()
        .rev()
        .zip(other.bytes().rev())
        .take_while(|(left, right)| left == right)
        .count();
    let end =
        one[one.ceil_char_boundary(one.len() - shared)..].trim_start_matches(char::is_alphanumeric);
    if end.len() >= MIN_CONTEXT_BYTES {
        end
    } else {
        ""
    }
}

fn has_same_ends(first: &[u8], second: &[u8], live: &[u8]) -> bool {
    let start = first
        .iter()
        .zip(second)
        .take_while(|(one, other)| one == other)
        .count();
    let end = first
        .iter()
        .rev()
        .zip(second.iter().rev())
        .take_while(|(one, other)| one == other)
        .count();
    // The last few bytes of each may agree by chance.
    live.starts_with(&first[..start.saturating_sub(MIN_FIXED_BYTES)])
        && live.ends_with(&first[first.len() - end.saturating_sub(MIN_FIXED_BYTES)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "Xk29aaQr7z";
    const SECOND: &str = "Xq81zaLm2z";
    const OLD: &str = "Pn44rtWc0e";

    /// Each of `keys` has the template as it is now, and as it was. `PW` stands for the made-up password.
    fn result(keys: &[(&str, &str)]) -> Vec<String> {
        let data = |texts: Vec<String>| -> Data {
            texts
                .into_iter()
                .enumerate()
                .map(|(at, text)| (at.to_string(), text.into_bytes()))
                .collect()
        };
        let [first, second] = [FIRST, SECOND].map(|password| {
            data(
                keys.iter()
                    .map(|(now, _)| now.replace("PW", password))
                    .collect(),
            )
        });
        let live = data(
            keys.iter()
                .map(|(_, earlier)| earlier.replace("PW", OLD))
                .collect(),
        );
        let (mut results, _) = take_up(&[Versions {
            first: &first,
            second: &second,
            live: &live,
        }]);
        let mut merged = first;
        merged.append(&mut results[0]);
        merged
            .into_values()
            .map(|bytes| String::from_utf8(bytes).unwrap().replace(OLD, "OLD"))
            .collect()
    }

    #[test]
    fn what_was_made_up_stays_and_all_around_it_follows_the_chart() {
        let certificate = "-----BEGIN CERTIFICATE-----\nPW\n";
        let key = "-----BEGIN RSA PRIVATE KEY-----\nPW\n";
        for (keys, expected) in [
            (vec![("PW", "PW")], vec!["OLD".to_owned()]),
            (vec![("chosen", "PW")], vec!["chosen".to_owned()]),
            (vec![("PW", "")], vec![FIRST.to_owned()]),
            (
                vec![("db://a:PW@new/db?tls=1", "db://a:PW@old/db")],
                vec!["db://a:OLD@new/db?tls=1".to_owned()],
            ),
            (
                vec![
                    ("PW", "PW"),
                    ("postgres://another-user:PW@db", "mysql://a:PW@db"),
                ],
                vec![
                    "OLD".to_owned(),
                    "postgres://another-user:OLD@db".to_owned(),
                ],
            ),
            (
                vec![(
                    "# v2\nkey = PW\nhost = new\njwt = PW\n",
                    "# v1\njwt = PW\nhost = old\nkey = PW\n",
                )],
                vec!["# v2\nkey = OLD\nhost = new\njwt = OLD\n".to_owned()],
            ),
            (vec![(key, key)], vec![key.replace("PW", "OLD")]),
            (
                vec![("PW", "PW"), (certificate, certificate), (key, key)],
                vec![
                    "OLD".to_owned(),
                    certificate.replace("PW", FIRST),
                    key.replace("PW", FIRST),
                ],
            ),
        ] {
            assert_eq!(result(&keys), expected, "{keys:?}");
        }
    }

    #[test]
    fn a_hash_stays_only_with_the_password_that_it_is_of() {
        let hash = |password: &str, salt| {
            let parts = bcrypt::hash_with_salt(password, 10, [salt; 16]).unwrap();
            format!("admin:{}", parts.format_for_version(bcrypt::Version::TwoA)).into_bytes()
        };
        let data = |password: &str, hash| {
            Data::from([("key".into(), password.into()), ("hash".into(), hash)])
        };
        let [first, second] = [data(FIRST, hash(FIRST, 1)), data(SECOND, hash(SECOND, 2))];
        for (hashed, stays) in [(OLD, true), ("set-in-the-values", false)] {
            let live = data(OLD, hash(hashed, 3));
            let (results, _) = take_up(&[Versions {
                first: &first,
                second: &second,
                live: &live,
            }]);
            assert_eq!(
                results[0].get("hash"),
                stays.then(|| &live["hash"]),
                "{hashed}"
            );
        }
    }
}
