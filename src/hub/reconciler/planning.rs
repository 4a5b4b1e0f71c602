//! Runs the planner for many clusters. Those that are alike are planned once, and templates are held to their limits.
//!
//! The planner is shown every generation as [`OLD`], and so marks what it changes as [`NEW`]. Each cluster's own numbers
//! are put in afterwards.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use tonic::Status;
use towline_link::trust::random_id;
use towline_model::{
    Digest, MAX_UNMANAGED_LISTED, Namespace, Plan, ReleaseKey, ReleaseState, ReleaseStatus, Stamp,
};
use towline_plan::expand::{Documents, Expander};
use towline_plan::{ClusterToPlan, Horizon, Loss, PlanResult, RemovalTerms};
use towline_render::template::limits;

use super::fleet::{self, Fleet};
use crate::store::{Placement, Row, Shape, Tx};

/// How many clusters' plans are in memory at once, and how many are kept for others that are alike.
pub const BATCH: usize = 100;
const OLD: u64 = 1;
const NEW: u64 = 2;

pub struct Outcome {
    pub plan: Arc<Plan>,
    pub is_as_before: bool,
    /// These two are as in [`Planned`].
    pub losses: Vec<Loss>,
    introduces: BTreeSet<ReleaseKey>,
    /// Once it is stored.
    pub shape: OnceLock<Arc<Shape>>,
    has_new_orders: bool,
    has_new_rules: bool,
    /// For each entry that is unchanged, its place in the previous assignment.
    origins: Vec<Option<usize>>,
}

impl Outcome {
    fn new(
        previous: &Plan,
        PlanResult {
            mut plan,
            losses,
            introduces,
        }: PlanResult,
    ) -> Self {
        let assignment = &mut plan.assignment;
        let were_new = Vec::from_iter(
            assignment
                .generations_mut()
                .map(|generation| std::mem::replace(generation, OLD) == NEW),
        );
        let places: HashMap<_, _> = previous.assignment.keys().zip(0..).collect();
        let origins = assignment
            .keys()
            .zip(were_new)
            .map(|(key, is_new)| places.get(key).copied().filter(|_| !is_new))
            .collect();
        let [has_new_orders, has_new_rules] = [
            &mut assignment.stamp.counter,
            &mut assignment.rules_generation,
        ]
        .map(|number| std::mem::replace(number, OLD) == NEW);
        Self {
            is_as_before: plan == *previous,
            plan: Arc::new(plan),
            losses,
            introduces,
            shape: OnceLock::new(),
            has_new_orders,
            has_new_rules,
            origins,
        }
    }

    /// `counter` is that of the cluster's next assignment.
    pub fn placement(&self, shape: Arc<Shape>, before: &Placement, counter: u64) -> Placement {
        Placement {
            shape,
            stamp: if self.has_new_orders {
                Stamp {
                    counter,
                    id: random_id(),
                }
            } else {
                before.stamp.clone()
            },
            generations: self
                .origins
                .iter()
                .map(|origin| {
                    origin
                        .and_then(|at| before.generations.get(at).copied())
                        .unwrap_or(counter)
                })
                .collect(),
            rules_generation: if self.has_new_rules {
                counter
            } else {
                before.rules_generation
            },
        }
    }
}

/// Those of `releases` that the site has reported as orphans, or as installed by other means.
async fn running_already(
    tx: &mut Tx,
    row: &Row,
    releases: &BTreeSet<ReleaseKey>,
) -> crate::store::Result<BTreeSet<ReleaseKey>> {
    if releases.is_empty() {
        return Ok(BTreeSet::new());
    }
    let is_running = |status: &ReleaseStatus| {
        status.state == ReleaseState::Orphaned || status.installed.is_some()
    };
    let assignment = &row.placement.shape.outline.assignment;
    let mut running = BTreeSet::new();
    for (key, status) in row.statuses.iter() {
        if status.state != ReleaseState::Removed
            && is_running(status)
            && assignment.release(key).is_none()
        {
            running.insert(key.clone());
        }
    }
    let mut is_census_cut = false;
    if row.cluster.census_digest.is_some()
        && let Some(census) = tx.census(&row.cluster.name).await?
    {
        is_census_cut = census.unmanaged.len() >= MAX_UNMANAGED_LISTED;
        running.extend(census.unmanaged.into_iter().map(|release| release.key));
    }
    // The hub does not know which objects an orphaned release of plain manifests has.
    let has_loose_objects = running.iter().any(ReleaseKey::is_resources);
    let may_run = |key: &&ReleaseKey| {
        if key.is_resources() {
            has_loose_objects
        } else {
            is_census_cut || running.contains(key)
        }
    };
    Ok(releases.iter().filter(may_run).cloned().collect())
}

/// All that a cluster's plan depends on, unless a template looks at it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    previous: Digest,
    namespace: Namespace,
    is_paused: bool,
    is_name_unapproved: bool,
    marks: Vec<usize>,
    removed: BTreeSet<ReleaseKey>,
    orphans: BTreeSet<ReleaseKey>,
}

pub struct Planning {
    fleet: Arc<Fleet>,
    horizon: Horizon,
    terms: RemovalTerms,
    minds_orphans: bool,
    shared: HashMap<Likeness, Arc<Outcome>>,
}

impl Planning {
    pub fn new(fleet: &Arc<Fleet>, horizon: Horizon) -> Self {
        Self::on_terms(fleet, horizon, RemovalTerms::default())
    }

