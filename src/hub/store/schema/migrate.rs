//! Brings a database to this version's format. Each migration says which earlier hubs can go on
//! using the database.

use std::path::Path;

use regex::Regex;
use sqlx::SqlitePool;

use super::{CLUSTER_PLANS, COMMITS, FORMATS, all_tables};
use crate::store::connection::{DatabaseLocation, Pools, SqlTx, args};
use crate::store::{Damage, Error, Result};

/// The step from one format of the database to the next.
#[derive(Clone, Copy)]
pub struct Migration {
    /// A script for both databases. See [`translate`] for the differences that it can express.
    pub sql: &'static str,
    /// The oldest format whose hubs can still use the database afterwards.
    pub usable_from: i64,
}

/// Every migration, oldest first. The first makes format 1. A released migration is never edited.
pub const MIGRATIONS: &[Migration] = &[
    Migration {
        sql: include_str!("migrations/0001.sql"),
        usable_from: 1,
    },
    Migration {
        sql: include_str!("migrations/0002.sql"),
        usable_from: 1,
    },
    Migration {
        sql: include_str!("migrations/0003.sql"),
        usable_from: 3,
    },
];

/// The format of the database that this version writes.
pub const FORMAT: usize = MIGRATIONS.len();

/// The damage of a database that has tables but does not say which format they have.
pub const FORMAT_UNKNOWN: Damage = Damage::Schema {
    table: FORMATS.name,
    finding: "is missing or empty",
};

/// Runs those of `migrations` that the database lacks, in one transaction. An SQLite file that
/// already has a format is copied first.
pub async fn migrate(
    pools: &Pools,
    location: &DatabaseLocation,
    migrations: &[Migration],
) -> Result<()> {
    let newest_format = migrations.len();
    let mut db = pools.begin_write().await?;
    let mut format = prepare_formats_table(&mut db, newest_format).await?;

    if let Pools::Sqlite { writer, .. } = pools
        && let DatabaseLocation::Sqlite(path) = location
        && (1..newest_format).contains(&format)
    {
        // SQLite cannot make the copy inside a transaction.
        db.commit().await?;
        copy_sqlite_file(writer, path, format).await?;
        db = pools.begin_write().await?;
        format = prepare_formats_table(&mut db, newest_format).await?;
    }

    for (index, migration) in migrations.iter().enumerate().skip(format) {
        let script = translate(migration.sql, &db);
        db.execute_script(&script).await?;

        let insert = "INSERT INTO formats (format, usable_from) VALUES ($1, $2)";
        let new_format = index as i64 + 1;
        db.execute(insert, args![new_format, migration.usable_from])
            .await?;
    }
    db.commit().await
}

/// Returns the database's format, which is 0 before the first migration. It fails
/// if a hub of `our_format` cannot use the database.
pub async fn read_format(db: &mut SqlTx, our_format: usize) -> Result<usize> {
    let select = "SELECT COALESCE(MAX(format), 0), COALESCE(MAX(usable_from), 0) FROM formats";
    let row: Option<(i64, i64)> = db.fetch_optional(select, args![]).await?;
    let (format, usable_from) = row.unwrap_or_default();
    if usable_from > our_format as i64 {
        return Err(Error::FormatTooNew(format));
    }
    Ok(format as usize)
}

/// Creates the table `formats` if it is missing, and returns the database's format.
async fn prepare_formats_table(db: &mut SqlTx, our_format: usize) -> Result<usize> {
    let create = "CREATE TABLE IF NOT EXISTS formats \
        (format BIGINT PRIMARY KEY, usable_from BIGINT NOT NULL)";
    db.execute(create, args![]).await?;

    let format = read_format(db, our_format).await?;
    if format == 0 {
        // A database that has the hub's tables is not new, but has lost its record of formats.
        let existing = db.table_names().await?;
        if existing.contains(COMMITS.name) || existing.contains(CLUSTER_PLANS.name) {
            return Err(FORMAT_UNKNOWN.into());
        }
    }
    Ok(format)
}

/// Copies `hub.db` to `hub.db.format-N`, where N is its present format.
async fn copy_sqlite_file(writer: &SqlitePool, path: &Path, format: usize) -> Result<()> {
    // The temporary file is private, and takes the final name only once it is complete.
    let folder = path.parent().unwrap_or(path);
    let copy = tempfile::NamedTempFile::new_in(folder).map_err(Error::CopyBeforeMigration)?;
    sqlx::query("VACUUM INTO $1")
        .bind(copy.path().to_string_lossy().into_owned())
        .execute(writer)
        .await?;

    let file = copy
        .persist(path.with_extension(format!("db.format-{format}")))
        .map_err(|error| Error::CopyBeforeMigration(error.into()))?;
    file.sync_all().map_err(Error::CopyBeforeMigration)
}

/// Adapts a migration's script to the database of `db`.
///
/// SQL inside `/*sqlite ...*/` or `/*postgres ...*/` runs on that database only. PostgreSQL also
/// gets its own name for blobs, and a collation that sorts text by its bytes, as SQLite does.
fn translate(sql: &str, db: &SqlTx) -> String {
    if db.is_postgres() {
        uncomment(sql, "/*postgres ")
            .replace(" BLOB", " BYTEA")
            .replace(" TEXT", " TEXT COLLATE \"C\"")
    } else {
        uncomment(sql, "/*sqlite ")
    }
}

/// Turns the comments that begin with `opening` into SQL.
fn uncomment(sql: &str, opening: &str) -> String {
    let mut result = String::new();
    for part in sql.split_inclusive("*/") {
        if part.contains(opening) {
            result.push_str(&part.replace(opening, "").replace("*/", ""));
        } else {
            result.push_str(part);
        }
    }
    result
}

/// Creates each missing table, with its indexes and initial rows, by running the migrations'
/// statements for that table.
pub async fn create_missing_tables(db: &mut SqlTx) -> Result<()> {
    let existing = db.table_names().await?;
    let scripts: String = MIGRATIONS
        .iter()
        .map(|migration| translate(migration.sql, db))
        .collect();

    for table in all_tables() {
        if existing.contains(table.name) {
            continue;
        }
        for statement in statements_that_create(table.name, &scripts) {
            db.execute_script(statement).await?;
        }
    }
    Ok(())
}

/// Finds the statements that create, index or fill a table. Each must start at the start of a line.
fn statements_that_create<'a>(table: &str, scripts: &'a str) -> Vec<&'a str> {
    let verbs = r"CREATE TABLE( IF NOT EXISTS)?|CREATE INDEX \w+ ON|INSERT INTO";
    let Ok(pattern) = Regex::new(&format!("(?m)^({verbs}) {table} [^;]*;")) else {
        return Vec::new();
    };
    pattern
        .find_iter(scripts)
        .map(|statement| statement.as_str())
        .collect()
}
