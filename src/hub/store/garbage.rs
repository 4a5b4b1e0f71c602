//! Garbage collection, which deletes the rows that nothing needs any more. All times are Unix
//! seconds.

use std::collections::BTreeSet;

use towline_model::Digest;

use super::connection::args;
use super::schema::{AUDIT, CHARTS, CLUSTER_PLANS, SHARED_PLANS, STATUSES, TOKENS};
use super::{Cluster, CredentialKind, Event, Result, Tx};

/// How many stamps are kept from before the one that a cluster last reported. A site that is put
/// back further than this is held.
const ASSIGNMENTS_KEPT: i64 = 100;
/// How many commits PostgreSQL keeps. A hub that falls further behind reloads its cache.
const COMMITS_KEPT: i64 = 100_000;
/// How long a silent hub's row is kept, and how long a request from one hub to another is.
const REPLICA_TIMEOUT_SECONDS: i64 = 600;
/// The audit log is kept for at least this long, whatever the retention is.
const MIN_AUDIT_RETENTION_SECONDS: i64 = 400 * 86_400;

impl Tx {
    /// Deletes what has been unused or expired for `retention_seconds`, and returns how many chart
    /// archives that included. `needed_archives` are those that plans and revisions name.
    pub async fn collect_garbage(
        &mut self,
        needed_archives: &BTreeSet<Digest>,
        now: i64,
        retention_seconds: i64,
    ) -> Result<u64> {
        let cutoff = now - retention_seconds;
        let audit_cutoff = cutoff.min(now - MIN_AUDIT_RETENTION_SECONDS);

        self.delete_silent_replicas(now).await?;
        self.delete_old_issued_assignments().await?;
        self.delete_tokens_expired_before(cutoff).await?;
        self.trim_commit_log().await?;
        self.delete_unused_plans().await?;
        self.delete_audit_entries_before(audit_cutoff).await?;
        self.delete_old_replica_requests(now).await?;
        self.delete_events_where("time < $1", args![cutoff]).await?;
        self.delete_applicants_silent_since(cutoff).await?;
        self.mark_archives_used(needed_archives, now).await?;
        self.delete_archives_unused_since(cutoff).await
    }

    /// Forgets the hubs that were killed, and marks the clusters that were connected to them as
    /// disconnected. Those clusters count as last seen when their hub was.
    async fn delete_silent_replicas(&mut self, now: i64) -> Result<()> {
        let delete = "DELETE FROM replicas WHERE seen < $1 RETURNING id, seen";
        let cutoff = now - REPLICA_TIMEOUT_SECONDS;
        let deleted: Vec<(String, i64)> = self.db.fetch_all(delete, args![cutoff]).await?;
        if deleted.is_empty() {
            return Ok(());
        }

        for row in self.rows() {
            let Some(link) = &row.cluster.link else {
                continue;
            };
            let Some((_, replica_seen)) = deleted.iter().find(|(id, _)| *id == link.replica) else {
                continue;
            };

            let name = row.cluster.name.as_str();
            let message = "it has not come back since its hub ended";
            self.add_event(Event::warning(now, name, "Disconnected", message));
            self.save_cluster(Cluster {
                link: None,
                last_seen: row.cluster.last_seen.max(Some(*replica_seen)),
                ..Cluster::clone(&row.cluster)
            });
        }
        Ok(())
    }

    async fn delete_old_issued_assignments(&mut self) -> Result<()> {
        let mut limits = Vec::new();
        for row in self.rows() {
            let oldest_kept = row.cluster.reported.counter as i64 - ASSIGNMENTS_KEPT;
            if oldest_kept > 0 {
                limits.push(args![row.cluster.name.as_str(), oldest_kept]);
            }
        }

        let delete = if self.db.is_postgres() {
            "DELETE FROM issued_assignments USING (VALUES ..) AS kept \
             WHERE cluster = kept.column1 AND counter < kept.column2"
        } else {
            // SQLite has no join in a deletion.
            "DELETE FROM issued_assignments WHERE (cluster, counter, id) IN ( \
             SELECT cluster, counter, id FROM (VALUES ..) AS kept CROSS JOIN issued_assignments \
             WHERE cluster = kept.column1 AND counter < kept.column2)"
        };
        self.db.execute_batched(delete, limits).await
    }

