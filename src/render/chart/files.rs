//! The files of a chart in memory, and the limits on their size.

use crate::template::Text;

/// The largest chart archive that towline accepts.
pub const MAX_CHART_BYTES: usize = 64 << 20;
/// Helm's limit on one file of a chart.
pub const MAX_FILE_BYTES: u64 = 5 << 20;
/// Helm's limit on all the files of a chart. Here it covers the archives of subcharts too.
pub const MAX_EXPANDED_BYTES: u64 = 100 << 20;

/// Each file's path within its chart, and its content. The order matters, because CRDs are
/// installed in it.
pub type Files = Vec<(String, Text)>;

/// Returns the content of the file at `path`. Of two files with the same path, the last counts.
pub fn find_file<'a>(files: &'a Files, path: &str) -> Option<&'a [u8]> {
    let (_, content) = files.iter().rfind(|(name, _)| name == path)?;
    Some(content)
}

/// Drops a UTF-8 byte-order mark from the start of a file, as Helm does for every file.
pub fn without_byte_order_mark(content: Text) -> Text {
    match content.strip_prefix("\u{FEFF}".as_bytes()) {
        Some(rest) => Text::from(rest),
        None => content,
    }
}
