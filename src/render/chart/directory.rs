//! Reads a chart from a folder on disk.

use std::path::Path;
use std::{fs, io};

use super::archive;
use super::error::{Error, LoadError};
use super::files::{Files, MAX_EXPANDED_BYTES, MAX_FILE_BYTES, without_byte_order_mark};
use super::helmignore::IgnoreRules;

/// This limit also ends a loop of symbolic links.
const MAX_FOLDER_DEPTH: usize = 32;

/// Packs a chart's folder into an archive. The same files always give the same bytes, so pushing a
/// folder twice changes nothing.
pub fn pack_folder(folder: &Path) -> Result<Vec<u8>, Error> {
    let files = read(folder)?;
    Ok(archive::pack(&files).map_err(LoadError::Pack)?)
}

/// Reads the files that `.helmignore` does not exclude, in the order of their names.
pub fn read(folder: &Path) -> Result<Files, LoadError> {
    if !folder.join("Chart.yaml").is_file() {
        return Err(LoadError::FolderWithoutChartYaml);
    }

    let helmignore = folder.join(".helmignore");
    let rules = if helmignore.exists() {
        fs::read_to_string(&helmignore).map_err(unreadable(&helmignore))?
    } else {
        String::new()
    };

    let mut reader = FolderReader {
        ignore_rules: IgnoreRules::parse(&rules)?,
        files: Files::new(),
        total_bytes: 0,
    };
    reader.read_folder(folder, "")?;
    Ok(reader.files)
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> LoadError {
    move |source| LoadError::Unreadable {
        path: path.to_owned(),
        source,
    }
}

struct FolderReader {
    ignore_rules: IgnoreRules,
    files: Files,
    total_bytes: u64,
}

impl FolderReader {
    /// `prefix` is the folder's path within the chart. It is empty, or it ends in a slash.
    fn read_folder(&mut self, folder: &Path, prefix: &str) -> Result<(), LoadError> {
        if prefix.matches('/').count() > MAX_FOLDER_DEPTH {
            return Err(LoadError::FolderTooDeep {
                folder: prefix.to_owned(),
                limit: MAX_FOLDER_DEPTH,
            });
        }

        for entry in sorted_entries(folder).map_err(unreadable(folder))? {
            let path = entry.path();
            let chart_path = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if !self.ignore_rules.ignores(&chart_path, path.is_dir()) {
                self.read_entry(&path, chart_path)?;
            }
        }
        Ok(())
    }

    /// Reads the file or folder at `path`, and follows a symbolic link.
    fn read_entry(&mut self, path: &Path, chart_path: String) -> Result<(), LoadError> {
        let metadata = fs::metadata(path).map_err(unreadable(path))?;
        self.total_bytes += metadata.len();
        if self.total_bytes > MAX_EXPANDED_BYTES {
            return Err(LoadError::ExpandsTooLarge);
        }
        if metadata.is_dir() {
            return self.read_folder(path, &format!("{chart_path}/"));
        }
        if !metadata.is_file() {
            return Err(LoadError::NotPlainFile(chart_path));
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(LoadError::FileTooLarge(chart_path));
        }

        let content = fs::read(path).map_err(unreadable(path))?;
        self.files
            .push((chart_path, without_byte_order_mark(content.into())));
        Ok(())
    }
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    Ok(entries)
}
