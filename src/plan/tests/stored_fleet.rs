//! Keeps a second copy of every site's plan, made as the hub makes it: incrementally, and only for
//! the sites that a change affects. Every story and simulation checks it against the first.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;
use towline_model::{
    ClusterName, Digest, Document, DocumentId, Plan, ProfileName, ReleaseKey, ReleasePayload,
    RevisionContent,
};

use super::fleet::generations;
use crate::expand::{Expander, Expansion, Expansions, HubDocuments, Reads, TargetCluster};
use crate::incremental::{
    ClusterState, ExpansionKey, Fingerprint, FreshExpansion, IncrementalPlanner, Missing, PartId,
    Particulars, Shape, Workbench, payload_digest,
};
use crate::{ClusterControls, ClusterToPlan, PlanResult, Planner, PlanningHorizon, RemovalTerms};

/// Renders whatever it is asked for, and remembers only who has read what.
#[derive(Default)]
pub struct Renderer {
    expander: Expander,
    pub documents: Vec<Document>,
    pub readers: BTreeMap<DocumentId, BTreeSet<(ClusterName, ProfileName)>>,
}

impl Renderer {
    fn render(&mut self, content: &RevisionContent, cluster: &TargetCluster) -> (Expansion, Reads) {
        // A document that is left unread counts as missing.
        let mut documents = HubDocuments::default();
        for document in &self.documents {
            documents
                .known
                .insert(document.id.clone(), Some(document.clone()));
        }
        self.expander.expand(content, cluster, &mut documents)
    }
}

impl Expansions for Renderer {
    fn expansion(
        &mut self,
        _: Digest,
        content: &RevisionContent,
        cluster: &TargetCluster,
    ) -> Arc<Expansion> {
        let (expansion, reads) = self.render(content, cluster);
        for id in reads.documents {
            let reader = (cluster.name.clone(), content.profile.name.clone());
            self.readers.entry(id).or_default().insert(reader);
        }
        Arc::new(expansion)
    }
}

/// How much work the incremental planning has done.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Work {
    pub sites_planned: usize,
    pub expansions: usize,
    pub planner_runs: usize,
    pub payloads_opened: usize,
}

struct StoredSite {
    cluster: TargetCluster,
    controls: ClusterControls,
    shape: Digest,
    particulars: Particulars,
    /// How many plans in a row have not been settled.
    unsettled_plans: usize,
    /// The whole plan, with the site's own numbers.
    plan: Arc<Plan>,
}

#[derive(Default)]
pub struct StoredFleet {
    pub work: Work,
    sites: BTreeMap<ClusterName, StoredSite>,
    planner: Option<Arc<Planner>>,
    documents: Vec<Document>,
    bench: Bench,
}

#[derive(Default)]
struct Bench {
    shapes: HashMap<Digest, Arc<Shape>>,
    parts: HashMap<PartId, ReleasePayload>,
    opened: HashSet<PartId>,
    changed_documents: HashSet<Fingerprint>,
    /// An expansion that serves many sites has no name in its key.
    fresh: HashMap<(ExpansionKey, Option<ClusterName>), FreshExpansion>,
}

fn fingerprint(id: &DocumentId) -> Fingerprint {
    Digest::of(id.to_string().as_bytes()).into()
}

