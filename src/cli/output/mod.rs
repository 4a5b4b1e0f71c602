//! Writes to the terminal: results with [`print`], and everything else with [`say`].
//!
//! Much of the text comes from sites and charts, so both escape whatever could steer a terminal.

pub mod changes;
mod progress;
mod table;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use towline_console::display::escape_control_characters;

pub use self::progress::{TerminalProgress, plan_display};
pub use self::table::{facts, table, table_without_headings};

const BUFFER_BYTES: usize = 32 << 10;

/// Standard output was closed, as `| head` does. The command stops, and counts as a success.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct StdoutClosed;

/// A format for scripts to read.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum DocumentFormat {
    Json,
    Yaml,
}

/// Prints `text` and a newline to standard output.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    print_verbatim(&[&escape_control_characters(&text.to_string()), "\n"])
}

/// Prints `parts` to standard output byte for byte, with nothing escaped and nothing added.
pub fn print_verbatim(parts: &[impl AsRef<str>]) -> anyhow::Result<()> {
    match write_to_stdout(parts) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        Err(error) => Err(error.into()),
    }
}

fn write_to_stdout(parts: &[impl AsRef<str>]) -> io::Result<()> {
    let mut stdout = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    for part in parts {
        stdout.write_all(part.as_ref().as_bytes())?;
    }
    stdout.flush()
}

/// Prints `document` as indented JSON, or as YAML.
pub fn print_document(document: &serde_json::Value, format: DocumentFormat) -> anyhow::Result<()> {
    match format {
        DocumentFormat::Json => print(format_args!("{document:#}")),
        DocumentFormat::Yaml => {
            let yaml = serde_saphyr::to_string(document)?;
            // A last block scalar may end in more newlines, and those are part of its value.
            print(yaml.strip_suffix('\n').unwrap_or(&yaml))
        }
    }
}

/// Prints a line to standard error. A failure is ignored, since there is nowhere to report it.
pub fn say(text: impl Display) {
    _ = writeln!(
        io::stderr().lock(),
        "{}",
        escape_control_characters(&text.to_string())
    );
}

/// Prints each of `lines` to standard error.
pub fn say_each(lines: &[String]) {
    for line in lines {
        say(line);
    }
}

/// Prints a warning to standard error.
pub fn warn(text: impl Display) {
    say(format!("warning: {text}"));
}

/// Returns what follows each line of a result that was not really carried out.
pub fn dry_run_suffix(is_dry_run: bool) -> &'static str {
    if is_dry_run { " (dry run)" } else { "" }
}
