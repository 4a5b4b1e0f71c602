//! `label` and `resume`.

use std::sync::Arc;

use tonic::Status;

use super::{lists, not_found};
use crate::hub::Hub;
use crate::hub::change::Change;
use crate::model::{check_label_key, check_labels};
use crate::wire::v1::{
    LabelClusterRequest, LabelClusterResponse, ResumeClustersRequest, ResumeClustersResponse, ResumedCluster,
};

pub async fn label(hub: &Arc<Hub>, request: LabelClusterRequest) -> Result<LabelClusterResponse, Status> {
    check_labels(&request.set)?;
    request.remove.iter().try_for_each(|key| check_label_key(key))?;
    if let Some(key) = request.remove.iter().find(|key| request.set.contains_key(*key)) {
        return Err(Status::invalid_argument(format!("the label {key} cannot be both set and removed")));
    }
    let mut change = Change::begin(hub).await?;
    let mut cluster = change.tx.cluster(&request.name).await?.ok_or_else(|| not_found("cluster", &request.name))?;
    cluster.labels.retain(|key, _| !request.remove.contains(key));
    cluster.labels.extend(request.set);
    change.tx.save_cluster(&cluster).await?;
    change.replan_one(&cluster).await?;
    change.commit().await?;
    Ok(LabelClusterResponse { labels: cluster.labels })
}

pub async fn resume(hub: &Arc<Hub>, request: ResumeClustersRequest) -> Result<ResumeClustersResponse, Status> {
    let mut change = Change::begin(hub).await?;
    let all = change.tx.clusters().await?;
    if let Some(unknown) = request.names.iter().find(|name| all.iter().all(|cluster| cluster.name.as_str() != *name)) {
        return Err(not_found("cluster", unknown));
    }
    let mut clusters = Vec::new();
    for cluster in all
        .into_iter()
        .filter(|cluster| cluster.held && (request.all || request.names.contains(&cluster.name.to_string())))
    {
        let releases = lists::Observed::load(hub, &mut change.tx, cluster.clone()).await?.releases().collect();
        clusters.push(ResumedCluster { name: cluster.name.to_string(), releases });
        if !request.dry_run {
            change.resume(cluster).await?;
        }
    }
    change.commit().await?;
    Ok(ResumeClustersResponse { clusters })
}
