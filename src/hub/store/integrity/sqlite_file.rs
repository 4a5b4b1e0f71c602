//! Watches SQLite's files. SQLite itself goes on writing to one that was deleted, and mixes the pages that it remembers
//! with those of one that was overwritten.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{ConnectOptions, Connection};

use super::{Damage, Result};

/// A device and an inode.
type FileId = (u64, u64);

pub struct DatabaseFile {
    path: PathBuf,
    /// The database and its log, as they were opened.
    files: [(PathBuf, Option<FileId>); 2],
    /// Its length and time after this process last wrote.
    written: Mutex<Option<(u64, SystemTime)>>,
    /// While one connection is open, SQLite does not delete the log, and a deleted database can still be read.
    anchor: tokio::sync::Mutex<Option<SqliteConnection>>,
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn identify(path: PathBuf) -> (PathBuf, Option<FileId>) {
    let id = std::fs::metadata(&path)
        .ok()
        .map(|file| (file.dev(), file.ino()));
    (path, id)
}

impl DatabaseFile {
    pub async fn watch(path: &Path) -> Result<Self> {
        let mut anchor = SqliteConnectOptions::new().filename(path).connect().await?;
        sqlx::query("SELECT COUNT(*) FROM formats")
            .execute(&mut anchor)
            .await?;
        // The log lies beside the file that a symbolic link leads to.
        let log = with_suffix(
            &path.canonicalize().unwrap_or_else(|_| path.to_owned()),
            "-wal",
        );
        let file = Self {
            path: path.to_owned(),
            files: [path.to_owned(), log].map(identify),
            written: Mutex::default(),
            anchor: Some(anchor).into(),
        };
        file.note_write();
        Ok(file)
    }

    fn length_and_time(&self) -> Option<(u64, SystemTime)> {
        let file = std::fs::metadata(&self.path).ok()?;
        Some((file.len(), file.modified().ok()?))
    }

    pub fn note_write(&self) {
        *self.written.lock().unwrap_or_else(PoisonError::into_inner) = self.length_and_time();
    }

    /// Whether another process has written to it. That may be a harmless checkpoint.
    pub fn was_touched(&self) -> bool {
        *self.written.lock().unwrap_or_else(PoisonError::into_inner) != self.length_and_time()
    }

    pub fn overwritten(&self) -> Damage {
        Damage::File {
            path: self.path.clone(),
            fate: "overwritten",
        }
    }

    /// Fails unless the names still lead to the files that were opened.
    pub fn check(&self) -> std::result::Result<(), Damage> {
        for (path, id) in self.files.iter().filter(|(_, id)| id.is_some()) {
            let fate = match std::fs::metadata(path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => "deleted",
                Ok(file) if Some((file.dev(), file.ino())) != *id => "replaced",
                Ok(file) if file.len() == 0 && *path == self.path => "cut to nothing",
                _ => continue,
            };
            return Err(Damage::File {
                path: path.clone(),
                fate,
            });
        }
        Ok(())
    }

    /// Copies what is still open of a file that was deleted or replaced. Gives the copy's path, if that worked.
    pub async fn rescue(&self) -> Option<PathBuf> {
        let is_unlinked = |(path, id): &(PathBuf, Option<FileId>)| identify(path.clone()).1 != *id;
        if !self.files.iter().any(is_unlinked) {
            return None;
        }
        let copy = tempfile::NamedTempFile::new_in(self.path.parent()?).ok()?;
        let mut anchor = self.anchor.lock().await;
        let vacuum = sqlx::query("VACUUM INTO $1").bind(copy.path().to_string_lossy().into_owned());
        vacuum.execute(anchor.as_mut()?).await.ok()?;
        let path = with_suffix(&self.path, ".rescued");
        copy.persist(&path).ok()?.sync_all().ok()?;
        Some(path)
    }

    pub async fn close(&self) {
        let anchor = self.anchor.lock().await.take();
        if let Some(anchor) = anchor {
            _ = anchor.close().await;
        }
    }
}
