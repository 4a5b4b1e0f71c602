//! Go's string and rune literals.

use std::io::Write;

use super::letters::{is_print, runes};

const NAMED_ESCAPES: [(u8, u8); 8] = [
    (7, b'a'),
    (8, b'b'),
    (12, b'f'),
    (b'\n', b'n'),
    (b'\r', b'r'),
    (b'\t', b't'),
    (11, b'v'),
    (b'\\', b'\\'),
];

/// Appends `text` between two `mark`s, as `%q` does.
pub fn quote(out: &mut Vec<u8>, text: &[u8], mark: u8, ascii_only: bool) {
    out.push(mark);
    let plain = text
        .iter()
        .take_while(|byte| matches!(byte, b' '..=b'~') && ![mark, b'\\'].contains(byte))
        .count();
    out.extend_from_slice(&text[..plain]);
    for (rune, source) in runes(&text[plain..]) {
        let named = NAMED_ESCAPES
            .iter()
            .chain([&(mark, mark)])
            .find(|(byte, _)| source == [*byte])
            .map(|pair| pair.1);
        _ = match (named, source, rune as u32) {
            (Some(name), ..) => out.write_all(&[b'\\', name]),
            (_, [byte @ (..b' ' | 0x7F..)], _) => write!(out, "\\x{byte:02x}"),
            _ if is_print(rune) && (rune.is_ascii() || !ascii_only) => out.write_all(source),
            (.., code @ ..0x10000) => write!(out, "\\u{code:04x}"),
            (.., code) => write!(out, "\\U{code:08x}"),
        };
    }
    out.push(mark);
}

/// What one escape stands for: `\xff` is a byte, and `\u00ff` a rune.
pub enum Escaped {
    Byte(u8),
    Rune(char),
}

/// Reads what follows a backslash in a literal that `mark` encloses.
pub fn unescape(text: &mut &[u8], mark: u8) -> Option<Escaped> {
    let number = |text: &mut &[u8], count: usize, radix: u32| {
        let mut digits = text
            .split_off(..count)?
            .iter()
            .map(|digit| char::from(*digit).to_digit(radix));
        digits.try_fold(0, |number, digit| Some(number * radix + digit?))
    };
    if text.first()?.is_ascii_digit() {
        return number(text, 3, 8)?.try_into().ok().map(Escaped::Byte);
    }
    match *text.split_off_first()? {
        b'x' => Some(Escaped::Byte(number(text, 2, 16)? as u8)),
        b'u' => char::from_u32(number(text, 4, 16)?).map(Escaped::Rune),
        b'U' => char::from_u32(number(text, 8, 16)?).map(Escaped::Rune),
        name if name == mark => Some(Escaped::Byte(mark)),
        name => NAMED_ESCAPES
            .iter()
            .find(|pair| pair.1 == name)
            .map(|pair| Escaped::Byte(pair.0)),
    }
}

/// The meaning of what stands between double quotes.
pub fn unquote(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(text.len());
    while let Some(at) = memchr::memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
        match unescape(&mut text, b'"')? {
            Escaped::Byte(byte) => out.push(byte),
            Escaped::Rune(rune) => out.extend_from_slice(rune.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    out.extend_from_slice(text);
    Some(out)
}
