//! The command `towline label cluster`, and its dry run.

use towline_link::wire::v1::{
    LabelClusterRequest, LabelClusterResponse, PreviewLabelsRequest, PreviewLabelsResponse,
};
use towline_model::{Labels, Operator, check_label_key, check_labels};

use super::common::{find_cluster, format_labels};
use super::forecast::Baseline;
use crate::error::{CommandError, Result};
use crate::hub::Hub;
use crate::reconciler::{Change, Confirmation, Planning};
use crate::store::Cluster;

/// Sets and removes labels of one cluster.
pub async fn label(
    hub: &Hub,
    operator: &Operator,
    request: LabelClusterRequest,
) -> Result<LabelClusterResponse> {
    let attempt = |planning| try_label(planning, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_label(
    planning: Planning,
    operator: &Operator,
    request: LabelClusterRequest,
) -> Result<LabelClusterResponse> {
    let mut subject = format!("cluster/{} {}", request.name, format_labels(&request.set));
    for key in &request.remove {
        subject.push_str(&format!(" {key}-"));
    }

    let confirmation = Confirmation::from_yes_flag(request.confirmed);
    let mut change = planning.begin_confirmable(confirmation).await?;
    let labels = relabel(&mut change, request).await?;
    let removals = change.removals();
    change.commit_as(operator, "label", &subject).await?;
    Ok(LabelClusterResponse { labels, removals })
}

/// Says what [`label`] would do to the cluster's releases, and stores nothing.
pub async fn preview(hub: &Hub, request: PreviewLabelsRequest) -> Result<PreviewLabelsResponse> {
    let attempt = |planning| try_preview(planning, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_preview(
    planning: Planning,
    request: PreviewLabelsRequest,
) -> Result<PreviewLabelsResponse> {
    let request = request.change.unwrap_or_default();
    let mut change = planning.begin_confirmable(Confirmation::GIVEN).await?;
    let row = find_cluster(&change.tx, &request.name)?;
    let name = row.cluster.name.clone();

    let baseline = Baseline::record(&mut change, Some(name)).await?;
    relabel(&mut change, request).await?;
    let removals = change.dry_run_removals();
    let changes = baseline.compare(change).await?.into_changes().await?;
    Ok(PreviewLabelsResponse { changes, removals })
}

/// Edits the labels and replans the cluster, without committing. Returns its labels, without the
/// derived ones.
async fn relabel(change: &mut Change, request: LabelClusterRequest) -> Result<Labels> {
    let LabelClusterRequest {
        name, set, remove, ..
    } = request;
    check_labels(&set)?;
    for key in &remove {
        check_label_key(key)?;
    }
    if let Some(key) = remove.iter().find(|key| set.contains_key(*key)) {
        return Err(CommandError::LabelSetAndRemoved { key: key.clone() }.into());
    }

    let mut cluster = Cluster::clone(&find_cluster(&change.tx, &name)?.cluster);
    for key in &remove {
        if cluster.attributes.derived_labels.contains_key(key) && !cluster.labels.contains_key(key)
        {
            return Err(CommandError::LabelIsDerived { key: key.clone() }.into());
        }
    }
    cluster.labels.retain(|key, _| !remove.contains(key));
    cluster.labels.extend(set);

    change.tx.save_cluster(cluster.clone());
    change.replan(std::slice::from_ref(&cluster.name)).await?;
    Ok(cluster.labels)
}
