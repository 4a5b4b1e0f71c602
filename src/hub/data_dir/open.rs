//! Opens the database of a data directory, and checks that it belongs to the keys there.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::files::{self, DATABASE_FILE, FIRST_START_FILE, MARK_FILE, POSTGRESQL_MARKER_FILE};
use super::key_files::{self, KeyFiles, make_keys};
use super::loss::{Absence, EarlierUse, sqlite_file_absence};
use crate::clock::Clock;
use crate::store::{DataKey, DatabaseLocation, Store};

/// An open data directory.
pub struct DataDir {
    pub store: Store,
    pub(super) path: PathBuf,
    pub(super) location: DatabaseLocation,
    /// The keys as they were read at the start, whatever has become of their files since.
    pub(super) key_files: KeyFiles,
    pub(super) clock: Clock,
}

/// How much of the database is read into memory as it is checked.
#[derive(Clone, Copy)]
pub enum Loading {
    /// Every cluster is loaded, as a running hub needs.
    WholeFleet,
    CheckOnly,
}

impl DataDir {
    /// Opens the directory for the hub itself, and loads the fleet into memory.
    ///
    /// A database is made only where no hub has run. Keys are made only for a new database, since
    /// new keys over an old one would lock every site out.
    pub async fn open_or_create(
        path: &Path,
        database: Option<&DatabaseLocation>,
        clock: Clock,
    ) -> anyhow::Result<Self> {
        files::check_database_kind(path, database)?;
        let earlier_use = EarlierUse::find(path, clock.now());
        match database {
            None => prepare_for_sqlite(path, earlier_use.as_ref())?,
            Some(database) => prepare_for_postgresql(path, database, earlier_use.as_ref()).await?,
        }

        let data_dir = Self::connect(path, database, clock).await?;
        if data_dir.store.is_blank().await? {
            if let Some(earlier_use) = earlier_use {
                return Err(earlier_use.lost_database_error(&data_dir.location, Absence::Empty));
            }
            data_dir.initialise_database().await?;
        }
        let first_start = path.join(FIRST_START_FILE);
        if first_start.exists() {
            fs::remove_file(first_start)
                .with_context(|| format!("cannot use {}", path.display()))?;
        }

        data_dir.verify(Loading::WholeFleet).await?;
        key_files::mark_in_use(path);
        if database.is_some() && !path.join(POSTGRESQL_MARKER_FILE).exists() {
            files::write_postgresql_marker(path)?;
        }
        Ok(data_dir)
    }

    /// Opens an existing hub's directory for a command, which works whether that hub runs or not.
    pub(super) async fn open_existing(
        path: &Path,
        database: Option<&DatabaseLocation>,
        clock: Clock,
    ) -> anyhow::Result<Self> {
        if database.is_none()
            && let Some(absence) = sqlite_file_absence(path)
        {
            let is_for_postgresql = path.join(POSTGRESQL_MARKER_FILE).exists();
            let file = path.join(DATABASE_FILE);
            return Err(match EarlierUse::find(path, clock.now()) {
                Some(earlier_use) if !is_for_postgresql => {
                    earlier_use.lost_database_error(file.display(), absence)
                }
                _ => no_hub_error(path),
            });
        }

        let data_dir = Self::connect(path, database, clock).await?;
        if data_dir.store.is_blank().await? {
            return Err(match EarlierUse::find(path, clock.now()) {
                Some(earlier_use) => {
                    earlier_use.lost_database_error(&data_dir.location, Absence::Empty)
                }
                None => no_hub_error(path),
            });
        }
        data_dir.verify(Loading::CheckOnly).await?;
        Ok(data_dir)
    }

    /// Reads the keys and connects to the database, without checking what it holds.
    pub(super) async fn connect(
        path: &Path,
        database: Option<&DatabaseLocation>,
        clock: Clock,
    ) -> anyhow::Result<Self> {
        let key_files = KeyFiles::read(path)?;
        Self::connect_with_keys(path, database, key_files, clock).await
    }

    /// Does as [`Self::connect`], with keys that need not be on disk.
    pub(super) async fn connect_with_keys(
        path: &Path,
        database: Option<&DatabaseLocation>,
        key_files: KeyFiles,
        clock: Clock,
    ) -> anyhow::Result<Self> {
        let location = files::prepare_location(path, database)?;
        let mark_file = path.join(MARK_FILE);
        let store = Store::open(&location, key_files.data_key()?, Some(&mark_file))
            .await
            .with_context(|| format!("cannot open {location}"))?;
        Ok(Self {
            store,
            path: path.to_owned(),
            location,
            key_files,
            clock,
        })
    }

    async fn initialise_database(&self) -> anyhow::Result<()> {
        let mut tx = self.store.write_unverified().await?;
        // Another replica may have been first.
        if tx.is_blank().await? {
            self.key_files.install(&mut tx).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Checks the database against the keys and its checksums. It rebuilds what is damaged and can
    /// be rebuilt, and fails for the rest.
    pub(super) async fn verify(&self, loading: Loading) -> anyhow::Result<()> {
        self.key_files
            .refuse_foreign_data_key(&self.store, &self.path, &self.location)
            .await?;
        match loading {
            Loading::WholeFleet => self.store.load_cache().await?,
            Loading::CheckOnly => self.store.inspect_and_repair().await?,
        }
        let mut tx = self.store.read().await?;
        self.key_files
            .verify(&mut tx, &self.path, &self.location)
            .await
    }

    /// Writes the key files again if they are gone, and returns warnings for operators.
    pub fn repair_key_files(&self) -> Vec<String> {
        self.key_files.repair(&self.path)
    }
}

/// Begins a first start if there is no SQLite database, unless there should be one.
fn prepare_for_sqlite(path: &Path, earlier_use: Option<&EarlierUse>) -> anyhow::Result<()> {
    let Some(absence) = sqlite_file_absence(path) else {
        return Ok(());
    };
    if let Some(earlier_use) = earlier_use {
        let file = path.join(DATABASE_FILE);
        return Err(earlier_use.lost_database_error(file.display(), absence));
    }
    files::write_private_file(
        &path.join(FIRST_START_FILE),
        "The first start of this hub has not finished.\n",
    )?;
    make_keys(path)
}

/// Makes keys if the directory has none, provided that the database is a new one.
async fn prepare_for_postgresql(
    path: &Path,
    database: &DatabaseLocation,
    earlier_use: Option<&EarlierUse>,
) -> anyhow::Result<()> {
    if KeyFiles::exist(path) {
        return Ok(());
    }

    // Any key will do to see whether the database is blank.
    let placeholder_key = DataKey::new(&[0; key_files::DATA_KEY_BYTES]).context("no key")?;
    let store = Store::open(database, placeholder_key, None)
        .await
        .with_context(|| format!("cannot open {database}"))?;
    ensure!(
        store.is_blank().await?,
        "{database} has a hub, and {} lacks its keys; copy keys/ca.pem and keys/data.key from \
         another replica's",
        path.display()
    );
    if let Some(earlier_use) = earlier_use {
        return Err(earlier_use.lost_database_error(database, Absence::Empty));
    }
    make_keys(path)
}

fn no_hub_error(path: &Path) -> anyhow::Error {
    anyhow!(
        "{} holds no hub; start `towline hub` on it first, or pass its --database-url",
        path.display()
    )
}
