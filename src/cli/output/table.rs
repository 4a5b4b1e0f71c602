//! Aligns text in columns, as kubectl does.

use comfy_table::{Table, presets};

const SPACES_BETWEEN_COLUMNS: u16 = 2;

/// Returns a line of headings with `rows` below it.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings = headings.iter().map(ToString::to_string).collect();
    table_without_headings(std::iter::once(headings).chain(rows))
}

/// Returns one line for each row. A control character in a cell, even a newline, becomes a space.
pub fn table_without_headings(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| cell.replace(char::is_control, " ")));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, SPACES_BETWEEN_COLUMNS));
    }
    table.trim_fmt()
}

/// Returns a line `Name:  value` for each pair, with the values aligned.
pub fn facts(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let rows = pairs
        .into_iter()
        .map(|(name, value)| vec![format!("{name}:"), value]);
    table_without_headings(rows)
}
