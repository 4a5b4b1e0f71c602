//! The hub's database, in SQLite or PostgreSQL. All access is through a transaction, and a failed query is an error,
//! never an empty result.
//!
//! Writes take turns, among all hubs. Each hub keeps every cluster's row in memory, and brings that up to date before
//! each transaction, so work on a large fleet reads almost nothing and writes in batches.
//!
//! Rows that the hub did not write, and rows that are lost, are never taken for the truth: see `inspection`.

mod access;
mod applicants;
mod audit;
mod backup;
mod bundles;
mod censuses;
mod charts;
mod checked;
mod checksums;
mod cluster;
mod collect;
mod confirmation;
mod damage;
mod db;
mod events;
mod file;
mod history;
mod inspection;
mod mark;
mod migrate;
mod mirror;
mod objects;
mod pools;
mod profiles;
mod replicas;
mod rows;
mod seal;
mod shapes;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use access::{Token, TokenState};
pub use applicants::Applicant;
pub use audit::AuditEntry;
pub use backup::BACKUP_FORMAT;
pub use bundles::Inventory;
use checksums::Checksums;
pub use cluster::{AgentFacts, CloneSighting, Cluster, Entry, Presence, ReceiptMark};
pub use confirmation::{CredentialKind, Unconfirmed};
pub use damage::Damage;
use db::{Db, Value, args};
pub use events::Event;
use file::DatabaseFile;
use inspection::Integrity;
use mark::MarkFile;
pub use mirror::{Mirror, News};
pub use objects::{Kept, Set};
use pools::Pools;
pub use pools::{Location, Signals};
pub use rows::Row;
pub use seal::DataKey;
pub use shapes::{Placement, Shape};
use tokio::sync::{Mutex, OwnedMutexGuard};
use towline_model::{ClusterName, Digest};

pub const FORMAT: usize = migrate::MIGRATIONS.len();
/// How long a reader waits for this hub's writer, when all must be read again. It may be that writer itself.
const RELOAD_PATIENCE: Duration = Duration::from_secs(30);
/// SQLITE_CORRUPT and SQLITE_NOTADB.
const SQLITE_DAMAGE_CODES: [i32; 2] = [11, 26];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the hub's database failed: {0}")]
    Database(sqlx::Error),
    #[error(
        "the database has format {0} by its table formats, which a newer towline wrote and this one cannot use; run that version, or restore a backup"
    )]
    TooNew(i64),
    #[error("--database-url must be of the form postgres://USER:PASSWORD@HOST:PORT/DATABASE")]
    BadUrl,
    #[error("cannot copy the database before migrating it: {0}")]
    Copy(std::io::Error),
    #[error("it is damaged or cut short")]
    DamagedBackup,
    #[error("a backup was given up, because its reader left or took nothing for five minutes")]
    UnreadBackup,
    /// Says where and not what: a parser's message could quote values.
    #[error("the hub's database holds a row that cannot be read ({0})")]
    Unreadable(String),
    #[error("cannot decrypt {0}: keys/data.key is not the key that this database was written with")]
    WrongKey(String),
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(
        "the {0} {1} is not confirmed since the hub was restored; if it was not revoked, an admin at the hub runs \
         `towline hub confirm {0}/{1}`, or `--all`"
    )]
    Unconfirmed(CredentialKind, String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::error::DatabaseError;
        let sqlite = error
            .as_database_error()
            .and_then(|cause| cause.try_downcast_ref::<sqlx::sqlite::SqliteError>());
        // The low byte of an extended code is its primary code.
        let code = sqlite
            .and_then(|cause| cause.code()?.parse::<i32>().ok())
            .map(|code| code & 0xff);
        match (sqlite, code) {
            (Some(cause), Some(code)) if SQLITE_DAMAGE_CODES.contains(&code) => {
                Damage::Pages(cause.message().to_owned()).into()
            }
            _ => Self::Database(error),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(format!("JSON, column {}", error.column()))
    }
}

