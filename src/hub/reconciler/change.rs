//! One change to the hub's state. It is planned in the transaction that stores it, so every later command
//! sees its effect, and its removals can be counted before anything is committed.

mod guard;
mod report;
pub mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use guard::{Confirmation, Guard, unconfirmed};
use tonic::Status;
use towline_artifacts::source;
use towline_link::trust::random_id;
use towline_model::{CatalogEntry, ChartRequest, ClusterName, KeepReason, Operator, Stamp};
use towline_plan::{Catalog, Horizon, LossVerdict, RemovalTerms};

use super::fleet::Fleet;
use super::planning::{BATCH, Outcome, Planning};
use super::{Hub, fleet, now};
use crate::store::{self, Cluster, Event, Placement, Row, Tx};

pub struct Change {
    pub hub: Arc<Hub>,
    pub tx: Tx,
    began: Instant,
    /// Written once it is committed: whether each line is a warning, its cluster and its text.
    log: Vec<(bool, String, String)>,
    /// It sees every plan that is stored, and has the last word at the commit.
    pub guard: Guard,
}

/// The clusters that would lose something by a change that has nobody to ask.
#[derive(Default)]
struct Undecided {
    /// With no objection, it is the number of uninstalls that decides.
    by_objection: BTreeMap<Option<KeepReason>, Vec<Arc<Row>>>,
    /// Of the clusters with no objection.
    uninstalls: usize,
}

impl Undecided {
    fn add(&mut self, row: Arc<Row>, objection: Option<KeepReason>, uninstalls: usize) {
        self.by_objection.entry(objection).or_default().push(row);
        if objection.is_none() {
            self.uninstalls += uninstalls;
        }
    }
}

/// Stores the chart that carries `policyRefs`.
pub async fn add_own_chart(hub: &Arc<Hub>) -> Result<(), Status> {
    let mut change = Change::begin(hub).await?;
    let request = ChartRequest::for_resources();
    if catalog(&mut change.tx).await?.pinned(&request).is_some() {
        return Ok(());
    }
    let download = source::resources_chart()
        .await
        .map_err(|error| Status::internal(error.to_string()))?;
    change
        .tx
        .save_chart(
            &CatalogEntry {
                repository: request.repository,
                chart: download.chart,
                pushed: true,
            },
            &download.archive,
        )
        .await?;
    change.commit().await
}

pub async fn catalog(tx: &mut Tx) -> store::Result<Catalog> {
    Ok(Catalog::new(tx.charts().await?, tx.lookups().await?))
}

impl Change {
    /// With nobody to ask, the guard withholds the removals that need a confirmation, and lets the rest of it through.
    pub async fn begin(hub: &Arc<Hub>) -> store::Result<Self> {
        let tx = hub.store.write().await?;
        Ok(Self {
            hub: hub.clone(),
            tx,
            began: Instant::now(),
            log: Vec::new(),
            guard: Guard::default(),
        })
    }

    /// For a command that can be repeated with `--yes`. The guard refuses all of it if it lacks a confirmation.
    pub async fn begin_with(hub: &Arc<Hub>, confirmation: Confirmation) -> store::Result<Self> {
        let mut change = Self::begin(hub).await?;
        change.guard.confirmation = Some(confirmation);
        Ok(change)
    }

    /// Makes a revision of each profile whose sources or charts have moved.
    async fn revise(&mut self) -> store::Result<()> {
        let catalog = catalog(&mut self.tx).await?;
        let requests = fleet::chart_requests(&self.tx);
        for mut course in fleet::courses(&mut self.tx).await? {
            let name = course.profile.name.clone();
            let before = course.history.clone();
            let own = requests
                .iter()
                .filter(|(profile, _)| *profile == name)
                .map(|(_, request)| request.clone());
            let live = fleet::live(&mut self.tx, &course).await?;
            course.revise(live, &own.collect(), &catalog, now());
            if course.history != before {
                self.tx.put(&course.history).await?;
            }
        }
        Ok(())
    }

    pub async fn replan_all(&mut self) -> Result<(), Status> {
        self.revise().await?;
        self.replan_rows(self.tx.rows()).await?;
        self.steer().await
    }

    pub async fn replan(&mut self, clusters: &[ClusterName]) -> Result<(), Status> {
        self.replan_rows(
            clusters
                .iter()
                .filter_map(|name| self.tx.row(name))
                .collect(),
        )
        .await
    }

