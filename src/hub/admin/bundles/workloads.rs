//! Says what a cluster or a profile runs, so that the command line can render it and find its
//! images.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_link::wire;
use towline_link::wire::v1::{ListWorkloadsRequest, ListWorkloadsResponse, Workload};
use towline_model::{Digest, Plan, Profile};
use towline_plan::{Catalog, ChartResolution};

use crate::admin::common::find_cluster;
use crate::error::{CommandError, Result};
use crate::hub::Hub;
use crate::reconciler::inputs;
use crate::store::{self, Cluster, ClusterRow, Tx};

/// The cluster that a profile is planned for if it selects no real one.
const PLACEHOLDER_CLUSTER: &str = "any-cluster";

/// Returns the workload of the requested cluster, or the distinct ones of the requested profile.
pub async fn list_workloads(
    hub: &Hub,
    request: ListWorkloadsRequest,
) -> Result<Vec<ListWorkloadsResponse>> {
    let mut tx = hub.store.read().await?;
    let profiles = tx.profiles().await?;
    let catalog = inputs::catalog(&mut tx).await?;

    let workloads = if request.profile.is_empty() {
        vec![workload_of_cluster(&mut tx, &request.cluster, &profiles, &catalog).await?]
    } else {
        let profile = profiles
            .iter()
            .find(|profile| profile.name.as_str() == request.profile)
            .ok_or_else(|| CommandError::not_found("profile", &request.profile, []))?;
        workloads_of_profile(hub, &mut tx, profile, &catalog).await?
    };
    let responses = workloads.into_iter().map(|workload| ListWorkloadsResponse {
        workload: Some(workload),
    });
    Ok(responses.collect())
}

async fn workload_of_cluster(
    tx: &mut Tx,
    name: &str,
    profiles: &[Profile],
    catalog: &Catalog,
) -> Result<Workload> {
    let row = find_cluster(tx, name)?;
    let plan = Plan {
        assignment: tx.assignment(&row).await?,
        ..row.plan.shared.outline.clone()
    };
    let own_profiles: Vec<_> = profiles
        .iter()
        .filter(|profile| plan.placements.contains_key(&profile.name))
        .collect();
    Ok(workload(tx, &row.cluster, &plan, &own_profiles, catalog).await?)
}

/// Plans the profile alone for each of its clusters, and keeps one of each set of workloads that
/// would render alike.
async fn workloads_of_profile(
    hub: &Hub,
    tx: &mut Tx,
    profile: &Profile,
    catalog: &Catalog,
) -> Result<Vec<Workload>> {
    let rows = unplanned_rows_of(tx, profile)?;
    let (planning, plans) = hub
        .reconciler
        .forecast_alone(tx, rows.clone(), &profile.name)
        .await?;

    let mut workloads = Vec::new();
    let mut seen = BTreeSet::new();
    for (row, plan) in rows.iter().zip(plans) {
        let plan = planning.whole_plan(&plan).await?;
        let mut workload = workload(tx, &row.cluster, &plan, &[profile], catalog).await?;
        // It stands for several sites, so what this one holds already does not count.
        workload.holdings_json.clear();
        let render_inputs = (
            workload.kubernetes_version.clone(),
            wire::digest_of_api_versions(&workload.api_versions),
            Digest::of(&workload.assignment),
        );
        if seen.insert(render_inputs) {
            workloads.push(workload);
        }
    }
    Ok(workloads)
}

/// Returns the clusters that the profile selects, as if they had no plan yet. If it selects none,
/// this makes one up that has the selector's labels.
fn unplanned_rows_of(tx: &Tx, profile: &Profile) -> Result<Vec<Arc<ClusterRow>>> {
    let mut rows = Vec::new();
    for row in tx.rows() {
        let placement = row.plan.shared.outline.placements.get(&profile.name);
        if placement.is_some_and(|placement| placement.matched) {
            rows.push(Arc::new(ClusterRow::new(row.cluster.clone())));
        }
    }
    if rows.is_empty() {
        let labels = profile.spec.cluster_selector.match_labels.clone();
        let cluster = Cluster::new(PLACEHOLDER_CLUSTER.parse()?, labels, 0);
        rows.push(Arc::new(ClusterRow::new(Arc::new(cluster))));
    }
    Ok(rows)
}

/// Describes `plan`, which `profiles` made, together with what the hub knows of the site.
async fn workload(
    tx: &mut Tx,
    cluster: &Cluster,
    plan: &Plan,
    profiles: &[&Profile],
    catalog: &Catalog,
) -> store::Result<Workload> {
    let inventory = tx.inventory(&cluster.name).await?;
    let is_fetching = profiles
        .iter()
        .flat_map(|profile| profile.static_chart_requests())
        .chain(plan.requests.iter().map(|(_, request)| request.clone()))
        .any(|request| catalog.resolve(&request) == ChartResolution::Fetching);
    let unassigned = plan.waiting.iter().map(|release| {
        format!(
            "{} of profile {}: {}",
            release.key, release.profile, release.reason
        )
    });
    let extra_images = profiles.iter().flat_map(|profile| profile.extra_images());

    Ok(Workload {
        assignment: wire::encode_assignment(&plan.assignment),
        fetching: is_fetching,
        unassigned: unassigned.collect(),
        images: extra_images.map(str::to_owned).collect(),
        kubernetes_version: cluster.agent.kubernetes_version.clone(),
        api_versions: inventory.api_versions,
        holdings_json: serde_json::to_string(&inventory.artifacts)?,
    })
}
