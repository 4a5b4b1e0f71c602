//! Deals with a database that has lost its latest commits, through a restore or because an older
//! copy was put in its place.
//!
//! Two things may have happened in the lost commits. Offline sites may have been given bundles, so
//! they are held. Credentials may have been revoked, so all become unconfirmed, which is called a
//! trust reset. To tell whether a revocation was lost, each one leaves a setting behind.

use towline_link::trust::random_id;

use super::mark::{HistoryLoss, HistoryMark};
use crate::store::commit_log::CommitFlags;
use crate::store::connection::SqlTx;
use crate::store::schema::{CLUSTER_PLANS, DICTIONARIES, PARTS, SHARED_PLANS};
use crate::store::tables::unchecked_setting;
use crate::store::{Result, Store, Tx};

/// The setting that holds the id of the last revocation.
const LAST_REVOCATION: &str = "history/last-revocation";
/// The setting that holds the time of the last trust reset, in Unix milliseconds.
const TRUST_RESET: &str = "history/trust-reset";

/// Returns the name of the setting that a revocation leaves. That setting is never deleted.
fn revocation_setting(id: &str) -> String {
    format!("history/revocation/{id}")
}

fn parse_trust_reset(setting: Option<String>) -> i64 {
    setting.and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl HistoryMark {
    /// Returns the mark that describes the database, whose last commit is `version`.
    pub async fn read(db: &mut SqlTx, version: i64) -> Result<Self> {
        let revocation = unchecked_setting(db, LAST_REVOCATION).await?;
        let trust_reset = parse_trust_reset(unchecked_setting(db, TRUST_RESET).await?);
        Ok(Self {
            commit: version,
            revocation,
            trust_reset,
            time: jiff::Timestamp::now().as_millisecond(),
        })
    }
}

impl Store {
    /// Writes the history mark to its file, if the file is missing or out of date.
    pub async fn save_history_mark(&self) {
        self.integrity.mark.save().await;
    }
}

impl Tx {
    /// Records that this transaction revokes a credential. A copy of the database from before it
    /// would accept that credential again, so such a copy has to be recognised.
    pub(in crate::store) async fn note_revocation(&mut self) -> Result<()> {
        if self.flags.has(CommitFlags::REVOCATION) {
            return Ok(());
        }
        self.flags |= CommitFlags::REVOCATION;

        let id = random_id();
        self.set_setting(&revocation_setting(&id), "").await?;
        self.set_setting(LAST_REVOCATION, &id).await
    }

    /// Returns when all credentials last became unconfirmed, in Unix milliseconds, or 0 if never.
    pub async fn trust_reset_time(&mut self) -> Result<i64> {
        Ok(parse_trust_reset(self.setting(TRUST_RESET).await?))
    }

    /// Returns what the database has lost since `mark` was noted, if anything.
    pub(super) async fn history_lost_since(
        &mut self,
        mark: &HistoryMark,
    ) -> Result<Option<HistoryLoss>> {
        let version = self.checksums().await?.version;
        let present = HistoryMark::read(&mut self.db, version).await?;
        let has_revocation = match &mark.revocation {
            Some(id) => unchecked_setting(&mut self.db, &revocation_setting(id))
                .await?
                .is_some(),
            None => true,
        };
        Ok(mark.loss_in(&present, has_revocation))
    }

    /// Holds the offline sites, resets trust if a revocation was lost, and tells the operators.
    pub(super) async fn handle_lost_history(
        &mut self,
        loss: HistoryLoss,
        mark: &HistoryMark,
        now: i64,
    ) -> Result<()> {
        // Other hubs have the same mark. This commit's version goes above it, so that they find the
        // loss already dealt with.
        let checksums = self.checksums().await?;
        checksums.version = checksums.version.max(mark.commit);
        self.flags |= CommitFlags::RELOAD | CommitFlags::AUDITED;

        self.hold_offline_sites().await?;
        let message = match loss {
            HistoryLoss::Commits => "the database is an older copy, so offline sites are held",
            HistoryLoss::Revocation => {
                self.reset_trust().await?;
                "the database is a copy from before something was revoked, so offline sites are \
                 held, and no site, operator config or token works until `towline hub confirm`"
            }
        };
        self.warn_operators(now, "HistoryLost", message);
        Ok(())
    }

    /// Holds every offline site, and returns how many there are. They may have had bundles that the
    /// database no longer knows, and unlike connected sites they cannot say so.
    pub(in crate::store) async fn hold_offline_sites(&mut self) -> Result<usize> {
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

    /// Makes every site, operator config and token unconfirmed, because any of them may have been
    /// revoked in the history that is lost.
    pub(in crate::store) async fn reset_trust(&mut self) -> Result<()> {
        let now_millis = jiff::Timestamp::now().as_millisecond();
        // Each reset is later than the one before, even if the clock has gone back.
        let time = now_millis.max(self.trust_reset_time().await? + 1);
        self.set_setting(TRUST_RESET, &time.to_string()).await?;
        self.note_revocation().await?;
        self.flags |= CommitFlags::RELOAD;
        self.unconfirm_all().await
    }

    /// Starts a new history from whatever the database still has.
    ///
    /// The clusters' plans are dropped, so the hub cannot uninstall anything that it once assigned.
    /// Every site that may have an assignment is held, and trust is reset. In a blank database this
    /// only begins the history.
    pub async fn start_over(&mut self, now: i64) -> Result<()> {
        // Shapes, parts and dictionaries are named by their content, and the hub skips writing one
        // whose name is taken. A damaged row would therefore stay for good.
        for table in [&CLUSTER_PLANS, &SHARED_PLANS, &PARTS, &DICTIONARIES] {
            self.clear_table(table).await?;
        }
        self.edit_stored_clusters(|cluster| {
            cluster.held = cluster.offline || cluster.reported.counter > 0;
        })
        .await?;
        self.skip_event_sequences(now).await?;
        self.reset_trust().await
    }
}