impl From<towline_model::Invalid> for Error {
    fn from(error: towline_model::Invalid) -> Self {
        Self::Unreadable(error.0)
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    pools: Pools,
    /// This hub's writers queue here, fairly and for as long as it takes.
    queue: Arc<Mutex<()>>,
    key: Arc<DataKey>,
    integrity: Arc<Integrity>,
    pub mirror: Arc<Mirror>,
}

/// A consistent view. Dropping it without `commit` undoes its writes.
pub struct Tx {
    db: Db,
    key: Arc<DataKey>,
    mirror: Arc<Mirror>,
    integrity: Arc<Integrity>,
    /// They are read when they are first needed.
    checksums: Option<Checksums>,
    /// It has changed stored rows past the mirror, which must read them as it reads another hub's.
    bypasses_mirror: bool,
    /// As it stood at the start.
    news: News,
    /// These four are written at the commit. A row that is `None` is deleted.
    edits: BTreeMap<ClusterName, Option<Arc<Row>>>,
    issued: Vec<Vec<Value>>,
    events: Vec<Event>,
    subjects: i64,
    /// Those that it has written.
    shapes: BTreeSet<Digest>,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Store {
    /// `mark` is the file that tells an older copy of the database from the present one.
    pub async fn open(location: &Location, key: DataKey, mark: Option<&Path>) -> Result<Self> {
        let pools = Pools::connect(location).await?;
        migrate::migrate(&pools, location, migrate::MIGRATIONS).await?;
        let file = match location {
            Location::File(path) => Some(DatabaseFile::watch(path).await?),
            Location::Server(_) => None,
        };
        let integrity = Arc::new(Integrity::new(MarkFile::open(mark), file));
        Ok(Self {
            pools,
            queue: Arc::default(),
            key: Arc::new(key),
            integrity,
            mirror: Arc::default(),
        })
    }

    /// Checks and mends the database, and reads the fleet into memory. Until then no cluster is seen.
    pub async fn load(&self) -> Result<()> {
        let _turn = self.queue.lock().await;
        self.reload().await
    }

    /// It neither checks for damage nor brings the mirror up to date.
    fn transaction(&self, db: Db) -> Tx {
        Tx {
            db,
            key: self.key.clone(),
            mirror: self.mirror.clone(),
            integrity: self.integrity.clone(),
            checksums: None,
            bypasses_mirror: false,
            news: self.mirror.news(),
            edits: BTreeMap::new(),
            issued: Vec::new(),
            events: Vec::new(),
            subjects: 0,
            shapes: BTreeSet::new(),
            turn: None,
        }
    }

    /// `None` if the database is not where the mirror left it, so that all must be checked and read again.
    async fn begin(&self, mut db: Db) -> Result<Option<Tx>> {
        let news = self
            .mirror
            .catch_up(&mut db, &self.key, &self.integrity.mark)
            .await;
        // The database may only be away, or its tables may be gone.
        let news = news.inspect_err(|_| self.integrity.suspicion.notify_one())?;
        Ok(news.map(|news| Tx {
            news,
            ..self.transaction(db)
        }))
    }

    pub async fn read(&self) -> Result<Tx> {
        loop {
            self.integrity.check()?;
            if let Some(tx) = self.begin(self.pools.read().await?).await? {
                return Ok(tx);
            }
            let turn = tokio::time::timeout(RELOAD_PATIENCE, self.queue.lock()).await;
            let _turn = turn.map_err(|_| Error::Database(sqlx::Error::PoolTimedOut))?;
            // Whoever had the turn before may have done it, or have found damage.
            self.integrity.check()?;
            if self.mirror.is_stale() {
                Box::pin(self.reload()).await?;
            }
        }
    }

    pub async fn write(&self) -> Result<Tx> {
        let turn = self.queue.clone().lock_owned().await;
        Box::pin(self.check_file_in_turn()).await?;
        loop {
            self.integrity.check()?;
            if let Some(tx) = self.begin(self.pools.write().await?).await? {
                return Ok(Tx {
                    turn: Some(turn),
                    ..tx
                });
            }
            Box::pin(self.reload()).await?;
        }
    }

    pub async fn close(&self) {
        self.save_mark().await;
        if let Some(file) = &self.integrity.file {
            file.close().await;
        }
        self.pools.close().await;
    }
}

impl Tx {
    /// It runs to its end even if the caller goes, so that what is stored is also in memory.
    pub async fn commit(self) -> Result<()> {
        tokio::spawn(self.write_and_commit())
            .await
            .unwrap_or(Err(Error::Database(sqlx::Error::PoolClosed)))
    }

    async fn write_and_commit(mut self) -> Result<()> {
        let version = self.checksums().await?.version + 1;
        let subjects = self.subjects | self.row_subjects() | mirror::CHECKSUMMED;
        let commit = mirror::record(&mut self.db, version, subjects).await?;
        self.write_rows(version).await?;
        let has_events = !self.events.is_empty();
        self.write_events().await?;
        let sums = self.checksums().await?.sums.take();
        Checksums { version, sums }
            .write(&mut self.db, &self.key)
            .await?;
        let mut mark = None;
        if subjects & mirror::MARKED != 0 {
            mark = Some(history::present_mark(&mut self.db, version).await?);
        }
        let mut unconfirmed = None;
        if subjects & mirror::CONFIRMATIONS != 0 {
            unconfirmed = Some(confirmation::UnconfirmedSites::read(&mut self.db).await?);
        }

        let alone = self.mirror.updating.lock().await;
        self.integrity.commit(self.db).await?;
        if has_events {
            self.mirror.note_events_written();
        }
        if !self.bypasses_mirror {
            if let Some(unconfirmed) = unconfirmed {
                self.mirror.set_unconfirmed(unconfirmed);
            }
            self.mirror.apply(self.edits, &[commit], false);
        }
        drop(alone);
        if let Some(mark) = mark {
            self.integrity.mark.advance(mark);
            self.integrity.mark.save().await;
        }
        // A commit to a file that has no name any more is lost with the process, so it must not be acknowledged.
        Ok(self
            .integrity
            .file
            .as_ref()
            .map_or(Ok(()), DatabaseFile::check)?)
    }

    /// Tells apart the states of all that plans are made from. `None` once this transaction has changed any.
    pub fn inputs(&self) -> Option<u64> {
        (self.subjects & mirror::INPUTS == 0).then_some(self.news.inputs)
    }

    fn change_inputs(&mut self) {
        self.subjects |= mirror::INPUTS;
    }

    /// Makes every hub look at every repository again.
    pub fn refetch(&mut self) {
        self.subjects |= mirror::REFETCH;
    }

    pub async fn setting(&mut self, name: &str) -> Result<Option<String>> {
        let row = self.checked_row(&tables::SETTINGS, args![name]).await?;
        row.map(|row| row.text(1).map(str::to_owned)).transpose()
    }

    pub async fn set_setting(&mut self, name: &str, value: &str) -> Result<()> {
        self.put_row(&tables::SETTINGS, args![name, value]).await
    }
}

#[cfg(test)]
mod tests;
