//! Checks that a script compiles. This runs none of the script, so it needs no child process.

use std::thread;

use super::error::CompileError;
use super::{cel, lua};
use crate::{HealthScript, MAX_SCRIPT_BYTES};

/// Checks that `script` is within the size limit and compiles.
pub fn check_script(script: &HealthScript) -> Result<(), CompileError> {
    if script.text().len() > MAX_SCRIPT_BYTES {
        return Err(CompileError::whole_script(format!(
            "the script is larger than the limit of {} KiB",
            MAX_SCRIPT_BYTES >> 10
        )));
    }

    let result = on_large_stack(|| match script {
        HealthScript::Lua(source) => lua::check_syntax(source),
        HealthScript::Cel(source) => cel::compile(source).map(drop),
    });
    result.unwrap_or_else(|| Err(CompileError::whole_script("the script cannot be parsed")))
}

/// Runs `work` on a thread with a large stack, because the CEL parser recurses once for each
/// operator of a chain. Returns `None` if the thread cannot start, or if `work` panics.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    const STACK_BYTES: usize = 64 << 20;
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let worker = builder.spawn_scoped(scope, work).ok()?;
        worker.join().ok()
    })
}
