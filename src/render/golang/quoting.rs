//! Writes and reads Go's string and rune literals, as `strconv.Quote` and `strconv.Unquote` do.

use std::io::Write;

use super::letters::{is_print, runes};

/// Each byte that has an escape of its own, with the letter that follows the backslash.
const NAMED_ESCAPES: [(u8, u8); 8] = [
    (b'\x07', b'a'),
    (b'\x08', b'b'),
    (b'\x0C', b'f'),
    (b'\n', b'n'),
    (b'\r', b'r'),
    (b'\t', b't'),
    (b'\x0B', b'v'),
    (b'\\', b'\\'),
];

/// What [`quote`] does with printable runes outside ASCII.
#[derive(Clone, Copy, PartialEq)]
pub enum NonAscii {
    /// They stay as they are, as with `%q`.
    Keep,
    /// They become `\u` escapes, as with `%+q`.
    Escape,
}

/// Appends `text` as a literal between two `quote_mark`s.
pub fn quote(out: &mut Vec<u8>, text: &[u8], quote_mark: u8, non_ascii: NonAscii) {
    // Most texts need no escape at all, and can be copied without being decoded.
    let plain_length = text
        .iter()
        .take_while(|&&byte| matches!(byte, b' '..=b'~') && byte != quote_mark && byte != b'\\')
        .count();
    let (plain, rest) = text.split_at(plain_length);

    out.push(quote_mark);
    out.extend_from_slice(plain);
    for (rune, bytes) in runes(rest) {
        match bytes {
            [byte] => write_byte(out, *byte, quote_mark),
            _ if is_print(rune) && non_ascii == NonAscii::Keep => out.extend_from_slice(bytes),
            _ if rune <= '\u{FFFF}' => _ = write!(out, "\\u{:04x}", rune as u32),
            _ => _ = write!(out, "\\U{:08x}", rune as u32),
        }
    }
    out.push(quote_mark);
}

/// Appends a byte that is ASCII or invalid UTF-8, with an escape if it needs one.
fn write_byte(out: &mut Vec<u8>, byte: u8, quote_mark: u8) {
    if byte == quote_mark {
        out.extend([b'\\', byte]);
    } else if let Some(&(_, letter)) = NAMED_ESCAPES.iter().find(|(named, _)| *named == byte) {
        out.extend([b'\\', letter]);
    } else if matches!(byte, b' '..=b'~') {
        out.push(byte);
    } else {
        _ = write!(out, "\\x{byte:02x}");
    }
}

/// What one escape stands for.
pub enum Escaped {
    /// An escape such as `\xff` is one byte, which need not be valid UTF-8.
    Byte(u8),
    /// An escape such as `\u00ff` is a rune.
    Rune(char),
}

/// Reads what follows a backslash in a literal that `quote_mark` encloses, and advances `text` past
/// it. It gives `None` if the escape is invalid.
pub fn unescape(text: &mut &[u8], quote_mark: u8) -> Option<Escaped> {
    if text.first()?.is_ascii_digit() {
        let octal = read_digits(text, 3, 8)?;
        return u8::try_from(octal).ok().map(Escaped::Byte);
    }
    match *text.split_off_first()? {
        b'x' => Some(Escaped::Byte(read_digits(text, 2, 16)? as u8)),
        b'u' => char::from_u32(read_digits(text, 4, 16)?).map(Escaped::Rune),
        b'U' => char::from_u32(read_digits(text, 8, 16)?).map(Escaped::Rune),
        letter if letter == quote_mark => Some(Escaped::Byte(quote_mark)),
        letter => {
            let (byte, _) = NAMED_ESCAPES.iter().find(|(_, name)| *name == letter)?;
            Some(Escaped::Byte(*byte))
        }
    }
}

/// Reads a number of exactly `count` digits.
fn read_digits(text: &mut &[u8], count: usize, radix: u32) -> Option<u32> {
    let mut number = 0;
    for digit in text.split_off(..count)? {
        number = number * radix + char::from(*digit).to_digit(radix)?;
    }
    Some(number)
}

/// Resolves the escapes in what stands between double quotes. It gives `None` if one is invalid.
pub fn unquote(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(text.len());
    while let Some(backslash) = memchr::memchr(b'\\', text) {
        out.extend_from_slice(&text[..backslash]);
        text = &text[backslash + 1..];
        match unescape(&mut text, b'"')? {
            Escaped::Byte(byte) => out.push(byte),
            Escaped::Rune(rune) => out.extend_from_slice(rune.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    out.extend_from_slice(text);
    Some(out)
}
