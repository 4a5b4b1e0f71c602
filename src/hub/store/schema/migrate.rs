//! Brings a database to this version's format. Migrations only add, so an earlier hub goes on working beside a later one.

use regex::Regex;

use super::db::{Db, args};
use super::pools::{Location, Pools};
use super::{Damage, Error, Result, inspection, tables};

pub struct Migration {
    pub sql: &'static str,
    /// The oldest format whose hubs can still use the database afterwards. It is never above the previous release's.
    pub usable_from: i64,
}

/// A format's number is its place here, from 1.
pub const MIGRATIONS: &[Migration] = &[
    Migration {
        sql: include_str!("migrations/0001.sql"),
        usable_from: 1,
    },
    Migration {
        sql: include_str!("migrations/0002.sql"),
        usable_from: 1,
    },
];

pub const NO_FORMAT: Damage = Damage::Schema {
    table: tables::FORMATS.name,
    finding: "is missing or empty",
};

/// Text sorts by its bytes in both, and `/*NAME ...*/` is for one alone.
fn dialect(sql: &str, db: &Db) -> String {
    let own = if db.is_shared() {
        "/*postgres "
    } else {
        "/*sqlite "
    };
    let sql: String = sql
        .split_inclusive("*/")
        .map(|part| {
            if part.contains(own) {
                part.replace(own, "").replace("*/", "")
            } else {
                part.to_owned()
            }
        })
        .collect();
    if db.is_shared() {
        sql.replace(" BLOB", " BYTEA")
            .replace(" TEXT", " TEXT COLLATE \"C\"")
    } else {
        sql
    }
}

/// The database's format, if hubs of the format `ours` can use it.
pub async fn check(db: &mut Db, ours: usize) -> Result<usize> {
    let sql = "SELECT COALESCE(MAX(format), 0), COALESCE(MAX(usable_from), 0) FROM formats";
    let (format, usable_from): (i64, i64) = db.all(sql, args![]).await?.pop().unwrap_or_default();
    if usable_from > ours as i64 {
        Err(Error::TooNew(format))
    } else {
        Ok(format as usize)
    }
}

async fn begin(pools: &Pools, ours: usize) -> Result<(Db, usize)> {
    let mut db = pools.write().await?;
    db.run("CREATE TABLE IF NOT EXISTS formats (format BIGINT PRIMARY KEY, usable_from BIGINT NOT NULL)", args![])
        .await?;
    let format = check(&mut db, ours).await?;
    if format == 0 {
        let present = inspection::table_names(&mut db).await?;
        if [tables::COMMITS.name, tables::PLACEMENTS.name]
            .iter()
            .any(|name| present.contains(*name))
        {
            return Err(NO_FORMAT.into());
        }
    }
    Ok((db, format))
}

pub async fn migrate(pools: &Pools, location: &Location, migrations: &[Migration]) -> Result<()> {
    let (mut db, mut format) = begin(pools, migrations.len()).await?;
    if let (Pools::Sqlite { writer, .. }, Location::File(path), true) =
        (pools, location, (1..migrations.len()).contains(&format))
    {
        db.commit().await?;
        let folder = path.parent().unwrap_or(path);
        // An empty file of the right mode, which takes its name only once it is whole.
        let copy = tempfile::NamedTempFile::new_in(folder).map_err(Error::Copy)?;
        sqlx::query("VACUUM INTO $1")
            .bind(copy.path().to_string_lossy().into_owned())
            .execute(writer)
            .await?;
        copy.persist(path.with_extension(format!("db.format-{format}")))
            .map_err(Into::into)
            .and_then(|file| file.sync_all())
            .map_err(Error::Copy)?;
        (db, format) = begin(pools, migrations.len()).await?;
    }
    for (index, Migration { sql, usable_from }) in migrations.iter().enumerate().skip(format) {
        db.run_script(dialect(sql, &db)).await?;
        db.run(
            "INSERT INTO formats (format, usable_from) VALUES ($1, $2)",
            args![index as i64 + 1, *usable_from],
        )
        .await?;
    }
    db.commit().await
}

/// Makes each table that is missing anew, empty and with its indexes.
pub async fn create_missing_tables(db: &mut Db) -> Result<()> {
    let present = inspection::table_names(db).await?;
    let scripts = Vec::from_iter(
        MIGRATIONS
            .iter()
            .map(|migration| dialect(migration.sql, db)),
    )
    .concat();
    for table in tables::all().filter(|table| !present.contains(table.name)) {
        let name = table.name;
        let start = format!(
            r"CREATE TABLE (IF NOT EXISTS )?{name}|CREATE INDEX \w+ ON {name}|INSERT INTO {name}"
        );
        let Ok(statement) = Regex::new(&format!("(?m)^({start}) [^;]*;")) else {
            continue;
        };
        for found in statement.find_iter(&scripts) {
            db.run_script(found.as_str().to_owned()).await?;
        }
    }
    Ok(())
}
