//! Random values. Charts make passwords of them, so all come from a cryptographic generator.

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::seq::{IndexedRandom, SliceRandom};

use crate::golang::letters::chars;
use crate::template::{Error, Function, Result, Text, Value, function, limits};

pub static FUNCTIONS: &[Function] = &[
    function!("randAlphaNum", |length: i64| text(
        length,
        u8::is_ascii_alphanumeric
    )?),
    function!("randAlpha", |length: i64| text(
        length,
        u8::is_ascii_alphabetic
    )?),
    function!("randNumeric", |length: i64| text(
        length,
        u8::is_ascii_digit
    )?),
    function!("randAscii", |length: i64| text(length, |_| true)?),
    function!("randBytes", |count: i64| {
        let count = usize::try_from(count).map_err(|_| Error::new("negative count"))?;
        limits::check_text(count)?;
        let mut bytes = vec![0u8; count];
        rand::fill(&mut bytes[..]);
        BASE64_STANDARD.encode(bytes)
    }),
    function!("randInt", |least: i64, end: i64| match least < end {
        true => Value::int(rand::random_range(least..end)),
        false => return Err(Error::new("the upper bound must be above the lower")),
    }),
    function!("shuffle", |text: &Text| {
        let mut runes: Vec<_> = chars(text).collect();
        runes.shuffle(&mut rand::rng());
        String::from_iter(runes)
    }),
    function!("uuidv4", || {
        let digits = format!(
            "{:032x}",
            rand::random::<u128>() & !(0xF << 76 | 0b11 << 62) | 4 << 76 | 0b10 << 62
        );
        [
            &digits[..8],
            &digits[8..12],
            &digits[12..16],
            &digits[16..20],
            &digits[20..],
        ]
        .join("-")
    }),
];

fn text(length: i64, is_allowed: fn(&u8) -> bool) -> Result<Vec<u8>> {
    limits::check_text(length.max(0) as usize)?;
    let alphabet = Vec::from_iter((b' '..=b'~').filter(is_allowed));
    let mut generator = rand::rng();
    Ok((0..length)
        .filter_map(|_| alphabet.choose(&mut generator).copied())
        .collect())
}
