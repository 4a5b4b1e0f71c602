//! `hub accept-loss`: an admin decides to go on with what is left of a database that the hub
//! refuses, even if that is nothing.

use std::path::Path;

use anyhow::{bail, ensure};
use futures::future::LocalBoxFuture;

use super::files::{self, AUDIT_OPERATOR};
use super::key_files::KeyFiles;
use super::open::{DataDir, Loading};
use crate::clock::Clock;
use crate::event::{self, NO_CLUSTER};
use crate::store::{self, Damage, DatabaseLocation};

/// Makes a damaged or lost database usable again with the keys at `path`. Returns whether nothing
/// was left of it. It refuses a database that is sound.
pub fn accept_loss<'a>(
    path: &'a Path,
    database: Option<&'a DatabaseLocation>,
) -> LocalBoxFuture<'a, anyhow::Result<bool>> {
    Box::pin(async move {
        ensure!(
            KeyFiles::exist(path),
            "{} lacks a hub's keys; copy keys/ from a backup or a replica, or start a new hub on \
             an empty directory",
            path.display()
        );
        // A SQLite hub must not be running. Replicas on PostgreSQL may be.
        let _lock = match database {
            None => Some(files::lock(path)?),
            Some(_) => None,
        };
        files::check_database_kind(path, database)?;

        let data_dir = DataDir::connect(path, database, Clock::SYSTEM).await?;
        let was_blank = match data_dir.store.is_blank().await {
            Err(store::Error::Damaged(Damage::Table { .. })) => false,
            other => other?,
        };
        if !was_blank {
            require_damage(&data_dir).await?;
        }

        start_over(&data_dir).await?;
        data_dir.store.close().await;
        Ok(was_blank)
    })
}

async fn require_damage(data_dir: &DataDir) -> anyhow::Result<()> {
    let Err(error) = data_dir.verify(Loading::CheckOnly).await else {
        bail!(
            "{} is sound, so there is no loss to accept",
            data_dir.location
        );
    };
    let is_damage =
        error.is::<Damage>() || matches!(error.downcast_ref(), Some(store::Error::Damaged(_)));
    if is_damage { Ok(()) } else { Err(error) }
}

async fn start_over(data_dir: &DataDir) -> anyhow::Result<()> {
    let DataDir {
        store,
        key_files,
        path,
        location,
        clock,
    } = data_dir;
    let mut tx = store.write_unverified().await?;
    key_files.install(&mut tx).await?;
    key_files.verify(&mut tx, path, location).await?;

    let now = clock.now();
    tx.start_over(now).await?;
    tx.add_audit_entry(now, AUDIT_OPERATOR, "hub accept-loss", "")
        .await?;
    let message = "an admin at the hub accepted the loss of stored data";
    tx.add_event(event::warning(now, NO_CLUSTER, "HistoryLost", message));
    Ok(tx.commit().await?)
}
