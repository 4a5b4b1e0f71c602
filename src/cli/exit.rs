//! Turns the result of a command into a last message and an exit code.
//!
//! An ordinary error is printed, and the exit code is 1. The error types here ask for something
//! else.

use std::fmt::Display;
use std::process::ExitCode;

use super::output::{StdoutClosed, say};

/// This is the code that clap uses for the mistakes that it finds itself.
const USAGE_EXIT_CODE: u8 = 2;

/// The command was called wrongly, in a way that clap cannot see. The exit code is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

/// Returns an error that is printed like any other, and exits with 2.
pub fn usage_error(message: impl Display) -> anyhow::Error {
    UsageError(message.to_string()).into()
}

/// The command has printed all there is to say. The exit code is 1.
#[derive(Debug, thiserror::Error)]
#[error("it failed")]
pub struct SilentFailure;

/// A program that the command ran has ended with this code, which becomes ours.
#[derive(Debug, thiserror::Error)]
#[error("it exited with {0}")]
pub struct ChildExitCode(pub u8);

/// Prints the error, if there is one to print, and returns the exit code.
pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    if error.is::<SilentFailure>() {
        return ExitCode::FAILURE;
    }
    if let Some(ChildExitCode(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }

    say(format!("error: {error:#}"));
    if error.is::<UsageError>() {
        ExitCode::from(USAGE_EXIT_CODE)
    } else {
        ExitCode::FAILURE
    }
}
