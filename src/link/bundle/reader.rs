//! Opens a bundle file, verifies it, and reads its parts.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use towline_model::{Digest, DigestHasher};

use super::error::BundleError;
use super::layout::{
    BLOCK_BYTES, END_OF_ARCHIVE, MANIFEST_PATH, MAX_MANIFEST_BYTES, SIGNATURE_PATH, tar_header,
    tar_padding,
};
use super::manifest::BundlePart;
use super::signed::SignedManifest;

/// How much of a part is read at a time while it is verified.
const VERIFY_BUFFER_BYTES: u64 = 1 << 20;
/// The largest part that is read into memory whole.
const MAX_IN_MEMORY_BYTES: u64 = 80 << 20;

/// An open bundle. Its manifest matches its signature, and the file has the right length. Only
/// [`Bundle::verify`] checks the contents of the parts.
pub struct Bundle {
    pub signed: SignedManifest,
    /// The manifest exactly as it was signed, to pass on to the agent.
    pub manifest_bytes: Vec<u8>,
    /// The signature exactly as it is in the file.
    pub signature_bytes: Vec<u8>,
    pub file: File,
    /// The size of the file in bytes.
    pub length: u64,
    /// Where each part is, by its path.
    locations: HashMap<String, PartLocation>,
}

/// Where the content of an entry is in the file, without its header and padding.
#[derive(Clone, Copy, Default)]
struct PartLocation {
    offset: u64,
    size: u64,
}

impl Bundle {
    /// Reads the manifest, checks its signature, and finds the parts. It does not check who signed.
    pub fn open(file: File) -> Result<Self, BundleError> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            let message = "it is not a plain file, and a bundle has to be read twice";
            return Err(io::Error::other(message).into());
        }
        let length = metadata.len();

        let mut scanner = EntryScanner::start(&file, length)?;
        let manifest_bytes = scanner.read_unlisted_entry(MANIFEST_PATH)?;
        let signature_bytes = scanner.read_unlisted_entry(SIGNATURE_PATH)?;
        let signed = SignedManifest::open(&manifest_bytes, &signature_bytes)?;

        let mut locations = HashMap::new();
        for part in signed.manifest.parts() {
            let location = scanner.skip_part(part)?;
            if locations.insert(part.path.clone(), location).is_some() {
                return Err(BundleError::Damaged(format!(
                    "it lists {} twice",
                    part.path
                )));
            }
        }
        scanner.check_end()?;

        Ok(Self {
            signed,
            manifest_bytes,
            signature_bytes,
            file,
            length,
            locations,
        })
    }

    /// The offset in `file` and the size of a part. `None` if the bundle leaves it out.
    pub fn locate(&self, path: &str) -> Option<(u64, u64)> {
        let location = self.locations.get(path)?;
        Some((location.offset, location.size))
    }

    /// Reads a part that fits in memory, and checks its digest, even if that was verified before.
    /// `None` if the bundle leaves it out.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>, BundleError> {
        let Some(part) = self.signed.manifest.parts().find(|part| part.path == path) else {
            return Ok(None);
        };
        if part.size > MAX_IN_MEMORY_BYTES {
            return Err(BundleError::Damaged(format!(
                "{path} is over the limit of {} MiB",
                MAX_IN_MEMORY_BYTES >> 20
            )));
        }
        let bytes = read_range(&self.file, self.locations[path].offset, part.size)?;
        check_digest(part, Digest::of(&bytes))?;
        Ok(Some(bytes))
    }

    /// Streams a part without checking it. One that the bundle leaves out reads as empty.
    /// `on_progress` is called with the size of each piece that is read.
    pub fn reader<P: Fn(u64)>(&self, part: &BundlePart, on_progress: P) -> impl Read {
        PartReader {
            file: &self.file,
            unread: self.locations.get(&part.path).copied().unwrap_or_default(),
            on_progress,
        }
    }

    /// Reads every part, and checks its framing and its digest. `on_progress` is called with the
    /// size of each piece that is read.
    pub fn verify(&self, on_progress: impl Fn(u64) + Sync) -> Result<(), BundleError> {
        let parts: Vec<&BundlePart> = self.signed.manifest.parts().collect();
        let next_index = AtomicUsize::new(0);
        let verify_remaining_parts = || {
            let mut buffer = vec![0; VERIFY_BUFFER_BYTES as usize];
            while let Some(part) = parts.get(next_index.fetch_add(1, Ordering::Relaxed)) {
                if let Err(error) = self.verify_part(part, &mut buffer, &on_progress) {
                    // This stops the other thread after its current part.
                    next_index.store(parts.len(), Ordering::Relaxed);
                    return Err(error);
                }
            }
            Ok(())
        };

        // Hashing is slower than a fast disk, so two threads share it. More would only make a slow
        // disk seek.
        std::thread::scope(|scope| {
            let other_thread = scope.spawn(verify_remaining_parts);
            let own_result = verify_remaining_parts();
            let other_result = other_thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            own_result.and(other_result)
        })
    }

    fn verify_part(
        &self,
        part: &BundlePart,
        buffer: &mut [u8],
        on_progress: impl Fn(u64),
    ) -> Result<(), BundleError> {
        let location = self.locations[&part.path];
        check_framing(&self.file, &part.path, location)?;

        let mut hasher = DigestHasher::default();
        for start in (0..location.size).step_by(VERIFY_BUFFER_BYTES as usize) {
            let piece_size = VERIFY_BUFFER_BYTES.min(location.size - start);
            let piece = &mut buffer[..piece_size as usize];
            self.file.read_exact_at(piece, location.offset + start)?;
            hasher.update(piece);
            on_progress(piece_size);
        }
        check_digest(part, hasher.finish())
    }
}

