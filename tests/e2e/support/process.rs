//! Commands and daemons.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{assert_contains, eventually};

/// The binary, deaf to whatever the developer's shell has set for it.
pub fn towline(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_towline"));
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("TOWLINE_") || name.to_uppercase().ends_with("_PROXY"))
    {
        command.env_remove(name);
    }
    command.args(arguments);
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    let spawned = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = spawned.unwrap_or_else(|error| {
        panic!(
            "cannot run {:?}: {error}; use scripts/test",
            command.get_program()
        )
    });
    _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Outcome {
        code: output.status.code(),
        stdout,
        stderr,
    }
}

impl Outcome {
    /// Its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_contains(&self.stderr, message);
        self
    }
}

/// Killed when dropped. If the test is failing, its log is printed.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let spawned = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .spawn();
        Self {
            child: spawned
                .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())),
            log,
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(|| self.log(), |log| log.contains(text));
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap(), Option::is_some)
            .unwrap()
            .code()
    }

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
