//! Watches SQLite's files, because SQLite itself does not. It goes on writing to a file that was
//! deleted, and mixes its cached pages with those of a file that was overwritten.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{ConnectOptions, Connection};

use crate::store::connection::MAX_LOG_BYTES;
use crate::store::{Damage, Result};

/// Identifies a file, whatever its name.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }

    fn at(path: &Path) -> Option<Self> {
        Some(Self::of(&std::fs::metadata(path).ok()?))
    }
}

/// A path, and the file that it led to when the database was opened.
struct OpenedFile {
    path: PathBuf,
    /// This is `None` if there was no such file.
    id: Option<FileId>,
}

impl OpenedFile {
    fn new(path: PathBuf) -> Self {
        let id = FileId::at(&path);
        Self { path, id }
    }
}

/// The metadata that changes when a file is written.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileState {
    length: u64,
    modified: SystemTime,
}

impl FileState {
    fn at(path: &Path) -> Option<Self> {
        let metadata = std::fs::metadata(path).ok()?;
        Some(Self {
            length: metadata.len(),
            modified: metadata.modified().ok()?,
        })
    }
}

/// The files of an open SQLite database.
pub struct SqliteFile {
    path: PathBuf,
    /// The database and its write-ahead log.
    opened: [OpenedFile; 2],
    /// The database file's state after this process last wrote or examined it.
    expected_state: Mutex<Option<FileState>>,
    /// A connection that stays open until [`Self::close`]. While it does, SQLite does not delete
    /// the log, and a database that was deleted can still be read through it.
    idle_connection: tokio::sync::Mutex<Option<SqliteConnection>>,
}

impl SqliteFile {
    /// Starts watching a database that has been migrated.
    pub async fn watch(path: &Path) -> Result<Self> {
        // SQLite opens the log only at a connection's first query.
        let mut connection = SqliteConnectOptions::new().filename(path).connect().await?;
        sqlx::query("SELECT COUNT(*) FROM formats")
            .execute(&mut connection)
            .await?;
        // Emptying the log must not wait for readers, which may be as slow as a backup.
        sqlx::query("PRAGMA busy_timeout = 0")
            .execute(&mut connection)
            .await?;

        // If the path is a symbolic link, the log lies beside its target.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let log_path = with_suffix(&target, "-wal");
        Ok(Self {
            path: path.to_owned(),
            opened: [OpenedFile::new(path.to_owned()), OpenedFile::new(log_path)],
            expected_state: Mutex::new(FileState::at(path)),
            idle_connection: tokio::sync::Mutex::new(Some(connection)),
        })
    }

    fn expected_state(&self) -> MutexGuard<'_, Option<FileState>> {
        self.expected_state
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that all changes to the file so far are accounted for.
    pub fn accept_current_state(&self) {
        *self.expected_state() = FileState::at(&self.path);
    }

    /// Returns whether another process has written to the file. That may be a harmless checkpoint.
    pub fn was_modified_externally(&self) -> bool {
        *self.expected_state() != FileState::at(&self.path)
    }

    /// Returns whether the write-ahead log is larger than small commits make it.
    pub fn has_large_log(&self) -> bool {
        let [_, log] = &self.opened;
        FileState::at(&log.path).is_some_and(|state| state.length > MAX_LOG_BYTES)
    }

    /// Empties the write-ahead log if it is large, since SQLite would keep it until later commits.
    /// That may write to the database's file. It does nothing while a reader needs the log.
    pub async fn shrink_log(&self) {
        if !self.has_large_log() {
            return;
        }
        if let Some(connection) = self.idle_connection.lock().await.as_mut() {
            let checkpoint = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)");
            if let Err(error) = checkpoint.execute(connection).await {
                tracing::warn!("cannot empty the database's write-ahead log: {error}");
            }
        }
    }

    /// Returns the damage to report if this file turns out to have been overwritten.
    pub fn overwritten(&self) -> Damage {
        Damage::File {
            path: self.path.clone(),
            action: "overwritten",
        }
    }

    /// Fails unless the paths still lead to the files that were opened, and the database has not
    /// been truncated to nothing.
    pub fn check_still_linked(&self) -> Result<(), Damage> {
        for file in &self.opened {
            let Some(opened_id) = file.id else {
                continue;
            };
            let action = match std::fs::metadata(&file.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => "deleted",
                Ok(metadata) if FileId::of(&metadata) != opened_id => "replaced",
                // The log is often empty, but the database never is.
                Ok(metadata) if metadata.len() == 0 && file.path == self.path => "cut to nothing",
                _ => continue,
            };
            return Err(Damage::File {
                path: file.path.clone(),
                action,
            });
        }
        Ok(())
    }

    /// Copies a database that was deleted or replaced, and is still open, to `hub.db.rescued`.
    /// Returns the copy's path, or `None` if no file was unlinked or the copy failed.
    pub async fn rescue(&self) -> Option<PathBuf> {
        if self
            .opened
            .iter()
            .all(|file| FileId::at(&file.path) == file.id)
        {
            return None;
        }

        let copy = tempfile::NamedTempFile::new_in(self.path.parent()?).ok()?;
        let mut connection = self.idle_connection.lock().await;
        sqlx::query("VACUUM INTO $1")
            .bind(copy.path().to_string_lossy().into_owned())
            .execute(connection.as_mut()?)
            .await
            .ok()?;

        let rescued_path = with_suffix(&self.path, ".rescued");
        let rescued = copy.persist(&rescued_path).ok()?;
        rescued.sync_all().ok()?;
        Some(rescued_path)
    }

    /// Closes the connection that keeps the files open.
    pub async fn close(&self) {
        let connection = self.idle_connection.lock().await.take();
        if let Some(connection) = connection {
            _ = connection.close().await;
        }
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
