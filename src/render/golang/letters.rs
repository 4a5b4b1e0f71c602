//! Runes: their classes and their one-to-one case mappings, which differ from Rust's.

use unicode_general_category::GeneralCategory::*;
use unicode_general_category::get_general_category as category;

/// Each byte that is not UTF-8 is one U+FFFD. Yields each rune with the bytes that it came from.
pub fn runes(mut bytes: &[u8]) -> impl Iterator<Item = (char, &[u8])> {
    std::iter::from_fn(move || {
        let (rune, length) = match bstr::decode_utf8(bytes) {
            (_, 0) => return None,
            (Some(rune), length) => (rune, length),
            (None, _) => (char::REPLACEMENT_CHARACTER, 1),
        };
        bytes.split_off(..length).map(|source| (rune, source))
    })
}

pub fn chars(bytes: &[u8]) -> impl Iterator<Item = char> {
    runes(bytes).map(|(rune, _)| rune)
}

pub fn is_letter(rune: char) -> bool {
    rune.is_ascii_alphabetic()
        || !rune.is_ascii()
            && matches!(
                category(rune),
                UppercaseLetter | LowercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter
            )
}

pub fn is_digit(rune: char) -> bool {
    rune.is_ascii_digit() || !rune.is_ascii() && category(rune) == DecimalNumber
}

pub fn is_upper(rune: char) -> bool {
    category(rune) == UppercaseLetter
}

pub fn is_lower(rune: char) -> bool {
    category(rune) == LowercaseLetter
}

pub fn is_title(rune: char) -> bool {
    category(rune) == TitlecaseLetter
}

pub fn is_punctuation(rune: char) -> bool {
    category(rune).abbreviation().starts_with('P')
}

pub fn is_print(rune: char) -> bool {
    matches!(rune, ' '..='~')
        || !rune.is_ascii() && !category(rune).abbreviation().starts_with(['C', 'Z'])
}

pub fn to_lower(rune: char) -> char {
    // Only İ has a longer mapping, and its first letter is the simple one.
    rune.to_lowercase().next().unwrap_or(rune)
}

pub fn to_upper(rune: char) -> char {
    let mut full = rune.to_uppercase();
    let shift = match rune as u32 {
        _ if full.len() == 1 => return full.next().unwrap_or(rune),
        // Greek with iota below.
        code @ 0x1F80..=0x1FAF if code & 8 == 0 => 8,
        0x1FB3 | 0x1FC3 | 0x1FF3 => 9,
        _ => 0,
    };
    char::from_u32(rune as u32 + shift).unwrap_or(rune)
}

pub fn to_title(rune: char) -> char {
    match rune {
        'Ǆ'..='ǆ' => 'ǅ',
        'Ǉ'..='ǉ' => 'ǈ',
        'Ǌ'..='ǌ' => 'ǋ',
        'Ǳ'..='ǳ' => 'ǲ',
        // Georgian has capitals, but does not begin words with them.
        '\u{10D0}'..='\u{10FF}' => rune,
        _ => to_upper(rune),
    }
}
