//! Lets libyaml read, in one pass, what it would refuse although Helm or kubectl reads it.
//!
//! That is `\'` and JSON's surrogate pairs between double quotes, and a colon that ends a word in
//! brackets. Each such backslash or colon is replaced by a placeholder, without regard to where it
//! stands. A placeholder is an ordinary letter to libyaml, so the structure stays the same. Once
//! the parser has said how a scalar was quoted, [`unmask`] gives the placeholders their meaning.

use std::io::{self, BufRead, Read};

use super::events::COLON_PLACEHOLDER;

/// Unicode will never assign this character.
const BACKSLASH_PLACEHOLDER: char = '\u{10FFFE}';
/// The most bytes that must be seen to decide about the first of them, as in `\ud8`.
const LOOKAHEAD_BYTES: usize = 4;

/// A reader that puts in the placeholders.
pub struct Masked<R> {
    input: R,
    /// Input that cannot be masked until more has arrived.
    undecided: Vec<u8>,
    output: Vec<u8>,
    consumed_bytes: usize,
    /// The last byte of the earlier outputs that is not white space.
    last_visible_byte: u8,
}

impl<R: BufRead> Masked<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            undecided: Vec::new(),
            output: Vec::new(),
            consumed_bytes: 0,
            last_visible_byte: b'[',
        }
    }

    /// Replaces the output with the next piece. Returns whether the input has ended.
    fn mask_next_piece(&mut self) -> io::Result<bool> {
        let piece = self.input.fill_buf()?;
        let piece_bytes = piece.len();
        let mut text = std::mem::take(&mut self.undecided);
        text.extend_from_slice(piece);
        self.input.consume(piece_bytes);

        self.last_visible_byte = self.previous_visible_byte();
        self.output.clear();
        self.consumed_bytes = 0;

        let is_at_end = piece_bytes == 0;
        let end = if is_at_end {
            text.len()
        } else {
            text.len().saturating_sub(LOOKAHEAD_BYTES)
        };
        let mut offset = 0;
        while offset < end {
            let rest = &text[offset..end];
            let plain_bytes = memchr::memchr3(b'\\', b':', 0xC2, rest).unwrap_or(rest.len());
            self.output.extend_from_slice(&rest[..plain_bytes]);
            offset += plain_bytes;
            if offset < end {
                offset += self.mask_start_of(&text[offset..]);
            }
        }
        self.undecided = text.split_off(offset);

        // JSON may hold the control character DEL as it is, and YAML may not.
        let mut unchecked = self.output.as_mut_slice();
        while let Some(position) = memchr::memchr(0x7F, unchecked) {
            unchecked[position] = b'?';
            unchecked = &mut unchecked[position..];
        }
        Ok(is_at_end)
    }

    /// Writes what stands for the start of `text`, and returns how many bytes that covers.
    fn mask_start_of(&mut self, text: &[u8]) -> usize {
        match text {
            // The second backslash is escaped, and starts no escape itself.
            [b'\\', b'\\', ..] => {
                self.output.extend_from_slice(br"\\");
                2
            }
            [b'\\', b'\'', ..]
            | [
                b'\\',
                b'u',
                b'd' | b'D',
                b'8'..=b'9' | b'a'..=b'f' | b'A'..=b'F',
                ..,
            ] => {
                self.push_character(BACKSLASH_PLACEHOLDER);
                1
            }
            // After a quoted key or a bracket, a colon is the one between a key and its value.
            [b':', b',' | b']' | b'}', ..]
                if !b"\"'[]{},".contains(&self.previous_visible_byte()) =>
            {
                self.output.extend_from_slice(COLON_PLACEHOLDER.as_bytes());
                1
            }
            // JSON may hold these control characters too. Text that was encoded twice has them.
            [0xC2, 0x80..=0x84 | 0x86..=0x9F, ..] => {
                self.push_character(char::REPLACEMENT_CHARACTER);
                2
            }
            _ => {
                self.output.extend_from_slice(&text[..1]);
                1
            }
        }
    }

    fn push_character(&mut self, character: char) {
        let mut buffer = [0; 4];
        let encoded = character.encode_utf8(&mut buffer);
        self.output.extend_from_slice(encoded.as_bytes());
    }

    fn previous_visible_byte(&self) -> u8 {
        let last = self.output.trim_ascii_end().last();
        last.copied().unwrap_or(self.last_visible_byte)
    }
}

impl<R: BufRead> BufRead for Masked<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed_bytes == self.output.len() {
            if self.mask_next_piece()? {
                break;
            }
        }
        Ok(&self.output[self.consumed_bytes..])
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed_bytes += bytes;
    }
}

impl<R: BufRead> Read for Masked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

/// Returns a scalar's text without placeholders. Half of a surrogate pair becomes U+FFFD, as it
/// does in Go.
pub(super) fn unmask(text: String, is_double_quoted: bool) -> String {
    if text.is_ascii() {
        return text;
    }
    let text = text.replace(COLON_PLACEHOLDER, ":");
    if !is_double_quoted {
        return text.replace(BACKSLASH_PLACEHOLDER, "\\");
    }

    let mut pieces = text.split(BACKSLASH_PLACEHOLDER);
    let mut units: Vec<u16> = pieces.next().unwrap_or_default().encode_utf16().collect();
    for piece in pieces {
        let digits = piece.strip_prefix('u').and_then(|rest| rest.get(..4));
        match digits.and_then(|digits| u16::from_str_radix(digits, 16).ok()) {
            Some(surrogate) => {
                units.push(surrogate);
                units.extend(piece["ud800".len()..].encode_utf16());
            }
            None => units.extend(piece.encode_utf16()),
        }
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use serde_json::json;

    use crate::yaml::{Budget, Events, TreeBuilder};

    #[test]
    fn a_stream_is_read_alike_wherever_it_is_cut() {
        let text = concat!(
            r#"double: "it\'s \\\' \\ud83d \ud83d\uDE00 \ud83d! \u00e9 a:]""#,
            "\n",
            r#"single: ['c\', '\ud83d\ude00']"#,
            "\n",
            r#"plain: e\'f:, \ud83d"#,
            "\n",
            r#"flow: {a: [b:, c :], d:, "e":, f: g:}"#,
            "\nblock: |\n  \"\\' x:}\n",
            "control: \"\u{7F}\u{99}©\"",
        );
        let expected = json!({
            "double": "it's \\' \\ud83d 😀 \u{FFFD}! é a:]",
            "single": [r"c\", r"\ud83d\ude00"],
            "plain": r"e\'f:, \ud83d",
            "flow": {"a": ["b:", "c :"], "d:": null, "e": null, "f": "g:"},
            "block": "\"\\' x:}\n",
            "control": "?\u{FFFD}©",
        });
        for piece_bytes in [1, 2, 3, 5, 7, 4096] {
            let mut events = Events::new(BufReader::with_capacity(piece_bytes, text.as_bytes()));
            let first = events.require().unwrap();
            let document = TreeBuilder::new(&mut Budget::default()).build(&mut events, first);
            let value = document.unwrap().to_json().unwrap();
            assert_eq!(value, expected, "in pieces of {piece_bytes}");
        }
    }
}
