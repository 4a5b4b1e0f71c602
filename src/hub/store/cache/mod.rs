//! Every cluster's row, in memory. It is only ever a copy: it moves when a commit does, here or at another hub.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use futures::TryStreamExt;
use tokio::sync::{Mutex, watch};
use towline_link::trust::random_id;
use towline_model::{ClusterName, Digest, ReleaseKey};

use super::confirmation::UnconfirmedSites;
use super::db::{Db, args};
use super::mark::MarkFile;
use super::shapes::Shapes;
use super::{Cluster, Damage, DataKey, Result, Row, history, pools, tables};

/// What a commit is about.
pub const INPUTS: i64 = 1;
pub const REFETCH: i64 = 2;
pub const ROWS: i64 = 4;
pub const DELETIONS: i64 = 8;
/// It has kept the checksums. A commit without this is from a release that knows none, and is no damage.
pub const CHECKSUMMED: i64 = 16;
/// Every hub must read everything again.
pub const RELOAD: i64 = 32;
pub const CONFIRMATIONS: i64 = 64;
pub const REVOCATION: i64 = 128;
/// An operator has done something.
pub const AUDITED: i64 = 256;
/// These move the mark.
pub const MARKED: i64 = REVOCATION | AUDITED;
/// A hub that falls further behind reads everything again.
pub const COMMITS_KEPT: i64 = 100_000;

pub type Edits = BTreeMap<ClusterName, Option<Arc<Row>>>;
type Listener = Box<dyn Fn(&ClusterName) + Send + Sync>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Commit {
    pub version: i64,
    nonce: String,
    pub subjects: i64,
}

/// Each counts up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct News {
    pub commits: u64,
    pub inputs: u64,
    pub refetches: u64,
    /// The database was put back to an earlier state. Nothing that was concluded from it before holds.
    pub rewinds: u64,
}

#[derive(Default)]
struct State {
    rows: BTreeMap<ClusterName, Arc<Row>>,
    last: Commit,
}

#[derive(Default)]
pub struct Mirror {
    state: RwLock<State>,
    is_loaded: AtomicBool,
    /// No transaction may use it until it is loaded again.
    is_stale: AtomicBool,
    /// This hub has written an event since it was last loaded.
    has_written_events: AtomicBool,
    unconfirmed: RwLock<UnconfirmedSites>,
    /// When each hub last wrote that it runs.
    replicas: RwLock<BTreeMap<String, i64>>,
    pub(super) updating: Mutex<()>,
    pub(super) shapes: Shapes,
    news: watch::Sender<News>,
    listener: OnceLock<Listener>,
}

/// Under the write lock.
pub async fn record(db: &mut Db, version: i64, subjects: i64) -> Result<Commit> {
    let commit = Commit {
        version,
        nonce: random_id(),
        subjects,
    };
    db.run(
        "INSERT INTO commits (version, nonce, subjects) VALUES ($1, $2, $3)",
        args![version, &commit.nonce, subjects],
    )
    .await?;
    notify(db).await.map(|()| commit)
}

pub async fn notify(db: &mut Db) -> Result<()> {
    if db.is_shared() {
        db.run("SELECT pg_notify($1, '')", args![pools::CHANNEL])
            .await
            .map(drop)
    } else {
        Ok(())
    }
}

async fn commits(db: &mut Db, sql: &'static str, from: i64) -> Result<Vec<Commit>> {
    Ok(db
        .all(sql, args![from])
        .await?
        .into_iter()
        .map(|(version, nonce, subjects)| Commit {
            version,
            nonce,
            subjects,
        })
        .collect())
}

pub async fn last_commit(db: &mut Db) -> Result<Option<Commit>> {
    Ok(commits(
        db,
        "SELECT version, nonce, subjects FROM commits ORDER BY version DESC LIMIT $1",
        1,
    )
    .await?
    .pop())
}

impl Mirror {
    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn row(&self, name: &ClusterName) -> Option<Arc<Row>> {
        self.state().rows.get(name).cloned()
    }

    /// By name.
    pub fn rows(&self) -> Vec<Arc<Row>> {
        self.state().rows.values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.state().rows.len()
    }

    pub fn replicas(&self) -> RwLockReadGuard<'_, BTreeMap<String, i64>> {
        self.replicas.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn subscribe(&self) -> watch::Receiver<News> {
        self.news.subscribe()
    }

