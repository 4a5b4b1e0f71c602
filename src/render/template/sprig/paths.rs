//! The functions on slash-separated paths, which follow Go's `path` package. They work only on
//! text, and open nothing.

use bstr::ByteSlice;

use crate::template::{Function, Text, functions};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "base"(path: &Text) => base_name(path),
    "dir"(path: &Text) => directory(path),
    "ext"(path: &Text) => extension(path),
    "clean"(path: &Text) => clean(path),
    "isAbs"(path: &Text) => path.starts_with(b"/"),
};

/// Implements `path.Base`, which returns the last segment and ignores trailing slashes.
pub fn base_name(path: &[u8]) -> &[u8] {
    if path.is_empty() {
        return b".";
    }
    let last_segment = path.rsplit_str("/").find(|segment| !segment.is_empty());
    last_segment.unwrap_or(b"/")
}

/// Implements `path.Dir`.
fn directory(path: &[u8]) -> Vec<u8> {
    let file_name_start = path.rfind_byte(b'/').map_or(0, |slash| slash + 1);
    clean(&path[..file_name_start])
}

/// Implements `path.Ext`, whose result includes the dot.
fn extension(path: &[u8]) -> &[u8] {
    match path.rfind_byteset("./") {
        Some(offset) if path[offset] == b'.' => &path[offset..],
        _ => b"",
    }
}

/// Implements `path.Clean`, which resolves `.`, `..` and repeated slashes.
fn clean(path: &[u8]) -> Vec<u8> {
    let is_absolute = path.starts_with(b"/");
    let mut segments: Vec<&[u8]> = Vec::new();
    for segment in path.split_str("/") {
        match segment {
            b"" | b"." => {}
            b".." => {
                let removed = segments.pop_if(|last| *last != b"..");
                // A relative path keeps its leading `..`, but the root has no parent.
                if removed.is_none() && !is_absolute {
                    segments.push(segment);
                }
            }
            _ => segments.push(segment),
        }
    }

    let mut cleaned = segments.join(&b'/');
    if is_absolute {
        cleaned.insert(0, b'/');
    } else if cleaned.is_empty() {
        cleaned.push(b'.');
    }
    cleaned
}
