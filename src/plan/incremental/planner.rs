//! Sorts clusters into those that the planner cannot tell apart, and runs it once for each sort.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use towline_model::{Digest, MAX_VALUES_BYTES_PER_CLUSTER, Namespace, ReleaseKey};

use super::inputs::{ClusterState, Missing, Workbench};
use super::outcome::{Outcome, PlannedCluster, intern};
use super::run::{Opened, Run, RunEnd};
use super::shape::{ExpansionKey, ExpansionLinks, Fingerprint, PartId, Particulars, Shape};
use crate::expand::{Expansion, NameOrigin};
use crate::{ClusterControls, Planner, PlanningHorizon, RemovalTerms};

/// Symbols have no size, so the planner must see the payloads of a cluster that may be near its
/// limit. The other half of the limit is room for the scripts of checks.
const MAX_BYTES_AS_SYMBOLS: usize = MAX_VALUES_BYTES_PER_CLUSTER / 2;

/// Plans clusters against one state of the fleet, and remembers the results.
pub struct IncrementalPlanner<S> {
    planner: Arc<Planner>,
    horizon: PlanningHorizon,
    terms: RemovalTerms,
    classes: HashMap<ClassKey, Class<S>>,
    runs: usize,
}

/// Everything that a cluster's plan depends on, apart from its expansions.
#[derive(PartialEq, Eq, Hash)]
struct ClassKey {
    shape: Digest,
    namespace: Namespace,
    name_origin: NameOrigin,
    controls: ClusterControls,
    /// The planner's summary of how profiles and rollouts treat the cluster.
    selection: Vec<usize>,
    acknowledged_removals: BTreeSet<ReleaseKey>,
    orphans: BTreeSet<ReleaseKey>,
    preexisting: BTreeSet<ReleaseKey>,
}

/// The clusters with one [`ClassKey`].
struct Class<S> {
    /// The expansions that the planner has asked for so far, for any of them.
    needed: Vec<NeededExpansion>,
    variants: HashMap<Variant, VariantOutcomes<S>>,
}

struct NeededExpansion {
    key: ExpansionKey,
    /// The links of the stored expansion with this key, if the shape has one.
    stored: Option<ExpansionLinks>,
}

/// How a cluster's expansions differ from its stored ones.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Variant {
    /// For each needed expansion that is not the stored one: its index, the digest of its outline,
    /// and its links.
    fresh: Vec<(usize, Digest, ExpansionLinks)>,
    is_near_size_limit: bool,
}

struct VariantOutcomes<S> {
    opened: Opened,
    /// The outcomes by the parts that were opened. Usually none are, and there is one outcome.
    by_opened_parts: HashMap<Vec<PartId>, Arc<Outcome<S>>>,
}

/// One cluster's inputs for a run. The index of a part is its symbol.
struct Gathered {
    /// The stored particulars, and after them those of the fresh expansions.
    available: Particulars,
    variant: Variant,
    /// The outline of each fresh expansion.
    outlines: Vec<Arc<Expansion>>,
}

impl<S> IncrementalPlanner<S> {
    pub fn new(planner: Arc<Planner>, horizon: PlanningHorizon, terms: RemovalTerms) -> Self {
        Self {
            planner,
            horizon,
            terms,
            classes: HashMap::new(),
            runs: 0,
        }
    }

    /// Goes on with a later state of the fleet, if the results so far hold for that too. Returns
    /// whether they do.
    pub fn try_reuse(
        &mut self,
        planner: &Arc<Planner>,
        horizon: &PlanningHorizon,
        terms: &RemovalTerms,
    ) -> bool {
        let holds = self.horizon == *horizon
            && self.terms == *terms
            && planner.change_since(&self.planner).is_empty();
        if holds {
            self.planner = planner.clone();
        }
        holds
    }

    /// How many times the planner has run. A cluster that needs no run costs next to nothing.
    pub fn runs(&self) -> usize {
        self.runs
    }

