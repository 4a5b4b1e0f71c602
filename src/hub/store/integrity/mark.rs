//! The history mark, which notes how far the database has come in a file outside it, `hub.mark`.
//! An older copy of the whole database matches its own checksums, so only the mark reveals it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

/// A point in the database's history.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryMark {
    /// The version of a commit that the database has had.
    pub commit: i64,
    /// The id of the last revocation, if there has been one.
    pub revocation: Option<String>,
    /// When all credentials last became unconfirmed, as they do at a restore. It is in Unix
    /// milliseconds, and is 0 if that never happened.
    pub trust_reset: i64,
    /// When this mark was noted, in Unix milliseconds.
    pub time: i64,
}

/// What a database lacks of the history that a [`HistoryMark`] notes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HistoryLoss {
    /// It lacks commits, but none of them revoked anything.
    Commits,
    /// It lacks the last revocation.
    Revocation,
}

impl HistoryMark {
    /// Returns what a database has lost since this mark. `present` is that database's own mark, and
    /// `has_revocation` says whether it knows the revocation that this mark names.
    pub fn loss_in(&self, present: &HistoryMark, has_revocation: bool) -> Option<HistoryLoss> {
        // A trust reset after this mark has already dealt with whatever was lost.
        let was_reset_since =
            present.trust_reset > self.trust_reset && present.trust_reset >= self.time;
        if was_reset_since {
            None
        } else if !has_revocation {
            Some(HistoryLoss::Revocation)
        } else if present.commit < self.commit {
            Some(HistoryLoss::Commits)
        } else {
            None
        }
    }
}

/// The current mark, and the file to which it is saved.
pub struct MarkFile {
    path: Option<PathBuf>,
    /// This is `None` if the file had no mark and none has been set since.
    current: Mutex<Option<HistoryMark>>,
    /// The mark that the file holds. This lock is held while the file is written.
    saved: tokio::sync::Mutex<Option<HistoryMark>>,
    /// Whether the last write failed, so that a run of failures is logged once.
    is_failing: AtomicBool,
}

impl MarkFile {
    /// Reads the file, if it exists. Without a path, the mark lasts only as long as the process.
    pub fn open(path: Option<&Path>) -> Self {
        let mark = path.and_then(read_mark_or_warn);
        Self {
            path: path.map(Path::to_owned),
            current: Mutex::new(mark.clone()),
            saved: tokio::sync::Mutex::new(mark),
            is_failing: AtomicBool::new(false),
        }
    }

    fn current(&self) -> MutexGuard<'_, Option<HistoryMark>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the current mark.
    pub fn get(&self) -> Option<HistoryMark> {
        self.current().clone()
    }

    /// Replaces the mark, even with one of a lower version. The caller has inspected the database,
    /// whose versions start again from a low number after a restore.
    pub fn set(&self, mark: HistoryMark) {
        *self.current() = Some(mark);
    }

    /// Replaces the mark if `new` is of a later commit.
    pub fn advance(&self, new: HistoryMark) {
        let mut current = self.current();
        if current.as_ref().is_none_or(|old| old.commit < new.commit) {
            *current = Some(new);
        }
    }

    /// Writes the current mark if the file is missing or holds another. A failure is only logged,
    /// because a file that is behind raises no false alarm.
    pub async fn save(&self) {
        let mut saved = self.saved.lock().await;
        let Some(path) = self.path.clone() else {
            return;
        };
        let Some(mark) = self.get() else {
            return;
        };
        if saved.as_ref() == Some(&mark) && path.exists() {
            return;
        }

        let mark_to_write = mark.clone();
        let result = tokio::task::spawn_blocking(move || write_mark(&path, &mark_to_write))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        let was_failing = self.is_failing.swap(result.is_err(), Relaxed);
        match result {
            Ok(()) => *saved = Some(mark),
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!(
                "cannot write hub.mark, which tells an older copy of the database: {error}"
            ),
        }
    }
}

fn read_mark_or_warn(path: &Path) -> Option<HistoryMark> {
    match read_mark(path) {
        Ok(mark) => Some(mark),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => {
            tracing::warn!(
                "cannot read {} ({error}), so an older copy of the database would go unnoticed",
                path.display()
            );
            None
        }
    }
}

fn read_mark(path: &Path) -> io::Result<HistoryMark> {
    let bytes = std::fs::read(path)?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// Replaces the file atomically and durably.
fn write_mark(path: &Path, mark: &HistoryMark) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(mark)?)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_is_judged_by_what_it_lacks_of_the_mark() {
        struct Case {
            name: &'static str,
            commit: i64,
            trust_reset: i64,
            has_revocation: bool,
            loss: Option<HistoryLoss>,
        }

        let noted = HistoryMark {
            commit: 50,
            revocation: Some("a".to_owned()),
            trust_reset: 100,
            time: 900,
        };
        let cases = [
            Case {
                name: "the same database",
                commit: 50,
                trust_reset: 100,
                has_revocation: true,
                loss: None,
            },
            Case {
                name: "another hub has committed more",
                commit: 70,
                trust_reset: 100,
                has_revocation: true,
                loss: None,
            },
            Case {
                name: "a copy from after the revocation",
                commit: 40,
                trust_reset: 100,
                has_revocation: true,
                loss: Some(HistoryLoss::Commits),
            },
            Case {
                name: "a copy from before the revocation",
                commit: 30,
                trust_reset: 100,
                has_revocation: false,
                loss: Some(HistoryLoss::Revocation),
            },
            Case {
                name: "a copy from before the revocation, whose commits have caught up",
                commit: 70,
                trust_reset: 100,
                has_revocation: false,
                loss: Some(HistoryLoss::Revocation),
            },
            Case {
                name: "a copy from before the last restore",
                commit: 70,
                trust_reset: 0,
                has_revocation: false,
                loss: Some(HistoryLoss::Revocation),
            },
            Case {
                name: "restored since the mark, so trust is already reset",
                commit: 1,
                trust_reset: 1_000,
                has_revocation: false,
                loss: None,
            },
            Case {
                name: "restored, and then the old hub revoked something",
                commit: 1,
                trust_reset: 800,
                has_revocation: false,
                loss: Some(HistoryLoss::Revocation),
            },
        ];

        for case in cases {
            let present = HistoryMark {
                commit: case.commit,
                trust_reset: case.trust_reset,
                ..HistoryMark::default()
            };
            let loss = noted.loss_in(&present, case.has_revocation);
            assert_eq!(loss, case.loss, "{}", case.name);
        }
    }
}
