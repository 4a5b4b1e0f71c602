//! How far the database has come, noted outside it. An older copy of the whole database is sound in itself, and only
//! this tells it from the present one.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

/// Times are Unix milliseconds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The database has had this commit.
    pub commit: i64,
    /// The id of the last commit that revoked something.
    pub revocation: Option<String>,
    /// When the database last withdrew its trust from everybody, as a restore does; 0 if it never has.
    pub trust_reset: i64,
    /// When this was noted.
    pub time: i64,
}

/// What a database lacks of a [`Mark`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Commits,
    Revocation,
}

impl Mark {
    /// `present` is the database's own mark, and `has_revocation` says whether it knows this one's revocation.
    pub fn loss(&self, present: &Mark, has_revocation: bool) -> Option<Loss> {
        let was_reset_since =
            present.trust_reset > self.trust_reset && present.trust_reset >= self.time;
        if was_reset_since {
            None
        } else if !has_revocation {
            Some(Loss::Revocation)
        } else if present.commit < self.commit {
            Some(Loss::Commits)
        } else {
            None
        }
    }
}

/// The mark in memory, and its copy in a file.
pub struct MarkFile {
    path: Option<PathBuf>,
    mark: Mutex<Option<Mark>>,
    saved: tokio::sync::Mutex<Option<Mark>>,
    is_failing: AtomicBool,
}

fn read(path: &Path) -> Option<Mark> {
    let cause = match std::fs::read(path).map(|bytes| serde_json::from_slice(&bytes)) {
        Ok(Ok(mark)) => return Some(mark),
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Ok(Err(error)) => error.to_string(),
        Err(error) => error.to_string(),
    };
    tracing::warn!(
        "cannot read {} ({cause}), so an older copy of the database would go unnoticed",
        path.display()
    );
    None
}

fn write(path: &Path, mark: &Mark) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(mark)?)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

impl MarkFile {
    /// Without a path, the mark lasts as long as the process.
    pub fn open(path: Option<&Path>) -> Self {
        let mark = path.and_then(read);
        Self {
            path: path.map(Path::to_owned),
            mark: Mutex::new(mark.clone()),
            saved: mark.into(),
            is_failing: false.into(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Mark>> {
        self.mark.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self) -> Option<Mark> {
        self.lock().clone()
    }

    /// For a database that has been judged, and may count from a lower number than before.
    pub fn set(&self, mark: Mark) {
        *self.lock() = Some(mark);
    }

    pub fn advance(&self, new: Mark) {
        let mut mark = self.lock();
        if mark.as_ref().is_none_or(|old| old.commit < new.commit) {
            *mark = Some(new);
        }
    }

    /// Brings the file up to date, or back. One that is behind raises no false alarm, so a failure stops nothing.
    pub async fn save(&self) {
        let mut saved = self.saved.lock().await;
        let (Some(path), Some(mark)) = (self.path.clone(), self.get()) else {
            return;
        };
        if saved.as_ref() == Some(&mark) && path.exists() {
            return;
        }
        let written = mark.clone();
        let outcome = tokio::task::spawn_blocking(move || write(&path, &written))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
        match outcome {
            Ok(()) => *saved = Some(mark),
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!(
                "cannot write hub.mark, which tells an older copy of the database: {error}"
            ),
        }
    }
}

#[test]
fn a_database_is_judged_by_what_it_lacks_of_the_mark() {
    let noted = Mark {
        commit: 50,
        revocation: Some("a".to_owned()),
        trust_reset: 100,
        time: 900,
    };
    for (case, commit, trust_reset, has_revocation, loss) in [
        ("the same database", 50, 100, true, None),
        ("another hub has gone on", 70, 100, true, None),
        (
            "a copy from after the revocation",
            40,
            100,
            true,
            Some(Loss::Commits),
        ),
        (
            "a copy from before the revocation",
            30,
            100,
            false,
            Some(Loss::Revocation),
        ),
        (
            "such a copy, whose commits have caught up",
            70,
            100,
            false,
            Some(Loss::Revocation),
        ),
        (
            "a copy from before the last restore",
            70,
            0,
            false,
            Some(Loss::Revocation),
        ),
        (
            "restored since, so everybody was put in doubt",
            1,
            1_000,
            false,
            None,
        ),
        (
            "restored, and then the old hub revoked something",
            1,
            800,
            false,
            Some(Loss::Revocation),
        ),
    ] {
        let present = Mark {
            commit,
            trust_reset,
            ..Mark::default()
        };
        assert_eq!(noted.loss(&present, has_revocation), loss, "{case}");
    }
}