    /// Returns the cluster's next plan, or else what has to be put on `bench` before trying again.
    pub fn plan(
        &mut self,
        state: &ClusterState,
        bench: &mut impl Workbench<ShapeRef = S>,
    ) -> Result<PlannedCluster<S>, Missing> {
        let key = ClassKey::of(state, &self.planner);
        let class = self.classes.entry(key).or_insert_with(|| Class {
            needed: Vec::new(),
            variants: HashMap::new(),
        });
        let labels = LazyCell::new(|| Fingerprint::of_labels(&state.cluster.labels));

        // Each round but the last ends with more expansions needed, or more payloads opened.
        loop {
            let gathered = class.gather(state, || *labels, bench)?;
            let available = &gathered.available;
            let known = class.variants.get(&gathered.variant);
            let opened = known.map(|known| known.opened.clone()).unwrap_or_default();
            let opened_parts = opened.parts(available);
            if let Some(outcome) = known.and_then(|known| known.by_opened_parts.get(&opened_parts))
            {
                return Ok(PlannedCluster {
                    particulars: outcome.recipe.follow(available, || *labels),
                    outcome: outcome.clone(),
                });
            }

            let previous = bench.shape(state.shape).ok_or(Missing::Shape)?;
            let run = Run {
                planner: &self.planner,
                horizon: &self.horizon,
                terms: &self.terms,
                state,
                previous: &previous,
                expansions: class.expansions(&previous, &gathered),
                available,
                opened: &opened,
                is_near_size_limit: gathered.variant.is_near_size_limit,
            };
            let end = run.run(bench)?;
            self.runs += 1;

            match end {
                RunEnd::Planned(outcome) => {
                    let outcomes = class.outcomes_of(gathered.variant);
                    outcomes
                        .by_opened_parts
                        .insert(opened_parts, Arc::new(outcome));
                }
                RunEnd::NeedsOpening(opened) => {
                    let outcomes = class.outcomes_of(gathered.variant);
                    outcomes.opened = opened;
                    outcomes.by_opened_parts.clear();
                }
                RunEnd::NeedsExpansions(keys) => class.add_needed(keys, &previous),
            }
        }
    }
}

impl ClassKey {
    fn of(state: &ClusterState, planner: &Planner) -> Self {
        Self {
            shape: state.shape,
            namespace: state.cluster.namespace.clone(),
            name_origin: state.cluster.name_origin,
            controls: state.controls.clone(),
            selection: planner.selection_key(&state.cluster),
            acknowledged_removals: state.acknowledged_removals.clone(),
            orphans: state.orphans.clone(),
            preexisting: state.preexisting.clone(),
        }
    }
}

impl<S> Class<S> {
    /// Finds each needed expansion: the stored one if all that it read is unchanged, and otherwise
    /// a fresh one.
    fn gather(
        &self,
        state: &ClusterState,
        labels: impl Fn() -> Fingerprint,
        bench: &impl Workbench,
    ) -> Result<Gathered, Missing> {
        let stored = state.particulars;
        let is_current = |links: &ExpansionLinks| {
            let has_changed = |index: &usize| bench.has_changed(stored.documents[*index]);
            let has_same_labels = !links.reads_labels || stored.labels == Some(labels());
            has_same_labels && !links.documents.iter().any(has_changed)
        };

        let mut available = stored.clone();
        let mut fresh = Vec::new();
        let mut outlines = Vec::new();
        let mut missing = Vec::new();
        for (index, needed) in self.needed.iter().enumerate() {
            if needed.stored.as_ref().is_some_and(is_current) {
                continue;
            }
            let Some(expansion) = bench.expansion(&needed.key, &state.cluster) else {
                missing.push(needed.key.clone());
                continue;
            };
            let parts = expansion.parts.iter();
            let documents = expansion.documents.iter();
            let links = ExpansionLinks {
                parts: parts
                    .map(|part| intern(&mut available.parts, *part))
                    .collect(),
                documents: documents
                    .map(|id| intern(&mut available.documents, *id))
                    .collect(),
                reads_labels: expansion.reads_labels,
            };
            fresh.push((index, expansion.outline_digest, links));
            outlines.push(expansion.outline.clone());
        }
        if !missing.is_empty() {
            return Err(Missing::Expansions(missing));
        }

        let bytes: usize = available.parts.iter().map(|part| part.size()).sum();
        Ok(Gathered {
            available,
            variant: Variant {
                fresh,
                is_near_size_limit: bytes > MAX_BYTES_AS_SYMBOLS,
            },
            outlines,
        })
    }

    /// Returns the needed expansions as one cluster has them, each with its links.
    fn expansions<'a>(
        &'a self,
        previous: &'a Shape,
        gathered: &'a Gathered,
    ) -> HashMap<&'a ExpansionKey, (&'a Arc<Expansion>, &'a ExpansionLinks)> {
        let mut expansions = HashMap::new();
        let needed_keys: HashSet<_> = self.needed.iter().map(|needed| &needed.key).collect();
        for stored in &previous.expansions {
            if needed_keys.contains(&stored.key) {
                expansions.insert(&stored.key, (&stored.outline, &stored.links));
            }
        }
        for ((index, _, links), outline) in gathered.variant.fresh.iter().zip(&gathered.outlines) {
            expansions.insert(&self.needed[*index].key, (outline, links));
        }
        expansions
    }

    fn add_needed(&mut self, keys: Vec<ExpansionKey>, previous: &Shape) {
        for key in keys {
            let stored = previous.expansions.iter().find(|stored| stored.key == key);
            let stored = stored.map(|stored| stored.links.clone());
            self.needed.push(NeededExpansion { key, stored });
        }
        self.variants.clear();
    }

    fn outcomes_of(&mut self, variant: Variant) -> &mut VariantOutcomes<S> {
        self.variants
            .entry(variant)
            .or_insert_with(|| VariantOutcomes {
                opened: Opened::default(),
                by_opened_parts: HashMap::new(),
            })
    }
}
