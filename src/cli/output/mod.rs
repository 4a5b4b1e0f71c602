//! Writing to the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use towline_console::display::harmless;

/// Standard output was closed, as `| head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ReaderLeft;

pub fn print(text: impl Display) -> anyhow::Result<()> {
    print_parts(&[&harmless(&text.to_string()), "\n"])
}

/// Byte for byte.
pub fn print_parts(parts: &[impl AsRef<str>]) -> anyhow::Result<()> {
    let mut out = io::BufWriter::with_capacity(32 << 10, io::stdout().lock());
    match parts
        .iter()
        .try_for_each(|part| out.write_all(part.as_ref().as_bytes()))
        .and_then(|()| out.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        other => Ok(other?),
    }
}

/// `format` is `json` or `yaml`.
pub fn print_object(object: &serde_json::Value, format: &str) -> anyhow::Result<()> {
    print(if format == "json" {
        format!("{object:#}")
    } else {
        serde_saphyr::to_string(object)?.trim_end().to_owned()
    })
}

/// To standard error, where a failure has nowhere to be reported.
pub fn say(text: impl Display) {
    _ = writeln!(io::stderr().lock(), "{}", harmless(&text.to_string()));
}

/// Aligned columns, as kubectl prints them.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| cell.replace(char::is_control, " ")));
    }
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn facts(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    table(
        pairs
            .into_iter()
            .map(|(name, value)| vec![format!("{name}:"), value]),
    )
}