    pub fn news(&self) -> News {
        *self.news.borrow()
    }

    /// `listener` is told of each cluster whose agent may have something to hear.
    pub fn listen(&self, listener: impl Fn(&ClusterName) + Send + Sync + 'static) {
        _ = self.listener.set(Box::new(listener));
    }

    /// Whether the site with this key was unconfirmed when the last transaction began.
    pub fn is_unconfirmed(&self, key: Digest) -> bool {
        self.unconfirmed
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .keys
            .contains(&key)
    }

    /// Whether the hub was restored, and no site has been confirmed since.
    pub fn awaits_confirmation(&self) -> bool {
        self.unconfirmed
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .are_all
    }

    pub(super) fn set_unconfirmed(&self, sites: UnconfirmedSites) {
        *self
            .unconfirmed
            .write()
            .unwrap_or_else(PoisonError::into_inner) = sites;
    }

    pub(super) fn has_written_events(&self) -> bool {
        self.has_written_events.load(Relaxed)
    }

    pub(super) fn note_events_written(&self) {
        self.has_written_events.store(true, Relaxed);
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }

    pub(super) fn invalidate(&self) {
        if self.is_loaded.load(Relaxed) {
            self.is_stale.store(true, Relaxed);
        }
        self.has_written_events.store(false, Relaxed);
    }

    /// The caller has checked the database.
    pub(super) async fn load(&self, db: &mut Db, key: &DataKey) -> Result<()> {
        let _alone = self.updating.lock().await;
        let last = last_commit(db)
            .await?
            .ok_or_else(|| Damage::table(&tables::COMMITS, "is empty"))?;
        let mut edits: Edits = self
            .state()
            .rows
            .keys()
            .map(|name| (name.clone(), None))
            .collect();
        edits.extend(self.read_rows(db, key, None).await?);
        self.read_replicas(db).await?;
        self.set_unconfirmed(UnconfirmedSites::read(db).await?);
        self.apply(
            edits,
            &[Commit {
                subjects: INPUTS | REFETCH,
                ..last
            }],
            true,
        );
        self.is_loaded.store(true, Relaxed);
        self.is_stale.store(false, Relaxed);
        Ok(())
    }

    async fn read_replicas(&self, db: &mut Db) -> Result<()> {
        let replicas = db
            .all("SELECT id, seen FROM replicas", args![])
            .await?
            .into_iter()
            .collect();
        *self
            .replicas
            .write()
            .unwrap_or_else(PoisonError::into_inner) = replicas;
        Ok(())
    }

    /// The transaction takes its snapshot here, and so never one that is older than the mirror.
    /// `None` if the mirror is stale. With SQLite, the other writer is a command that works on the data directory.
    pub(super) async fn catch_up(
        &self,
        db: &mut Db,
        key: &DataKey,
        mark: &MarkFile,
    ) -> Result<Option<News>> {
        if !self.is_loaded.load(Relaxed) {
            return Ok(Some(self.news()));
        }
        let _alone = self.updating.lock().await;
        if self.is_stale() {
            return Ok(None);
        }
        let last = self.state().last.clone();
        let found = commits(
            db,
            "SELECT version, nonce, subjects FROM commits WHERE version >= $1 ORDER BY version",
            last.version,
        )
        .await?;
        let subjects = found
            .iter()
            .skip(1)
            .fold(0, |all, commit| all | commit.subjects);
        match found.split_first() {
            Some((first, newer)) if first.nonce == last.nonce && subjects & RELOAD == 0 => {
                let mut edits = if subjects & ROWS == 0 {
                    Edits::new()
                } else {
                    self.read_rows(db, key, Some(last.version)).await?
                };
                if subjects & DELETIONS != 0 {
                    let names: Vec<(String,)> = db
                        .all("SELECT name FROM clusters ORDER BY name", args![])
                        .await?;
                    let is_gone = |name: &&ClusterName| {
                        names
                            .binary_search_by(|(other,)| other.as_str().cmp(name.as_str()))
                            .is_err()
                    };
                    edits.extend(
                        self.state()
                            .rows
                            .keys()
                            .filter(is_gone)
                            .map(|name| (name.clone(), None)),
                    );
                }
                if subjects & CONFIRMATIONS != 0 {
                    self.set_unconfirmed(UnconfirmedSites::read(db).await?);
                }
                if let Some(newest) = newer.last().filter(|_| subjects & MARKED != 0) {
                    mark.advance(history::present_mark(db, newest.version).await?);
                }
                if db.is_shared() {
                    self.read_replicas(db).await?;
                }
                self.apply(edits, newer, false);
                Ok(Some(self.news()))
            }
            _ => {
                tracing::warn!(
                    "the database is not where this hub left it, so all of it is read again"
                );
                self.invalidate();
                Ok(None)
            }
        }
    }

