//! The ways in which the database can be other than the hub left it, each with its remedy.

use std::path::PathBuf;

use super::tables::Table;

const RESTORE: &str =
    "put a sound copy of the whole database back, or run `towline restore` with a backup";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error(
        "the hub's database is damaged: the table {table} {finding}; {RESTORE}; \
         with neither, `towline hub accept-loss` goes on with what is left"
    )]
    Table {
        table: &'static str,
        finding: String,
    },
    /// No command can go on with such a database.
    #[error("the hub's database is damaged: the table {table} {finding}; {RESTORE}")]
    Schema {
        table: &'static str,
        finding: &'static str,
    },
    #[error("the hub's database, hub.db, is damaged: {0}; {RESTORE}")]
    Pages(String),
    #[error(
        "the hub's database was put back to format {0}, by its table formats; start the hub again, to migrate it"
    )]
    OlderFormat(usize),
    #[error(
        "the hub's database now has format {0}, by its table formats, and only a newer towline can use that"
    )]
    NewerFormat(i64),
    #[error(
        "the hub's database is empty, though it has held this hub; {RESTORE}; \
         to start afresh with the same keys, run `towline hub accept-loss`"
    )]
    Empty,
    #[error("{} was {fate} while the hub had it open", path.display())]
    File { path: PathBuf, fate: &'static str },
}

impl Damage {
    pub(super) fn table(table: &Table, finding: impl Into<String>) -> Self {
        Self::Table {
            table: table.name,
            finding: finding.into(),
        }
    }
}
