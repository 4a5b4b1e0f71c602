//! Reads the files that flags name, each within a limit. The path `-` means standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use towline_link::bundle::Bundle;
use towline_link::trust::BundleKey;
use towline_model::MAX_CHART_BYTES;
use towline_render::chart::{self, Chart};
use towline_render::yaml;

const MAX_KEY_BYTES: usize = 1 << 10;

/// Returns whether `path` stands for standard input or output.
pub fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens a file, or standard input.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if is_dash(path) {
        Ok(Box::new(io::stdin()))
    } else {
        Ok(Box::new(File::open(path)?))
    }
}

/// Reads at most one byte more than `limit`, so that the caller can tell that it was passed.
pub fn read_limited(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads text in UTF-8 or UTF-16, and fails if it has more than `limit` bytes.
pub fn read_text(path: &Path, limit: usize) -> anyhow::Result<String> {
    let name = path.display();
    let bytes = read_limited(path, limit).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= limit,
        "{name} is larger than the limit of {} KiB",
        limit >> 10
    );
    yaml::decode(&bytes).with_context(|| name.to_string())
}

/// Reads a file that holds what `towline bundle key` prints, if a flag has named one.
pub fn read_bundle_key(path: Option<&Path>) -> anyhow::Result<Option<BundleKey>> {
    let Some(path) = path else {
        return Ok(None);
    };
    let key = read_text(path, MAX_KEY_BYTES)?.parse::<BundleKey>();
    Ok(Some(key.with_context(|| path.display().to_string())?))
}

/// Reads a chart's archive, or packs a chart's folder into one, and checks that it loads.
pub fn read_chart_archive(path: &Path) -> anyhow::Result<Bytes> {
    let archive = if path.is_dir() {
        chart::pack_folder(path)?
    } else {
        read_limited(path, MAX_CHART_BYTES)?
    };
    Chart::load(&archive)?;
    Ok(archive.into())
}

/// Opens a bundle, and checks its signature and its length. A bundle is read more than once, so it
/// cannot come from standard input.
pub fn open_bundle(path: &Path) -> anyhow::Result<Bundle> {
    Ok(Bundle::open(File::open(path)?)?)
}
