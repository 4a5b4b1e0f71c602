//! The functions that make random values. Charts use them for passwords, so they all draw on a
//! cryptographically secure generator.

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::seq::{IndexedRandom, SliceRandom};

use crate::golang::letters::chars;
use crate::template::{Error, Function, Result, Text, Value, functions, limits};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "randAlphaNum"(length: i64) => random_text(length, u8::is_ascii_alphanumeric)?,
    "randAlpha"(length: i64) => random_text(length, u8::is_ascii_alphabetic)?,
    "randNumeric"(length: i64) => random_text(length, u8::is_ascii_digit)?,
    "randAscii"(length: i64) => random_text(length, |_| true)?,
    "randBytes"(count: i64) => BASE64_STANDARD.encode(random_bytes(count)?),
    "randInt"(start: i64, end: i64) => Value::int(random_int(start, end)?),
    "shuffle"(text: &Text) => shuffle(text),
    "uuidv4"() => random_uuid(),
};

/// Draws from the printable ASCII characters that `is_allowed` accepts. A negative length gives an
/// empty text.
fn random_text(length: i64, is_allowed: fn(&u8) -> bool) -> Result<Vec<u8>> {
    limits::check_text_length(length.max(0) as usize)?;
    let alphabet: Vec<u8> = (b' '..=b'~').filter(is_allowed).collect();
    let mut generator = rand::rng();
    let text = (0..length).filter_map(|_| alphabet.choose(&mut generator).copied());
    Ok(text.collect())
}

fn random_bytes(count: i64) -> Result<Vec<u8>> {
    let count = usize::try_from(count).map_err(|_| Error::new("negative count"))?;
    limits::check_text_length(count)?;
    let mut bytes = vec![0; count];
    rand::fill(&mut bytes[..]);
    Ok(bytes)
}

/// Draws a number from `start` up to, and not including, `end`.
fn random_int(start: i64, end: i64) -> Result<i64> {
    if start >= end {
        return Err(Error::new("the upper bound must be above the lower"));
    }
    Ok(rand::random_range(start..end))
}

fn shuffle(text: &[u8]) -> String {
    let mut runes: Vec<char> = chars(text).collect();
    runes.shuffle(&mut rand::rng());
    runes.into_iter().collect()
}

fn random_uuid() -> String {
    let mut bytes: [u8; 16] = rand::random();
    // RFC 9562 fixes six of the bits: four say "version 4", and two name the variant.
    bytes[6] = 0x40 | (bytes[6] & 0x0F);
    bytes[8] = 0x80 | (bytes[8] & 0x3F);

    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    groups.map(|group| hex::encode(&bytes[group])).join("-")
}
