//! The ways in which a script can fail.

use std::io;
use std::process::ExitStatus;

use crate::Health;
use crate::health::verdict::HealthVerdict;
use crate::text::one_line;

/// Why a script does not compile.
#[derive(Debug, Clone, thiserror::Error)]
#[error("line:{line}: {problem}")]
pub struct CompileError {
    /// The line within the script, counted from 1.
    pub line: usize,
    /// The compiler's message.
    pub problem: String,
}

impl CompileError {
    /// Makes an error that is about the whole script, and so points at its first line.
    pub(super) fn whole_script(problem: impl Into<String>) -> Self {
        Self {
            line: 1,
            problem: problem.into(),
        }
    }
}

/// Why a script gave no verdict for an object.
#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// The interpreter stopped the script, with this message.
    #[error("{0}")]
    Interpreter(String),
    #[error("it did not return a table")]
    NoTable,
    #[error("it needs a function `evaluate` that returns a table")]
    NoEvaluateFunction,
    #[error("it gave neither a boolean, a status nor a map")]
    UnknownCelResult,
    #[error(
        "it gave the status {0:?}, which is none of Healthy, Suspended, Progressing, Missing, \
         Degraded and Unknown"
    )]
    UnknownStatus(String),
    #[error("it ran past the limit of {limit_seconds} s")]
    OutOfTime { limit_seconds: libc::time_t },
    #[error("it needs more memory than the limit of {} MiB", .limit_bytes >> 20)]
    OutOfMemory { limit_bytes: u64 },
    #[error("its process ended with {0}")]
    ProcessEnded(ExitStatus),
    /// The child process could not be started, or did not answer properly.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ScriptError> for HealthVerdict {
    fn from(error: ScriptError) -> Self {
        let cause = one_line(&error.to_string(), 400);
        Self::new(
            Health::Unknown,
            format!("the health script failed: {cause}"),
        )
    }
}
