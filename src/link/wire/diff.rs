//! Compresses the diff with which an agent answers a preview.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use towline_model::Invalid;

use super::MAX_DIFF_BYTES;

/// Compresses a diff as far as it goes, since a site's bytes cost more than a moment of its CPU.
pub fn pack_diff(diff: &str) -> Bytes {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::best());
    encoder
        .write_all(diff.as_bytes())
        .and_then(|()| encoder.finish())
        .expect("writing to memory does not fail")
        .into()
}

/// Undoes [`pack_diff`]. It reads no more than [`MAX_DIFF_BYTES`].
pub fn unpack_diff(packed: &[u8]) -> Result<String, Invalid> {
    let mut bytes = Vec::new();
    DeflateDecoder::new(packed)
        .take(MAX_DIFF_BYTES as u64)
        .read_to_end(&mut bytes)
        .map_err(|error| Invalid(format!("the agent's diff cannot be read: {error}")))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_is_unpacked_only_up_to_the_limit() {
        assert_eq!(unpack_diff(&pack_diff("+é\n")).unwrap(), "+é\n");
        let too_long = pack_diff(&"+".repeat(2 * MAX_DIFF_BYTES));
        assert_eq!(unpack_diff(&too_long).unwrap().len(), MAX_DIFF_BYTES);
        assert!(unpack_diff(&[0xff; 9]).is_err());
    }
}
