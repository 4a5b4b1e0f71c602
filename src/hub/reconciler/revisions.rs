//! Makes the revisions that a change calls for.
//!
//! A profile does not name the objects that its templates lead to, so the stored plans say who reads
//! them. A change to one that several clusters read makes a revision of each profile that reads it.
//! One that a single cluster reads is that cluster's own, and goes there at once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use towline_model::{Actor, ProfileName};
use towline_plan::incremental::Fingerprint;
use towline_plan::{Edit, InputChange};

use super::change::Change;
use super::fleet::Fleet;
use super::inputs;
use crate::store::{self, ClusterRow, document_name};

/// The objects that a transaction has changed.
#[derive(Default)]
struct ChangedInputs {
    /// Those that several clusters read, each with the profiles through which they do.
    shared: Vec<(InputChange, BTreeSet<ProfileName>)>,
    /// The names of the others.
    others: BTreeSet<String>,
}

impl Change {
    /// Makes a revision of each profile that the transaction's writes have changed.
    pub(super) async fn revise_edited_profiles(&mut self) -> store::Result<()> {
        let changed_inputs = self.changed_inputs().await?;
        let before = self.fleet_at_start.clone();
        self.revise(before.as_deref(), &changed_inputs).await
    }

    /// Pins the charts that plans have just asked for, in profiles whose edits are seen to.
    pub(super) async fn pin_new_charts(&mut self) -> store::Result<()> {
        self.revise(None, &ChangedInputs::default()).await
    }

    async fn revise(
        &mut self,
        before: Option<&Fleet>,
        changed_inputs: &ChangedInputs,
    ) -> store::Result<()> {
        let catalog = inputs::catalog(&mut self.tx).await?;
        let all_requests = inputs::planned_chart_requests(&self.tx);
        let author = self.author.clone();
        let actor = Actor {
            name: &author,
            now: self.now(),
        };
        for mut state in inputs::profile_states(&mut self.tx).await? {
            let name = state.profile.name.clone();
            let old_history = state.history.clone();
            let content = inputs::current_content(&mut self.tx, &state).await?;
            let requests = all_requests
                .iter()
                .filter(|(profile, _)| *profile == name)
                .map(|(_, request)| request.clone())
                .collect();
            let shared = changed_inputs.shared.iter();
            let edit = Edit {
                actor,
                before: before.and_then(|fleet| fleet.profile_state(&name)),
                shared_inputs: shared
                    .filter(|(_, readers)| readers.contains(&name))
                    .map(|(input, _)| input)
                    .collect(),
                other_inputs: &changed_inputs.others,
            };
            state.revise(content, &requests, &catalog, &edit);
            if state.history != old_history {
                self.tx.save_object(&state.history).await?;
            }
        }
        Ok(())
    }

    async fn changed_inputs(&mut self) -> store::Result<ChangedInputs> {
        let store = self.reconciler.store.clone();
        let changed = self.tx.changed_documents().keys();
        let labels: HashMap<_, _> = changed
            .map(|label| (store.document_fingerprint(label), label.clone()))
            .collect();
        let mut readers = self.readers_of(&labels);

        let mut inputs = ChangedInputs::default();
        let mut shared = BTreeMap::new();
        for (fingerprint, label) in labels {
            match readers.remove(&fingerprint) {
                Some(rows) if rows.len() > 1 => {
                    shared.insert(label, self.profiles_reading(fingerprint, &rows).await?);
                }
                _ => _ = inputs.others.insert(document_name(&label)),
            }
        }
        if shared.is_empty() {
            return Ok(inputs);
        }

        // This transaction holds the write lock, so what is committed is what it began with.
        let mut committed = store.read().await?;
        for (label, profiles) in shared {
            let input = InputChange {
                name: document_name(&label),
                old: committed.document_by_label(&label).await?,
                new: self.tx.changed_documents()[&label].as_deref().cloned(),
            };
            if input.old != input.new {
                inputs.shared.push((input, profiles));
            }
        }
        Ok(inputs)
    }

    /// Returns the clusters whose stored plans have read each of the documents.
    fn readers_of(
        &self,
        documents: &HashMap<Fingerprint, String>,
    ) -> HashMap<Fingerprint, Vec<Arc<ClusterRow>>> {
        let mut readers = HashMap::<_, Vec<_>>::new();
        if documents.is_empty() {
            return readers;
        }
        for row in self.tx.rows() {
            for document in &row.plan.particulars.documents {
                if documents.contains_key(document) {
                    readers.entry(*document).or_default().push(row.clone());
                }
            }
        }
        readers
    }

    async fn profiles_reading(
        &mut self,
        document: Fingerprint,
        rows: &[Arc<ClusterRow>],
    ) -> store::Result<BTreeSet<ProfileName>> {
        let mut profiles = BTreeSet::new();
        let mut seen = HashSet::new();
        for row in rows {
            let plan = &row.plan;
            let mut documents = plan.particulars.documents.iter();
            // Clusters with one shape, and the document in one place, read it in the same way.
            if seen.insert((
                plan.shared.digest,
                documents.position(|one| *one == document),
            )) {
                let shape = self.tx.shape(&plan.shared).await?;
                profiles.extend(shape.profiles_reading(document, &plan.particulars).cloned());
            }
        }
        Ok(profiles)
    }
}
