//! Starts the child processes in which untrusted charts and scripts run. A process of its own
//! bounds the memory and time that such work can use.

use std::io;
use std::process::Stdio;

use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// A child process, with pipes to its standard input and from its standard output.
pub struct PipedChild {
    /// Dropping this kills the process.
    pub child: Child,
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
}

/// Prepares to run a hidden subcommand of this same binary, with an empty environment. On Linux it
/// is the same binary even if the file has been replaced since this process started.
pub fn own_subcommand(subcommand: &str) -> io::Result<Command> {
    let binary = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    };
    let mut command = Command::new(binary);
    command.arg(subcommand).env_clear();
    Ok(command)
}

/// Starts `command` with its standard input and output piped.
pub fn spawn_piped(command: &mut Command) -> io::Result<PipedChild> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    Ok(PipedChild {
        child,
        stdin,
        stdout,
    })
}

/// Encodes a message to or from a child, as one line of JSON.
pub fn json_line(message: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
