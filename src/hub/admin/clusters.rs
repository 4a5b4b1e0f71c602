//! The commands about whole clusters: `cluster create`, `reset` and `confirm-removals`, `pause`,
//! `resume`, and the check that `connect` must pass before it gets a tunnel.

use std::sync::Arc;

use towline_link::wire::v1::{
    ConfirmRemovalsRequest, ConfirmRemovalsResponse, CreateClusterRequest, CreateClusterResponse,
    PauseClustersRequest, PauseClustersResponse, ReleaseChange, ResetClusterRequest,
    ResetClusterResponse, ResumeClustersRequest, ResumeClustersResponse, ResumedCluster,
};
use towline_model::{ClusterName, Operator, Plan, ProfileName, TUNNEL_CAPABILITY, check_labels};
use towline_plan::{PlanOutline, PlanningHorizon};

use super::common::{ClusterArguments, find_cluster, format_labels};
use super::diff::preview_held_clusters;
use super::forecast::release_change;
use super::lists::release_messages;
use crate::error::{CommandError, Result, TunnelError};
use crate::hub::Hub;
use crate::reconciler::{Confirmation, Forecast};
use crate::store::{Cluster, ClusterRow, Tx};

/// Registers an offline site, which is served by bundles.
pub async fn create(
    hub: &Hub,
    operator: &Operator,
    request: CreateClusterRequest,
) -> Result<CreateClusterResponse> {
    let CreateClusterRequest { name, labels } = request;
    check_labels(&labels)?;
    let subject = format!("cluster/{name} {}", format_labels(&labels));
    let cluster_name: ClusterName = name.parse()?;

    let mut change = hub.reconciler.begin().await?;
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
    let arguments = ClusterArguments {
        names: &request.names,
        all: request.all,
    };
    let profile: Option<ProfileName> = match request.profile.as_str() {
        "" => None,
        name => Some(name.parse()?),
    };

    let mut change = hub
        .reconciler
        .begin_confirmable(Confirmation::GIVEN)
        .await?;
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
    let arguments = ClusterArguments {
        names: &request.names,
        all: request.all,
    };
    let mut change = hub.reconciler.begin().await?;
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
    let arguments = ClusterArguments {
        names: &request.names,
        all: request.all,
    };
    let confirmation = Confirmation::from_yes_flag(request.confirmed);
    let mut change = hub.reconciler.begin_confirmable(confirmation).await?;
    let mut forecast = hub
        .reconciler
        .forecast(&mut change.tx, PlanningHorizon::Now)
        .await?;
    let mut rows = arguments.rows(&change.tx)?;
    rows.retain(|row| row.cluster.held || row.cluster.attributes.paused);

    let mut clusters = Vec::new();
    let mut held = Vec::new();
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
            resumed.changes = changes_since_pause(&mut forecast, &mut change.tx, row).await?;
            change.tx.save_cluster(Cluster::clone(&row.cluster));
            change.note(&resumed.name, "Resumed", "an operator ended the pause");
        }
        if row.cluster.held {
            change.end_hold(row);
            held.push(row.cluster.name.clone());
        }
        clusters.push(resumed);
    }
    let names: Vec<_> = rows.iter().map(|row| row.cluster.name.clone()).collect();
    change.replan(&names).await?;

    if request.dry_run {
        let removals = change.dry_run_removals();
        let previews = preview_held_clusters(hub, change, &held).await?;
        return Ok(ResumeClustersResponse {
            clusters,
            removals,
            previews,
        });
    }
    let removals = change.removals();
    change
        .commit_as(operator, "resume", &arguments.audit_subject())
        .await?;
    Ok(ResumeClustersResponse {
        clusters,
        removals,
        previews: Vec::new(),
    })
}

/// Compares the stored plan of a cluster that has just been unpaused with the one that it gets now.
async fn changes_since_pause(
    forecast: &mut Forecast,
    tx: &mut Tx,
    row: &Arc<ClusterRow>,
) -> Result<Vec<ReleaseChange>> {
    let mut stored = Plan::clone(&*tx.full_plan(&row.plan.shared).await?);
    // Only what the cluster really has counts, and not the releases that waited for the pause.
    stored.waiting.clear();
    let old = PlanOutline::of(&stored);

    let Some(plan) = forecast.plans(tx, std::slice::from_ref(row)).await?.pop() else {
        return Ok(Vec::new());
    };
    let differences = old.differences(&PlanOutline::of(&plan), &plan);
    Ok(differences.into_iter().map(release_change).collect())
}

/// Checks that the named cluster can carry a tunnel, and puts the tunnel in the audit log.
pub async fn permit_tunnel(hub: &Hub, operator: &Operator, name: &str) -> Result<ClusterName> {
    let change = hub.reconciler.begin().await?;
    let row = find_cluster(&change.tx, name)?;
    if !hub.connectivity.is_connected(&row.cluster) {
        let cluster = name.to_owned();
        return Err(TunnelError::NotConnected { cluster }.into());
    }
    let capabilities = &row.cluster.agent.capabilities;
    if !capabilities
        .iter()
        .any(|capability| capability == TUNNEL_CAPABILITY)
    {
        let cluster = name.to_owned();
        return Err(TunnelError::NotAllowed { cluster }.into());
    }

    let subject = format!("cluster/{name}");
    change.commit_as(operator, "connect", &subject).await?;
    Ok(row.cluster.name.clone())
}
