//! The files of the data directory, and how they are locked and written.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, bail};

use crate::store::DatabaseLocation;

/// The SQLite database. SQLite makes the next two files beside it.
pub const DATABASE_FILE: &str = "hub.db";
pub const WAL_FILE: &str = "hub.db-wal";
pub const SHARED_MEMORY_FILE: &str = "hub.db-shm";
/// A running hub holds a lock on this file.
pub const LOCK_FILE: &str = "hub.lock";
/// This file tells an older copy of the database from the present one.
pub const MARK_FILE: &str = "hub.mark";
/// The config of the built-in admin.
pub const ADMIN_CONFIG_FILE: &str = "admin.yaml";
/// This file keeps a start without `--database-url` from making an empty hub with the same keys.
pub const POSTGRESQL_MARKER_FILE: &str = "postgresql";
/// The URLs of the replica that runs on this directory, separated by spaces.
pub const URLS_FILE: &str = "hub.urls";
/// This file exists until a first start has committed, so that a start that was killed half way is
/// not taken for a lost hub.
pub const FIRST_START_FILE: &str = "first-start";
pub const KEYS_FOLDER: &str = "keys";
/// The certificate and key of the first CA.
pub const CA_FILE: &str = "keys/ca.pem";
/// The key that encrypts the sensitive rows of the database.
pub const DATA_KEY_FILE: &str = "keys/data.key";
/// This file travels with every copy of the keys, and so keeps a new replica from taking an emptied
/// database for a new one.
pub const KEYS_IN_USE_FILE: &str = "keys/in-use";

/// The operator that the audit log names for the commands that work on the data directory.
pub const AUDIT_OPERATOR: &str = "(data directory)";

/// Makes the data directory and its folder for keys, which only their owner can enter.
pub fn create_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.join(KEYS_FOLDER))
}

/// Makes the directory, and keeps a second hub out of it for as long as the result lives.
pub fn lock(path: &Path) -> anyhow::Result<File> {
    let file = create_folders(path)
        .and_then(|()| File::create(path.join(LOCK_FILE)))
        .with_context(|| format!("cannot use the data directory {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "another hub is running on {}; stop it, or use another --data-dir",
            path.display()
        ),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}

/// Writes a file that appears whole or not at all, and that only its owner can read.
pub fn write_private_file(path: &Path, content: &str) -> anyhow::Result<()> {
    write_atomically(path, content).with_context(|| format!("cannot write {}", path.display()))
}

fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content.as_bytes())?;
    file.persist(path)?.sync_all()?;
    File::open(folder)?.sync_all()
}

/// Fails if the directory was made for SQLite and `database` names PostgreSQL, or the other way
/// round.
pub fn check_database_kind(path: &Path, database: Option<&DatabaseLocation>) -> anyhow::Result<()> {
    let has_sqlite_file = path.join(DATABASE_FILE).exists();
    if database.is_some() && has_sqlite_file {
        bail!(
            "{} holds a SQLite hub; move it to PostgreSQL with `towline backup` and \
             `towline restore`",
            path.display()
        );
    }
    if database.is_none() && !has_sqlite_file && path.join(POSTGRESQL_MARKER_FILE).exists() {
        bail!(
            "{} belongs to a hub on PostgreSQL; pass its --database-url",
            path.display()
        );
    }
    Ok(())
}

/// Returns whether a hub on PostgreSQL has finished a start with this directory.
pub fn has_used_postgresql(path: &Path) -> bool {
    path.join(POSTGRESQL_MARKER_FILE).exists()
}

/// Records that the directory belongs to a hub on PostgreSQL.
pub fn write_postgresql_marker(path: &Path) -> anyhow::Result<()> {
    write_private_file(
        &path.join(POSTGRESQL_MARKER_FILE),
        "This hub's database is in PostgreSQL.\n",
    )
}

/// Returns where the database is. A missing SQLite file is made here, readable only by its owner,
/// because SQLite gives its other files the mode of that one.
pub fn prepare_location(
    path: &Path,
    database: Option<&DatabaseLocation>,
) -> anyhow::Result<DatabaseLocation> {
    if let Some(database) = database {
        return Ok(database.clone());
    }
    let file = path.join(DATABASE_FILE);
    if !file.exists() {
        write_private_file(&file, "")?;
    }
    Ok(DatabaseLocation::Sqlite(file))
}