impl StoredFleet {
    /// Follows a change, and panics unless that gives the result that each of `sites` comes with.
    pub fn follow(
        &mut self,
        planner: &Arc<Planner>,
        terms: &RemovalTerms,
        renderer: &mut Renderer,
        sites: &[(ClusterToPlan, PlanResult)],
    ) {
        self.note_changed_documents(&renderer.documents);
        self.bench.fresh.clear();
        self.bench.opened.clear();
        let old_planner = self.planner.replace(planner.clone());
        let mut incremental =
            IncrementalPlanner::new(planner.clone(), PlanningHorizon::Now, terms.clone());

        for (input, expected) in sites {
            let name = &input.cluster.name;
            let is_stored = self
                .sites
                .get(name)
                .is_some_and(|site| site.plan == input.previous);
            if !is_stored {
                self.migrate(input);
            }
            let is_affected = old_planner
                .as_ref()
                .is_none_or(|old| self.is_affected(input, planner, old));
            let mut losses = Vec::new();
            let unsettled_plans = &mut self.sites.get_mut(name).unwrap().unsettled_plans;
            let is_unsettled = *unsettled_plans > 0;
            if is_affected {
                *unsettled_plans = 0;
            }
            assert!(*unsettled_plans <= 3, "the plan of {name} never settles");
            if is_affected || is_unsettled {
                losses = self.plan_site(input, planner, &mut incremental, renderer);
            }
            let plan = &*self.sites[name].plan;
            // The JSON shows the values, which `Debug` hides.
            assert!(
                *plan == expected.plan,
                "{name} has {}, and not {}",
                json!(plan),
                json!(expected.plan)
            );
            assert_eq!(losses, expected.losses, "{name}");
        }
        self.work.planner_runs += incremental.runs();
    }

    fn note_changed_documents(&mut self, documents: &[Document]) {
        let old = std::mem::replace(&mut self.documents, documents.to_vec());
        let all = old.iter().chain(documents);
        let changed = all.filter(|document| old.contains(document) != documents.contains(document));
        self.bench.changed_documents = changed.map(|document| fingerprint(&document.id)).collect();
    }

    /// Takes over a plan that a test has made by itself, as the hub does with an earlier format's.
    fn migrate(&mut self, input: &ClusterToPlan) {
        let mut plan = Plan::clone(&input.previous);
        let assignment = &mut plan.assignment;
        assignment.stamp.counter = assignment.stamp.counter.min(1);
        assignment
            .generations_mut()
            .for_each(|generation| *generation = 1);
        let (shape, particulars) =
            Shape::from_whole_plan(plan, |key, payload| self.bench.add_payload(key, payload));
        let site = StoredSite {
            cluster: input.cluster.clone(),
            controls: input.controls.clone(),
            shape: self.bench.add_shape(shape),
            particulars,
            unsettled_plans: 1,
            plan: input.previous.clone(),
        };
        self.sites.insert(input.cluster.name.clone(), site);
    }

    fn is_affected(&self, input: &ClusterToPlan, new: &Planner, old: &Planner) -> bool {
        let cluster = &input.cluster;
        let site = &self.sites[&cluster.name];
        let is_started = |planner: &Planner| -> Vec<bool> {
            let rollouts = planner
                .profiles()
                .filter_map(|state| state.history.progress.as_ref());
            rollouts
                .map(|progress| progress.clusters.contains_key(&cluster.name))
                .collect()
        };
        let mut documents = site.particulars.documents.iter();
        site.cluster != *cluster
            || site.controls != input.controls
            || !input.acknowledged_removals.is_empty()
            || input.removal_terms.reopened != Default::default()
            || is_started(new) != is_started(old)
            || documents.any(|document| self.bench.has_changed(*document))
            || new
                .change_since(old)
                .affects(new, &site.plan, || cluster.clone())
    }

