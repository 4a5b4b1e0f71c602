//! A snapshot of everything that plans are made from, other than the clusters.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_model::{Classifier, HealthRule, ProfileName, RevisionHistory, Rollout, Window};
use towline_plan::{Applicability, Catalog, Planner, ProfileState};

use super::inputs;
use crate::store::{self, Cluster, RowsVersion, StoredObject, Tx};

/// The profiles, health rules, classifiers, windows and charts at one moment.
pub struct Fleet {
    pub(super) planner: Arc<Planner>,
    pub(super) classifiers: Vec<Classifier>,
}

impl Fleet {
    pub(super) async fn read(tx: &mut Tx) -> store::Result<Self> {
        let rule_manifests = tx.objects::<HealthRule>().await?;
        let rules = rule_manifests
            .into_iter()
            .map(|manifest| manifest.rule)
            .collect();
        let classifiers = tx.objects().await?;
        let profiles = inputs::profile_states(tx).await?;
        let windows = tx.objects().await?;
        let catalog = inputs::catalog(tx).await?;
        Ok(Self {
            planner: Arc::new(Planner::new(
                profiles,
                rules,
                &classifiers,
                windows,
                catalog,
            )),
            classifiers,
        })
    }

    /// Returns the version of all the rows that [`Self::read`] reads.
    pub(super) async fn rows_version(tx: &mut Tx) -> store::Result<RowsVersion> {
        let kinds = [
            HealthRule::KIND,
            Classifier::KIND,
            RevisionHistory::KIND,
            Rollout::KIND,
            Window::KIND,
        ];
        tx.profiles_and_catalog_version(&kinds).await
    }

    /// Returns every profile, with its revisions and its rollout policy.
    pub fn profile_states(&self) -> impl Iterator<Item = &ProfileState> {
        self.planner.profiles()
    }

    /// Returns one profile in the same way.
    pub fn profile_state(&self, name: &ProfileName) -> Option<&ProfileState> {
        self.planner.profile(name)
    }

    /// Returns the stored charts.
    pub fn catalog(&self) -> &Catalog {
        &self.planner.catalog
    }

    /// Returns for each profile why it applies to the cluster, or why it does not.
    pub fn explain(&self, cluster: &Cluster) -> BTreeMap<ProfileName, Applicability> {
        self.planner.explain(&inputs::target_cluster(cluster))
    }
}
