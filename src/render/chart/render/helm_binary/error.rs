//! The ways in which rendering with a Helm binary can fail.

use std::process::ExitStatus;

use crate::chart::error::{Error, RenderError};
use crate::template::limits::MAX_TEXT_BYTES;

/// The limit on the memory of the Helm process.
pub const MAX_HELM_MEMORY_BYTES: u64 = 1 << 30;

/// Why Helm gave no rendered chart.
#[derive(Debug, thiserror::Error)]
pub enum HelmError {
    #[error(
        "values.schema.json is not JSON, or refers to a URL or a file, which a chart may not \
         read; options.skipSchemaValidation installs without it"
    )]
    ExternalSchema,
    #[error("--helm-binary is too old; it must be Helm 4")]
    TooOld,
    #[error("rendering needs more memory than the limit of {} MiB", MAX_HELM_MEMORY_BYTES >> 20)]
    OutOfMemory,
    #[error("the chart renders to more than the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    OutputTooLarge,
    /// The chart has an object of a kind that the cluster does not serve. It holds Helm's message.
    #[error("{0}")]
    KindNotServed(String),
    /// Helm refused the chart for another reason, with this message.
    #[error("{0}")]
    Refused(String),
    #[error("Helm ended with {0}")]
    EndedWithoutMessage(ExitStatus),
    #[error("Helm printed something other than a rendered chart")]
    UnexpectedOutput,
    #[error(transparent)]
    Render(#[from] RenderError),
}

impl HelmError {
    /// Classifies a failed run by what Helm wrote to its standard error.
    pub fn from_stderr(stderr: &str, status: ExitStatus) -> Self {
        if stderr.lines().any(is_out_of_memory) {
            return Self::OutOfMemory;
        }
        if stderr.contains("unknown flag: --") {
            return Self::TooOld;
        }

        // What comes before the error is warnings, which are dropped because they quote values.
        let after_warnings = || stderr.split_once("\nError: ").map(|(_, error)| error);
        let Some(error) = stderr.strip_prefix("Error: ").or_else(after_warnings) else {
            return Self::EndedWithoutMessage(status);
        };
        let without_hint = error.replace("Use --debug flag to render out invalid YAML", "");
        let message = without_hint.trim().to_owned();
        if message.contains("no matches for kind") {
            Self::KindNotServed(message)
        } else {
            Self::Refused(message)
        }
    }
}

/// Recognises the line with which Go's runtime ends a program that has run out of memory.
fn is_out_of_memory(line: &str) -> bool {
    line.starts_with("fatal error:") && (line.contains("memory") || line.contains("stack overflow"))
}

impl From<HelmError> for Error {
    fn from(error: HelmError) -> Self {
        Self(error.to_string())
    }
}
