//! One run of the planner, with a symbol in place of each payload.
//!
//! Symbols do as long as the planner only compares payloads and moves them whole. It also takes
//! plain objects out of a release or adds some, and it adds up sizes. Where that can happen, the
//! payloads of the releases concerned are *opened*, and the run is repeated with those.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use towline_model::{
    Digest, Patch, Plan, ProfilePlacement, Release, ReleaseKey, ReleasePayload, RevisionContent,
    Sensitive, Stamp,
};

use super::inputs::{ClusterState, Missing, Workbench};
use super::outcome::{AssignmentChanges, CHANGED, Outcome, PartSource, ParticularsRecipe, intern};
use super::shape::{ExpansionKey, ExpansionLinks, PartId, Particulars, Shape, StoredExpansion};
use crate::expand::{Expansion, Expansions, TargetCluster};
use crate::{ClusterToPlan, Planner, PlanningHorizon, RemovalTerms};

/// The releases whose real payloads the planner sees.
#[derive(Clone, Default)]
pub(super) struct Opened {
    keys: BTreeSet<ReleaseKey>,
    /// The symbols of all their parts.
    symbols: Vec<usize>,
}

impl Opened {
    pub fn parts(&self, available: &Particulars) -> Vec<PartId> {
        let symbols = self.symbols.iter();
        symbols.map(|symbol| available.parts[*symbol]).collect()
    }
}

pub(super) enum RunEnd<S> {
    Planned(Outcome<S>),
    /// The planner asked for expansions that the run did not have.
    NeedsExpansions(Vec<ExpansionKey>),
    NeedsOpening(Opened),
}

/// Returns a payload that says only `symbol`, for a release with these plain objects.
pub(super) fn stand_in<'a>(
    symbol: &str,
    object_ids: impl Iterator<Item = &'a String>,
) -> ReleasePayload {
    let patch = Patch {
        patch: symbol.to_owned(),
        target: None,
    };
    let objects = object_ids.map(|id| (id.clone(), symbol.to_owned()));
    ReleasePayload {
        patches: Sensitive::new(vec![patch]),
        objects: Sensitive::new(objects.collect()),
        ..ReleasePayload::default()
    }
}

/// The release that a part belongs to, and the payload that the planner is shown for it.
struct ShownPart<'a> {
    key: &'a ReleaseKey,
    payload: ReleasePayload,
}

/// The parts of one run, by their symbols.
type ShownParts<'a> = BTreeMap<usize, ShownPart<'a>>;

/// What one run is made from.
pub(super) struct Run<'a> {
    pub planner: &'a Planner,
    pub horizon: &'a PlanningHorizon,
    pub terms: &'a RemovalTerms,
    pub state: &'a ClusterState<'a>,
    pub previous: &'a Shape,
    pub expansions: HashMap<&'a ExpansionKey, (&'a Arc<Expansion>, &'a ExpansionLinks)>,
    pub available: &'a Particulars,
    pub opened: &'a Opened,
    pub is_near_size_limit: bool,
}

