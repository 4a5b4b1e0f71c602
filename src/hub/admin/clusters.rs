//! `cluster`, `label`, `pause` and `resume`.

use std::collections::BTreeSet;
use std::sync::Arc;

use tonic::Status;
use towline_link::wire::v1::{
    ConfirmRemovalsRequest, ConfirmRemovalsResponse, CreateClusterRequest, LabelClusterRequest,
    LabelClusterResponse, PauseClustersRequest, PauseClustersResponse, PreviewLabelsResponse,
    ResumeClustersRequest, ResumeClustersResponse, ResumedCluster,
};
use towline_model::{
    Labels, Operator, Plan, ProfileName, ProfilePlacement, check_label_key, check_labels,
};
use towline_plan::{Horizon, PlanOutline};

use super::{diff, find_cluster, spelt};
use crate::change::{Change, Confirmation};
use crate::observed::Observed;
use crate::planning::Planning;
use crate::store::{Cluster, Row};
use crate::{Hub, now};

pub async fn create(
    hub: &Arc<Hub>,
    by: &Operator,
    CreateClusterRequest { name, labels }: CreateClusterRequest,
) -> Result<(), Status> {
    check_labels(&labels).map_err(crate::invalid)?;
    let cluster = Cluster {
        offline: true,
        ..Cluster::new(name.parse().map_err(crate::invalid)?, labels, now())
    };
    let mut change = Change::begin(hub).await?;
    if change.tx.cluster(&name).is_some() {
        return Err(Status::already_exists(format!(
            "the cluster {name} exists; it can be sent bundles as it is"
        )));
    }
    change.tx.save_cluster(cluster.clone());
    change.replan(std::slice::from_ref(&cluster.name)).await?;
    change.note(
        &name,
        "Created",
        "an operator registered it as an offline site",
    );
    change
        .commit_as(
            by,
            "cluster create",
            &format!("cluster/{name} {}", spelt(&cluster.labels)),
        )
        .await
}

pub async fn reset(hub: &Arc<Hub>, by: &Operator, name: &str) -> Result<(), Status> {
    let mut change = Change::begin(hub).await?;
    let old = Cluster::clone(&find_cluster(&change.tx, name)?.cluster);
    if let Some(key) = old.key {
        change.tx.revoke_key(key).await?;
    }
    change.tx.forget_site(&old.name).await?;
    change.tx.save_cluster(Cluster {
        offline: old.offline,
        entry: old.entry,
        token_id: old.token_id,
        ..Cluster::new(old.name, old.labels, old.created)
    });
    change.note(
        name,
        "Reset",
        "its key is revoked, and another site may take its name",
    );
    change
        .commit_as(by, "cluster reset", &format!("cluster/{name}"))
        .await
}

pub async fn label(
    hub: &Arc<Hub>,
    by: &Operator,
    request: LabelClusterRequest,
) -> Result<LabelClusterResponse, Status> {
    let removed = String::from_iter(request.remove.iter().map(|key| format!(" {key}-")));
    let subject = format!("cluster/{} {}{removed}", request.name, spelt(&request.set));
    let mut change = Change::begin_with(hub, Confirmation::with_yes(request.confirmed)).await?;
    let labels = relabel(&mut change, request).await?;
    let removals = change.guard.report();
    change.commit_as(by, "label", &subject).await?;
    Ok(LabelClusterResponse { labels, removals })
}

pub async fn preview_labels(
    hub: &Arc<Hub>,
    request: LabelClusterRequest,
) -> Result<PreviewLabelsResponse, Status> {
    let mut change = Change::begin_with(hub, Confirmation::with_yes(true)).await?;
    let name = find_cluster(&change.tx, &request.name)?
        .cluster
        .name
        .clone();
    let before = diff::Before::load(&mut change, Some(name)).await?;
    relabel(&mut change, request).await?;
    let changes = before.changes(&mut change).await?;
    Ok(PreviewLabelsResponse {
        changes,
        removals: change.guard.dry_run_report(),
    })
}

/// Gives the cluster's own labels after the change.
async fn relabel(change: &mut Change, request: LabelClusterRequest) -> Result<Labels, Status> {
    check_labels(&request.set).map_err(crate::invalid)?;
    request
        .remove
        .iter()
        .try_for_each(|key| check_label_key(key))
        .map_err(crate::invalid)?;
    if let Some(key) = request
        .remove
        .iter()
        .find(|key| request.set.contains_key(*key))
    {
        return Err(Status::invalid_argument(format!(
            "the label {key} cannot be both set and removed"
        )));
    }
    let mut cluster = Cluster::clone(&find_cluster(&change.tx, &request.name)?.cluster);
    if let Some(key) = request
        .remove
        .iter()
        .find(|key| cluster.entry.derived.contains_key(*key) && !cluster.labels.contains_key(*key))
    {
        return Err(Status::failed_precondition(format!(
            "the label {key} follows from what the cluster runs; set another value over it, or change its Classifier"
        )));
    }
    cluster
        .labels
        .retain(|key, _| !request.remove.contains(key));
    cluster.labels.extend(request.set);
    change.tx.save_cluster(cluster.clone());
    change.replan(std::slice::from_ref(&cluster.name)).await?;
    Ok(cluster.labels)
}

