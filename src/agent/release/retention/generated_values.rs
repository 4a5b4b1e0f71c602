//! Puts the values that a chart once generated into what it renders now. Nothing here does I/O.
//!
//! Two renders of one Secret differ only where the chart generates something. Those places get the
//! text that the Secret in the cluster has there, and all the rest is as the chart and its values
//! say now.

use std::collections::BTreeMap;

/// Two random texts do not share more than this many bytes at an end by chance.
const MAX_CHANCE_BYTES: usize = 6;
/// Shared text that borders on punctuation was written by the template if it is this long.
const MIN_CONTEXT_BYTES: usize = 3;
/// A generated text of this length is nowhere else by chance.
const MIN_UNIQUE_BYTES: usize = 8;
/// Each password that is tried against a hash costs one round of bcrypt.
const MAX_PASSWORDS_TRIED: usize = 10;
/// How the hashes of the template functions `bcrypt` and `htpasswd` start, and how long they are.
const BCRYPT_PREFIX: &str = "$2a$10$";
const BCRYPT_HASH_BYTES: usize = 60;

/// A Secret's decoded data, by key.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// One Secret, as two renders gave it and as the cluster has it.
pub struct SecretVersions<'a> {
    /// The render that is going to be applied.
    pub first: &'a SecretData,
    /// The render that is only there for comparison.
    pub second: &'a SecretData,
    pub live: &'a SecretData,
}

/// A text that the first render generated, and the live one that takes its place.
pub struct Replacement {
    pub generated: String,
    pub live: String,
}

impl Replacement {
    /// Returns `text` with every occurrence replaced.
    pub fn apply_to(&self, text: &str) -> String {
        text.replace(&self.generated, &self.live)
    }
}

/// The changes to make to the first render.
pub struct ReusedValues {
    /// For each Secret, in the order given, the keys that get other data.
    pub changed_data: Vec<SecretData>,
    /// What to replace in other objects, so that they go on agreeing with the Secrets.
    pub replacements: Vec<Replacement>,
}

/// One key of a Secret whose value differs between the two renders.
struct GeneratedValue<'a> {
    secret_index: usize,
    key: &'a str,
    first: &'a [u8],
    second: &'a [u8],
    /// This is `None` if the live Secret lacks the key, or has it empty.
    live: Option<&'a [u8]>,
}

/// One value with its generated parts taken from the live Secret.
struct MergedValue {
    bytes: Vec<u8>,
    replacements: Vec<Replacement>,
}

/// Works out how the first render must change in order to keep the live passwords.
pub fn reuse_generated_values(secrets: &[SecretVersions]) -> ReusedValues {
    let mut changed_data = vec![SecretData::new(); secrets.len()];
    let mut replacements = Vec::new();
    let mut unmerged = Vec::new();
    for (index, secret) in secrets.iter().enumerate() {
        for value in generated_values(index, secret) {
            match merge(&value) {
                Some(merged) => {
                    changed_data[index].insert(value.key.to_owned(), merged.bytes);
                    replacements.extend(merged.replacements);
                }
                None => unmerged.push(value),
            }
        }
    }
    replacements.retain(|replacement| {
        replacement.generated.len() >= MIN_UNIQUE_BYTES && replacement.generated != replacement.live
    });

    for value in unmerged {
        if let Some(bytes) = follow_replacements(&value, &replacements) {
            changed_data[value.secret_index].insert(value.key.to_owned(), bytes);
        }
    }
    ReusedValues {
        changed_data,
        replacements,
    }
}

/// Returns the generated values of one Secret that may be reused.
fn generated_values<'a>(
    secret_index: usize,
    secret: &SecretVersions<'a>,
) -> Vec<GeneratedValue<'a>> {
    let mut values = Vec::new();
    for (key, first) in secret.first {
        if let Some(second) = secret.second.get(key)
            && second != first
        {
            let live = secret.live.get(key).filter(|live| !live.is_empty());
            values.push(GeneratedValue {
                secret_index,
                key,
                first,
                second,
                live: live.map(Vec::as_slice),
            });
        }
    }

    // The CA that signed a new certificate is also in objects that cannot keep theirs, such as a
    // webhook's. So the certificate and its keys stay as they were rendered.
    let starts_with = |value: &GeneratedValue, prefix: &str| {
        value
            .first
            .trim_ascii_start()
            .starts_with(prefix.as_bytes())
    };
    if values
        .iter()
        .any(|value| starts_with(value, "-----BEGIN CERTIFICATE"))
    {
        values.retain(|value| !starts_with(value, "-----BEGIN"));
    }
    values
}

/// Returns other data for a value that could not be merged, if it depends on a replaced password.
fn follow_replacements(value: &GeneratedValue, replacements: &[Replacement]) -> Option<Vec<u8>> {
    if let Some(live) = value.live
        && is_hash_of_reused_password(live, replacements)
    {
        return Some(live.to_vec());
    }
    let rendered = str::from_utf8(value.first).ok()?;
    let mut replaced = rendered.to_owned();
    for replacement in replacements {
        replaced = replacement.apply_to(&replaced);
    }
    (replaced != rendered).then(|| replaced.into_bytes())
}

