//! What follows when the database has lost its latest history, by a restore or by an older copy.

use towline_link::trust::random_id;

use super::checksums::Checksums;
use super::db::{Db, Record, args};
use super::mark::{Loss, Mark};
use super::tables::{CLUSTERS, PLACEMENTS};
use super::{Cluster, Error, Result, Store, Tx, mirror};

/// The setting that holds the id of the last commit that revoked something.
const LAST_REVOCATION: &str = "history/last-revocation";
/// The setting that holds [`Mark::trust_reset`].
const TRUST_RESET: &str = "history/trust-reset";

/// Each commit that revokes something leaves a setting of this name for good.
fn revocation_setting(id: &str) -> String {
    format!("history/revocation/{id}")
}

/// The callers have checked the table, or only note what they read.
pub(super) async fn unchecked_setting(db: &mut Db, name: &str) -> Result<Option<String>> {
    db.value("SELECT value FROM settings WHERE name = $1", args![name])
        .await
}

pub(super) async fn present_mark(db: &mut Db, commit: i64) -> Result<Mark> {
    let revocation = unchecked_setting(db, LAST_REVOCATION).await?;
    let trust_reset = unchecked_setting(db, TRUST_RESET)
        .await?
        .and_then(|text| text.parse().ok())
        .unwrap_or(0);
    Ok(Mark {
        commit,
        revocation,
        trust_reset,
        time: jiff::Timestamp::now().as_millisecond(),
    })
}

impl Tx {
    /// A copy of the database from before this commit would admit somebody again.
    pub(super) async fn note_revocation(&mut self) -> Result<()> {
        if self.subjects & mirror::REVOCATION == 0 {
            self.subjects |= mirror::REVOCATION;
            let id = random_id();
            self.set_setting(&revocation_setting(&id), "").await?;
            self.set_setting(LAST_REVOCATION, &id).await?;
        }
        Ok(())
    }

    /// When everybody was last put in doubt, in Unix milliseconds; 0 if never.
    pub async fn trust_reset(&mut self) -> Result<i64> {
        Ok(self
            .setting(TRUST_RESET)
            .await?
            .and_then(|text| text.parse().ok())
            .unwrap_or(0))
    }

    pub(super) async fn loss_since(&mut self, mark: Option<&Mark>) -> Result<Option<Loss>> {
        let Some(mark) = mark else { return Ok(None) };
        let version = self.checksums().await?.version;
        let present = present_mark(&mut self.db, version).await?;
        let has_revocation = match &mark.revocation {
            Some(id) => unchecked_setting(&mut self.db, &revocation_setting(id))
                .await?
                .is_some(),
            None => true,
        };
        Ok(mark.loss(&present, has_revocation))
    }

    pub(super) async fn answer_loss(&mut self, loss: Loss, mark: &Mark, now: i64) -> Result<()> {
        // Other hubs have the same mark, and must find the loss answered.
        let checksums = self.checksums().await?;
        checksums.version = checksums.version.max(mark.commit);
        self.subjects |= mirror::RELOAD | mirror::AUDITED;
        self.hold_offline_sites().await?;
        let message = match loss {
            Loss::Commits => "the database is an older copy, so offline sites are held",
            Loss::Revocation => {
                self.reset_trust().await?;
                "the database is a copy from before something was revoked, so offline sites are held, and no site, \
                 operator config or token works until `towline hub confirm`"
            }
        };
        self.report(now, "HistoryLost", message);
        Ok(())
    }

    /// They may have had bundles since, and cannot say so by themselves. Gives how many there are.
    pub(super) async fn hold_offline_sites(&mut self) -> Result<usize> {
        let mut count = 0;
        self.edit_stored_clusters(|cluster| {
            if cluster.offline {
                cluster.held = true;
                count += 1;
            }
        })
        .await?;
        Ok(count)
    }

    /// Any site, operator config or token may have been revoked in the history that is lost.
    pub(super) async fn reset_trust(&mut self) -> Result<()> {
        let time = jiff::Timestamp::now()
            .as_millisecond()
            .max(self.trust_reset().await? + 1);
        self.set_setting(TRUST_RESET, &time.to_string()).await?;
        self.note_revocation().await?;
        self.subjects |= mirror::RELOAD;
        self.unconfirm_all().await
    }

    /// Works on the stored rows, for a caller whose mirror is not loaded or not to be trusted. The mirror then takes
    /// this commit as it takes another hub's.
    pub(super) async fn edit_stored_clusters(
        &mut self,
        mut edit: impl FnMut(&mut Cluster) + Send,
    ) -> Result<()> {
        self.bypasses_mirror = true;
        self.subjects |= mirror::ROWS;
        let version = self.checksums().await?.version + 1;
        let mut changed = Vec::new();
        for row in self.checked_rows(&CLUSTERS, None).await? {
            let before = stored_cluster(&row)?;
            let mut cluster = before.clone();
            edit(&mut cluster);
            if cluster != before {
                changed.push(args![
                    cluster.name.as_str(),
                    version,
                    serde_json::to_string(&cluster)?
                ]);
            }
        }
        self.put_rows(&CLUSTERS, changed).await
    }

    /// Takes what is left for all there is. The plans are dropped, so the hub can uninstall nothing that it once
    /// assigned, and every site is held and in doubt. In a blank database this only begins the history.
    pub async fn start_over(&mut self, now: i64) -> Result<()> {
        self.clear_table(&PLACEMENTS).await?;
        self.edit_stored_clusters(|cluster| {
            cluster.held = cluster.offline || cluster.reported.counter > 0
        })
        .await?;
        self.skip_event_sequences(now).await?;
        self.reset_trust().await
    }
}

pub(super) fn stored_cluster(row: &Record) -> Result<Cluster> {
    Ok(serde_json::from_str(row.text(2)?)?)
}

impl Store {
    /// A transaction that takes the rows that it finds for the right ones, whatever the checksums and the mark say.
    /// A table that is missing counts as empty.
    pub async fn write_unverified(&self) -> Result<Tx> {
        let turn = self.queue.clone().lock_owned().await;
        let mut tx = self.transaction(self.pools.write().await?);
        tx.turn = Some(turn);
        tx.bypasses_mirror = true;
        super::migrate::create_missing_tables(&mut tx.db).await?;
        let committed = mirror::last_commit(&mut tx.db)
            .await?
            .map_or(0, |commit| commit.version);
        let summed = match Checksums::read(&mut tx.db, &self.key).await {
            Ok(checksums) => checksums.version,
            Err(Error::Damaged(_)) => 0,
            Err(other) => return Err(other),
        };
        let marked = self.integrity.mark.get().map_or(0, |mark| mark.commit);
        tx.checksums = Some(Checksums {
            version: committed.max(summed).max(marked),
            sums: None,
        });
        tx.compute_checksums().await?;
        Ok(tx)
    }
}
