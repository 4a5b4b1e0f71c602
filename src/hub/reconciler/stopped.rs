//! Lets the hub render a profile again although none of its inputs has changed.
//!
//! A render that was stopped, or never tried, says nothing certain about its inputs. Its expansion
//! therefore counts as having read one more document, the profile's *retry marker*, which never
//! exists. A change that declares the marker changed renders just those expansions again.

use std::collections::HashSet;

use towline_model::{DocumentId, ProfileName};

use super::change::Change;
use super::state::Reconciler;
use crate::store::{self, document_label};

pub(super) fn retry_marker(profile: &ProfileName) -> DocumentId {
    DocumentId::new("towline.dev", "RetryMarker", "", &profile.to_string())
}

impl Change {
    /// Makes the next replanning render the profile wherever it was stopped or given up on.
    pub fn retry_stopped_templates(&mut self, profile: &ProfileName) {
        self.tx.treat_as_deleted(&retry_marker(profile));
    }

    /// Does the same as [`Self::retry_stopped_templates`] for every profile.
    pub async fn retry_all_stopped_templates(&mut self) -> store::Result<()> {
        let fleet = self.reconciler.fleet(&mut self.tx).await?;
        for state in fleet.profile_states() {
            self.retry_stopped_templates(&state.profile.name);
        }
        Ok(())
    }
}

impl Reconciler {
    /// Returns whether any cluster has an expansion that a retry would render again.
    pub async fn has_stopped_templates(&self) -> store::Result<bool> {
        let mut tx = self.store.read().await?;
        let fleet = self.fleet(&mut tx).await?;
        let markers: HashSet<_> = fleet
            .profile_states()
            .map(|state| document_label(&retry_marker(&state.profile.name)))
            .map(|label| self.store.document_fingerprint(&label))
            .collect();
        let rows = tx.rows();
        let mut documents = rows.iter().flat_map(|row| &row.plan.particulars.documents);
        Ok(documents.any(|document| markers.contains(document)))
    }
}
