//! Reads the planner's inputs from a transaction.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{ChartRequest, ProfileName, RevisionContent, RevisionHistory, Rollout};
use towline_plan::expand::{NameOrigin, TargetCluster};
use towline_plan::{Catalog, ProfileState, RolloutPolicy};

use crate::store::{self, Cluster, Tx};

/// Returns the stored charts, with the result of the last lookup of each request.
pub async fn catalog(tx: &mut Tx) -> store::Result<Catalog> {
    Ok(Catalog::new(tx.charts().await?, tx.lookups().await?))
}

/// Returns every profile, with its revisions and its rollout policy.
pub async fn profile_states(tx: &mut Tx) -> store::Result<Vec<ProfileState>> {
    let mut histories = BTreeMap::new();
    for history in tx.objects::<RevisionHistory>().await? {
        histories.insert(history.profile.clone(), history);
    }
    let rollouts = tx.objects::<Rollout>().await?;

    let mut states = Vec::new();
    for profile in tx.profiles().await? {
        let history = histories
            .remove(&profile.name)
            .unwrap_or_else(|| RevisionHistory::new(profile.name.clone()));
        states.push(ProfileState {
            history,
            policy: RolloutPolicy::of(&profile, &rollouts),
            profile,
        });
    }
    Ok(states)
}

/// Returns what a revision of the profile would hold if it were made now: the profile, and the
/// objects that it reads for all clusters alike.
pub async fn current_content(tx: &mut Tx, state: &ProfileState) -> store::Result<RevisionContent> {
    let mut documents = Vec::new();
    for id in state.profile.shared_inputs() {
        if let Some(document) = tx.document(&id).await? {
            documents.push(document);
        }
    }
    Ok(state.current_content(&documents))
}

/// Returns the charts that clusters' plans need and that their profiles do not name outright,
/// each with its profile.
pub fn planned_chart_requests(tx: &Tx) -> BTreeSet<(ProfileName, ChartRequest)> {
    let rows = tx.rows();
    // Most clusters ask for the same charts, so duplicates are dropped before anything is cloned.
    let distinct: BTreeSet<_> = rows
        .iter()
        .flat_map(|row| &row.plan.shared.outline.requests)
        .collect();
    distinct.into_iter().cloned().collect()
}

/// Returns what selectors and templates see of a cluster.
pub(super) fn target_cluster(cluster: &Cluster) -> TargetCluster {
    let name_origin = if cluster.attributes.is_name_unapproved {
        NameOrigin::Chosen
    } else {
        NameOrigin::Approved
    };
    TargetCluster {
        name: cluster.name.clone(),
        namespace: cluster.attributes.namespace.clone(),
        labels: cluster.all_labels(),
        name_origin,
    }
}
