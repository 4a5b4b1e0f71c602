//! Notes where each file of a tar archive is, from the headers alone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tar::EntryType;

use super::blob::Blob;
use super::error::ArchiveError;

const BLOCK_BYTES: u64 = 512;
const MAX_LINKS_FOLLOWED: usize = 16;

enum Entry {
    File(Blob),
    /// The path that the link leads to, or `None` if that is outside the archive.
    Link(Option<String>),
}

/// The files and links of a tar archive, by their normalised paths.
pub struct TarIndex(BTreeMap<String, Entry>);

impl TarIndex {
    /// Reads the headers of `file`, which must be at its start.
    pub fn read(file: File) -> Result<Self, ArchiveError> {
        let length = file.metadata()?.len();
        if !starts_like_tar(&file)? {
            return Err(ArchiveError::NotAnArchive);
        }

        let tar = Arc::new(file);
        let mut entries = BTreeMap::new();
        let mut end_of_entries = 0;
        for entry in tar::Archive::new(&*tar).entries_with_seek()? {
            let entry = match entry {
                Ok(entry) => entry,
                Err(_) if (&*tar).stream_position()? >= length => {
                    return Err(ArchiveError::Truncated);
                }
                Err(error) => return Err(ArchiveError::Damaged(error)),
            };
            let offset = entry.raw_file_position();
            let size = entry.size();
            end_of_entries = offset.saturating_add(size);
            if end_of_entries > length {
                return Err(ArchiveError::Truncated);
            }

            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let Some(path) = normalise("", path.trim_start_matches('/')) else {
                continue;
            };
            let target = entry.link_name_bytes().unwrap_or_default();
            let target = String::from_utf8_lossy(&target);
            let indexed = match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous => {
                    let tar = tar.clone();
                    Entry::File(Blob::TarEntry { tar, offset, size })
                }
                EntryType::Symlink => {
                    let (folder, _) = path.rsplit_once('/').unwrap_or_default();
                    Entry::Link(normalise(folder, &target))
                }
                // The target of a hard link is a path from the top of the archive.
                EntryType::Link => Entry::Link(normalise("", &target)),
                _ => continue,
            };
            entries.insert(path, indexed);
        }

        // Only the empty block at the end shows that no entry has been cut off whole.
        if end_of_entries.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES > length {
            return Err(ArchiveError::Truncated);
        }
        Ok(Self(entries))
    }

    /// Finds a file, and follows links to it.
    pub fn find(&self, path: &str) -> Result<Option<Blob>, ArchiveError> {
        let path = path.to_owned();
        let mut next = normalise("", &path);
        for _ in 0..MAX_LINKS_FOLLOWED {
            let Some(current) = &next else {
                return Err(ArchiveError::LeavesArchive { path });
            };
            match self.0.get(current) {
                None => return Ok(None),
                Some(Entry::File(blob)) => return Ok(Some(blob.clone())),
                Some(Entry::Link(target)) => next = target.clone(),
            }
        }
        Err(ArchiveError::LinkLoop { path })
    }
}

/// Looks for the mark that both POSIX's and GNU's format have in every header.
fn starts_like_tar(file: &File) -> io::Result<bool> {
    const MARK_OFFSET: u64 = 257;
    let mut mark = [0; 5];
    file.read_at(&mut mark, MARK_OFFSET)?;
    Ok(&mark == b"ustar")
}

/// Resolves `path` from `folder`, with no `.` or `..` left. Returns `None` if it leaves the archive.
fn normalise(folder: &str, path: &str) -> Option<String> {
    if path.starts_with('/') {
        return None;
    }
    let mut segments = Vec::new();
    for segment in folder.split('/').chain(path.split('/')) {
        match segment {
            "" | "." => {}
            ".." => {
                segments.pop()?;
            }
            name => segments.push(name),
        }
    }
    Some(segments.join("/"))
}