/// Returns the first bcrypt hash in a value. Such hashes differ at each render, even for one
/// password.
fn first_bcrypt_hash(value: &[u8]) -> Option<&str> {
    let text = str::from_utf8(value).ok()?;
    text.match_indices(BCRYPT_PREFIX)
        .find_map(|(start, _)| text.get(start..start + BCRYPT_HASH_BYTES))
}

/// Only such a hash is kept. The hash of a password that the values set is made anew, or a new
/// password would have no effect.
fn is_hash_of_reused_password(value: &[u8], replacements: &[Replacement]) -> bool {
    let Some(hash) = first_bcrypt_hash(value) else {
        return false;
    };
    replacements
        .iter()
        .take(MAX_PASSWORDS_TRIED)
        .any(|replacement| bcrypt::verify(&replacement.live, hash).unwrap_or(false))
}

/// Returns `None` if the value holds a hash, or if the live value is not from the same template.
fn merge(value: &GeneratedValue) -> Option<MergedValue> {
    let live = value.live?;
    if first_bcrypt_hash(value.first).is_some() {
        return None;
    }
    let first_text = str::from_utf8(value.first).ok();
    let second_text = str::from_utf8(value.second).ok();
    let live_text = str::from_utf8(live).ok();
    if let (Some(first), Some(second), Some(live)) = (first_text, second_text, live_text)
        && let Some(merged) = merge_lines(first, second, live)
    {
        return Some(merged);
    }

    // Otherwise the live value is taken whole.
    if !has_same_fixed_ends(value.first, value.second, live) {
        return None;
    }
    let mut replacements = Vec::new();
    if let (Some(generated), Some(live)) = (first_text, live_text) {
        replacements.push(Replacement {
            generated: generated.to_owned(),
            live: live.to_owned(),
        });
    }
    Some(MergedValue {
        bytes: live.to_vec(),
        replacements,
    })
}

/// Merges a URL or a configuration file, in which each generated text follows fixed text on its
/// line. Returns `None` if the value is not of that form.
fn merge_lines(first: &str, second: &str, live: &str) -> Option<MergedValue> {
    if first.split('\n').count() != second.split('\n').count() {
        return None;
    }
    let mut unused_live_lines: Vec<_> = live.split('\n').collect();
    let mut lines = Vec::new();
    let mut replacements = Vec::new();
    for (first_line, second_line) in first.split('\n').zip(second.split('\n')) {
        if first_line == second_line {
            lines.push(first_line.to_owned());
            continue;
        }
        let prefix = fixed_prefix(first_line, second_line)?;
        let first_rest = &first_line[prefix.len()..];
        let suffix = fixed_suffix(first_rest, &second_line[prefix.len()..]);

        let live_index = unused_live_lines
            .iter()
            .position(|line| line.starts_with(prefix))?;
        let live_rest = &unused_live_lines.remove(live_index)[prefix.len()..];
        let live_text = without_suffix(live_rest, suffix)?;

        lines.push(format!("{prefix}{live_text}{suffix}"));
        replacements.push(Replacement {
            generated: first_rest[..first_rest.len() - suffix.len()].to_owned(),
            live: live_text.to_owned(),
        });
    }
    Some(MergedValue {
        bytes: lines.join("\n").into_bytes(),
        replacements,
    })
}

/// Cuts `suffix` off the end of `text`. If the suffix has changed since, as a database's host may,
/// the cut is at its first character.
fn without_suffix<'a>(text: &'a str, suffix: &str) -> Option<&'a str> {
    if let Some(rest) = text.strip_suffix(suffix) {
        return Some(rest);
    }
    let (rest, _) = text.split_once(suffix.chars().next()?)?;
    Some(rest)
}

/// Returns the start that the template wrote in both lines, or `None` if it is too short to tell.
/// Letters and digits beside the generated text may agree by chance, and so count as part of it.
fn fixed_prefix<'a>(first: &'a str, second: &str) -> Option<&'a str> {
    let shared = shared_prefix_len(first.as_bytes(), second.as_bytes());
    let prefix = first[..first.floor_char_boundary(shared)].trim_end_matches(char::is_alphanumeric);
    (prefix.len() >= MIN_CONTEXT_BYTES).then_some(prefix)
}

/// Like [`fixed_prefix`], for the end. It is empty if it is too short to tell.
fn fixed_suffix<'a>(first: &'a str, second: &str) -> &'a str {
    let shared = shared_suffix_len(first.as_bytes(), second.as_bytes());
    let start = first.ceil_char_boundary(first.len() - shared);
    let suffix = first[start..].trim_start_matches(char::is_alphanumeric);
    if suffix.len() >= MIN_CONTEXT_BYTES {
        suffix
    } else {
        ""
    }
}

