//! Finds the clusters whose plans a change can alter, so that no other is planned.

use std::collections::HashSet;
use std::sync::Arc;

use super::change::Change;
use super::fleet::Fleet;
use super::inputs::target_cluster;
use crate::store::ClusterRow;

impl Change {
    /// Returns the clusters that the transaction has edited, those that read a document which it
    /// has written, and those for which `new` differs from `old`.
    pub(super) fn affected_rows(&self, old: &Fleet, new: &Fleet) -> Vec<Arc<ClusterRow>> {
        let store = &self.reconciler.store;
        let labels = self.tx.changed_documents().keys();
        let documents: HashSet<_> = labels
            .map(|label| store.document_fingerprint(label))
            .collect();
        let fleet_change = new.planner.change_since(&old.planner);
        let reopened = &self.guard.terms.reopened;

        if old.classifiers != new.classifiers {
            return self.tx.rows();
        }
        let edited = self.tx.edited_rows();
        if documents.is_empty() && fleet_change.is_empty() && *reopened == Default::default() {
            return edited;
        }

        let edited: HashSet<_> = edited.iter().map(|row| &row.cluster.name).collect();
        let mut rows = self.tx.rows();
        rows.retain(|row| {
            let plan = &row.plan;
            let outline = &plan.shared.outline;
            // An outdated plan may not know yet what it reads.
            let reads_document = !documents.is_empty()
                && (plan.is_outdated
                    || plan
                        .particulars
                        .documents
                        .iter()
                        .any(|id| documents.contains(id)));
            let is_reopened = *reopened != Default::default()
                && outline
                    .placements
                    .keys()
                    .any(|profile| reopened.includes(profile));
            reads_document
                || is_reopened
                || (!edited.is_empty() && edited.contains(&row.cluster.name))
                || fleet_change.affects(&new.planner, outline, || target_cluster(&row.cluster))
        });
        rows
    }

    /// Returns only the clusters for which `new` differs from `old`.
    pub(super) fn rows_affected_by_fleet(&self, old: &Fleet, new: &Fleet) -> Vec<Arc<ClusterRow>> {
        let fleet_change = new.planner.change_since(&old.planner);
        if fleet_change.is_empty() {
            return Vec::new();
        }
        let mut rows = self.tx.rows();
        rows.retain(|row| {
            let outline = &row.plan.shared.outline;
            fleet_change.affects(&new.planner, outline, || target_cluster(&row.cluster))
        });
        rows
    }
}
