//! Running programs, either to their end or in the background.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{assert_contains, eventually, eventually_contains, rig_path};

/// Prepares the binary under test. It inherits none of the developer's `TOWLINE_*` and proxy
/// variables.
pub fn towline(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_towline"));
    for (name, _) in std::env::vars() {
        if name.starts_with("TOWLINE_") || name.to_uppercase().ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.args(arguments);
    command
}

/// Makes the wall clock of `command` run ahead by `seconds`, or behind if that is negative.
pub fn shift_clock(command: &mut Command, seconds: i64) -> &mut Command {
    command
        .env("LD_PRELOAD", rig_path("libshifted_clock.so"))
        .env("CLOCK_SHIFT_SECONDS", seconds.to_string())
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    let spawned = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let program = command.get_program();
    let mut child =
        spawned.unwrap_or_else(|error| panic!("cannot run {program:?}: {error}; use scripts/test"));

    // The command may exit without reading its input.
    _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts that the command succeeded, and parses its standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that the command succeeded, and printed `message` on standard error.
    #[track_caller]
    pub fn succeeds_saying(self, message: &str) -> Self {
        self.fails(0, message)
    }

    /// Asserts that the command exited with `code`, and printed `message` on standard error.
    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_contains(&self.stderr, message);
        self
    }
}

/// A background process. Dropping it sends SIGKILL, and prints its log if the test is failing.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// Starts the process, without waiting for it to be ready.
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let spawned = command
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone().unwrap())
            .stderr(log.as_file().try_clone().unwrap())
            .spawn();
        let program = command.get_program();
        let child = spawned.unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
        Self { child, log }
    }

    /// Returns all that the process has written to standard output and standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually_contains(|| self.log(), text);
    }

    /// Returns the process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, without waiting for its effect.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until the process ends. It returns the exit code, or `None` if a signal ended it.
    #[track_caller]
    pub fn await_exit(&mut self) -> Option<i32> {
        let status = eventually(|| self.child.try_wait().unwrap(), Option::is_some);
        status.unwrap().code()
    }

    /// Sends SIGTERM, and asserts that the process then exits with 0.
    #[track_caller]
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.await_exit(), Some(0));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            println!("--- log of process {}\n{}", self.id(), self.log());
        }
    }
}
