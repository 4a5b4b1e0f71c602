//! The bundle as a file: a tar archive with only one spelling, so that the signature vouches for each of its bytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use towline_model::{Digest, Hasher};

use super::{BundlePart, Error, MAX_MANIFEST_BYTES, SignedManifest};

const BLOCK: u64 = 512;
const MANIFEST_PATH: &str = "towline/bundle.json";
const SIGNATURE_PATH: &str = "towline/signature.json";
const READ_BYTES: u64 = 1 << 20;

fn tar_header(path: &str, size: u64) -> io::Result<[u8; BLOCK as usize]> {
    let mut header = tar::Header::new_ustar();
    header.set_path(path)?;
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_entry_type(tar::EntryType::Regular);
    header.set_cksum();
    Ok(*header.as_bytes())
}

/// What follows a file of that size.
fn tar_padding(size: u64) -> &'static [u8] {
    &[0; BLOCK as usize][..(size.wrapping_neg() % BLOCK) as usize]
}

const END: [u8; 2 * BLOCK as usize] = [0; _];

/// Writes a tar archive whose files are known by their digests.
pub struct BundleWriter<W> {
    out: W,
    /// The part that is being written, and how much of it has been.
    current: Option<(BundlePart, u64, Hasher)>,
}

impl<W: Write> BundleWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, current: None }
    }

    pub fn start_bundle(out: W, manifest: &[u8], signature: &[u8]) -> io::Result<Self> {
        let mut writer = Self::new(out);
        writer.add(MANIFEST_PATH, manifest)?;
        writer.add(SIGNATURE_PATH, signature)?;
        Ok(writer)
    }

    pub fn add(&mut self, path: &str, content: &[u8]) -> io::Result<()> {
        self.add_from(path, content.len() as u64, content)
    }

    pub fn add_from(&mut self, path: &str, size: u64, mut content: impl Read) -> io::Result<()> {
        self.out.write_all(&tar_header(path, size)?)?;
        if io::copy(&mut content, &mut self.out)? != size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.out.write_all(tar_padding(size))
    }

    pub fn begin(&mut self, part: &BundlePart) -> io::Result<()> {
        self.current = Some((part.clone(), 0, Hasher::default()));
        self.out.write_all(&tar_header(&part.path, part.size)?)
    }

    pub fn extend(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (part, written, hasher) = self.current.as_mut().ok_or(io::ErrorKind::InvalidInput)?;
        *written += bytes.len() as u64;
        if *written > part.size {
            return Err(io::Error::other(format!(
                "{} is longer than its {} bytes",
                part.path, part.size
            )));
        }
        hasher.update(bytes);
        self.out.write_all(bytes)
    }

    pub fn end(&mut self) -> io::Result<()> {
        let (part, written, hasher) = self.current.take().ok_or(io::ErrorKind::InvalidInput)?;
        if written != part.size || hasher.finish() != part.digest {
            return Err(io::Error::other(format!(
                "what came for {} does not have its digest",
                part.path
            )));
        }
        self.out.write_all(tar_padding(part.size))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(&END)?;
        Ok(self.out)
    }
}

/// Its manifest is signed and it has the right length. [`Bundle::verify`] vouches for the rest.
pub struct Bundle {
    pub signed: SignedManifest,
    pub manifest_bytes: Vec<u8>,
    pub signature_bytes: Vec<u8>,
    pub file: File,
    pub length: u64,
    /// Where each part's content starts, and its size.
    places: HashMap<String, (u64, u64)>,
}

