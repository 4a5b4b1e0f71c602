//! Base64, base32 and checksums. A text that cannot be decoded gives the error's message as its result.

use aws_lc_rs::digest::{self, Algorithm};
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;

use crate::template::{Function, Text, function};

pub static FUNCTIONS: &[Function] = &[
    function!("b64enc", |text: &Text| BASE64_STANDARD.encode(text)),
    function!("b64dec", |text: &Text| decode_base64(text)
        .unwrap_or_else(String::into_bytes)),
    function!("b32enc", |text: &Text| data_encoding::BASE32.encode(text)),
    function!("b32dec", |text: &Text| decode_base32(text)
        .unwrap_or_else(String::into_bytes)),
    function!("sha1sum", |text: &Text| checksum(
        &digest::SHA1_FOR_LEGACY_USE_ONLY,
        text
    )),
    function!("sha256sum", |text: &Text| checksum(&digest::SHA256, text)),
    function!("sha512sum", |text: &Text| checksum(&digest::SHA512, text)),
    function!("adler32sum", |text: &Text| adler2::adler32_slice(text)
        .to_string()),
];

fn checksum(algorithm: &'static Algorithm, text: &[u8]) -> String {
    hex::encode(digest::digest(algorithm, text))
}

fn is_line_break(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

fn without_line_breaks(text: &[u8]) -> Vec<u8> {
    text.iter()
        .filter(|byte| !is_line_break(byte))
        .copied()
        .collect()
}

pub fn decode_base64(text: &[u8]) -> Result<Vec<u8>, String> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT
        .decode(without_line_breaks(text))
        .map_err(|_| format!("illegal base64 data at input byte {}", base64_fault(text)))
}

/// The offset that Go blames.
fn base64_fault(text: &[u8]) -> usize {
    let mut symbols = text
        .iter()
        .enumerate()
        .filter(|(_, byte)| !is_line_break(byte));
    let mut count = 0;
    while let Some((at, byte)) = symbols.next() {
        match (byte, count % 4) {
            (b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'+' | b'/', _) => count += 1,
            (b'=', 2) => match symbols.next() {
                Some((_, b'=')) => return symbols.next().map_or(at, |(after, _)| after),
                Some((next, _)) => return next - 1,
                None => return text.len(),
            },
            (b'=', 3) => return symbols.next().map_or(at, |(after, _)| after),
            _ => return at,
        }
    }
    text.len() - count % 4
}

fn decode_base32(text: &[u8]) -> Result<Vec<u8>, String> {
    let text = without_line_breaks(text);
    let count = text
        .iter()
        .take_while(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'))
        .count();
    let in_last_group = count % 8;
    let rest = &text[count..];
    let padding = rest.iter().take_while(|byte| **byte == b'=').count();
    let fault = match rest {
        [] if in_last_group == 0 => None,
        [] => Some(count - in_last_group),
        [b'=', ..] if in_last_group < 2 || rest.len() > 8 => Some(count),
        [b'=', ..] if in_last_group + rest.len() < 8 => Some(text.len()),
        [b'=', ..] if in_last_group + padding < 8 => Some(count + padding - 1),
        [b'=', ..] if ![3, 6].contains(&in_last_group) => None,
        _ => Some(count),
    };
    let mut lenient = data_encoding::BASE32_NOPAD.specification();
    lenient.check_trailing_bits = false;
    let decoded = lenient
        .encoding()
        .ok()
        .filter(|_| fault.is_none())
        .and_then(|encoding| encoding.decode(&text[..count]).ok());
    decoded.ok_or_else(|| {
        format!(
            "illegal base32 data at input byte {}",
            fault.unwrap_or(count)
        )
    })
}
