//! Child processes, which bound what untrusted charts and scripts can use.

use std::io;
use std::process::Stdio;

use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// A hidden command of this same binary, even if its file has been replaced since it started. It has no environment.
pub fn own(subcommand: &str) -> io::Result<Command> {
    let binary = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    };
    let mut command = Command::new(binary);
    command.arg(subcommand).env_clear();
    Ok(command)
}

/// The process ends when the `Child` is dropped.
pub fn spawn(command: &mut Command) -> io::Result<(Child, ChildStdin, ChildStdout)> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (stdin, stdout) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .ok_or(io::ErrorKind::BrokenPipe)?;
    Ok((child, stdin, stdout))
}

/// A message to or from a child: one line of JSON.
pub fn line(message: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