    async fn delete_tokens_expired_before(&mut self, cutoff: i64) -> Result<()> {
        let mut expired_ids = Vec::new();
        for token in self.tokens().await? {
            if token.expires < cutoff {
                self.forget_unconfirmed(CredentialKind::Token, &token.id)
                    .await?;
                expired_ids.push(token.id.into());
            }
        }
        self.delete_keys(&TOKENS, expired_ids).await
    }

    /// Deletes old commits, and the rows by which those commits announced deleted statuses. A hub
    /// that has not seen the oldest remaining commit reloads its cache, and so needs neither.
    async fn trim_commit_log(&mut self) -> Result<()> {
        let commits_kept = if self.db.is_postgres() {
            COMMITS_KEPT
        } else {
            0
        };
        let select = "SELECT MAX(version) FROM commits";
        let oldest_kept = self.db.fetch_int(select, args![]).await? - commits_kept;

        self.db
            .execute("DELETE FROM commits WHERE version < $1", args![oldest_kept])
            .await?;
        self.delete_where(&STATUSES, "body = '' AND version <= $1", args![oldest_kept])
            .await?;
        Ok(())
    }

    async fn delete_unused_plans(&mut self) -> Result<()> {
        // If a cluster's row of `placements` is lost, its shared plan must stay. Otherwise putting
        // that row back would not repair the database.
        self.verify_table(&CLUSTER_PLANS).await?;

        let is_unused = "digest IN (SELECT digest FROM shapes EXCEPT SELECT shape FROM placements)";
        self.delete_where(&SHARED_PLANS, is_unused, args![]).await?;
        Ok(())
    }

    async fn delete_audit_entries_before(&mut self, cutoff: i64) -> Result<()> {
        // The newest entry always stays, so that no sequence number is used twice.
        let is_old = "time < $1 AND sequence < (SELECT MAX(sequence) FROM audit)";
        self.delete_where(&AUDIT, is_old, args![cutoff]).await?;
        Ok(())
    }

    async fn delete_old_replica_requests(&mut self, now: i64) -> Result<()> {
        let cutoff = now - REPLICA_TIMEOUT_SECONDS;
        self.db
            .execute("DELETE FROM errands WHERE created < $1", args![cutoff])
            .await?;
        Ok(())
    }

    /// Marks the needed archives as used, and also those of pushed charts. The hub may have the
    /// only copy of a pushed chart, so that stays until another replaces it.
    async fn mark_archives_used(&mut self, needed: &BTreeSet<Digest>, now: i64) -> Result<()> {
        let mut used = needed.clone();
        for entry in self.charts().await? {
            if entry.pushed {
                used.insert(entry.chart.digest);
            }
        }

        let upsert = "INSERT INTO archives (digest, used) VALUES .. \
            ON CONFLICT (digest) DO UPDATE SET used = excluded.used";
        let rows = used.into_iter().map(|digest| args![digest, now]).collect();
        self.db.execute_batched(upsert, rows).await
    }

    /// Deletes archives with their catalog entries, and returns how many archives there were.
    async fn delete_archives_unused_since(&mut self, cutoff: i64) -> Result<u64> {
        let delete = "DELETE FROM archives WHERE used < $1";
        let deleted_count = self.db.execute(delete, args![cutoff]).await?;
        if deleted_count == 0 {
            return Ok(0);
        }

        self.note_inputs_changed();
        let has_no_archive = "digest NOT IN (SELECT digest FROM archives)";
        self.delete_where(&CHARTS, has_no_archive, args![]).await?;
        let delete_parts =
            "DELETE FROM chart_parts WHERE digest NOT IN (SELECT digest FROM archives)";
        self.db.execute(delete_parts, args![]).await?;
        Ok(deleted_count)
    }
}