pub async fn confirm_removals(
    hub: &Arc<Hub>,
    by: &Operator,
    request: ConfirmRemovalsRequest,
) -> Result<ConfirmRemovalsResponse, Status> {
    let only: Option<ProfileName> = if request.profile.is_empty() {
        None
    } else {
        Some(request.profile.parse().map_err(crate::invalid)?)
    };
    let is_meant = |(name, standing): (&ProfileName, &ProfilePlacement)| {
        !standing.withheld.is_empty() && only.as_ref().is_none_or(|only| only == name)
    };
    let mut change = Change::begin_with(hub, Confirmation::with_yes(true)).await?;
    let mut rows = chosen(&change, &request.names, request.all)?;
    rows.retain(|row| row.placement.shape.outline.standings.iter().any(is_meant));
    let names = Vec::from_iter(rows.iter().map(|row| row.cluster.name.to_string()));
    change.guard.terms.reopened.all = only.is_none();
    change.guard.terms.reopened.profiles.extend(only.clone());
    change.replan_rows(rows).await?;
    if request.dry_run || names.is_empty() {
        return Ok(ConfirmRemovalsResponse {
            names,
            removals: change.guard.dry_run_report(),
        });
    }
    let removals = change.guard.report();
    let of_profile = only
        .map(|name| format!(", profile/{name}"))
        .unwrap_or_default();
    let subject = format!("{}{of_profile}", subject(&request.names, request.all));
    change
        .commit_as(by, "cluster confirm-removals", &subject)
        .await?;
    Ok(ConfirmRemovalsResponse { names, removals })
}

fn subject(names: &[String], all: bool) -> String {
    if all {
        "all clusters".to_owned()
    } else {
        Vec::from_iter(names.iter().map(|name| format!("cluster/{name}"))).join(", ")
    }
}

fn chosen(change: &Change, names: &[String], all: bool) -> Result<Vec<Arc<Row>>, Status> {
    let named = BTreeSet::from_iter(names)
        .into_iter()
        .map(|name| find_cluster(&change.tx, name));
    if all {
        Ok(change.tx.rows())
    } else {
        named.collect()
    }
}

pub async fn pause(
    hub: &Arc<Hub>,
    by: &Operator,
    request: PauseClustersRequest,
) -> Result<PauseClustersResponse, Status> {
    let mut change = Change::begin(hub).await?;
    let mut names = Vec::new();
    for row in chosen(&change, &request.names, request.all)?
        .iter()
        .filter(|row| !row.cluster.entry.paused)
    {
        let mut cluster = Cluster::clone(&row.cluster);
        cluster.entry.paused = true;
        change.note(
            cluster.name.as_str(),
            "Paused",
            "an operator keeps it at its assignment",
        );
        names.push(cluster.name.clone());
        change.tx.save_cluster(cluster);
    }
    if !request.dry_run {
        change.replan(&names).await?;
        change
            .commit_as(by, "pause", &subject(&request.names, request.all))
            .await?;
    }
    Ok(PauseClustersResponse {
        names: names.iter().map(ToString::to_string).collect(),
    })
}

pub async fn resume(
    hub: &Arc<Hub>,
    by: &Operator,
    request: ResumeClustersRequest,
) -> Result<ResumeClustersResponse, Status> {
    let mut change = Change::begin_with(hub, Confirmation::with_yes(request.confirmed)).await?;
    let mut clusters = Vec::new();
    let mut planning = Planning::new(&hub.fleet(&mut change.tx).await?, Horizon::Now);
    let mut rows = chosen(&change, &request.names, request.all)?;
    rows.retain(|row| row.cluster.held || row.cluster.entry.paused);
    for row in &mut rows {
        let mut resumed = ResumedCluster {
            name: row.cluster.name.to_string(),
            ..ResumedCluster::default()
        };
        if row.cluster.held {
            resumed.releases = Observed::new(hub, row.clone()).releases().collect();
        }
        if std::mem::take(&mut Arc::make_mut(&mut Arc::make_mut(row).cluster).entry.paused) {
            let before = PlanOutline::of(&Plan {
                waiting: Vec::new(),
                ..Plan::clone(&*change.tx.whole(&row.placement.shape).await?)
            });
            for after in planning
                .plan(&mut change.tx, std::slice::from_ref(row))
                .await?
            {
                resumed.changes = before
                    .differences(&PlanOutline::of(&after.plan), &after.plan)
                    .into_iter()
                    .map(diff::describe)
                    .collect();
            }
            change.tx.save_cluster(Cluster::clone(&row.cluster));
            change.note(&resumed.name, "Resumed", "an operator ended the pause");
        }
        if row.cluster.held {
            change.resume(row);
        }
        clusters.push(resumed);
    }
    change
        .replan(&Vec::from_iter(
            rows.iter().map(|row| row.cluster.name.clone()),
        ))
        .await?;
    if request.dry_run {
        return Ok(ResumeClustersResponse {
            clusters,
            removals: change.guard.dry_run_report(),
        });
    }
    let removals = change.guard.report();
    change
        .commit_as(by, "resume", &subject(&request.names, request.all))
        .await?;
    Ok(ResumeClustersResponse { clusters, removals })
}
