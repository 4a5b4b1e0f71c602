//! The errors and warnings of decoding manifests.

use std::fmt;

/// The limit on the size of one file.
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// The limit on the size of all the files of one `apply`. It has room for 100,000 clusters, each
/// with a manifest and a Secret.
pub const MAX_TOTAL_BYTES: usize = 256 << 20;

const MAX_PROBLEMS_SHOWN: usize = 20;

/// Why a set of files cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The manifests have mistakes. They are listed by file, and then by line.
    #[error("{}", list_problems(.0))]
    Problems(Vec<Problem>),
    /// The file with this name is over [`MAX_FILE_BYTES`].
    #[error("{0} is larger than the limit of {mib} MiB for one file", mib = MAX_FILE_BYTES >> 20)]
    FileTooLarge(String),
    /// The files together are over [`MAX_TOTAL_BYTES`].
    #[error("the files together are larger than the limit of {} MiB", MAX_TOTAL_BYTES >> 20)]
    TooLarge,
    /// There is no object at all. The text is the name of the one file, or the number of files.
    #[error("no manifests found in {0}")]
    Empty(String),
}

fn list_problems(problems: &[Problem]) -> String {
    let mut lines: Vec<_> = problems
        .iter()
        .take(MAX_PROBLEMS_SHOWN)
        .map(Problem::to_string)
        .collect();
    let left_out = problems.len() - lines.len();
    if left_out > 0 {
        lines.push(format!("and {left_out} more"));
    }
    lines.join("\n")
}

/// A mistake, or something worth a warning, at one place in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The file's name.
    pub file: String,
    /// The line, counted from 1.
    pub line: usize,
    /// The path to the field, such as `spec.helmCharts[0].values`. It is empty if the problem is
    /// about a whole document.
    pub field: String,
    pub message: String,
}

impl Problem {
    /// Returns the field's path and the message, without the file and the line.
    pub(super) fn without_location(&self) -> String {
        if self.field.is_empty() {
            self.message.clone()
        } else {
            format!("{}: {}", self.field, self.message)
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}: {}",
            self.file,
            self.line,
            self.without_location()
        )
    }
}