    /// The rows that have changed `since` a version; without one, all.
    async fn read_rows(&self, db: &mut Db, key: &DataKey, since: Option<i64>) -> Result<Edits> {
        let mut rows = BTreeMap::<ClusterName, Row>::new();
        let after = since.unwrap_or(-1);
        let known = |name: &ClusterName| {
            since
                .and_then(|_| self.row(name))
                .map(|row| Row::clone(&row))
        };
        let mut clusters =
            db.rows::<(String,)>("SELECT body FROM clusters WHERE version > $1", args![after]);
        while let Some((body,)) = clusters.try_next().await? {
            let cluster: Arc<Cluster> = serde_json::from_str(&body)?;
            let row = known(&cluster.name).map_or_else(
                || Row::new(cluster.clone()),
                |row| Row {
                    cluster: cluster.clone(),
                    ..row
                },
            );
            rows.insert(cluster.name.clone(), row);
        }
        drop(clusters);
        let edit = |rows: &mut BTreeMap<ClusterName, Row>,
                    name: ClusterName,
                    change: &mut dyn FnMut(&mut Row)| {
            if let Some(mut row) = rows.remove(&name).or_else(|| known(&name)) {
                change(&mut row);
                rows.insert(name, row);
            }
        };
        let placements: Vec<(String, String, String)> = db
            .all(
                "SELECT cluster, shape, body FROM placements WHERE version > $1",
                args![after],
            )
            .await?;
        for (name, shape, body) in placements {
            let placement = Arc::new(
                self.shapes
                    .placement(db, key, shape.parse()?, &body)
                    .await?,
            );
            edit(&mut rows, name.parse()?, &mut |row| {
                row.placement = placement.clone()
            });
        }
        let mut statuses = db.rows::<(String, String, String, String)>(
            "SELECT cluster, namespace, name, body FROM statuses WHERE version > $1",
            args![after],
        );
        while let Some((cluster, namespace, name, body)) = statuses.try_next().await? {
            let key = ReleaseKey::parse(&namespace, &name)?;
            let mut status = (!body.is_empty())
                .then(|| serde_json::from_str(&body))
                .transpose()?;
            edit(
                &mut rows,
                cluster.parse()?,
                &mut |row| match status.take() {
                    Some(status) => {
                        _ = Arc::make_mut(&mut row.statuses).insert(key.clone(), status)
                    }
                    None => _ = Arc::make_mut(&mut row.statuses).remove(&key),
                },
            );
        }
        Ok(rows
            .into_iter()
            .map(|(name, row)| (name, Some(Arc::new(row))))
            .collect())
    }

    /// The caller holds `updating`.
    pub(super) fn apply(&self, edits: Edits, commits: &[Commit], is_rewind: bool) {
        let Some(last) = commits.last() else { return };
        let has = |subject| u64::from(commits.iter().any(|commit| commit.subjects & subject != 0));
        // Before the rows, so that no link can act on an earlier history's and miss that it is one.
        self.news.send_if_modified(|news| {
            news.rewinds += u64::from(is_rewind);
            is_rewind
        });
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let mut stirred = Vec::new();
        let mut replaced = Vec::new();
        for (name, new) in edits {
            let old = match &new {
                Some(row) => state.rows.insert(name.clone(), row.clone()),
                None => state.rows.remove(&name),
            };
            stirred.extend(
                old.as_ref()
                    .zip(new)
                    .is_none_or(|(old, new)| new.concerns_its_agent(old))
                    .then_some(name),
            );
            replaced.push(old);
        }
        state.last = last.clone();
        drop(state);
        self.news.send_modify(|news| {
            *news = News {
                commits: news.commits + 1,
                inputs: news.inputs + has(INPUTS),
                refetches: news.refetches + has(REFETCH),
                ..*news
            };
        });
        self.listener
            .get()
            .into_iter()
            .for_each(|listener| stirred.iter().for_each(listener));
    }
}