    pub async fn replan_rows(&mut self, mut rows: Vec<Arc<Row>>) -> Result<(), Status> {
        if rows.is_empty() {
            return Ok(());
        }
        let fleet = self.hub.fleet(&mut self.tx).await?;
        let mut planning = Planning::on_terms(&fleet, Horizon::Now, self.guard.terms.clone());
        let mut undecided = Undecided::default();
        let mut has_new_requests = false;
        for batch in rows.chunks_mut(BATCH) {
            for row in batch.iter_mut() {
                let entry = &row.cluster.entry;
                let derived =
                    towline_plan::derived_labels(&fleet.classifiers, &entry.facts, &entry.derived);
                if derived != entry.derived {
                    Arc::make_mut(&mut Arc::make_mut(row).cluster).entry.derived = derived;
                    self.tx.save_cluster(Cluster::clone(&row.cluster));
                }
            }
            let outcomes = planning.plan_to_store(&mut self.tx, batch).await?;
            let mut decided = Vec::new();
            for (row, outcome) in batch.iter().zip(outcomes) {
                self.judge_losses_behind_pauses(&fleet, row, &outcome);
                let is_by_labels = self
                    .is_caused_by_labels(&mut planning, row, &outcome)
                    .await?;
                let objection = self.guard.objection(&outcome.losses, is_by_labels);
                let uninstalls = guard::new_uninstalls(&outcome.losses).count();
                if self.guard.confirmation.is_some() || (objection.is_none() && uninstalls == 0) {
                    self.guard.note_objection(objection);
                    decided.push((row.clone(), outcome));
                } else {
                    undecided.add(row.clone(), objection, uninstalls);
                }
            }
            has_new_requests |= self.save(&decided).await?;
            // A large fleet must not keep a thread from the links for long.
            tokio::task::yield_now().await;
        }
        has_new_requests |= self.decide(&fleet, undecided).await?;
        self.hub.metrics.plans.inc_by(rows.len() as u64);
        if has_new_requests {
            // Pins those that the catalog can answer already.
            self.revise().await?;
            self.tx.refetch();
        }
        Ok(())
    }

    /// A paused or `DryRun` profile stays whatever the labels say, and would hide a wrong label until it goes on.
    fn judge_losses_behind_pauses(&mut self, fleet: &Fleet, row: &Row, outcome: &Outcome) {
        if self.guard.confirmation.is_none() {
            return;
        }
        let Some(before) = self.hub.store.mirror.row(&row.cluster.name) else {
            return;
        };
        let old = &before.cluster;
        let new = &row.cluster;
        if old.labels == new.labels && old.entry.namespace == new.entry.namespace {
            return;
        }
        let losses = fleet.planner.losses_behind_pauses(
            &fleet::place(old),
            &fleet::place(new),
            &outcome.plan,
        );
        if !losses.is_empty() {
            self.guard
                .note_objection(self.guard.objection(&losses, true));
            self.guard.record(&new.name, &losses);
        }
    }

    /// Whether the cluster loses something that it would keep with the labels and the namespace that it had.
    async fn is_caused_by_labels(
        &mut self,
        planning: &mut Planning,
        row: &Row,
        outcome: &Outcome,
    ) -> Result<bool, Status> {
        let new_losses = Vec::from_iter(
            outcome
                .losses
                .iter()
                .filter(|loss| loss.verdict == LossVerdict::New),
        );
        if new_losses.is_empty() {
            return Ok(false);
        }
        // The mirror moves only at the commit, so it has the cluster as it was before this change.
        let Some(before) = self.hub.store.mirror.row(&row.cluster.name) else {
            return Ok(false);
        };
        let mut cluster = Cluster::clone(&row.cluster);
        cluster.labels.clone_from(&before.cluster.labels);
        cluster
            .entry
            .namespace
            .clone_from(&before.cluster.entry.namespace);
        if cluster == *row.cluster {
            return Ok(false);
        }
        let unlabelled = Arc::new(Row {
            cluster: Arc::new(cluster),
            ..row.clone()
        });
        let outcomes = planning.plan(&mut self.tx, &[unlabelled]).await?;
        let lost_anyway = Vec::from_iter(outcomes.iter().flat_map(|outcome| &outcome.losses));
        Ok(new_losses
            .iter()
            .any(|loss| !lost_anyway.iter().any(|other| other.covers(loss))))
    }

    /// Plans and stores the clusters whose losses nobody can confirm. Whether any needs other charts than before.
    async fn decide(&mut self, fleet: &Arc<Fleet>, undecided: Undecided) -> Result<bool, Status> {
        let Undecided {
            by_objection,
            uninstalls,
        } = undecided;
        let mut has_new_requests = false;
        for (mut withhold, rows) in by_objection {
            if withhold.is_none()
                && !self
                    .guard
                    .allows_unattended(&mut self.tx, uninstalls, now())
                    .await?
            {
                withhold = Some(KeepReason::Count);
            }
            let mut planning = Planning::on_terms(
                fleet,
                Horizon::Now,
                RemovalTerms {
                    withhold,
                    ..self.guard.terms.clone()
                },
            );
            for batch in rows.chunks(BATCH) {
                let outcomes = planning.plan_to_store(&mut self.tx, batch).await?;
                has_new_requests |= self
                    .save(&Vec::from_iter(batch.iter().cloned().zip(outcomes)))
                    .await?;
                tokio::task::yield_now().await;
            }
        }
        Ok(has_new_requests)
    }

