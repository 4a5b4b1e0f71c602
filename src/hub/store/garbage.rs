//! Drops what nothing needs any more.

use std::collections::BTreeSet;

use towline_model::Digest;

use super::db::args;
use super::mirror::COMMITS_KEPT;
use super::tables::{AUDIT, CHARTS, PLACEMENTS, SHAPES, STATUSES, TOKENS};
use super::{Cluster, CredentialKind, Event, Result, Tx};

/// Of those before the one that a cluster last reported. A site that is put back further is held.
const ASSIGNMENTS_KEPT: i64 = 100;
/// Of a hub's silence, and of an errand.
const GONE_AFTER_SECONDS: i64 = 600;
const AUDIT_KEPT_SECONDS: i64 = 400 * 86_400;

impl Tx {
    /// `needed` are the archives that plans and revisions name. Gives how many others went.
    pub async fn collect(
        &mut self,
        needed: &BTreeSet<Digest>,
        now: i64,
        retention: i64,
    ) -> Result<u64> {
        self.forget_replicas(now).await?;
        let floors = Vec::from_iter(
            self.rows()
                .iter()
                .map(|row| {
                    (
                        row.cluster.name.clone(),
                        row.cluster.reported.counter as i64 - ASSIGNMENTS_KEPT,
                    )
                })
                .filter(|(_, floor)| *floor > 0),
        );
        for (cluster, floor) in floors {
            self.db
                .run(
                    "DELETE FROM issued_assignments WHERE cluster = $1 AND counter < $2",
                    args![cluster.as_str(), floor],
                )
                .await?;
        }
        let mut ended = Vec::new();
        for token in self.tokens().await? {
            if token.expires < now - retention {
                self.forget_unconfirmed(CredentialKind::Token, &token.id)
                    .await?;
                ended.push(token.id.into());
            }
        }
        self.delete_keys(&TOKENS, ended).await?;
        // A hub that has not seen the oldest commit that is left reads everything again, and so needs no word of what went.
        let oldest = self
            .db
            .value::<i64>("SELECT MAX(version) FROM commits", args![])
            .await?
            .unwrap_or(0)
            - if self.db.is_shared() { COMMITS_KEPT } else { 0 };
        self.db
            .run("DELETE FROM commits WHERE version < $1", args![oldest])
            .await?;
        self.delete_where(&STATUSES, "body = '' AND version <= $1", args![oldest])
            .await?;
        // A placement that is lost must not take its plan with it, or putting it back would not mend the database.
        self.verify_table(&PLACEMENTS).await?;
        let is_unused = "digest IN (SELECT digest FROM shapes EXCEPT SELECT shape FROM placements)";
        self.delete_where(&SHAPES, is_unused, args![]).await?;
        // The last stays, so that no number is used twice.
        let is_old = "time < $1 AND sequence < (SELECT MAX(sequence) FROM audit)";
        self.delete_where(
            &AUDIT,
            is_old,
            args![now - retention.max(AUDIT_KEPT_SECONDS)],
        )
        .await?;
        self.db
            .run(
                "DELETE FROM errands WHERE created < $1",
                args![now - GONE_AFTER_SECONDS],
            )
            .await?;
        self.drop_events("time < $1", args![now - retention])
            .await?;
        self.drop_applicants_silent_since(now - retention).await?;
        self.collect_archives(needed, now, retention).await
    }

    /// A chart that was pushed may be the only copy, so it stays until another replaces it.
    async fn collect_archives(
        &mut self,
        needed: &BTreeSet<Digest>,
        now: i64,
        retention: i64,
    ) -> Result<u64> {
        let pushed = self
            .charts()
            .await?
            .into_iter()
            .filter(|entry| entry.pushed)
            .map(|entry| entry.chart.digest);
        let used = BTreeSet::from_iter(needed.iter().copied().chain(pushed))
            .into_iter()
            .map(|digest| args![digest, now]);
        self.db
            .run_many(
                "INSERT INTO archives (digest, used) VALUES .. ON CONFLICT (digest) DO UPDATE SET used = excluded.used",
                used.collect(),
            )
            .await?;
        let dropped = self
            .db
            .run(
                "DELETE FROM archives WHERE used < $1",
                args![now - retention],
            )
            .await?;
        if dropped > 0 {
            self.change_inputs();
            self.delete_where(
                &CHARTS,
                "digest NOT IN (SELECT digest FROM archives)",
                args![],
            )
            .await?;
            self.db
                .run(
                    "DELETE FROM chart_parts WHERE digest NOT IN (SELECT digest FROM archives)",
                    args![],
                )
                .await?;
        }
        Ok(dropped)
    }

    /// The clusters that a hub had when it was killed were last seen when it was.
    async fn forget_replicas(&mut self, now: i64) -> Result<()> {
        let gone: Vec<(String, i64)> = self
            .db
            .all(
                "DELETE FROM replicas WHERE seen < $1 RETURNING id, seen",
                args![now - GONE_AFTER_SECONDS],
            )
            .await?;
        for row in if gone.is_empty() {
            Vec::new()
        } else {
            self.rows()
        } {
            if let Some((_, seen)) = gone.iter().find(|(id, _)| {
                row.cluster
                    .link
                    .as_ref()
                    .is_some_and(|link| link.replica == *id)
            }) {
                let cause = "it has not come back since its hub ended";
                self.add_event(Event::new(
                    now,
                    row.cluster.name.as_str(),
                    true,
                    "Disconnected",
                    cause,
                ));
                self.save_cluster(Cluster {
                    link: None,
                    last_seen: row.cluster.last_seen.max(Some(*seen)),
                    ..Cluster::clone(&row.cluster)
                });
            }
        }
        Ok(())
    }
}
