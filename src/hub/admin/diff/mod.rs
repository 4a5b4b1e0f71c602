//! `diff`, which shows what an `apply` would change, down to the objects in the clusters.
//!
//! It has three steps, and none leaves a trace. `prefetch` gets the charts and URLs that the change
//! needs. This file then makes the change in a transaction that is never committed, and compares
//! the plans. Last, `previews` asks connected agents what each changed release would do.
//! `held` asks them in the same way for `resume --dry-run`.

mod held;
mod prefetch;
mod previews;

use std::sync::Arc;

pub use held::preview_held_clusters;
use prefetch::Prefetched;
use previews::PreviewSorter;
use tokio::sync::OnceCell;
use towline_link::wire::v1::{DiffRequest, DiffResponse};

use super::forecast::{Baseline, ChangedCluster};
use super::manifests::{DecodedFiles, decode_files, save_manifests};
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::{Confirmation, Planning};

/// Says what applying the request's files would change.
pub async fn diff(hub: &Hub, mut request: DiffRequest) -> Result<DiffResponse> {
    let files = std::mem::take(&mut request.files);
    let decoded = decode_files(hub, files, request.set.as_ref()).await?;
    let prefetched = OnceCell::new();
    let attempt = |planning| try_diff(hub, planning, &request, &decoded, &prefetched);
    hub.reconciler.plan(attempt).await
}

async fn try_diff(
    hub: &Hub,
    planning: Planning,
    request: &DiffRequest,
    decoded: &DecodedFiles,
    prefetched: &OnceCell<Prefetched>,
) -> Result<DiffResponse> {
    let manifests = &decoded.manifests;
    let mut warnings = decoded.warnings.clone();
    let prefetch = || Prefetched::fetch_for(hub, &planning, manifests);
    let prefetched = prefetched.get_or_try_init(prefetch).await?;

    let mut change = planning.begin_confirmable(Confirmation::GIVEN).await?;
    let baseline = Baseline::record(&mut change, None).await?;
    let saved = save_manifests(&mut change, manifests, &mut warnings).await?;
    prefetched.add_to(&mut change.tx).await?;
    change.replan_affected().await?;
    warnings.extend(change.stopped_templates().await);
    // Agents may take a minute to answer, so this frees the write lock first.
    let mut comparison = baseline.compare(change).await?;

    let mut sorter = PreviewSorter::new(&hub.connectivity, request.max_clusters as usize);
    for ChangedCluster {
        cluster,
        before,
        after,
    } in comparison.clusters
    {
        let differences = comparison.comparer.compare(&before, &after).await?;
        let plan = if !differences.is_empty() && sorter.would_ask(&cluster) {
            Arc::new(planning.whole_plan(&after).await?)
        } else {
            planning.shape(&after.shared).await?.plan.clone()
        };
        sorter.add_cluster(&cluster, &plan, differences);
    }

    let changes = sorter.ask_agents(hub, prefetched).await?;
    Ok(DiffResponse {
        objects: saved.iter().map(|object| object.to_message()).collect(),
        warnings,
        changes,
    })
}