/// Whether `live` starts and ends with what the template wrote in both renders.
fn has_same_fixed_ends(first: &[u8], second: &[u8], live: &[u8]) -> bool {
    let prefix_len = shared_prefix_len(first, second).saturating_sub(MAX_CHANCE_BYTES);
    let suffix_len = shared_suffix_len(first, second).saturating_sub(MAX_CHANCE_BYTES);
    live.starts_with(&first[..prefix_len]) && live.ends_with(&first[first.len() - suffix_len..])
}

fn shared_prefix_len(first: &[u8], second: &[u8]) -> usize {
    let pairs = first.iter().zip(second);
    pairs.take_while(|(left, right)| left == right).count()
}

fn shared_suffix_len(first: &[u8], second: &[u8]) -> usize {
    let pairs = first.iter().rev().zip(second.iter().rev());
    pairs.take_while(|(left, right)| left == right).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "Xk29aaQr7z";
    const SECOND: &str = "Xq81zaLm2z";
    const LIVE: &str = "Pn44rtWc0e";

    /// The text of each key of a Secret. `<PW>` stands for the generated password.
    type Templates<'a> = &'a [&'a str];

    fn render(templates: Templates, password: &str) -> SecretData {
        let mut data = SecretData::new();
        for (index, template) in templates.iter().enumerate() {
            data.insert(
                index.to_string(),
                template.replace("<PW>", password).into_bytes(),
            );
        }
        data
    }

    fn changed_data(first: &SecretData, second: &SecretData, live: &SecretData) -> SecretData {
        let versions = SecretVersions {
            first,
            second,
            live,
        };
        reuse_generated_values(&[versions]).changed_data.remove(0)
    }

    #[test]
    fn what_was_generated_stays_and_all_around_it_follows_the_chart() {
        let certificate = "-----BEGIN CERTIFICATE-----\n<PW>\n";
        let key = "-----BEGIN RSA PRIVATE KEY-----\n<PW>\n";
        // The columns are the templates as they are now, as they were, and what must be applied.
        let cases: [(&str, Templates, Templates, Templates); 8] = [
            ("a bare password", &["<PW>"], &["<PW>"], &["<LIVE>"]),
            ("the values now set it", &["chosen"], &["<PW>"], &["chosen"]),
            ("it was empty", &["<PW>"], &[""], &["<NEW>"]),
            (
                "the rest of a URL has changed",
                &["db://a:<PW>@new/db?tls=1"],
                &["db://a:<PW>@old/db"],
                &["db://a:<LIVE>@new/db?tls=1"],
            ),
            (
                "another key repeats it in a new form",
                &["<PW>", "postgres://another-user:<PW>@db"],
                &["<PW>", "mysql://a:<PW>@db"],
                &["<LIVE>", "postgres://another-user:<LIVE>@db"],
            ),
            (
                "the lines of a file have moved",
                &["# v2\nkey = <PW>\nhost = new\njwt = <PW>\n"],
                &["# v1\njwt = <PW>\nhost = old\nkey = <PW>\n"],
                &["# v2\nkey = <LIVE>\nhost = new\njwt = <LIVE>\n"],
            ),
            (
                "a private key",
                &[key],
                &[key],
                &["-----BEGIN RSA PRIVATE KEY-----\n<LIVE>\n"],
            ),
            (
                "a certificate is new together with its key",
                &["<PW>", certificate, key],
                &["<PW>", certificate, key],
                &[
                    "<LIVE>",
                    "-----BEGIN CERTIFICATE-----\n<NEW>\n",
                    "-----BEGIN RSA PRIVATE KEY-----\n<NEW>\n",
                ],
            ),
        ];
        for (case, now, earlier, expected) in cases {
            let mut data = render(now, FIRST);
            data.extend(changed_data(
                &data,
                &render(now, SECOND),
                &render(earlier, LIVE),
            ));
            let applied: Vec<_> = data
                .into_values()
                .map(|bytes| String::from_utf8(bytes).unwrap())
                .map(|text| text.replace(LIVE, "<LIVE>").replace(FIRST, "<NEW>"))
                .collect();
            assert_eq!(applied, expected, "{case}");
        }
    }

    fn secret_with_hash(password: &str, hashed_password: &str, salt: u8) -> SecretData {
        let parts = bcrypt::hash_with_salt(hashed_password, 10, [salt; 16]).unwrap();
        let htpasswd = format!("admin:{}", parts.format_for_version(bcrypt::Version::TwoA));
        SecretData::from([
            ("key".into(), password.into()),
            ("hash".into(), htpasswd.into()),
        ])
    }

    #[test]
    fn a_hash_stays_only_with_the_password_that_it_is_of() {
        let first = secret_with_hash(FIRST, FIRST, 1);
        let second = secret_with_hash(SECOND, SECOND, 2);
        let cases = [
            ("the hash of the generated password", LIVE, true),
            ("the hash of another password", "set-in-the-values", false),
        ];
        for (case, hashed_password, stays) in cases {
            let live = secret_with_hash(LIVE, hashed_password, 3);
            let changed = changed_data(&first, &second, &live);
            assert_eq!(changed.get("hash"), stays.then(|| &live["hash"]), "{case}");
        }
    }
}
