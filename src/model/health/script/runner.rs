//! The process that runs one script. It is sent the script, then objects, and answers each with a verdict, all as lines
//! of JSON.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use towline_render::process::{self, line};

use super::{CompileError, HealthVerdict, ScriptProgram, cel, lua, on_deep_stack};
use crate::text::one_line;
use crate::{Health, MAX_MESSAGE_BYTES, Script};

/// Of the processor's time, so that a busy machine does not change a verdict.
const MAX_SECONDS: libc::time_t = 1;
const MAX_DATA_BYTES: u64 = 256 << 20;
/// For a process that gets no processor at all.
const PATIENCE: Duration = Duration::from_secs(30);

/// Bounds what all scripts together can take from the agent's machine.
static TURNS: Semaphore = Semaphore::const_new(2);

pub struct ScriptRunner {
    script: ScriptProgram,
    process: Option<(Child, ChildStdin, BufReader<ChildStdout>)>,
}

fn failure(cause: &str) -> HealthVerdict {
    HealthVerdict::new(
        Health::Unknown,
        format!("the health script failed: {}", one_line(cause, 400)),
    )
}

impl ScriptRunner {
    pub fn new(script: ScriptProgram) -> Self {
        Self {
            script,
            process: None,
        }
    }

    /// Ends the process. The next run starts another.
    pub fn rest(&mut self) {
        self.process = None;
    }

    pub async fn run(&mut self, object: &Value) -> HealthVerdict {
        let _turn = TURNS.acquire().await;
        let verdict = tokio::time::timeout(PATIENCE, self.ask(object)).await;
        verdict
            .unwrap_or_else(|late| Err(late.into()))
            .unwrap_or_else(|error| failure(&error.to_string()))
    }

    /// Puts the process back only if it has answered.
    async fn ask(&mut self, object: &Value) -> io::Result<HealthVerdict> {
        let mut request = line(object)?;
        let (mut child, mut stdin, mut stdout) = match self.process.take() {
            Some(process) => process,
            None => {
                let (child, stdin, stdout) =
                    process::spawn(process::own("run-health-script")?.stderr(Stdio::null()))?;
                request.splice(..0, line(&self.script)?);
                (child, stdin, BufReader::new(stdout))
            }
        };
        let mut answer = String::new();
        if stdin.write_all(&request).await.is_ok() && stdout.read_line(&mut answer).await? > 0 {
            self.process = Some((child, stdin, stdout));
            return Ok(serde_json::from_str(&answer)?);
        }
        let status = child.wait().await?;
        Ok(failure(&match status.signal() {
            Some(libc::SIGPROF) => format!("it ran past the limit of {MAX_SECONDS} s"),
            Some(libc::SIGABRT) => format!(
                "it needs more memory than the limit of {} MiB",
                MAX_DATA_BYTES >> 20
            ),
            _ => format!("its process ended with {status}"),
        }))
    }
}

/// SIGPROF then ends the process.
fn restart_clock() {
    let time = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval {
        it_interval: time(0),
        it_value: time(MAX_SECONDS),
    };
    // SAFETY: it only reads `timer`.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

/// The child's side.
pub fn serve_parent() -> io::Result<()> {
    for (resource, limit) in [(Resource::Data, MAX_DATA_BYTES), (Resource::Core, 0)] {
        setrlimit(
            resource,
            Rlimit {
                current: Some(limit),
                maximum: Some(limit),
            },
        )?;
    }
    on_deep_stack(serve).unwrap_or_else(|| Err(io::ErrorKind::Other.into()))
}

fn serve() -> io::Result<()> {
    let mut lines = io::stdin().lines();
    let Some(first) = lines.next() else {
        return Ok(());
    };
    let script: ScriptProgram = serde_json::from_str(&first?)?;
    let expressions = match &script {
        ScriptProgram::Rule(Script::Cel(text)) => std::slice::from_ref(text),
        ScriptProgram::AnyOf(texts) => texts,
        _ => &[],
    };
    let compiled = std::cell::LazyCell::new(|| {
        expressions
            .iter()
            .map(|text| cel::compile(text))
            .collect::<Result<Vec<_>, _>>()
    });
    for request in lines {
        let object = serde_json::from_str(&request?)?;
        restart_clock();
        let result = match (&script, &*compiled) {
            (_, Err(CompileError { line, problem })) => Err(format!("line:{line}: {problem}")),
            (ScriptProgram::Rule(Script::Lua(text)), _) => lua::run(text, &object),
            (ScriptProgram::Evaluate { lua, answer }, _) => lua::evaluate(lua, answer, &object),
            (ScriptProgram::Rule(Script::Cel(_)), Ok(compiled)) => cel::run(&compiled[0], &object),
            (ScriptProgram::AnyOf(_), Ok(compiled)) => Ok(cel::any_holds(compiled, &object)),
        };
        let mut verdict = result.unwrap_or_else(|cause| failure(&cause));
        // Far more than a status shows, so that masking still finds whole secrets.
        verdict
            .message
            .truncate(verdict.message.floor_char_boundary(32 * MAX_MESSAGE_BYTES));
        io::stdout().write_all(&line(&verdict)?)?;
    }
    Ok(())
}
