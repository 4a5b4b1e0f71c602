//! Decodes a file's bytes, as editors and shells save them, to text.

use encoding_rs::UTF_8;

use super::error::{Error, line_at_end};

/// Decodes UTF-8, or UTF-16 if the bytes start with its byte-order mark. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed {
        // The decoder has put a replacement character where each malformed sequence was.
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        let name = if encoding == UTF_8 { "UTF-8" } else { "UTF-16" };
        return Err(Error::new(
            line_at_end(&text.as_bytes()[..offset]),
            format!("this line is not valid {name}; save the file as UTF-8"),
        ));
    }

    // Files that were joined with `cat` have a further mark at the start of each part.
    let text = text.trim_start_matches('\u{FEFF}');
    Ok(text.replace("\n\u{FEFF}", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::{Budget, parse};

    fn utf16_le(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    fn utf16_be(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    }

    #[test]
    fn every_common_encoding_gives_the_same_text() {
        let text = "name: café 😀\r\n";
        let with_mark = format!("\u{FEFF}{text}");
        for (case, bytes) in [
            ("UTF-8", text.into()),
            ("UTF-8 with a mark", with_mark.clone().into()),
            ("UTF-16LE with a mark", utf16_le(&with_mark)),
            ("UTF-16BE with a mark", utf16_be(&with_mark)),
        ] {
            assert_eq!(decode(&bytes).as_deref(), Ok(text), "{case}");
        }
    }

    #[test]
    fn malformed_bytes_are_refused_with_their_line() {
        let mut cut_short = utf16_le("\u{FEFF}a: 1\nb: 2");
        cut_short.pop();
        for (case, bytes, expected) in [
            (
                "Latin-1",
                b"a: 1\nb: caf\xE9\n".to_vec(),
                "line 2: this line is not valid UTF-8",
            ),
            (
                "half a code unit",
                cut_short,
                "line 2: this line is not valid UTF-16",
            ),
            (
                "UTF-16 without a mark",
                utf16_le("a: café\n"),
                "line 1: this line is not valid UTF-8",
            ),
        ] {
            let error = decode(&bytes).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{case}: {error}");
        }
    }

    #[test]
    fn ascii_in_utf16_without_a_mark_is_refused_by_the_parser() {
        for bytes in [utf16_le("a: 1\n"), utf16_be("a: 1\n")] {
            let text = decode(&bytes).unwrap();
            let error = parse(&text, &mut Budget::default()).unwrap_err();
            assert_eq!(error.problem, "control characters are not allowed");
        }
    }
}
