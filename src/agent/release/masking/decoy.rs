//! Stand-ins for secret values. They have the same shape, so that a chart treats them as it treats the real ones. No I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Masks;
use super::redact::{leaves, occurrences};

/// A shorter text is too often base64 by chance.
const MIN_BASE64_BYTES: usize = 8;

/// Changes every letter and digit, and keeps the punctuation that URLs, keys and lists are parsed by.
fn shift(text: &str) -> String {
    let has_words = text.contains(char::is_alphanumeric);
    let next = |c: char, first: u8, count: u8| char::from(first + (c as u8 - first + 1) % count);
    let shifted = |c: char| match c {
        // Hexadecimal stays so, and a number gains no leading zero.
        'a'..='f' => next(c, b'a', 6),
        'A'..='F' => next(c, b'A', 6),
        'g'..='z' => next(c, b'g', 20),
        'G'..='Z' => next(c, b'G', 20),
        '0' => '5',
        '1'..='9' => next(c, b'1', 9),
        _ if c.is_whitespace() || (c.is_ascii() && has_words) => c,
        _ => 'x',
    };
    text.chars().map(shifted).collect()
}

/// Text in base64 stays text in base64, since a chart may decode it.
pub fn stand_in(text: &str) -> String {
    let decoded = BASE64_STANDARD
        .decode(text)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    match decoded
        .filter(|decoded| text.len() >= MIN_BASE64_BYTES && !decoded.contains(|c: char| c < '\t'))
    {
        Some(decoded) => BASE64_STANDARD.encode(shift(&decoded)),
        None => shift(text),
    }
}

/// Replaces whatever in `values` is one of `secrets` or holds one, and any text in which `masks` finds a word.
pub fn replace_secrets(values: &mut Value, secrets: &[&str], masks: &Masks) {
    match values {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_secrets(item, secrets, masks)),
        Value::Object(entries) => entries
            .values_mut()
            .for_each(|entry| replace_secrets(entry, secrets, masks)),
        Value::Number(number) if secrets.contains(&number.to_string().as_str()) => {
            *values = serde_json::from_str(&shift(&number.to_string())).unwrap_or(Value::from(7));
        }
        Value::String(text) if secrets.contains(&text.as_str()) => *text = stand_in(text),
        Value::String(text) => {
            let replaced = replace_within(text, secrets);
            if replaced != *text {
                *text = replaced;
            } else if !masks.is_empty() && masks.apply(text) != *text {
                *text = stand_in(text);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// A key can be a secret too, as in `users: {TOKEN: admin}`. Replaces each that the chart does not know, and under which
/// there are only secrets.
pub fn replace_secret_keys(values: &mut Value, secrets: &[&str], is_known: &dyn Fn(&str) -> bool) {
    match values {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_secret_keys(item, secrets, is_known)),
        Value::Object(entries) => {
            for (key, mut entry) in std::mem::take(entries) {
                let is_secret = !is_known(&key)
                    && leaves(&entry)
                        .iter()
                        .all(|leaf| secrets.contains(&leaf.as_str()));
                replace_secret_keys(&mut entry, secrets, is_known);
                entries.insert(if is_secret { stand_in(&key) } else { key }, entry);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}

/// A longer text, such as a manifest, may hold a secret's lines as they are or as JSON quotes them.
fn replace_within(text: &str, secrets: &[&str]) -> String {
    let mut text = text.to_owned();
    for line in secrets
        .iter()
        .flat_map(|secret| secret.lines())
        .map(str::trim)
        .filter(|line| !line.is_empty())
    {
        for (spelling, replacement) in [
            (line.to_owned(), stand_in(line)),
            (quoted(line), quoted(&stand_in(line))),
        ] {
            let places = Vec::from_iter(occurrences(&text, &spelling));
            for place in places.into_iter().rev() {
                text.replace_range(place, &replacement);
            }
        }
    }
    text
}

fn quoted(text: &str) -> String {
    let json = Value::from(text).to_string();
    json[1..json.len() - 1].to_owned()
}

/// For what `lookup` found, which may be a list. Its annotations can hold a copy of the data.
pub fn replace_secret_data(found: &mut Value) {
    if let Some(items) = found.get_mut("items").and_then(Value::as_array_mut) {
        items.iter_mut().for_each(replace_secret_data);
    }
    if found["kind"] != "Secret" {
        return;
    }
    for encoded in found
        .get_mut("data")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|data| data.values_mut())
    {
        let bytes = BASE64_STANDARD
            .decode(encoded.as_str().unwrap_or_default())
            .unwrap_or_default();
        *encoded = BASE64_STANDARD
            .encode(stand_in(&String::from_utf8_lossy(&bytes)))
            .into();
    }
    if let Some(copy) =
        found.pointer_mut("/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration")
    {
        *copy = "{}".into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stand_in_has_the_shape_of_its_secret_and_none_of_its_letters() {
        for (secret, expected) in [
            ("db://Zed:f09@host", "ec://Gfe:a51@iptu"),
            ("!#%", "xxx"),
            ("pé", "qx"),
            (
                &BASE64_STANDARD.encode("hunter22"),
                &BASE64_STANDARD.encode("ivoufs33"),
            ),
        ] {
            assert_eq!(stand_in(secret), expected);
        }
    }

    #[test]
    fn only_what_came_from_a_secret_is_replaced() {
        let mut values =
            json!({"pin": 4711, "port": 80, "list": ["a", "banana"], "url": "db://hunter@db"});
        replace_secrets(&mut values, &["4711", "a", "hunter"], &Masks::default());
        assert_eq!(
            values,
            json!({"pin": 5822, "port": 80, "list": ["b", "banana"], "url": "db://ivoufs@db"})
        );
    }
}
