//! Finds and reads the files that `towline bundle acknowledge` is given.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use towline_link::bundle::MAX_RECEIPT_BYTES;

use crate::cli::input::files::{is_dash, read_limited};
use crate::cli::output::say;

/// Returns whether `path` names a folder. `-` is standard input, even if a folder has that name.
pub fn is_folder(path: &Path) -> bool {
    !is_dash(path) && path.is_dir()
}

/// Returns the `.json` files directly in `folder`, sorted by name, and says what it skips. It fails
/// if there is none.
pub fn receipts_in(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // macOS leaves hidden files, such as `._ship.json`, on every drive that it writes to.
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();

    let mut receipts = Vec::new();
    for path in paths {
        match reason_to_skip(&path) {
            Some(reason) => say(format!("skipped {}: {reason}", path.display())),
            None => receipts.push(path),
        }
    }
    ensure!(!receipts.is_empty(), "the folder has no .json file");
    Ok(receipts)
}

fn reason_to_skip(path: &Path) -> Option<&'static str> {
    // A file that cannot be examined is kept, so that reading it reports the cause.
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Some("it is not a regular file");
    }
    let extension = path.extension().unwrap_or_default();
    if !extension.eq_ignore_ascii_case("json") {
        return Some("its name does not end in .json");
    }
    None
}

/// Reads a file or standard input, unless it is too large to be a receipt.
pub fn read_receipt(path: &Path) -> anyhow::Result<Vec<u8>> {
    let receipt = read_limited(path, MAX_RECEIPT_BYTES)?;
    ensure!(
        receipt.len() <= MAX_RECEIPT_BYTES,
        "it is larger than any receipt, at over {} MiB",
        MAX_RECEIPT_BYTES >> 20
    );
    Ok(receipt)
}
