//! Finds a file of an archive by its path, whether the archive is a tar file or a folder.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::blob::Blob;
use super::error::ArchiveError;
use super::tar_index::TarIndex;
use super::unpack::plain_file;

pub enum ArchiveFiles {
    Tar(TarIndex),
    /// The folder's canonical path.
    Folder(PathBuf),
}

impl ArchiveFiles {
    pub fn open(path: &Path) -> Result<Self, ArchiveError> {
        if path.is_dir() {
            return Ok(Self::Folder(path.canonicalize()?));
        }
        let file = plain_file(File::open(path)?)?;
        Ok(Self::Tar(TarIndex::read(file)?))
    }

    /// Returns the regular file at `path`, if there is one. Nothing outside the archive is found.
    pub fn find(&self, path: &str) -> Result<Option<Blob>, ArchiveError> {
        match self {
            Self::Tar(index) => index.find(path),
            Self::Folder(folder) => find_in_folder(folder, path),
        }
    }

    /// Works like [`Self::find`] for a file that must be there. `role` says what it is to an image.
    pub fn require(&self, role: &'static str, path: &str) -> Result<Blob, ArchiveError> {
        self.find(path)?.ok_or_else(|| ArchiveError::Missing {
            role,
            path: path.to_owned(),
        })
    }
}

fn find_in_folder(folder: &Path, path: &str) -> Result<Option<Blob>, ArchiveError> {
    let resolved = match folder.join(path).canonicalize() {
        Ok(resolved) => resolved,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    if !resolved.starts_with(folder) {
        let path = path.to_owned();
        return Err(ArchiveError::LeavesArchive { path });
    }
    let metadata = resolved.metadata()?;
    if !metadata.is_file() {
        return Ok(None);
    }
    Ok(Some(Blob::File {
        path: resolved,
        size: metadata.len(),
    }))
}
