//! A backup is one line about itself, with the keys, and then the store's own lines.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::data_dir::{self, DATABASE, MARK_FILE, write_private};
use super::key_files::{self, KeyFiles};
use super::now;
use crate::store::{self, Location, Store};

const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Heading {
    /// Its own format, and that of the database that it was made from.
    backup: u64,
    #[serde(default)]
    database: usize,
    #[serde(default)]
    created: i64,
    #[serde(default)]
    files: BTreeMap<String, String>,
}

/// With the keys that the hub runs on, whatever has become of their files.
pub fn heading(key_files: &KeyFiles) -> anyhow::Result<String> {
    let files = key_files
        .texts()
        .into_iter()
        .map(|(name, text)| (name.to_owned(), text.to_owned()))
        .collect();
    Ok(serde_json::to_string(&Heading {
        backup: FORMAT,
        database: store::BACKUP_FORMAT,
        created: now(),
        files,
    })?)
}

/// Gives when the backup was made, and how many offline sites it holds. A failure leaves `path` empty.
pub async fn restore(
    path: &Path,
    database: Option<&Location>,
    mut lines: mpsc::Receiver<String>,
) -> anyhow::Result<(i64, usize)> {
    // A new volume has the first of these.
    let is_other = |entry: &std::fs::DirEntry| entry.file_name() != "lost+found";
    let is_empty = std::fs::read_dir(path).map_or(true, |entries| {
        !entries.flatten().any(|entry| is_other(&entry))
    });
    ensure!(
        is_empty,
        "{} is not empty; a backup is restored into a new directory",
        path.display()
    );
    let heading: Heading = serde_json::from_str(&lines.recv().await.unwrap_or_default())
        .ok()
        .context("it is not a towline backup")?;
    ensure!(
        heading.backup <= FORMAT && heading.database <= store::FORMAT,
        "a newer towline made it; restore it with that version"
    );
    let _lock = data_dir::lock(path)?;
    let restored = fill(path, database, &heading, &mut lines).await;
    if restored.is_err() {
        _ = std::fs::remove_dir_all(path.join("keys"));
        for name in [DATABASE, "hub.db-wal", "hub.db-shm", "hub.lock", MARK_FILE] {
            _ = std::fs::remove_file(path.join(name));
        }
    }
    Ok((heading.created, restored?))
}

/// The keys come last, so that no hub starts on half of it.
async fn fill(
    path: &Path,
    database: Option<&Location>,
    heading: &Heading,
    lines: &mut mpsc::Receiver<String>,
) -> anyhow::Result<usize> {
    let text = |name: &str| heading.files.get(name).cloned().context("it is missing");
    let key_files = KeyFiles::parse(text, |name| format!("its {name} is damaged"))?;
    let location = data_dir::locate(path, database)?;
    let store = Store::open(
        &location,
        key_files.data_key()?,
        Some(&path.join(MARK_FILE)),
    )
    .await;
    let store = store.with_context(|| format!("cannot open {location}"))?;
    let filling = async {
        let mut tx = store.write_unverified().await?;
        ensure!(
            tx.has_no_rows().await?,
            "{location} has a hub already; a backup is restored into an empty one"
        );
        let held = tx.restore(lines).await?;
        let verified = key_files.verify(&mut tx, Path::new(""), &location).await;
        verified.context("it holds no whole hub")?;
        tx.skip_event_sequences(now()).await?;
        tx.commit().await?;
        Ok(held)
    };
    let held = filling.await;
    store.close().await;
    let held = held?;
    if database.is_some() {
        data_dir::mark_shared(path)?;
    }
    key_files::mark_in_use(path);
    for (name, text) in key_files.texts() {
        write_private(&path.join(name), text)?;
    }
    Ok(held)
}