/// Reads exactly `size` bytes at `offset`. It does not move the file's cursor, so threads can share
/// the file.
pub fn read_range(file: &File, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// Steps through a bundle's entries from the start, and checks that each is the one expected.
struct EntryScanner<'a> {
    file: &'a File,
    file_length: u64,
    /// The offset of the next header. It is beyond the file's end if that is cut short.
    position: u64,
}

impl<'a> EntryScanner<'a> {
    /// Checks that the file starts like a bundle. A tar header starts with the entry's path.
    fn start(file: &'a File, file_length: u64) -> Result<Self, BundleError> {
        let first_bytes = read_range(file, 0, file_length.min(MANIFEST_PATH.len() as u64))?;
        if !MANIFEST_PATH.as_bytes().starts_with(&first_bytes) {
            return Err(BundleError::Unrecognised("bundle, or its start is damaged"));
        }
        Ok(Self {
            file,
            file_length,
            position: 0,
        })
    }

    /// Reads the manifest or its signature. Only their own headers say how large they are.
    fn read_unlisted_entry(&mut self, path: &str) -> Result<Vec<u8>, BundleError> {
        let header = self.read_header().map_err(|_| self.truncated())?;
        let Ok(size) = tar::Header::from_byte_slice(&header).entry_size() else {
            return Err(missing_entry(path));
        };
        if size > MAX_MANIFEST_BYTES as u64 || !is_header_of(&header, path, size) {
            return Err(missing_entry(path));
        }

        let location = self.step_over(size);
        if self.position > self.file_length {
            return Err(self.truncated());
        }
        check_framing(self.file, path, location)?;
        Ok(read_range(self.file, location.offset, size)?)
    }

    /// Checks the header of `part`, and moves past its content. A file that ends within this entry
    /// is noticed at the next step.
    fn skip_part(&mut self, part: &BundlePart) -> Result<PartLocation, BundleError> {
        if let Ok(header) = self.read_header()
            && !is_header_of(&header, &part.path, part.size)
        {
            return Err(missing_entry(&part.path));
        }
        // This also keeps a huge size from overflowing the position.
        if part.size > self.file_length || self.position > self.file_length {
            return Err(self.truncated());
        }
        Ok(self.step_over(part.size))
    }

    /// Checks that the rest of the file is exactly the end of a tar archive.
    fn check_end(&self) -> Result<(), BundleError> {
        let end_size = END_OF_ARCHIVE.len() as u64;
        let Some(excess) = self.file_length.checked_sub(self.position + end_size) else {
            return Err(self.truncated());
        };
        if excess > 0 {
            return Err(BundleError::Damaged(format!(
                "{excess} bytes follow its end"
            )));
        }
        if read_range(self.file, self.position, end_size)? != END_OF_ARCHIVE {
            return Err(BundleError::Damaged("its last bytes are wrong".to_owned()));
        }
        Ok(())
    }

    fn read_header(&self) -> io::Result<Vec<u8>> {
        read_range(self.file, self.position, BLOCK_BYTES)
    }

    /// Moves past an entry with `size` bytes of content, and returns where that content is.
    fn step_over(&mut self, size: u64) -> PartLocation {
        let offset = self.position + BLOCK_BYTES;
        self.position = offset + size.next_multiple_of(BLOCK_BYTES);
        PartLocation { offset, size }
    }

    fn truncated(&self) -> BundleError {
        BundleError::Truncated(self.file_length)
    }
}

/// Streams the content of one part.
struct PartReader<'a, P> {
    file: &'a File,
    unread: PartLocation,
    on_progress: P,
}

impl<P: Fn(u64)> Read for PartReader<'_, P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = self.unread.size.min(buffer.len() as u64) as usize;
        let count = self
            .file
            .read_at(&mut buffer[..limit], self.unread.offset)?;
        self.unread.offset += count as u64;
        self.unread.size -= count as u64;
        (self.on_progress)(count as u64);
        Ok(count)
    }
}

fn is_header_of(header: &[u8], path: &str, size: u64) -> bool {
    tar_header(path, size).is_ok_and(|expected| expected == header)
}

/// Checks the header before an entry's content, and the padding after it.
fn check_framing(file: &File, path: &str, location: PartLocation) -> Result<(), BundleError> {
    let PartLocation { offset, size } = location;
    let padding = tar_padding(size);
    let is_intact = read_range(file, offset - BLOCK_BYTES, BLOCK_BYTES)? == tar_header(path, size)?
        && read_range(file, offset + size, padding.len() as u64)? == padding;
    if !is_intact {
        return Err(BundleError::Damaged(format!(
            "the bytes around {path} are wrong"
        )));
    }
    Ok(())
}

fn check_digest(part: &BundlePart, actual: Digest) -> Result<(), BundleError> {
    if actual != part.digest {
        return Err(BundleError::Damaged(format!(
            "{} does not have the digest that was signed",
            part.path
        )));
    }
    Ok(())
}

fn missing_entry(path: &str) -> BundleError {
    BundleError::Damaged(format!(
        "{path} is missing, or the bytes around it are wrong"
    ))
}
