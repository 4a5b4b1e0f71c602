//! Turns each kind of object into a [`Row`]: its cells in a table, and its JSON document.
//!
//! Scripts rely on the documents, so a field may be added, but not renamed or removed.

mod access;
mod fleet;
mod history;
mod stored;

use serde_json::Value;
use towline_console::display::{or_none, since};

pub use self::fleet::unmanaged_release_row;
use crate::cli::output::{DocumentFormat, table_without_headings};

/// The values of `-o` for a list.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ListFormat {
    Wide,
    Json,
    Yaml,
}

/// How rows are printed.
#[derive(Clone, Copy)]
pub enum ListStyle {
    Table(Columns),
    Documents(DocumentFormat),
}

/// Which columns a table has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    Default,
    /// The table also has the columns that are only for `-o wide`.
    All,
}

impl From<Option<ListFormat>> for ListStyle {
    fn from(format: Option<ListFormat>) -> Self {
        match format {
            None => Self::Table(Columns::Default),
            Some(ListFormat::Wide) => Self::Table(Columns::All),
            Some(ListFormat::Json) => Self::Documents(DocumentFormat::Json),
            Some(ListFormat::Yaml) => Self::Documents(DocumentFormat::Yaml),
        }
    }
}

/// One object, in both of the forms in which `get` can print it.
pub struct Row {
    pub cells: Vec<Cell>,
    /// The object in the shape of a Kubernetes object, with `metadata`, `spec` and `status`.
    pub json: Value,
}

impl Row {
    /// Returns the headings of the cells that `columns` selects.
    pub fn headings(&self, columns: Columns) -> Vec<String> {
        let cells = self.shown_cells(columns);
        cells.map(|cell| cell.heading.to_owned()).collect()
    }

    /// Returns the texts of the cells that `columns` selects.
    pub fn texts(&self, columns: Columns) -> Vec<String> {
        let cells = self.shown_cells(columns);
        cells.map(|cell| cell.text.clone()).collect()
    }

    fn shown_cells(&self, columns: Columns) -> impl Iterator<Item = &Cell> {
        let cells = self.cells.iter();
        cells.filter(move |cell| columns == Columns::All || !cell.is_wide)
    }
}

/// One value in a table, with the heading of its column.
pub struct Cell {
    heading: &'static str,
    pub text: String,
    /// Whether the cell is shown only with `-o wide`.
    is_wide: bool,
    /// Whether the text changes merely as time passes, which a watch ignores.
    pub is_age: bool,
}

impl Cell {
    fn new(heading: &'static str, text: impl ToString) -> Self {
        Self {
            heading,
            text: text.to_string(),
            is_wide: false,
            is_age: false,
        }
    }

    /// Returns a cell that shows `<none>` in place of an empty text.
    fn or_none(heading: &'static str, text: impl ToString) -> Self {
        Self::new(heading, or_none(text.to_string()))
    }

    /// Returns a cell like [`Self::or_none`] that is shown only with `-o wide`.
    fn wide(heading: &'static str, text: impl ToString) -> Self {
        Self {
            is_wide: true,
            ..Self::or_none(heading, text)
        }
    }

    /// Returns a cell with the time since `unix_seconds`, such as `5m`.
    fn age(heading: &'static str, unix_seconds: i64) -> Self {
        Self {
            is_age: true,
            ..Self::new(heading, since(unix_seconds))
        }
    }
}

/// Aligns rows of one kind under the headings of the first.
pub fn rows_to_table(rows: &[Row], columns: Columns) -> String {
    let mut lines = Vec::new();
    if let Some(first) = rows.first() {
        lines.push(first.headings(columns));
    }
    lines.extend(rows.iter().map(|row| row.texts(columns)));
    table_without_headings(lines)
}
