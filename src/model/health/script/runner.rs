//! The parent's side of running a script: it starts the child process, and sends it objects.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use towline_render::process::{self, PipedChild, json_line};

use super::child::{MAX_CPU_SECONDS, MAX_DATA_BYTES};
use super::error::ScriptError;
use super::program::ScriptProgram;
use crate::health::verdict::HealthVerdict;

/// The child limits its own CPU time. This limit is for a child that gets no CPU time at all.
const WALL_CLOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Lets two scripts run at once, which bounds what all scripts together take from the machine.
static RUNNING_SCRIPTS: Semaphore = Semaphore::const_new(2);

/// Runs one script on any number of objects, in a child process that it starts when needed.
pub struct ScriptRunner {
    program: ScriptProgram,
    /// A child that has been sent the program, and waits for the next object.
    idle_process: Option<ScriptProcess>,
}

struct ScriptProcess {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

impl ScriptProcess {
    fn spawn() -> io::Result<Self> {
        let mut command = process::own_subcommand("run-health-script")?;
        command.stderr(Stdio::null());
        let PipedChild {
            child,
            stdin,
            stdout,
        } = process::spawn_piped(&mut command)?;
        Ok(Self {
            child,
            stdin,
            stdout: BufReader::new(stdout),
        })
    }
}

impl ScriptRunner {
    /// Makes a runner. No process starts until the first object.
    pub fn new(script: ScriptProgram) -> Self {
        Self {
            program: script,
            idle_process: None,
        }
    }

    /// Ends the child process, to free its memory. The next run starts another.
    pub fn stop_process(&mut self) {
        self.idle_process = None;
    }

    /// Runs the script on `object`. If it fails, the verdict is `Unknown` and says why.
    pub async fn run(&mut self, object: &Value) -> HealthVerdict {
        let _permit = RUNNING_SCRIPTS.acquire().await;
        match tokio::time::timeout(WALL_CLOCK_TIMEOUT, self.request_verdict(object)).await {
            Ok(Ok(verdict)) => verdict,
            Ok(Err(error)) => error.into(),
            Err(elapsed) => ScriptError::Io(elapsed.into()).into(),
        }
    }

    /// The process is kept for the next object only once it has answered. If this future is
    /// cancelled, the process is killed, so a late answer is never taken for another object's.
    async fn request_verdict(&mut self, object: &Value) -> Result<HealthVerdict, ScriptError> {
        let mut request = json_line(object)?;
        let mut process = match self.idle_process.take() {
            Some(process) => process,
            None => {
                let process = ScriptProcess::spawn()?;
                request = [json_line(&self.program)?, request].concat();
                process
            }
        };

        let mut answer = String::new();
        let is_sent = process.stdin.write_all(&request).await.is_ok();
        if is_sent && process.stdout.read_line(&mut answer).await? > 0 {
            self.idle_process = Some(process);
            return Ok(serde_json::from_str(&answer).map_err(io::Error::from)?);
        }
        Err(explain_exit(process.child.wait().await?))
    }
}

fn explain_exit(status: ExitStatus) -> ScriptError {
    match status.signal() {
        Some(libc::SIGPROF) => ScriptError::OutOfTime {
            limit_seconds: MAX_CPU_SECONDS,
        },
        // Rust aborts when an allocation fails.
        Some(libc::SIGABRT) => ScriptError::OutOfMemory {
            limit_bytes: MAX_DATA_BYTES,
        },
        _ => ScriptError::ProcessEnded(status),
    }
}
