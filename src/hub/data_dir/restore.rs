//! The header of a backup, and `towline restore`.
//!
//! A backup is one line of JSON about itself, with the keys, followed by the store's own lines.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use futures::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::files::{
    self, DATABASE_FILE, KEYS_FOLDER, LOCK_FILE, MARK_FILE, SHARED_MEMORY_FILE, WAL_FILE,
};
use super::key_files::{self, KeyFiles};
use super::open::DataDir;
use crate::clock::Clock;
use crate::store::{self, DatabaseLocation};

const BACKUP_FORMAT: u64 = 1;

/// The first line of a backup.
#[derive(Serialize, Deserialize)]
struct BackupHeader {
    #[serde(rename = "backup")]
    backup_format: u64,
    /// The format of the database's rows that follow.
    #[serde(default, rename = "database")]
    database_format: usize,
    /// When the backup was made, in Unix seconds.
    #[serde(default)]
    created: i64,
    /// The text of each key file, by its path in the data directory.
    #[serde(default)]
    files: BTreeMap<String, String>,
}

impl DataDir {
    /// Returns the first line of a backup. It has the keys that the hub runs on, whatever has
    /// become of their files.
    pub fn backup_header(&self) -> serde_json::Result<String> {
        let files = self
            .key_files
            .texts()
            .map(|(name, text)| (name.to_owned(), text.to_owned()));
        serde_json::to_string(&BackupHeader {
            backup_format: BACKUP_FORMAT,
            database_format: store::FORMAT,
            created: self.clock.now(),
            files: files.into(),
        })
    }
}

/// What [`restore`] has learnt about a backup.
pub struct RestoredBackup {
    /// When the backup was made, in Unix seconds.
    pub created: i64,
    /// How many offline sites it holds. They get no bundle until an operator resumes them.
    pub offline_sites: usize,
}

/// Restores the `lines` of a backup into an empty directory and database. A failure leaves `path`
/// empty.
pub fn restore<'a>(
    path: &'a Path,
    database: Option<&'a DatabaseLocation>,
    mut lines: mpsc::Receiver<String>,
) -> LocalBoxFuture<'a, anyhow::Result<RestoredBackup>> {
    Box::pin(async move {
        ensure!(
            is_empty(path),
            "{} is not empty; a backup is restored into a new directory",
            path.display()
        );
        let header = parse_header(&lines.recv().await.unwrap_or_default())?;

        let _lock = files::lock(path)?;
        match fill_directory(path, database, &header, &mut lines).await {
            Ok(offline_sites) => Ok(RestoredBackup {
                created: header.created,
                offline_sites,
            }),
            Err(error) => {
                remove_restored_files(path);
                Err(error)
            }
        }
    })
}

/// Returns whether the directory is missing, or has no more than a new volume has.
fn is_empty(path: &Path) -> bool {
    let Ok(entries) = fs::read_dir(path) else {
        return true;
    };
    entries
        .flatten()
        .all(|entry| entry.file_name() == "lost+found")
}

fn parse_header(line: &str) -> anyhow::Result<BackupHeader> {
    // The parser's own message is dropped, since it could quote a key.
    let header: Option<BackupHeader> = serde_json::from_str(line).ok();
    let header = header.context("it is not a towline backup")?;
    ensure!(
        header.backup_format <= BACKUP_FORMAT && header.database_format <= store::FORMAT,
        "a newer towline made it; restore it with that version"
    );
    Ok(header)
}

/// Writes the database and then the keys, so that no hub starts on half of a backup. Returns the
/// number of offline sites.
async fn fill_directory(
    path: &Path,
    database: Option<&DatabaseLocation>,
    header: &BackupHeader,
    lines: &mut mpsc::Receiver<String>,
) -> anyhow::Result<usize> {
    let key_files = KeyFiles::parse(
        |name| header.files.get(name).cloned().context("it is missing"),
        |name| format!("its {name} is damaged"),
    )?;
    let data_dir = DataDir::connect_with_keys(path, database, key_files, Clock::SYSTEM).await?;
    let result = fill_database(&data_dir, lines).await;
    data_dir.store.close().await;
    let offline_sites = result?;

    if database.is_some() {
        files::write_postgresql_marker(path)?;
    }
    key_files::mark_in_use(path);
    for (name, text) in data_dir.key_files.texts() {
        files::write_private_file(&path.join(name), text)?;
    }
    Ok(offline_sites)
}

async fn fill_database(
    data_dir: &DataDir,
    lines: &mut mpsc::Receiver<String>,
) -> anyhow::Result<usize> {
    let location = &data_dir.location;
    let mut tx = data_dir.store.write_unverified().await?;
    ensure!(
        tx.has_no_rows().await?,
        "{location} has a hub already; a backup is restored into an empty one"
    );

    let offline_sites = tx.restore_backup(lines).await?;
    // The keys are in the backup and not yet on disk, so an error names them without a directory.
    let verified = data_dir
        .key_files
        .verify(&mut tx, Path::new(""), location)
        .await;
    verified.context("it holds no whole hub")?;
    tx.skip_event_sequences(data_dir.clock.now()).await?;
    tx.commit().await?;
    Ok(offline_sites)
}

fn remove_restored_files(path: &Path) {
    _ = fs::remove_dir_all(path.join(KEYS_FOLDER));
    for name in [
        DATABASE_FILE,
        WAL_FILE,
        SHARED_MEMORY_FILE,
        LOCK_FILE,
        MARK_FILE,
    ] {
        _ = fs::remove_file(path.join(name));
    }
}
