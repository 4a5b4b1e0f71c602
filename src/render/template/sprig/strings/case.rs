//! Changing case, and the spelling of identifiers.

use bstr::ByteVec;

use crate::golang::letters::{self, chars, is_upper, to_lower, to_title, to_upper};
use crate::template::{Function, Text, function};

pub static FUNCTIONS: &[Function] = &[
    function!("upper", |text: &Text| chars(text)
        .map(to_upper)
        .collect::<String>()),
    function!("lower", |text: &Text| chars(text)
        .map(to_lower)
        .collect::<String>()),
    function!("title", |text: &Text| by_word(
        text,
        separates_words,
        to_title,
        |rune| rune
    )),
    function!("untitle", |text: &Text| by_word(
        text,
        char::is_whitespace,
        to_lower,
        |rune| rune
    )),
    function!("swapcase", |text: &Text| {
        by_word(
            text,
            char::is_whitespace,
            |first| swap(first, to_title),
            |other| swap(other, to_upper),
        )
    }),
    function!("camelcase", |text: &Text| pascal_case(text)),
    function!("snakecase", |text: &Text| connect_words(text, '_')),
    function!("kebabcase", |text: &Text| connect_words(text, '-')),
];

fn separates_words(rune: char) -> bool {
    if rune.is_ascii() {
        !rune.is_ascii_alphanumeric() && rune != '_'
    } else {
        rune.is_whitespace()
    }
}

fn by_word(
    text: &[u8],
    separates: fn(char) -> bool,
    first: fn(char) -> char,
    other: fn(char) -> char,
) -> String {
    let before = [' '].into_iter().chain(chars(text));
    before
        .zip(chars(text))
        .map(|(before, rune)| {
            if separates(before) {
                first(rune)
            } else {
                other(rune)
            }
        })
        .collect()
}

fn swap(rune: char, raise: fn(char) -> char) -> char {
    match rune {
        _ if is_upper(rune) || letters::is_title(rune) => to_lower(rune),
        _ if letters::is_lower(rune) => raise(rune),
        _ => rune,
    }
}

fn is_connector(rune: char) -> bool {
    rune == '-' || rune == '_' || rune.is_whitespace()
}

/// Drops one connector before each word but the first, and lowers a word's leading run of capitals but for one.
fn pascal_case(text: &[u8]) -> String {
    let runes: Vec<_> = chars(text).collect();
    let (leading, rest) =
        runes.split_at(runes.iter().take_while(|rune| is_connector(**rune)).count());
    let mut out = String::from_iter(leading);
    if rest.is_empty() {
        // The original repeats the last of a text that is all connectors.
        out.extend(leading.last());
    }
    let mut is_in_capitals = false;
    for (index, &rune) in rest.iter().enumerate() {
        let starts_word = index == 0 || is_connector(rest[index - 1]);
        is_in_capitals = is_upper(rune) && (starts_word || is_in_capitals);
        match rune {
            _ if is_connector(rune) => out.extend(
                rest.get(index + 1)
                    .is_none_or(|next| is_connector(*next))
                    .then_some(rune),
            ),
            _ if starts_word => out.push(to_upper(rune)),
            _ if is_in_capitals => out.push(to_lower(rune)),
            _ => out.push(rune),
        }
    }
    out
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Connector,
    Punctuation,
    Capital,
    Small,
    Number,
    Other,
}

fn class(rune: char) -> Class {
    let is_ideograph = matches!(rune, '\u{3400}'..='\u{4D85}' | '\u{4E00}'..='\u{9FCC}' | '\u{20000}'..='\u{2B81D}');
    match rune {
        _ if is_connector(rune) => Class::Connector,
        _ if letters::is_punctuation(rune) => Class::Punctuation,
        _ if is_upper(rune) => Class::Capital,
        _ if letters::is_letter(rune) && !is_ideograph => Class::Small,
        _ if rune.is_numeric() => Class::Number,
        _ => Class::Other,
    }
}

/// `HTTPServer2` is `HTTP`, `Server` and `2`.
fn words(mut runes: &[char]) -> Vec<(Class, &[char])> {
    let mut words = Vec::new();
    while let Some(kind) = runes.first().copied().map(class) {
        let belongs = |kind: Class, rune: char| match kind {
            Class::Punctuation => letters::is_punctuation(rune),
            _ => class(rune) == kind,
        };
        let run = |kind, from: usize| {
            runes[from..]
                .iter()
                .take_while(|rune| belongs(kind, **rune))
                .count()
        };
        let length = match run(kind, 0) {
            1 if kind == Class::Capital => 1 + run(Class::Small, 1),
            capitals if kind == Class::Capital && run(Class::Small, capitals) > 0 => capitals - 1,
            length => length,
        };
        words.extend(runes.split_off(..length).map(|word| (kind, word)));
    }
    words
}

fn connect_words(text: &[u8], connector: char) -> Vec<u8> {
    let runes: Vec<_> = chars(text).collect();
    let words = words(&runes);
    let mut sources = letters::runes(text);
    let mut out = Vec::new();
    let kind_at = |index: usize| words.get(index).map(|(kind, _)| *kind);
    // A number that small letters follow starts a word of both, as in `http_2xx`. Any other joins the word before it.
    let mut is_in_number_word = false;
    for (index, (kind, word)) in words.iter().enumerate() {
        let is_apart = |kind| matches!(kind, None | Some(Class::Connector | Class::Punctuation));
        let is_at_start = is_apart(index.checked_sub(1).and_then(kind_at)) || is_apart(Some(*kind));
        let continues = is_in_number_word && matches!(kind, Class::Small | Class::Number);
        let is_suffix = *kind == Class::Number && kind_at(index + 1) != Some(Class::Small);
        if !is_at_start && !continues && !is_suffix {
            out.push_char(connector);
        }
        is_in_number_word = continues || *kind == Class::Number && (is_at_start || !is_suffix);
        for (rune, source) in sources.by_ref().take(word.len()) {
            match kind {
                Class::Connector => out.push_char(connector),
                Class::Capital if is_upper(rune) => out.push_char(to_lower(rune)),
                _ => out.extend_from_slice(source),
            }
        }
    }
    out
}
