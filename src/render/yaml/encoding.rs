//! Bytes, as editors and shells save them, to text.

use super::error::{Error, line_at_end};

/// Decodes UTF-8, or UTF-16 of either byte order, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, ..] => {
            return Err(Error::new(1, "this is not text in UTF-8 or UTF-16"));
        }
        [0xFF, 0xFE, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = line_at_end(&bytes[..error.utf8_error().valid_up_to()]);
            Error::new(line, "this line is not valid UTF-8; save the file as UTF-8")
        })?,
    };
    // Files joined with `cat` have a mark at the start of each part.
    Ok(text
        .trim_start_matches('\u{FEFF}')
        .replace("\n\u{FEFF}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let broken = |text: &str| {
        Error::new(
            line_at_end(text.as_bytes()),
            "this line is not valid UTF-16; save the file as UTF-8",
        )
    };
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| broken(&text))?);
    }
    if odd_byte.is_empty() {
        Ok(text)
    } else {
        Err(broken(&text))
    }
}
