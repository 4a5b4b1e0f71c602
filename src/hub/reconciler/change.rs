//! One change to the hub's state: a write transaction, with its events and its removal guard.
//! `replan.rs` and `rollouts.rs` add the methods that plan.

use std::sync::Arc;
use std::time::Instant;

use towline_link::trust::random_id;
use towline_model::{Actor, Operator, ProfileName, Stamp};
use towline_plan::ProfileState;

use super::bypasses::MoveTally;
use super::fleet::Fleet;
use super::guard::{Confirmation, RemovalGuard};
use super::inputs;
use super::planning::Planning;
use super::report::Wording;
use super::state::Reconciler;
use crate::error::Result;
use crate::event;
use crate::store::{self, Cluster, ClusterPlan, ClusterRow, Event, Tx};

/// A write transaction. It holds the write lock until it is committed or dropped.
pub struct Change {
    pub tx: Tx,
    pub(super) reconciler: Arc<Reconciler>,
    pub planning: Planning,
    /// The fleet that the stored plans were made from. Without it, all count as affected.
    pub(super) fleet_at_start: Option<Arc<Fleet>>,
    /// This is added to the hub's metric at the commit.
    pub(super) clusters_planned: u64,
    /// The guard sees every plan that is stored, and can refuse the commit.
    pub(super) guard: RemovalGuard,
    pub(super) moves: MoveTally,
    /// The name under which new revisions are recorded.
    pub(super) author: String,
    began: Instant,
    /// The lines for the hub's log, which are written only after the commit.
    log: Vec<LogLine>,
}

enum LogLevel {
    Info,
    Warning,
}

struct LogLine {
    level: LogLevel,
    cluster: String,
    text: String,
}

impl LogLine {
    fn write(self) {
        let cluster = self.cluster;
        match self.level {
            LogLevel::Info => tracing::info!(cluster, "{}", self.text),
            LogLevel::Warning => tracing::warn!(cluster, "{}", self.text),
        }
    }
}

impl Reconciler {
    /// Begins a change that plans no cluster, or that cannot be repeated. If it does plan, its
    /// templates run under the write lock, so prefer [`Self::plan`].
    pub async fn begin(self: &Arc<Self>) -> store::Result<Change> {
        Change::begin(Planning::new(self, None)).await
    }
}

impl Planning {
    /// Begins a change that no operator can confirm, such as a background task's, or that of a
    /// command without a `--yes` flag. The guard withholds the removals that need a confirmation,
    /// and lets the rest of the change through.
    pub async fn begin(&self) -> store::Result<Change> {
        let mut change = Change::begin(self.clone()).await?;
        change.fleet_at_start = Some(self.reconciler.fleet(&mut change.tx).await?);
        Ok(change)
    }

    /// Begins a command that can be repeated with `--yes`. The guard refuses the whole change if it
    /// needs more than `confirmation` gives.
    pub async fn begin_confirmable(&self, confirmation: Confirmation) -> store::Result<Change> {
        let mut change = self.begin().await?;
        change.guard.confirmation = Some(confirmation);
        Ok(change)
    }
}

impl Change {
    async fn begin(planning: Planning) -> store::Result<Self> {
        let reconciler = planning.reconciler.clone();
        Ok(Self {
            tx: reconciler.store.write().await?,
            reconciler,
            planning,
            fleet_at_start: None,
            clusters_planned: 0,
            guard: RemovalGuard::default(),
            moves: MoveTally::default(),
            author: Actor::HUB.to_owned(),
            began: Instant::now(),
            log: Vec::new(),
        })
    }
}

/// Events, the audit log and the commit.
impl Change {
    /// Returns the time by the hub's clock, in Unix seconds.
    pub fn now(&self) -> i64 {
        self.reconciler.clock.now()
    }

    /// Records the revisions that this change makes as the operator's, and not the hub's own.
    pub fn set_author(&mut self, operator: &Operator) {
        self.author = operator.name.to_string();
    }

    /// Adds an ordinary event, and logs it.
    pub fn note(&mut self, cluster: &str, reason: &str, message: &str) {
        self.add_event(event::normal(self.now(), cluster, reason, message));
    }

    /// Adds a warning event, and logs it as a warning unless the same event is stored already.
    pub async fn warn(&mut self, cluster: &str, reason: &str, message: &str) -> store::Result<()> {
        let event = event::warning(self.now(), cluster, reason, message);
        if !self.tx.has_event(&event).await? {
            self.log.push(LogLine {
                level: LogLevel::Warning,
                cluster: cluster.to_owned(),
                text: format!("{reason}: {message}"),
            });
        }
        self.tx.add_event(event);
        Ok(())
    }

    /// Adds an event, and logs it as information even if it is a warning. This suits a change in a
    /// site's health or connection, which is the site's trouble and not the hub's.
    pub fn add_event(&mut self, event: Event) {
        self.add_and_log(event, LogLevel::Info);
    }

    fn add_and_log(&mut self, event: Event, level: LogLevel) {
        self.log.push(LogLine {
            level,
            cluster: event.cluster.clone(),
            text: format!("{}: {}", event.reason, event.message),
        });
        self.tx.add_event(event);
    }

