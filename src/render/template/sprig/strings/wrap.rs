//! Wrapping and abbreviating. Like the originals, these count bytes, and two of them take each byte for a rune.

use bstr::ByteSlice;

use crate::template::{Function, Result, Text, function, limits};

pub static FUNCTIONS: &[Function] = &[
    function!("wrap", |width: i64, text: &Text| wrap(
        width, b"", text, false
    )?),
    function!("wrapWith", |width: i64, separator: &Text, text: &Text| {
        wrap(width, separator, text, true)?
    }),
    function!("abbrev", |width: i64, text: &Text| abbreviate(
        0, width, text
    )),
    function!("abbrevboth", |offset: i64, width: i64, text: &Text| {
        abbreviate(offset, width, text)
    }),
    function!("initials", |text: &Text| {
        text.split(is_space)
            .filter_map(|word| word.first().copied().map(char::from))
            .collect::<String>()
    }),
    function!("nospace", |text: &Text| match text.iter().any(is_space) {
        true => text
            .iter()
            .filter(|byte| !is_space(byte))
            .copied()
            .map(char::from)
            .collect::<String>()
            .into(),
        false => text.clone(),
    }),
];

fn is_space(byte: &u8) -> bool {
    char::from(*byte).is_whitespace()
}

fn wrap(width: i64, separator: &[u8], mut text: &[u8], breaks_words: bool) -> Result<Vec<u8>> {
    let width = width.max(1) as usize;
    let separator = if separator.is_empty() {
        b"\n"
    } else {
        separator
    };
    let mut out = Vec::new();
    while text.len() > width {
        let (end, next) = match text[..=width].rfind_byte(b' ') {
            _ if text[0] == b' ' => {
                text = &text[1..];
                continue;
            }
            Some(space) => (space, space + 1),
            None if breaks_words => (width, width),
            None => match text.find_byte(b' ') {
                Some(space) => (space, space + 1),
                None => break,
            },
        };
        out.extend([&text[..end], separator].concat());
        limits::check_text(out.len())?;
        text = &text[next..];
    }
    out.extend_from_slice(text);
    Ok(out)
}

/// Keeps the byte at `offset` in sight, with `...` on whichever sides were cut.
fn abbreviate(offset: i64, width: i64, text: &[u8]) -> Vec<u8> {
    if width < 4 || offset > 0 && width < 7 || text.len() as i64 <= width {
        return text.to_vec();
    }
    let kept = width as usize - 3;
    match (offset.max(0) as usize).min(text.len() - kept) {
        ..=4 => [&text[..kept], b"..."].concat(),
        start => [b"...", &abbreviate(0, kept as i64, &text[start..])[..]].concat(),
    }
}
