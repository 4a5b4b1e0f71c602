//! All that plans are made from, other than clusters. It is read again only when some of it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};

use towline_model::{
    ChartRequest, Classifier, HealthRule, Profile, ProfileName, RevisionContent, RevisionHistory,
    Rollout,
};
use towline_plan::expand::{NameOrigin, TargetCluster};
use towline_plan::{Planner, ProfileState, RolloutPolicy};

use super::Hub;
use super::change::catalog;
use crate::store::{self, Cluster, Tx};

pub fn place(cluster: &Cluster) -> TargetCluster {
    let naming = if cluster.entry.is_name_unapproved {
        NameOrigin::Chosen
    } else {
        NameOrigin::Approved
    };
    TargetCluster {
        name: cluster.name.clone(),
        namespace: cluster.entry.namespace.clone(),
        labels: cluster.all_labels(),
        naming,
    }
}

pub async fn courses(tx: &mut Tx) -> store::Result<Vec<ProfileState>> {
    let mut histories = BTreeMap::from_iter(
        tx.all::<RevisionHistory>()
            .await?
            .into_iter()
            .map(|history| (history.profile.clone(), history)),
    );
    let rollouts = tx.all::<Rollout>().await?;
    let course = |profile: Profile| ProfileState {
        history: histories
            .remove(&profile.name)
            .unwrap_or_else(|| RevisionHistory::new(profile.name.clone())),
        policy: RolloutPolicy::of(&profile, &rollouts),
        profile,
    };
    Ok(tx.profiles().await?.into_iter().map(course).collect())
}

/// The profile and its shared inputs, as they stand.
pub async fn live(tx: &mut Tx, course: &ProfileState) -> store::Result<RevisionContent> {
    let mut documents = Vec::new();
    for id in course.profile.shared_inputs() {
        documents.extend(tx.document(&id).await?);
    }
    Ok(course.live(&documents))
}

/// The charts that clusters' plans need, and that their profiles do not name outright.
pub fn chart_requests(tx: &Tx) -> BTreeSet<(ProfileName, ChartRequest)> {
    let rows = tx.rows();
    BTreeSet::from_iter(
        rows.iter()
            .flat_map(|row| &row.placement.shape.outline.requests),
    )
    .into_iter()
    .cloned()
    .collect()
}

pub struct Fleet {
    pub planner: Planner,
    pub classifiers: Vec<Classifier>,
}

impl Hub {
    pub(super) async fn fleet(&self, tx: &mut Tx) -> store::Result<Arc<Fleet>> {
        let known = || self.fleet.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, fleet)) = known()
            .clone()
            .filter(|(inputs, _)| Some(*inputs) == tx.inputs())
        {
            return Ok(fleet);
        }
        let rules = tx
            .all::<HealthRule>()
            .await?
            .into_iter()
            .map(|manifest| manifest.rule)
            .collect();
        let classifiers = tx.all().await?;
        let planner = Planner::new(courses(tx).await?, rules, &classifiers, catalog(tx).await?);
        let fleet = Arc::new(Fleet {
            planner,
            classifiers,
        });
        if let Some(inputs) = tx.inputs() {
            *known() = Some((inputs, fleet.clone()));
        }
        Ok(fleet)
    }
}