pub fn read_part(file: &File, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

/// Checks the header before the content at `offset`, and the padding after it.
fn check_frame(file: &File, path: &str, offset: u64, size: u64) -> Result<(), Error> {
    let padding = tar_padding(size);
    if read_part(file, offset - BLOCK, BLOCK)? == tar_header(path, size)?
        && read_part(file, offset + size, padding.len() as u64)? == padding
    {
        return Ok(());
    }
    Err(Error::Damaged(format!("the bytes around {path} are wrong")))
}

fn missing(path: &str) -> Error {
    Error::Damaged(format!(
        "{path} is missing, or the bytes around it are wrong"
    ))
}

impl Bundle {
    pub fn open(file: File) -> Result<Self, Error> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other(
                "it is not a plain file, and a bundle has to be read twice",
            )
            .into());
        }
        let length = metadata.len();
        let mut end = 0;
        let start = read_part(&file, 0, length.min(MANIFEST_PATH.len() as u64))?;
        if !MANIFEST_PATH.as_bytes().starts_with(&start) {
            return Err(Error::Foreign("bundle, or its start is damaged"));
        }
        let mut take = |path: &str| {
            let header = read_part(&file, end, BLOCK).map_err(|_| Error::Truncated(length))?;
            let size = tar::Header::from_byte_slice(&header).entry_size().ok();
            let size = size.filter(|size| {
                *size <= MAX_MANIFEST_BYTES as u64
                    && tar_header(path, *size).is_ok_and(|right| right[..] == header)
            });
            let size = size.ok_or_else(|| missing(path))?;
            let offset = end + BLOCK;
            end = offset + size.next_multiple_of(BLOCK);
            if end > length {
                return Err(Error::Truncated(length));
            }
            check_frame(&file, path, offset, size)?;
            Ok(read_part(&file, offset, size)?)
        };
        let manifest_bytes = take(MANIFEST_PATH)?;
        let signature_bytes = take(SIGNATURE_PATH)?;
        let signed = SignedManifest::open(&manifest_bytes, &signature_bytes)?;
        let mut places = HashMap::new();
        for BundlePart { path, size, .. } in signed.manifest.parts() {
            if let Ok(header) = read_part(&file, end, BLOCK)
                && !tar_header(path, *size).is_ok_and(|right| right[..] == header)
            {
                return Err(missing(path));
            }
            if *size > length || end > length {
                return Err(Error::Truncated(length));
            }
            if places.insert(path.clone(), (end + BLOCK, *size)).is_some() {
                return Err(Error::Damaged(format!("it lists {path} twice")));
            }
            end += BLOCK + size.next_multiple_of(BLOCK);
        }
        match length.checked_sub(end + END.len() as u64) {
            None => Err(Error::Truncated(length)),
            Some(0) if read_part(&file, end, END.len() as u64)? == END => Ok(Self {
                signed,
                manifest_bytes,
                signature_bytes,
                file,
                length,
                places,
            }),
            Some(0) => Err(Error::Damaged("its last bytes are wrong".to_owned())),
            Some(more) => Err(Error::Damaged(format!("{more} bytes follow its end"))),
        }
    }

    /// The offset and size of a part, unless it is left out.
    pub fn place(&self, path: &str) -> Option<(u64, u64)> {
        self.places.get(path).copied()
    }

    /// `progress` is told of each further piece.
    pub fn reader<P: Fn(u64)>(&self, part: &BundlePart, progress: P) -> impl Read {
        let (offset, left) = self.place(&part.path).unwrap_or_default();
        PartReader {
            file: &self.file,
            offset,
            left,
            progress,
        }
    }

    /// Reads all of it. `progress` is told of each further piece.
    pub fn verify(&self, progress: impl Fn(u64) + Sync) -> Result<(), Error> {
        let parts = Vec::from_iter(self.signed.manifest.parts());
        let next = AtomicUsize::new(0);
        let work = || {
            let mut buffer = vec![0; READ_BYTES as usize];
            while let Some(part) = parts.get(next.fetch_add(1, Relaxed)) {
                self.verify_part(part, &mut buffer, &progress)
                    .inspect_err(|_| next.store(parts.len(), Relaxed))?;
            }
            Ok(())
        };
        // Hashing is slower than a fast disk. More than two readers would only make a slow one seek.
        std::thread::scope(|scope| {
            let helper = scope.spawn(work);
            work().and(
                helper
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        })
    }

    fn verify_part(
        &self,
        part: &BundlePart,
        buffer: &mut [u8],
        progress: impl Fn(u64),
    ) -> Result<(), Error> {
        let (start, size) = self.places[&part.path];
        let mut hasher = Hasher::default();
        check_frame(&self.file, &part.path, start, size)?;
        for done in (0..size).step_by(READ_BYTES as usize) {
            let piece = &mut buffer[..READ_BYTES.min(size - done) as usize];
            self.file.read_exact_at(piece, start + done)?;
            hasher.update(piece);
            progress(piece.len() as u64);
        }
        check_digest(part, hasher.finish())
    }

    /// A part that fits in memory, checked again. `None` if it is left out.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        const MAX_BYTES: u64 = 80 << 20;
        let Some(part) = self.signed.manifest.parts().find(|part| part.path == path) else {
            return Ok(None);
        };
        if part.size > MAX_BYTES {
            return Err(Error::Damaged(format!(
                "{path} is over the limit of {} MiB",
                MAX_BYTES >> 20
            )));
        }
        let bytes = read_part(&self.file, self.places[path].0, part.size)?;
        check_digest(part, Digest::of(&bytes)).map(|()| Some(bytes))
    }
}

struct PartReader<'a, P> {
    file: &'a File,
    offset: u64,
    left: u64,
    progress: P,
}

impl<P: Fn(u64)> Read for PartReader<'_, P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.left.min(buffer.len() as u64) as usize;
        let length = self.file.read_at(&mut buffer[..room], self.offset)?;
        self.offset += length as u64;
        self.left -= length as u64;
        (self.progress)(length as u64);
        Ok(length)
    }
}

fn check_digest(part: &BundlePart, found: Digest) -> Result<(), Error> {
    if found == part.digest {
        Ok(())
    } else {
        Err(Error::Damaged(format!(
            "{} does not have the digest that was signed",
            part.path
        )))
    }
}
