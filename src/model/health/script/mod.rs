//! Health scripts. They are untrusted, and neither language can be stopped from within at every step, so they run in a
//! child process that the kernel holds to its limits.

mod cel;
mod child;
mod lua;

pub use child::{ScriptRunner, serve_parent};
use serde::{Deserialize, Serialize};

use super::HealthVerdict;
use crate::text::one_line;
use crate::{Health, MAX_SCRIPT_BYTES, Script};

/// What a child process runs. The last two say `Healthy` for yes, and `Progressing` for no.
#[derive(Serialize, Deserialize)]
pub enum ScriptProgram {
    Rule(Script),
    /// Lua with a function `evaluate`, as in Sveltos. It gives a table, in which the boolean under `answer` decides.
    Evaluate {
        lua: String,
        answer: String,
    },
    /// CEL expressions, of which one must be true.
    AnyOf(Vec<String>),
}

fn yes_or_no(is_yes: bool, message: String) -> HealthVerdict {
    HealthVerdict::new(
        if is_yes {
            Health::Healthy
        } else {
            Health::Progressing
        },
        message,
    )
}

/// Why a script does not compile.
pub struct CompileError {
    pub line: usize,
    pub problem: String,
}

/// Compiles it, and runs nothing.
pub fn check(script: &Script) -> Result<(), CompileError> {
    let refuse = |problem| CompileError { line: 1, problem };
    if script.text().len() > MAX_SCRIPT_BYTES {
        return Err(refuse(format!(
            "the script is larger than the limit of {} KiB",
            MAX_SCRIPT_BYTES >> 10
        )));
    }
    let compile = || match script {
        Script::Lua(text) => lua::check(text),
        Script::Cel(text) => cel::compile(text).map(drop),
    };
    on_deep_stack(compile).unwrap_or_else(|| Err(refuse("the script cannot be parsed".to_owned())))
}

/// The CEL parser recurses once for each operator of a chain. `None` if `work` panicked.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    const STACK_BYTES: usize = 64 << 20;
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .ok()?
            .join()
            .ok()
    })
}

/// What a script returned.
fn verdict(status: &str, message: String) -> Result<HealthVerdict, String> {
    let health = serde_json::from_value::<Health>(status.into()).map_err(|_| {
        format!(
            "it gave the status {:?}, which is none of Healthy, Suspended, Progressing, Missing, Degraded and Unknown",
            one_line(status, 40)
        )
    })?;
    Ok(HealthVerdict { health, message })
}