    pub fn on_terms(fleet: &Arc<Fleet>, horizon: Horizon, terms: RemovalTerms) -> Self {
        let minds_orphans = fleet.planner.has_uninstalls();
        Self {
            fleet: fleet.clone(),
            horizon,
            terms,
            minds_orphans,
            shared: HashMap::new(),
        }
    }

    /// As [`Self::plan`], for plans that are to be stored. A revision that adopts a release which the site ran already
    /// must not count as having introduced it, or an undo would uninstall it.
    pub async fn plan_to_store(
        &mut self,
        tx: &mut Tx,
        rows: &[Arc<Row>],
    ) -> Result<Vec<Arc<Outcome>>, Status> {
        let mut outcomes = self.plan(tx, rows).await?;
        for (row, outcome) in rows.iter().zip(&mut outcomes) {
            let preexisting = running_already(tx, row, &outcome.introduces).await?;
            if !preexisting.is_empty() {
                let terms = RemovalTerms {
                    preexisting,
                    ..self.terms.clone()
                };
                let mut alone = Self::on_terms(&self.fleet, self.horizon.clone(), terms);
                if let Some(corrected) = alone.plan(tx, std::slice::from_ref(row)).await?.pop() {
                    *outcome = corrected;
                }
            }
        }
        Ok(outcomes)
    }

    fn likeness(
        &self,
        Row {
            cluster,
            placement,
            statuses,
        }: &Row,
    ) -> Likeness {
        let assignment = &placement.shape.outline.assignment;
        let removals = assignment
            .removals
            .iter()
            .zip(placement.generations.iter().skip(assignment.releases.len()));
        let removed = removals.filter(|(removal, generation)| {
            !cluster.held
                && statuses
                    .get(&removal.key)
                    .is_some_and(|status| status.acknowledges_removal(**generation))
        });
        let reported = statuses
            .iter()
            .take_while(|_| self.minds_orphans && !cluster.held);
        Likeness {
            previous: placement.shape.digest,
            namespace: cluster.entry.namespace.clone(),
            is_paused: cluster.entry.paused,
            is_name_unapproved: cluster.entry.is_name_unapproved,
            marks: self.fleet.planner.likeness(&fleet::place(cluster)),
            removed: removed.map(|(removal, _)| removal.key.clone()).collect(),
            orphans: reported
                .filter(|(_, status)| status.state == ReleaseState::Orphaned)
                .map(|(key, _)| key.clone())
                .collect(),
        }
    }

    /// For at most [`BATCH`] clusters.
    pub async fn plan(
        &mut self,
        tx: &mut Tx,
        rows: &[Arc<Row>],
    ) -> Result<Vec<Arc<Outcome>>, Status> {
        if self.shared.len() > BATCH {
            self.shared.clear();
        }
        let likenesses = Vec::from_iter(rows.iter().map(|row| self.likeness(row)));
        let mut outcomes = vec![None; rows.len()];
        // First one of each likeness, and then those that it could not stand for.
        for is_first_round in [true, false] {
            let mut subjects = Vec::new();
            let mut places = Vec::new();
            let mut asked = std::collections::HashSet::new();
            for (at, (row, likeness)) in rows.iter().zip(&likenesses).enumerate() {
                outcomes[at] = outcomes[at]
                    .take()
                    .or_else(|| self.shared.get(likeness).cloned());
                if outcomes[at].is_none() && (asked.insert(likeness) || !is_first_round) {
                    let Likeness {
                        is_paused,
                        removed,
                        orphans,
                        ..
                    } = likeness.clone();
                    let previous = tx.whole(&row.placement.shape).await?;
                    subjects.push(ClusterToPlan {
                        place: fleet::place(&row.cluster),
                        is_paused,
                        previous,
                        removed,
                        orphans,
                        next: Stamp {
                            counter: NEW,
                            id: String::new(),
                        },
                        terms: self.terms.clone(),
                    });
                    places.push(at);
                }
            }
            for (at, (outcome, is_personal)) in
                places.into_iter().zip(self.run(tx, subjects).await?)
            {
                self.shared
                    .extend((!is_personal).then(|| (likenesses[at].clone(), outcome.clone())));
                outcomes[at] = Some(outcome);
            }
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Templates decide which objects a cluster reads, so those are read as the planner asks for them.
    async fn run(
        &self,
        tx: &mut Tx,
        subjects: Vec<ClusterToPlan>,
    ) -> Result<Vec<(Arc<Outcome>, bool)>, Status> {
        let subjects = Arc::new(subjects);
        let mut documents = Documents::default();
        if subjects.is_empty() {
            return Ok(Vec::new());
        }
        loop {
            let fleet = self.fleet.clone();
            let subjects = subjects.clone();
            let horizon = self.horizon.clone();
            let work = move || {
                let mut expander = Expander::new(documents);
                let plan = |subject: &ClusterToPlan| {
                    let outcome = Outcome::new(
                        &subject.previous,
                        fleet.planner.plan(subject, &horizon, &mut expander),
                    );
                    (
                        Arc::new(outcome),
                        std::mem::take(&mut expander.was_personal),
                    )
                };
                (
                    Vec::from_iter(subjects.iter().map(plan)),
                    expander.documents,
                )
            };
            let planned = tokio::task::spawn_blocking(|| limits::confine(work))
                .await
                .map_err(|error| Status::internal(error.to_string()))?;
            let outcomes;
            (outcomes, documents) = planned.map_err(|error| {
                Status::failed_precondition(format!("cannot plan, so nothing was changed: {error}"))
            })?;
            if documents.unread.is_empty() {
                return Ok(outcomes);
            }
            for id in std::mem::take(&mut documents.unread) {
                let document = tx.document(&id).await?;
                documents.known.insert(id, document);
            }
        }
    }
}