    /// Whether any needs other charts than before.
    async fn save(&mut self, planned: &[(Arc<Row>, Arc<Outcome>)]) -> store::Result<bool> {
        for (row, outcome) in planned {
            self.guard.record(&row.cluster.name, &outcome.losses);
        }
        let changed = Vec::from_iter(planned.iter().filter(|(_, outcome)| !outcome.is_as_before));
        let mut seen = BTreeSet::new();
        let unstored = Vec::from_iter(changed.iter().filter(|(_, outcome)| {
            outcome.shape.get().is_none() && seen.insert(Arc::as_ptr(outcome).addr())
        }));
        let plans = Vec::from_iter(
            unstored
                .iter()
                .map(|(row, outcome)| (&outcome.plan, row.placement.shape.digest)),
        );
        for ((_, outcome), shape) in unstored.iter().zip(self.tx.save_shapes(&plans).await?) {
            _ = outcome.shape.set(shape);
        }
        let mut has_new_requests = false;
        for (row, outcome) in changed {
            let Some(shape) = outcome.shape.get().cloned() else {
                continue;
            };
            has_new_requests |= shape.outline.requests != row.placement.shape.outline.requests;
            let last = match row.placement.stamp.counter {
                0 => self.tx.highest_counter(&row.cluster.name).await?,
                counter => counter,
            };
            self.tx
                .save_placement(row, outcome.placement(shape, &row.placement, last + 1));
        }
        Ok(has_new_requests)
    }

    /// Ends a hold: the site's assignment becomes part of this hub's history, and the hub counts on above it. The same
    /// orders get a new stamp, so that no report from another history can be taken for an answer to them.
    pub fn resume(&mut self, row: &Row) {
        let cluster = &row.cluster;
        let before = &row.placement;
        let counter = before.stamp.counter.max(cluster.reported.counter) + 1;
        let stamp = Stamp {
            counter,
            id: random_id(),
        };
        let generations = vec![counter; before.generations.len()];
        self.tx.mark_issued(&cluster.name, &cluster.reported);
        self.tx.save_placement(
            row,
            Placement {
                stamp,
                generations,
                ..Placement::clone(before)
            },
        );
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

    /// A change in a site's health or connection. It is the site's trouble, and so no warning in the hub's own log.
    pub fn alert(&mut self, event: Event) {
        self.log.push((
            false,
            event.cluster.clone(),
            format!("{}: {}", event.reason, event.message),
        ));
        self.tx.add_event(event);
    }

    pub fn note(&mut self, cluster: &str, reason: &str, message: &str) {
        self.alert(event(cluster, false, reason, message));
    }

    /// A warning that recurs is logged once.
    pub async fn warn(&mut self, cluster: &str, reason: &str, message: &str) -> store::Result<()> {
        let event = event(cluster, true, reason, message);
        if !self.tx.has_event(&event).await? {
            self.log
                .push((true, cluster.to_owned(), format!("{reason}: {message}")));
        }
        self.tx.add_event(event);
        Ok(())
    }

    /// With its entry in the audit log. `action` is the command, and `subject` must hold no values.
    pub async fn commit_as(
        mut self,
        by: &Operator,
        action: &str,
        subject: &str,
    ) -> Result<(), Status> {
        self.tx
            .audit(now(), by.name.as_str(), action, subject)
            .await?;
        self.commit().await
    }

    pub async fn commit(mut self) -> Result<(), Status> {
        self.guard.check()?;
        for event in self.guard.events() {
            self.log.push((
                event.warning,
                event.cluster.clone(),
                format!("{}: {}", event.reason, event.message),
            ));
            self.tx.add_event(event);
        }
        let Self {
            hub,
            tx,
            began,
            log,
            ..
        } = self;
        tx.commit()
            .await
            .inspect_err(|_| _ = hub.metrics.failed_writes.inc())?;
        hub.metrics
            .write_seconds
            .observe(began.elapsed().as_secs_f64());
        for (is_warning, cluster, line) in log {
            if is_warning {
                tracing::warn!(cluster, "{line}")
            } else {
                tracing::info!(cluster, "{line}")
            }
        }
        Ok(())
    }
}

pub fn event(cluster: &str, warning: bool, reason: &str, message: &str) -> Event {
    Event::new(now(), cluster, warning, reason, message)
}
