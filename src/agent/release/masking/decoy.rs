//! Makes decoys for secret values. A decoy has the shape of its secret and none of its letters, so
//! that a chart treats it as it treats the real one.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::masks::Masks;
use super::matching::occurrences;
use crate::release::json;
use crate::release::kubernetes::decode_secret_value;

/// A shorter text is too often valid base64 by chance.
const MIN_BASE64_BYTES: usize = 8;
/// The decoy for a number whose shifted digits are no longer a number.
const FALLBACK_NUMBER: u8 = 7;
const LAST_APPLIED_POINTER: &str =
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

/// Returns the decoy for one secret. Text in base64 stays text in base64, since a chart may decode
/// it.
pub fn decoy_for(secret: &str) -> String {
    match decode_base64_text(secret) {
        Some(decoded) => BASE64_STANDARD.encode(shift_characters(&decoded)),
        None => shift_characters(secret),
    }
}

fn decode_base64_text(encoded: &str) -> Option<String> {
    if encoded.len() < MIN_BASE64_BYTES {
        return None;
    }
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let is_binary = decoded.contains(|c: char| c < '\t');
    (!is_binary).then_some(decoded)
}

/// Changes every letter and digit, and keeps the punctuation that URLs, keys and lists are parsed
/// by. A text of nothing but punctuation loses that too.
fn shift_characters(text: &str) -> String {
    let has_words = text.contains(char::is_alphanumeric);
    let shift = |c: char| match c {
        // Hexadecimal stays hexadecimal, and a number gains no leading zero.
        'a'..='f' => next_in_cycle(c, b'a', b'f'),
        'A'..='F' => next_in_cycle(c, b'A', b'F'),
        'g'..='z' => next_in_cycle(c, b'g', b'z'),
        'G'..='Z' => next_in_cycle(c, b'G', b'Z'),
        '0' => '5',
        '1'..='9' => next_in_cycle(c, b'1', b'9'),
        _ if c.is_whitespace() || (c.is_ascii() && has_words) => c,
        _ => 'x',
    };
    text.chars().map(shift).collect()
}

fn next_in_cycle(c: char, first: u8, last: u8) -> char {
    let byte = c as u8;
    char::from(if byte == last { first } else { byte + 1 })
}

/// Puts decoys in `values`, for whatever is one of `secrets` or holds one, and for any text in
/// which `masks` finds a word.
pub fn replace_secret_values(values: &mut Value, secrets: &[&str], masks: &Masks) {
    match values {
        Value::Array(items) => {
            for item in items {
                replace_secret_values(item, secrets, masks);
            }
        }
        Value::Object(entries) => {
            for value in entries.values_mut() {
                replace_secret_values(value, secrets, masks);
            }
        }
        Value::Number(number) => {
            let digits = number.to_string();
            if secrets.contains(&digits.as_str()) {
                let shifted = serde_json::from_str(&shift_characters(&digits));
                *values = shifted.unwrap_or(FALLBACK_NUMBER.into());
            }
        }
        Value::String(text) => replace_secrets_in_text(text, secrets, masks),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Does what [`replace_secret_values`] does, for one text.
pub fn replace_secrets_in_text(text: &mut String, secrets: &[&str], masks: &Masks) {
    if secrets.contains(&text.as_str()) {
        *text = decoy_for(text);
        return;
    }
    let replaced = replace_within_text(text, secrets);
    if replaced != *text {
        *text = replaced;
    } else if !masks.is_empty() && masks.apply(text) != *text {
        *text = decoy_for(text);
    }
}

/// A longer text, such as a manifest, may hold a secret's lines as they are or as JSON quotes them.
fn replace_within_text(text: &str, secrets: &[&str]) -> String {
    let mut text = text.to_owned();
    let lines = secrets.iter().flat_map(|secret| secret.lines());
    for line in lines.map(str::trim).filter(|line| !line.is_empty()) {
        let decoy = decoy_for(line);
        replace_occurrences(&mut text, line, &decoy);
        replace_occurrences(&mut text, &json::escape(line), &json::escape(&decoy));
    }
    text
}

fn replace_occurrences(text: &mut String, secret: &str, decoy: &str) {
    let ranges: Vec<_> = occurrences(text, secret).collect();
    for range in ranges.into_iter().rev() {
        text.replace_range(range, decoy);
    }
}

/// Puts decoys in the place of keys that may be secrets, as in `users: {TOKEN: admin}`. Those are
/// the keys that the chart does not know, and under which there are only secrets.
pub fn replace_secret_keys(
    values: &mut Value,
    secrets: &[&str],
    is_known_to_chart: &dyn Fn(&str) -> bool,
) {
    match values {
        Value::Array(items) => {
            for item in items {
                replace_secret_keys(item, secrets, is_known_to_chart);
            }
        }
        Value::Object(entries) => {
            for (key, mut value) in std::mem::take(entries) {
                let is_secret = !is_known_to_chart(&key) && holds_only_secrets(&value, secrets);
                replace_secret_keys(&mut value, secrets, is_known_to_chart);
                let key = if is_secret { decoy_for(&key) } else { key };
                entries.insert(key, value);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}

fn holds_only_secrets(value: &Value, secrets: &[&str]) -> bool {
    json::leaves(value)
        .iter()
        .all(|leaf| secrets.contains(&leaf.as_str()))
}

/// Puts decoys in the Secrets that a template's `lookup` found, which may be one object or a list.
pub fn replace_secret_data(found: &mut Value) {
    if let Some(Value::Array(items)) = found.get_mut("items") {
        for item in items {
            replace_secret_data(item);
        }
    }
    if found["kind"] != "Secret" {
        return;
    }
    if let Some(Value::Object(data)) = found.get_mut("data") {
        for encoded in data.values_mut() {
            let decoy = decoy_for(&String::from_utf8_lossy(&decode_secret_value(encoded)));
            *encoded = BASE64_STANDARD.encode(decoy).into();
        }
    }
    // This annotation holds a copy of the data.
    json::replace_at(found, LAST_APPLIED_POINTER, "{}".into());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_decoy_has_the_shape_of_its_secret_and_none_of_its_letters() {
        let cases = [
            ("a URL", "db://Zed:f09@host", "ec://Gfe:a51@iptu"),
            ("only punctuation", "!#%", "xxx"),
            ("a letter outside ASCII", "pé", "qx"),
            (
                "base64",
                &BASE64_STANDARD.encode("hunter22"),
                &BASE64_STANDARD.encode("ivoufs33"),
            ),
        ];
        for (case, secret, expected) in cases {
            assert_eq!(decoy_for(secret), expected, "{case}");
        }
    }

    #[test]
    fn only_what_came_from_a_secret_is_replaced() {
        let mut values =
            json!({"pin": 4711, "port": 80, "list": ["a", "banana"], "url": "db://hunter@db"});
        replace_secret_values(&mut values, &["4711", "a", "hunter"], &Masks::default());
        assert_eq!(
            values,
            json!({"pin": 5822, "port": 80, "list": ["b", "banana"], "url": "db://ivoufs@db"})
        );
    }
}
