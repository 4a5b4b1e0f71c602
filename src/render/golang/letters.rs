//! Decodes and classifies runes as Go's `unicode` packages do.
//!
//! Go classifies by Unicode's general category alone, and maps each rune to exactly one rune of the
//! other case. Rust's `char` methods use wider classes, and may map one `char` to several.

use unicode_general_category::GeneralCategory::{
    DecimalNumber, LowercaseLetter, ModifierLetter, OtherLetter, TitlecaseLetter, UppercaseLetter,
};
use unicode_general_category::get_general_category as category;

/// Decodes UTF-8, and yields each rune with the bytes that it came from. As in Go, each invalid
/// byte yields one U+FFFD.
pub fn runes(mut bytes: &[u8]) -> impl Iterator<Item = (char, &[u8])> {
    std::iter::from_fn(move || {
        let (rune, length) = match bstr::decode_utf8(bytes) {
            (_, 0) => return None,
            (Some(rune), length) => (rune, length),
            (None, _) => (char::REPLACEMENT_CHARACTER, 1),
        };
        Some((rune, bytes.split_off(..length)?))
    })
}

/// Decodes UTF-8 as [`runes`] does, and yields only the runes.
pub fn chars(bytes: &[u8]) -> impl Iterator<Item = char> {
    runes(bytes).map(|(rune, _)| rune)
}

/// Implements `unicode.IsLetter`.
pub fn is_letter(rune: char) -> bool {
    if rune.is_ascii() {
        return rune.is_ascii_alphabetic();
    }
    matches!(
        category(rune),
        UppercaseLetter | LowercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter
    )
}

/// Implements `unicode.IsDigit`, which accepts the decimal digits of every script.
pub fn is_digit(rune: char) -> bool {
    if rune.is_ascii() {
        return rune.is_ascii_digit();
    }
    category(rune) == DecimalNumber
}

/// Implements `unicode.IsUpper`.
pub fn is_upper(rune: char) -> bool {
    category(rune) == UppercaseLetter
}

/// Implements `unicode.IsLower`.
pub fn is_lower(rune: char) -> bool {
    category(rune) == LowercaseLetter
}

/// Implements `unicode.IsTitle`, which holds for digraphs such as `ǅ`.
pub fn is_title(rune: char) -> bool {
    category(rune) == TitlecaseLetter
}

/// Implements `unicode.IsPunct`.
pub fn is_punctuation(rune: char) -> bool {
    category(rune).abbreviation().starts_with('P')
}

/// Implements `unicode.IsPrint`. The only white space that it accepts is the ASCII space.
pub fn is_print(rune: char) -> bool {
    if rune.is_ascii() {
        return !rune.is_ascii_control();
    }
    // The categories C* are controls and unassigned code points, and Z* are separators.
    !category(rune).abbreviation().starts_with(['C', 'Z'])
}

/// Implements `unicode.ToLower`.
pub fn to_lower(rune: char) -> char {
    // Only İ maps to more than one rune, and the first of those is Go's result.
    rune.to_lowercase().next().unwrap_or(rune)
}

/// Implements `unicode.ToUpper`.
pub fn to_upper(rune: char) -> char {
    let mut mapping = rune.to_uppercase();
    if mapping.len() == 1 {
        return mapping.next().unwrap_or(rune);
    }
    // A rune that maps to several, such as ß, stays as it is. The exceptions are the Greek letters
    // with an iota below, whose one-rune capitals come a little later in Unicode.
    let distance_to_capital = match rune {
        '\u{1F80}'..='\u{1F87}' | '\u{1F90}'..='\u{1F97}' | '\u{1FA0}'..='\u{1FA7}' => 8,
        '\u{1FB3}' | '\u{1FC3}' | '\u{1FF3}' => 9,
        _ => 0,
    };
    char::from_u32(rune as u32 + distance_to_capital).unwrap_or(rune)
}

/// Implements `unicode.ToTitle`, which gives the form of a letter at the start of a word.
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
