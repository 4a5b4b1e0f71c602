//! The child's side of running a script: it sets its own limits, and answers each object that it
//! reads with a verdict.

use std::cell::LazyCell;
use std::io::{self, Write};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;
use towline_render::process::json_line;

use super::compile::on_large_stack;
use super::error::{CompileError, ScriptError};
use super::program::ScriptProgram;
use super::{cel, lua};
use crate::health::verdict::HealthVerdict;
use crate::{HealthScript, MAX_STATUS_MESSAGE_BYTES};

/// The limit for one object. It is on CPU time, so that a busy machine does not change a verdict.
pub const MAX_CPU_SECONDS: libc::time_t = 1;
/// The limit on the memory of the whole process.
pub const MAX_DATA_BYTES: u64 = 256 << 20;
/// This is far more than a status shows, so that the agent still finds whole secrets to mask.
const MAX_VERDICT_MESSAGE_BYTES: usize = 32 * MAX_STATUS_MESSAGE_BYTES;

/// Runs the hidden `run-health-script` command, until the parent closes standard input.
pub fn serve_parent() -> io::Result<()> {
    set_limit(Resource::Data, MAX_DATA_BYTES)?;
    set_limit(Resource::Core, 0)?;
    on_large_stack(answer_requests).unwrap_or_else(|| Err(io::ErrorKind::Other.into()))
}

fn set_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Rlimit {
        current: Some(limit),
        maximum: Some(limit),
    };
    Ok(setrlimit(resource, limit)?)
}

fn answer_requests() -> io::Result<()> {
    let mut lines = io::stdin().lines();
    let Some(first_line) = lines.next() else {
        return Ok(());
    };
    let program: ScriptProgram = serde_json::from_str(&first_line?)?;
    // Compiling is put off until the first object, so that the CPU limit covers it.
    let cel_programs = LazyCell::new(|| compile_cel(&program));

    for line in lines {
        let object = serde_json::from_str(&line?)?;
        restart_cpu_timer();
        let result = match &*cel_programs {
            Ok(cel_programs) => run(&program, cel_programs, &object),
            Err(error) => Err(error.clone().into()),
        };

        let mut verdict = result.unwrap_or_else(HealthVerdict::from);
        let end = verdict
            .message
            .floor_char_boundary(MAX_VERDICT_MESSAGE_BYTES);
        verdict.message.truncate(end);
        io::stdout().write_all(&json_line(&verdict)?)?;
    }
    Ok(())
}

/// Compiles the CEL expressions of `program`. A Lua program has none.
fn compile_cel(program: &ScriptProgram) -> Result<Vec<cel::Program>, CompileError> {
    match program {
        ScriptProgram::Rule(HealthScript::Cel(source)) => Ok(vec![cel::compile(source)?]),
        ScriptProgram::AnyOf(sources) => {
            sources.iter().map(|source| cel::compile(source)).collect()
        }
        ScriptProgram::Rule(HealthScript::Lua(_)) | ScriptProgram::Evaluate { .. } => {
            Ok(Vec::new())
        }
    }
}

fn run(
    program: &ScriptProgram,
    cel_programs: &[cel::Program],
    object: &Value,
) -> Result<HealthVerdict, ScriptError> {
    match program {
        ScriptProgram::Rule(HealthScript::Lua(source)) => lua::run_health_rule(source, object),
        ScriptProgram::Rule(HealthScript::Cel(_)) => cel::run_health_rule(&cel_programs[0], object),
        ScriptProgram::Evaluate { lua, answer } => lua::run_evaluate(lua, answer, object),
        ScriptProgram::AnyOf(_) => Ok(cel::run_any_of(cel_programs, object)),
    }
}

/// Makes the kernel end this process with SIGPROF after [`MAX_CPU_SECONDS`] more of CPU time.
fn restart_cpu_timer() {
    let seconds = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval {
        it_interval: seconds(0),
        it_value: seconds(MAX_CPU_SECONDS),
    };
    // SAFETY: the call only reads `timer`, and accepts a null pointer for the old value.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}
