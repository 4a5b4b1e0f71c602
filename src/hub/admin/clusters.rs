//! The commands about whole clusters: `cluster create`, `reset` and `confirm-removals`, `pause`,
//! `resume`, and the check that `connect` must pass before it gets a tunnel.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_link::wire::v1::{
    ConfirmRemovalsRequest, ConfirmRemovalsResponse, CreateClusterRequest, CreateClusterResponse,
    PauseClustersRequest, PauseClustersResponse, ResetClusterRequest, ResetClusterResponse,
    ResumeClustersRequest, ResumeClustersResponse, ResumedCluster,
};
use towline_model::{ClusterName, Operator, ProfileName, TUNNEL_CAPABILITY, check_labels};

use super::common::{ClusterArguments, find_cluster, format_labels, replan_and_reread};
use super::diff::preview_held_clusters;
use super::forecast::{PlanComparer, release_change};
use super::lists::release_messages;
use crate::error::{CommandError, Result, TunnelError};
use crate::hub::Hub;
use crate::reconciler::{Confirmation, PlanRef, Planning};
use crate::store::{Cluster, ClusterRow};

/// Registers an offline site, which is served by bundles.
pub async fn create(
    hub: &Hub,
    operator: &Operator,
    request: CreateClusterRequest,
) -> Result<CreateClusterResponse> {
    let attempt = |planning| try_create(planning, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_create(
    planning: Planning,
    operator: &Operator,
    request: CreateClusterRequest,
) -> Result<CreateClusterResponse> {
    let CreateClusterRequest { name, labels } = request;
    check_labels(&labels)?;
    let subject = format!("cluster/{name} {}", format_labels(&labels));
    let cluster_name: ClusterName = name.parse()?;

    let mut change = planning.begin().await?;
    if change.tx.cluster(&name).is_some() {
        return Err(CommandError::ClusterExists { name }.into());
    }
    let mut cluster = Cluster::new(cluster_name.clone(), labels, change.now());
    cluster.offline = true;
    change.tx.save_cluster(cluster);
    change.replan(&[cluster_name]).await?;

    let message = "an operator registered it as an offline site";
    change.note(&name, "Created", message);
    change
        .commit_as(operator, "cluster create", &subject)
        .await?;
    Ok(CreateClusterResponse {})
}

/// Revokes the site's key, so that another site can enrol as this cluster. The site's statuses,
/// census and inventory are forgotten. The cluster's labels, attributes and plan are kept.
pub async fn reset(
    hub: &Hub,
    operator: &Operator,
    request: ResetClusterRequest,
) -> Result<ResetClusterResponse> {
    let name = &request.name;
    let mut change = hub.reconciler.begin().await?;
    let old = Cluster::clone(&find_cluster(&change.tx, name)?.cluster);
    if let Some(key) = old.key {
        change.tx.revoke_key(key).await?;
    }
    change.tx.forget_site(&old.name).await?;
    change.tx.save_cluster(Cluster {
        offline: old.offline,
        attributes: old.attributes,
        token_id: old.token_id,
        ..Cluster::new(old.name, old.labels, old.created)
    });

    let message = "its key is revoked, and another site may take its name";
    change.note(name, "Reset", message);
    let subject = format!("cluster/{name}");
    change
        .commit_as(operator, "cluster reset", &subject)
        .await?;
    Ok(ResetClusterResponse {})
}

/// Carries out the removals that the guard has withheld, for one profile or for all.
pub async fn confirm_removals(
    hub: &Hub,
    operator: &Operator,
    request: ConfirmRemovalsRequest,
) -> Result<ConfirmRemovalsResponse> {
    let attempt = |planning| try_confirm_removals(planning, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_confirm_removals(
    planning: Planning,
    operator: &Operator,
    request: ConfirmRemovalsRequest,
) -> Result<ConfirmRemovalsResponse> {
    let arguments = ClusterArguments {
        names: &request.names,
        all: request.all,
        selector: "",
    };
    let profile: Option<ProfileName> = match request.profile.as_str() {
        "" => None,
        name => Some(name.parse()?),
    };

    let mut change = planning.begin_confirmable(Confirmation::GIVEN).await?;
    let mut rows = arguments.rows(&change.tx)?;
    rows.retain(|row| has_withheld_removals(row, profile.as_ref()));
    let names: Vec<_> = rows
        .iter()
        .map(|row| row.cluster.name.to_string())
        .collect();
    match &profile {
        Some(profile) => change.reopen_withheld_removals_of(profile.clone()),
        None => change.reopen_all_withheld_removals(),
    }
    change.replan_rows(rows).await?;

    if request.dry_run || names.is_empty() {
        let removals = change.dry_run_removals();
        return Ok(ConfirmRemovalsResponse { names, removals });
    }
    let removals = change.removals();
    let subject = match profile {
        Some(profile) => format!("{}, profile/{profile}", arguments.audit_subject()),
        None => arguments.audit_subject(),
    };
    change
        .commit_as(operator, "cluster confirm-removals", &subject)
        .await?;
    Ok(ConfirmRemovalsResponse { names, removals })
}

/// Returns whether removals of `profile`, or of any profile, are withheld on the cluster.
fn has_withheld_removals(row: &ClusterRow, profile: Option<&ProfileName>) -> bool {
    let mut placements = row.plan.shared.outline.placements.iter();
    placements.any(|(name, placement)| {
        !placement.withheld_removals.is_empty() && profile.is_none_or(|profile| profile == name)
    })
}

/// Keeps clusters at their present assignments. The response names those that were not paused yet.
pub async fn pause(
    hub: &Hub,
    operator: &Operator,
    request: PauseClustersRequest,
) -> Result<PauseClustersResponse> {
    let attempt = |planning| try_pause(planning, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_pause(
    planning: Planning,
    operator: &Operator,
    request: PauseClustersRequest,
) -> Result<PauseClustersResponse> {
    let arguments = ClusterArguments {
        names: &request.names,
        all: request.all,
        selector: &request.selector,
    };
    let mut change = planning.begin().await?;
    let mut paused = Vec::new();
    for row in arguments.rows(&change.tx)? {
        if row.cluster.attributes.paused {
            continue;
        }
        let mut cluster = Cluster::clone(&row.cluster);
        cluster.attributes.paused = true;
        let message = "an operator keeps it at its assignment";
        change.note(cluster.name.as_str(), "Paused", message);
        paused.push(cluster.name.clone());
        change.tx.save_cluster(cluster);
    }

    if !request.dry_run {
        change.replan(&paused).await?;
        change
            .commit_as(operator, "pause", &arguments.audit_subject())
            .await?;
    }
    let names = paused.iter().map(ToString::to_string).collect();
    Ok(PauseClustersResponse { names })
}

/// Ends the pauses and holds of clusters, and says what that changes for each.
pub async fn resume(
    hub: &Hub,
    operator: &Operator,
    request: ResumeClustersRequest,
) -> Result<ResumeClustersResponse> {
    let attempt = |planning| try_resume(planning, hub, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_resume(
    planning: Planning,
    hub: &Hub,
    operator: &Operator,
    request: ResumeClustersRequest,
) -> Result<ResumeClustersResponse> {
    let arguments = ClusterArguments {
        names: &request.names,
        all: request.all,
        selector: &request.selector,
    };
    let confirmation = Confirmation::from_yes_flag(request.confirmed);
    let mut change = planning.begin_confirmable(confirmation).await?;
    let mut rows = arguments.rows(&change.tx)?;
    rows.retain(|row| row.cluster.held || row.cluster.attributes.paused);

    let mut clusters = Vec::new();
    let mut held = Vec::new();
    // The key is the cluster's place in the response.
    let mut paused_plans = BTreeMap::new();
    for row in &mut rows {
        let mut resumed = ResumedCluster {
            name: row.cluster.name.to_string(),
            ..ResumedCluster::default()
        };
        if row.cluster.held {
            resumed.releases = release_messages(hub.connectivity.observe(row.clone())).collect();
        }
        if row.cluster.attributes.paused {
            Arc::make_mut(&mut Arc::make_mut(row).cluster)
                .attributes
                .paused = false;
            paused_plans.insert(clusters.len(), PlanRef::from(&*row.plan));
            change.tx.save_cluster(Cluster::clone(&row.cluster));
            change.note(&resumed.name, "Resumed", "an operator ended the pause");
        }
        if row.cluster.held {
            change.end_hold(row);
            held.push(row.cluster.name.clone());
        }
        clusters.push(resumed);
    }
    let new_rows = replan_and_reread(&mut change, &rows).await?;

    let mut previews = Vec::new();
    let removals;
    if request.dry_run {
        removals = change.dry_run_removals();
        previews = preview_held_clusters(hub, change, &held).await?;
    } else {
        removals = change.removals();
        change
            .commit_as(operator, "resume", &arguments.audit_subject())
            .await?;
    }

    // Only what a cluster really had counts, and not the releases that waited for its pause.
    let mut comparer = PlanComparer::ignoring_earlier_waits(planning);
    for (index, paused_plan) in paused_plans {
        let differences = comparer
            .compare(&paused_plan, &PlanRef::from(&*new_rows[index].plan))
            .await?;
        clusters[index].changes = differences.into_iter().map(release_change).collect();
    }
    Ok(ResumeClustersResponse {
        clusters,
        removals,
        previews,
    })
}

/// Checks that the named cluster can carry a tunnel, and puts the tunnel in the audit log.
pub async fn permit_tunnel(hub: &Hub, operator: &Operator, name: &str) -> Result<ClusterName> {
    let change = hub.reconciler.begin().await?;
    let row = find_cluster(&change.tx, name)?;
    if !hub.connectivity.is_connected(&row.cluster) {
        let cluster = name.to_owned();
        return Err(TunnelError::NotConnected { cluster }.into());
    }
    if !row.cluster.agent.supports(TUNNEL_CAPABILITY) {
        let cluster = name.to_owned();
        return Err(TunnelError::NotAllowed { cluster }.into());
    }

    let subject = format!("cluster/{name}");
    change.commit_as(operator, "connect", &subject).await?;
    Ok(row.cluster.name.clone())
}
