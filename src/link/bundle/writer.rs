//! Writes a bundle, or any other tar archive with the same framing.

use std::io::{self, ErrorKind, Read, Write};

use towline_model::DigestHasher;

use super::layout::{END_OF_ARCHIVE, MANIFEST_PATH, SIGNATURE_PATH, tar_header, tar_padding};
use super::manifest::BundlePart;

/// Writes a tar archive, one entry after another.
///
/// Content that is at hand goes in with [`Self::add`]. Content that arrives in pieces goes in with
/// [`Self::begin_part`], [`Self::write_to_part`] and [`Self::end_part`], which check it against its
/// digest. In a bundle, the entries must follow in the order of the manifest's parts.
pub struct BundleWriter<W> {
    output: W,
    open_part: Option<OpenPart>,
}

/// A part that has been begun and not yet ended.
struct OpenPart {
    expected: BundlePart,
    bytes_written: u64,
    hasher: DigestHasher,
}

impl<W: Write> BundleWriter<W> {
    /// Starts an empty archive.
    pub fn new(output: W) -> Self {
        Self {
            output,
            open_part: None,
        }
    }

    /// Starts a bundle with the two entries that [`super::BundleManifest::sign`] gave.
    pub fn start_bundle(output: W, manifest: &[u8], signature: &[u8]) -> io::Result<Self> {
        let mut writer = Self::new(output);
        writer.add(MANIFEST_PATH, manifest)?;
        writer.add(SIGNATURE_PATH, signature)?;
        Ok(writer)
    }

    /// Writes a whole entry.
    pub fn add(&mut self, path: &str, content: &[u8]) -> io::Result<()> {
        self.add_from(path, content.len() as u64, content)
    }

    /// Writes a whole entry from a reader, which must give exactly `size` bytes.
    pub fn add_from(&mut self, path: &str, size: u64, mut content: impl Read) -> io::Result<()> {
        self.output.write_all(&tar_header(path, size)?)?;
        let bytes_written = io::copy(&mut content, &mut self.output)?;
        if bytes_written != size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.output.write_all(tar_padding(size))
    }

    /// Begins the entry for `part`.
    pub fn begin_part(&mut self, part: &BundlePart) -> io::Result<()> {
        self.open_part = Some(OpenPart {
            expected: part.clone(),
            bytes_written: 0,
            hasher: DigestHasher::default(),
        });
        self.output.write_all(&tar_header(&part.path, part.size)?)
    }

    /// Writes the next piece of the entry that was begun. It fails if that makes it too long.
    pub fn write_to_part(&mut self, bytes: &[u8]) -> io::Result<()> {
        let part = self.open_part.as_mut().ok_or(ErrorKind::InvalidInput)?;
        let BundlePart { path, size, .. } = &part.expected;
        part.bytes_written += bytes.len() as u64;
        if part.bytes_written > *size {
            let message = format!("{path} is longer than its {size} bytes");
            return Err(io::Error::other(message));
        }
        part.hasher.update(bytes);
        self.output.write_all(bytes)
    }

    /// Ends the entry that was begun. It fails unless the pieces have the part's size and digest.
    pub fn end_part(&mut self) -> io::Result<()> {
        let part = self.open_part.take().ok_or(ErrorKind::InvalidInput)?;
        let BundlePart { path, size, digest } = part.expected;
        if part.bytes_written != size || part.hasher.finish() != digest {
            let message = format!("what came for {path} does not have its digest");
            return Err(io::Error::other(message));
        }
        self.output.write_all(tar_padding(size))
    }

    /// Ends the archive, and gives the output back without flushing it.
    pub fn finish(mut self) -> io::Result<W> {
        self.output.write_all(&END_OF_ARCHIVE)?;
        Ok(self.output)
    }
}