impl Run<'_> {
    pub fn run<W: Workbench>(&self, bench: &mut W) -> Result<RunEnd<W::ShapeRef>, Missing> {
        let mut parts = self.stand_ins();
        let mut to_open = self.keys_to_open(&parts);
        self.open(&mut parts, bench)?;

        let input = self.input(&parts);
        let mut source = ExpansionSource {
            run: self,
            parts: &parts,
            asked: Vec::new(),
        };
        let mut result = self.planner.plan(&input, self.horizon, &mut source);
        let asked = source.asked;
        let lacking = asked
            .iter()
            .filter(|key| !self.expansions.contains_key(key));
        let lacking: Vec<_> = lacking.cloned().collect();
        if !lacking.is_empty() {
            return Ok(RunEnd::NeedsExpansions(lacking));
        }

        let changes =
            AssignmentChanges::take(&self.previous.plan.assignment, &mut result.plan.assignment);
        let is_settled = self.is_settled(input, &result.plan, &parts);
        let mut payloads = Vec::new();
        for release in &mut result.plan.assignment.releases {
            let payload = release.take_payload();
            let symbol = find_symbol(&parts, release, &payload);
            if symbol.is_none() {
                to_open.insert(release.key.clone());
            }
            payloads.push(symbol.ok_or(payload));
        }
        if !to_open.is_subset(&self.opened.keys) {
            to_open.extend(self.opened.keys.iter().cloned());
            parts.retain(|_, part| to_open.contains(part.key));
            return Ok(RunEnd::NeedsOpening(Opened {
                keys: to_open,
                symbols: parts.into_keys().collect(),
            }));
        }

        let releases = result.plan.assignment.releases.iter();
        let sources = releases
            .zip(payloads)
            .map(|(release, payload)| match payload {
                Ok(symbol) => PartSource::Symbol(symbol),
                Err(made) => PartSource::Made(bench.add_payload(&release.key, made)),
            });
        let sources = sources.collect();
        let (shape, recipe) = self.shape(result.plan, sources, asked);
        Ok(RunEnd::Planned(Outcome {
            shape: bench.add_shape(shape),
            losses: result.losses,
            introduced_releases: result.introduced_releases,
            unstaged_moves: result.unstaged_moves,
            changes,
            is_settled,
            recipe,
        }))
    }

    /// Whether `plan` follows from itself. It may not where something waits or leaves: a release
    /// that has just passed to another profile, say, no longer differs from what that one wants.
    fn is_settled(&self, input: ClusterToPlan, plan: &Plan, parts: &ShownParts) -> bool {
        let is_complete =
            |placement: &ProfilePlacement| placement.matched && placement.fully_assigned;
        let is_plain = plan.waiting.is_empty()
            && plan.assignment.reserved_objects.is_empty()
            && plan.placements.values().all(is_complete);
        if is_plain || *self.horizon != PlanningHorizon::Now || *plan == *input.previous {
            return true;
        }
        let again = ClusterToPlan {
            previous: Arc::new(plan.clone()),
            acknowledged_removals: BTreeSet::new(),
            removal_terms: RemovalTerms::default(),
            ..input
        };
        let mut source = ExpansionSource {
            run: self,
            parts,
            asked: Vec::new(),
        };
        let next_plan = self.planner.plan(&again, self.horizon, &mut source).plan;
        next_plan == *plan
            && source
                .asked
                .iter()
                .all(|key| self.expansions.contains_key(key))
    }

    /// Makes a stand-in for each part of the previous plan and of the expansions.
    fn stand_ins(&self) -> ShownParts<'_> {
        let mut parts = ShownParts::new();
        let releases = self.previous.plan.assignment.releases.iter();
        for (release, symbol) in releases.zip(&self.previous.release_parts) {
            let key = &release.key;
            let payload = stand_in(&symbol.to_string(), release.content.object_ids());
            parts.insert(*symbol, ShownPart { key, payload });
        }
        for (outline, links) in self.expansions.values() {
            for ((key, release), symbol) in outline.releases().zip(&links.parts) {
                let payload = stand_in(&symbol.to_string(), release.object_ids());
                parts.insert(*symbol, ShownPart { key, payload });
            }
        }
        parts
    }

    /// Returns the releases for which it is known beforehand that symbols may not do.
    fn keys_to_open(&self, parts: &ShownParts) -> BTreeSet<ReleaseKey> {
        if self.is_near_size_limit {
            return parts.values().map(|part| part.key.clone()).collect();
        }
        // An object that two releases have is taken out of one of them.
        let mut keys = BTreeSet::new();
        let mut holders = HashMap::new();
        for part in parts.values() {
            for id in part.payload.objects.expose().keys() {
                let first_holder = *holders.entry(id).or_insert(part.key);
                if first_holder != part.key {
                    keys.extend([first_holder.clone(), part.key.clone()]);
                }
            }
        }
        keys
    }

    /// Replaces the stand-ins of the opened releases with their payloads.
    fn open(&self, parts: &mut ShownParts, bench: &impl Workbench) -> Result<(), Missing> {
        let mut missing = Vec::new();
        for (symbol, part) in parts {
            if !self.opened.keys.contains(part.key) {
                continue;
            }
            let id = self.available.parts[*symbol];
            match bench.payload(id) {
                Some(payload) => part.payload = payload,
                None => missing.push(id),
            }
        }
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Missing::Payloads(missing))
        }
    }

    fn input(&self, parts: &ShownParts) -> ClusterToPlan {
        let state = self.state;
        let symbols = self.previous.release_parts.iter();
        let previous: Plan = self
            .previous
            .plan_with(symbols.map(|symbol| parts[symbol].payload.clone()));
        ClusterToPlan {
            cluster: state.cluster.clone(),
            controls: state.controls.clone(),
            previous: Arc::new(previous),
            acknowledged_removals: state.acknowledged_removals.clone(),
            orphans: state.orphans.clone(),
            next_stamp: Stamp {
                counter: CHANGED,
                id: String::new(),
            },
            removal_terms: RemovalTerms {
                preexisting: state.preexisting.clone(),
                ..self.terms.clone()
            },
        }
    }

    /// Makes the new shape. Its parts and documents are numbered as they first occur, so that
    /// clusters which have come to the same plan by different ways share a shape again.
    fn shape(
        &self,
        plan: Plan,
        release_sources: Vec<PartSource>,
        asked: Vec<ExpansionKey>,
    ) -> (Shape, ParticularsRecipe) {
        let mut recipe = ParticularsRecipe::default();
        let sources = release_sources.into_iter();
        let release_parts = sources
            .map(|source| intern(&mut recipe.parts, source))
            .collect();

        let mut expansions = Vec::new();
        for key in asked {
            let (outline, links) = self.expansions[&key];
            let parts = links.parts.iter().map(|symbol| PartSource::Symbol(*symbol));
            let documents = links.documents.iter();
            recipe.reads_labels |= links.reads_labels;
            expansions.push(StoredExpansion {
                key,
                outline: outline.clone(),
                links: ExpansionLinks {
                    parts: parts
                        .map(|source| intern(&mut recipe.parts, source))
                        .collect(),
                    documents: documents
                        .map(|index| intern(&mut recipe.documents, *index))
                        .collect(),
                    reads_labels: links.reads_labels,
                },
            });
        }

        let shape = Shape {
            plan: Arc::new(plan),
            release_parts,
            expansions,
        };
        (shape, recipe)
    }
}