    /// Adds an entry to the audit log. `action` is the command. `subject` names what it acted on,
    /// and must hold no Helm values or other secrets.
    pub async fn audit(
        &mut self,
        operator: &Operator,
        action: &str,
        subject: &str,
    ) -> store::Result<()> {
        let now = self.now();
        self.tx
            .add_audit_entry(now, operator.name.as_str(), action, subject)
            .await
    }

    /// Works like [`Self::audit`] for each of `subjects`.
    pub async fn audit_each(
        &mut self,
        operator: &Operator,
        action: &str,
        subjects: &[String],
    ) -> store::Result<()> {
        let now = self.now();
        self.tx
            .add_audit_entries(now, operator.name.as_str(), action, subjects)
            .await
    }

    /// Commits with one entry in the audit log, as [`Self::audit`] describes it.
    pub async fn commit_as(
        mut self,
        operator: &Operator,
        action: &str,
        subject: &str,
    ) -> Result<()> {
        self.audit(operator, action, subject).await?;
        self.commit().await
    }

    /// Returns a warning for each profile that this change had to stop or give up on.
    pub async fn stopped_templates(&mut self) -> Vec<String> {
        let stopped = self.planning.stopped_profiles().await.into_iter();
        stopped
            .map(|(profile, reason)| format!("the change blocks profile {profile}: {reason}"))
            .collect()
    }

    /// Commits, unless the removal guard refuses.
    pub async fn commit(mut self) -> Result<()> {
        debug_assert!(
            !self.planning.is_preview().await,
            "a preview cannot be committed, since its parts were not saved"
        );
        self.check_removals()?;
        for event in self.guard.events(self.now()) {
            let level = if event.warning {
                LogLevel::Warning
            } else {
                LogLevel::Info
            };
            self.add_and_log(event, level);
        }

        for message in self.stopped_templates().await {
            self.warn(event::NO_CLUSTER, "TemplateStopped", &message)
                .await?;
        }

        let counters = &self.reconciler.counters;
        if let Err(error) = self.tx.commit().await {
            counters.failed_writes.inc();
            return Err(error.into());
        }
        let seconds_locked = self.began.elapsed().as_secs_f64();
        counters.write_seconds.observe(seconds_locked);
        counters.clusters_planned.inc_by(self.clusters_planned);

        for line in self.log {
            line.write();
        }
        Ok(())
    }
}

/// What the change takes away from clusters.
impl Change {
    /// Fails if the removal guard would refuse to commit what has been planned so far.
    pub fn check_removals(&self) -> Result<()> {
        Ok(self.guard.check()?)
    }

    /// Returns the lines that tell an operator what is removed or withheld, if anything is.
    pub fn removals(&self) -> Vec<String> {
        self.guard.report(Wording::Actual)
    }

    /// Returns the same as [`Self::removals`], worded for a dry run.
    pub fn dry_run_removals(&self) -> Vec<String> {
        self.guard.report(Wording::DryRun)
    }

    /// Returns how many clusters lose a whole release.
    pub fn count_clusters_with_uninstalls(&self) -> usize {
        self.guard.count_clusters_with_uninstalls()
    }

    /// Makes the next replanning judge a profile's withheld removals again, as part of this change.
    pub fn reopen_withheld_removals_of(&mut self, profile: ProfileName) {
        self.guard.terms.reopened.profiles.insert(profile);
    }

    /// Does the same as [`Self::reopen_withheld_removals_of`] for every profile.
    pub fn reopen_all_withheld_removals(&mut self) {
        self.guard.terms.reopened.all = true;
    }

    /// Tells the planner and the guard that this change takes a profile back to an older revision.
    pub fn mark_as_undo(&mut self) {
        self.guard.terms.is_undo = true;
    }
}

/// Edits that depend on how plans and revisions are stored.
impl Change {
    /// Ends a hold. The site's assignment becomes part of this hub's history, and the hub's counter
    /// continues above the site's. The hub's assignment gets a new stamp even though its content is
    /// the same, so that no report from another history can be taken for an answer to it.
    pub fn end_hold(&mut self, row: &ClusterRow) {
        let cluster = &row.cluster;
        let counter = row.plan.stamp.counter.max(cluster.reported.counter) + 1;
        let cluster_plan = ClusterPlan {
            stamp: Stamp {
                counter,
                id: random_id(),
            },
            generations: vec![counter; row.plan.generations.len()],
            ..ClusterPlan::clone(&row.plan)
        };

        self.tx.mark_issued(&cluster.name, &cluster.reported);
        self.tx.save_cluster_plan(row, cluster_plan);
        self.tx.save_cluster(Cluster {
            held: false,
            ..Cluster::clone(cluster)
        });
        self.note(
            cluster.name.as_str(),
            "Resumed",
            "an operator ended the hold",
        );
    }

    /// Stores a profile that has been taken back to one of its revisions. The caller still has to
    /// store `state.history`.
    pub async fn save_reverted_profile(&mut self, state: &mut ProfileState) -> store::Result<()> {
        let now = self.now();
        self.tx.save_profile(&state.profile, now).await?;
        let content = inputs::current_content(&mut self.tx, state).await?;
        state.mark_seen(&content);
        self.tx.request_refetch();
        Ok(())
    }
}
