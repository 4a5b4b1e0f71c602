//! The functions for base64, base32 and checksums.
//!
//! `b64dec` and `b32dec` do not fail. They give the error's message as their result, so this file
//! works out the same offset for that message as Go does.

use aws_lc_rs::digest::{self, Algorithm};
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;

use crate::template::{Function, Text, functions};

/// Base64 is made of groups of this many symbols. Padding fills the last group.
const BASE64_GROUP: usize = 4;
/// Base32 is made of groups of this many symbols. Padding fills the last group.
const BASE32_GROUP: usize = 8;

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "b64enc"(text: &Text) => BASE64_STANDARD.encode(text),
    "b64dec"(text: &Text) => decode_base64(text).unwrap_or_else(DecodeError::into_text),
    "b32enc"(text: &Text) => data_encoding::BASE32.encode(text),
    "b32dec"(text: &Text) => decode_base32(text).unwrap_or_else(DecodeError::into_text),

    "sha1sum"(text: &Text) => hex_digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, text),
    "sha256sum"(text: &Text) => hex_digest(&digest::SHA256, text),
    "sha512sum"(text: &Text) => hex_digest(&digest::SHA512, text),
    "adler32sum"(text: &Text) => adler2::adler32_slice(text).to_string(),
};

/// A text is not valid in its encoding. The messages are Go's.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("illegal base64 data at input byte {offset}")]
    Base64 { offset: usize },
    #[error("illegal base32 data at input byte {offset}")]
    Base32 { offset: usize },
}

impl DecodeError {
    fn into_text(self) -> Vec<u8> {
        self.to_string().into_bytes()
    }
}

fn hex_digest(algorithm: &'static Algorithm, text: &[u8]) -> String {
    hex::encode(digest::digest(algorithm, text))
}

fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

fn without_line_breaks(text: &[u8]) -> Vec<u8> {
    let bytes = text.iter().copied();
    bytes.filter(|byte| !is_line_break(*byte)).collect()
}

/// Decodes as Go does, which ignores line breaks and the unused bits of the last symbol.
pub fn decode_base64(text: &[u8]) -> Result<Vec<u8>, DecodeError> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    let decoded = LENIENT.decode(without_line_breaks(text));
    decoded.map_err(|_| DecodeError::Base64 {
        offset: base64_error_offset(text),
    })
}

/// Returns the offset that Go reports for `text`, which must be invalid.
fn base64_error_offset(text: &[u8]) -> usize {
    let bytes = text.iter().copied().enumerate();
    let mut symbols = bytes.filter(|(_, byte)| !is_line_break(*byte));
    let mut symbols_in_group = 0;

    while let Some((offset, symbol)) = symbols.next() {
        if symbol.is_ascii_alphanumeric() || symbol == b'+' || symbol == b'/' {
            symbols_in_group = (symbols_in_group + 1) % BASE64_GROUP;
            continue;
        }
        // Only padding may stand here, and only after two or three symbols of a group.
        if symbol != b'=' || symbols_in_group < 2 {
            return offset;
        }
        if symbols_in_group == 2 {
            match symbols.next() {
                Some((_, b'=')) => {}
                Some((wrong_offset, _)) => return wrong_offset - 1,
                None => return text.len(),
            }
        }
        // The padding is complete, so the mistake is whatever follows it.
        return symbols
            .next()
            .map_or(offset, |(extra_offset, _)| extra_offset);
    }
    // The last group is incomplete.
    text.len() - symbols_in_group
}

/// Decodes as Go does, which ignores line breaks and the unused bits of the last symbol.
fn decode_base32(text: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let text = without_line_breaks(text);
    let symbol_count = text
        .iter()
        .take_while(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'))
        .count();
    let (symbols, tail) = text.split_at(symbol_count);
    if let Some(offset) = base32_error_offset(symbol_count, tail) {
        return Err(DecodeError::Base32 { offset });
    }

    let mut lenient = data_encoding::BASE32_NOPAD.specification();
    lenient.check_trailing_bits = false;
    let decoded = lenient
        .encoding()
        .ok()
        .and_then(|encoding| encoding.decode(symbols).ok());
    decoded.ok_or(DecodeError::Base32 {
        offset: symbol_count,
    })
}

/// Checks the `tail` that follows `symbol_count` valid symbols. It returns the offset that Go
/// reports, or `None` if Go accepts the tail.
fn base32_error_offset(symbol_count: usize, tail: &[u8]) -> Option<usize> {
    let symbols_in_group = symbol_count % BASE32_GROUP;
    if tail.is_empty() {
        let last_group_start = symbol_count - symbols_in_group;
        return (symbols_in_group > 0).then_some(last_group_start);
    }

    let padding = tail.iter().take_while(|byte| **byte == b'=').count();
    let needed_padding = BASE32_GROUP - symbols_in_group;
    let can_start_padding = padding > 0 && symbols_in_group >= 2 && tail.len() <= BASE32_GROUP;
    if !can_start_padding {
        Some(symbol_count)
    } else if tail.len() < needed_padding {
        Some(symbol_count + tail.len())
    } else if padding < needed_padding {
        Some(symbol_count + padding - 1)
    } else if matches!(symbols_in_group, 3 | 6) {
        // No number of bytes encodes to a group of this many symbols.
        Some(symbol_count)
    } else {
        None
    }
}