/// Returns the symbol of the part that the planner has passed through unchanged, if it has.
fn find_symbol(parts: &ShownParts, release: &Release, payload: &ReleasePayload) -> Option<usize> {
    let is_same = |part: &ShownPart| *part.key == release.key && part.payload == *payload;
    let (symbol, _) = parts.iter().find(|(_, part)| is_same(part))?;
    Some(*symbol)
}

/// Gives the planner the run's expansions, and notes which it asks for.
struct ExpansionSource<'a> {
    run: &'a Run<'a>,
    parts: &'a ShownParts<'a>,
    asked: Vec<ExpansionKey>,
}

impl Expansions for ExpansionSource<'_> {
    fn expansion(
        &mut self,
        sources: Digest,
        content: &RevisionContent,
        cluster: &TargetCluster,
    ) -> Arc<Expansion> {
        let key = ExpansionKey {
            profile: content.profile.name.clone(),
            sources,
            namespace: cluster.namespace.clone(),
            name_origin: cluster.name_origin,
        };
        let expansion = match self.run.expansions.get(&key) {
            Some((outline, links)) => {
                let payloads = links
                    .parts
                    .iter()
                    .map(|symbol| self.parts[symbol].payload.clone());
                Arc::new(outline.with_payloads(payloads))
            }
            // The run is void now. An earlier expansion of the profile is the best guess, and keeps
            // the planner from asking for more than it will need.
            None => {
                let mut stored = self.run.previous.expansions.iter();
                let earlier = stored.find(|stored| stored.key.profile == key.profile);
                earlier
                    .map(|stored| stored.outline.clone())
                    .unwrap_or_default()
            }
        };
        intern(&mut self.asked, key);
        expansion
    }
}
