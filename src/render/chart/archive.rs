//! Reads a chart's `.tgz` archive into memory within Helm's limits, and writes such archives.

use std::io::{self, BufReader, Read};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::error::LoadError;
use super::files::{
    Files, MAX_CHART_BYTES, MAX_EXPANDED_BYTES, MAX_FILE_BYTES, without_byte_order_mark,
};
use crate::template::Text;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const READ_BUFFER_BYTES: usize = 64 << 10;

/// How far a chart may still expand. The archives of its subcharts share this with it, whereas in
/// Helm each archive has a limit of its own.
pub struct ExpansionBudget {
    bytes_left: u64,
}

impl Default for ExpansionBudget {
    fn default() -> Self {
        Self {
            bytes_left: MAX_EXPANDED_BYTES,
        }
    }
}

/// Returns the files of an archive, with their paths relative to the chart's folder.
pub fn unpack(archive: &[u8], budget: &mut ExpansionBudget) -> Result<Files, LoadError> {
    if archive.len() > MAX_CHART_BYTES {
        return Err(LoadError::ArchiveTooLarge);
    }
    if !archive.starts_with(&GZIP_MAGIC) {
        return Err(LoadError::NotGzip);
    }

    // The limit is on the decompressed stream, so that headers and skipped entries count too.
    let stream = BufReader::with_capacity(READ_BUFFER_BYTES, MultiGzDecoder::new(archive));
    let mut tar = tar::Archive::new(stream.take(budget.bytes_left));
    let files = read_entries(&mut tar);

    // A stream that the limit has cut off looks damaged, so the limit is tested first.
    budget.bytes_left = tar.into_inner().limit();
    if budget.bytes_left == 0 {
        return Err(LoadError::ExpandsTooLarge);
    }
    files
}

fn read_entries(tar: &mut tar::Archive<impl Read>) -> Result<Files, LoadError> {
    let mut files = Files::new();
    for entry in tar.entries().map_err(LoadError::DamagedArchive)? {
        let entry = entry.map_err(LoadError::DamagedArchive)?;
        let entry_type = entry.header().entry_type();
        if entry_type.is_dir() || entry_type.is_pax_global_extensions() {
            continue;
        }

        // An archive that was made on Windows may have backslashes in its paths.
        let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let path = match path_within_chart(&name) {
            Some(path) if entry_type.is_file() => path,
            _ => return Err(LoadError::UnsafeArchiveEntry(name)),
        };
        if entry.size() > MAX_FILE_BYTES {
            return Err(LoadError::FileTooLarge(name));
        }

        let size = entry.size() as usize;
        let content = Text::read(entry, size).map_err(LoadError::DamagedArchive)?;
        files.push((path, without_byte_order_mark(content)));
    }
    Ok(files)
}

/// Drops the top folder from an entry's name. Returns `None` if the entry is not inside it.
fn path_within_chart(entry_name: &str) -> Option<String> {
    let parts: Vec<_> = entry_name
        .split('/')
        .skip(1)
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    if entry_name.starts_with('/') || parts.is_empty() || parts.contains(&"..") {
        return None;
    }
    Some(parts.join("/"))
}

/// Writes an archive. It has no times or owners, so the same files always give the same bytes.
pub fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, format!("chart/{path}"), &**content)?;
    }
    tar.into_inner()?.finish()
}

/// Writes a chart archive from the path and the text of each file.
pub fn pack_files(files: &[(&str, &str)]) -> io::Result<Vec<u8>> {
    let files: Files = files
        .iter()
        .map(|&(path, text)| (path.to_owned(), text.into()))
        .collect();
    pack(&files)
}