    fn plan_site(
        &mut self,
        input: &ClusterToPlan,
        planner: &Planner,
        incremental: &mut IncrementalPlanner<Digest>,
        renderer: &mut Renderer,
    ) -> Vec<crate::Loss> {
        self.work.sites_planned += 1;
        let site = self.sites.get_mut(&input.cluster.name).unwrap();
        let state = ClusterState {
            cluster: input.cluster.clone(),
            controls: input.controls.clone(),
            shape: site.shape,
            particulars: &site.particulars,
            acknowledged_removals: input.acknowledged_removals.clone(),
            orphans: input.orphans.clone(),
            preexisting: input.removal_terms.preexisting.clone(),
        };
        let planned = loop {
            match incremental.plan(&state, &mut self.bench) {
                Ok(planned) => break planned,
                Err(Missing::Shape) => panic!("every shape is on the bench"),
                Err(Missing::Payloads(parts)) => {
                    self.work.payloads_opened += parts.len();
                    self.bench.opened.extend(parts);
                }
                Err(Missing::Expansions(keys)) => {
                    self.work.expansions += keys.len();
                    for key in keys {
                        self.bench.render(key, &input.cluster, planner, renderer);
                    }
                }
            }
        };

        let outcome = planned.outcome;
        let shape = &self.bench.shapes[&outcome.shape];
        let parts = shape.release_parts(&planned.particulars);
        let mut plan = shape.plan_with(parts.iter().map(|part| self.bench.parts[part].clone()));
        let next_counter = input.next_stamp.counter;
        let numbers = outcome
            .changes
            .generations(&generations(&site.plan), next_counter);
        for (generation, number) in plan.assignment.generations_mut().zip(numbers) {
            *generation = number;
        }
        plan.assignment.stamp = site.plan.assignment.stamp.clone();
        if outcome.changes.needs_new_stamp {
            plan.assignment.stamp = input.next_stamp.clone();
        }
        // These fleets have no HealthRules.
        assert!(!outcome.changes.has_new_rules);
        plan.assignment.rules_generation = 0;

        *site = StoredSite {
            cluster: input.cluster.clone(),
            controls: input.controls.clone(),
            shape: outcome.shape,
            particulars: planned.particulars,
            unsettled_plans: if outcome.is_settled {
                0
            } else {
                site.unsettled_plans + 1
            },
            plan: Arc::new(plan),
        };
        outcome.losses.clone()
    }
}

impl Bench {
    fn render(
        &mut self,
        key: ExpansionKey,
        cluster: &TargetCluster,
        planner: &Planner,
        renderer: &mut Renderer,
    ) {
        let content = planner.revision_content(&key.profile, key.sources).unwrap();
        let as_asked = TargetCluster {
            name_origin: key.name_origin,
            ..cluster.clone()
        };
        let (mut outline, reads) = renderer.render(content, &as_asked);
        let payloads = outline.take_payloads().into_iter();
        let parts = payloads
            .map(|(key, payload)| self.add_payload(&key, payload))
            .collect();
        let json = serde_json::to_vec(&outline).unwrap();
        let fresh = FreshExpansion {
            outline: serde_json::from_slice(&json).unwrap(),
            outline_digest: Digest::of(&json),
            parts,
            documents: reads.documents.iter().map(fingerprint).collect(),
            reads_labels: reads.labels,
        };
        let name = (!reads.is_shared()).then(|| cluster.name.clone());
        self.fresh.insert((key, name), fresh);
    }
}

impl Workbench for Bench {
    type ShapeRef = Digest;

    fn shape(&self, digest: Digest) -> Option<Arc<Shape>> {
        self.shapes.get(&digest).cloned()
    }

    fn has_changed(&self, document: Fingerprint) -> bool {
        self.changed_documents.contains(&document)
    }

    fn expansion(&self, key: &ExpansionKey, cluster: &TargetCluster) -> Option<&FreshExpansion> {
        let find = |name| self.fresh.get(&(key.clone(), name));
        find(None).or_else(|| find(Some(cluster.name.clone())))
    }

    fn payload(&self, part: PartId) -> Option<ReleasePayload> {
        self.opened
            .contains(&part)
            .then(|| self.parts[&part].clone())
    }

    fn add_payload(&mut self, key: &ReleaseKey, payload: ReleasePayload) -> PartId {
        let json = payload.to_json();
        let part = PartId::new(payload_digest(key, &json), json.len());
        self.parts.insert(part, payload);
        part
    }

    fn add_shape(&mut self, shape: Shape) -> Digest {
        let json = serde_json::to_vec(&shape).unwrap();
        let digest = Digest::of(&json);
        let read_back = || serde_json::from_slice(&json).unwrap();
        self.shapes.entry(digest).or_insert_with(read_back);
        digest
    }
}
