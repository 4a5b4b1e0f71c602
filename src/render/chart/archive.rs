//! Reads a chart archive into memory, within Helm's limits.

use std::io::{BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use super::{Error, Files, MAX_CHART_BYTES};
use crate::template::Text;
use crate::text::one_line;

pub const MAX_FILE_BYTES: u64 = 5 << 20;
pub const MAX_EXPANDED_BYTES: u64 = 100 << 20;

/// What a chart may still expand to. Nested archives share it, which Helm's do not.
pub struct Budget(u64);

impl Default for Budget {
    fn default() -> Self {
        Self(MAX_EXPANDED_BYTES)
    }
}

pub fn too_large_file(path: &str) -> Error {
    Error(format!(
        "{} is larger than the limit of {} MiB for one file of a chart",
        one_line(path, 200),
        MAX_FILE_BYTES >> 20
    ))
}

pub fn too_large_chart() -> Error {
    Error(format!(
        "it expands past the limit of {} MiB",
        MAX_EXPANDED_BYTES >> 20
    ))
}

pub fn unpack(archive: &[u8], budget: &mut Budget) -> Result<Files, Error> {
    if archive.len() > MAX_CHART_BYTES {
        return Err(Error(format!(
            "the archive is larger than the limit of {} MiB",
            MAX_CHART_BYTES >> 20
        )));
    }
    if !archive.starts_with(&[0x1f, 0x8b]) {
        return Err(Error("it is not a gzip archive".to_owned()));
    }
    // The limit is on the stream, so that headers and skipped entries count too.
    let mut tar = tar::Archive::new(
        BufReader::with_capacity(64 << 10, MultiGzDecoder::new(archive)).take(budget.0),
    );
    let files = read_entries(&mut tar);
    budget.0 = tar.into_inner().limit();
    if budget.0 == 0 {
        Err(too_large_chart())
    } else {
        files
    }
}

fn read_entries(tar: &mut tar::Archive<impl Read>) -> Result<Files, Error> {
    let damaged = |error: std::io::Error| {
        Error(format!(
            "the archive is damaged: {}",
            one_line(&error.to_string(), 200)
        ))
    };
    let mut files = Files::new();
    for entry in tar.entries().map_err(damaged)? {
        let entry = entry.map_err(damaged)?;
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let parts: Vec<_> = name
            .split('/')
            .skip(1)
            .filter(|part| !matches!(*part, "" | "."))
            .collect();
        if !kind.is_file() || name.starts_with('/') || parts.is_empty() || parts.contains(&"..") {
            return Err(Error(format!(
                "{} is not a plain file inside the chart's folder",
                one_line(&name, 200)
            )));
        }
        if entry.size() > MAX_FILE_BYTES {
            return Err(too_large_file(&name));
        }
        let size = entry.size() as usize;
        files.push((
            parts.join("/"),
            without_byte_order_mark(Text::read(entry, size).map_err(damaged)?),
        ));
    }
    Ok(files)
}

pub fn without_byte_order_mark(bytes: Text) -> Text {
    bytes
        .strip_prefix("\u{FEFF}".as_bytes())
        .map_or_else(|| bytes.clone(), Text::from)
}
