//! `diff`, which shows what an `apply` would change, down to the objects in the clusters.
//!
//! It has three steps, and none leaves a trace. `prefetch` gets the charts and URLs that the change
//! needs. This file then makes the change in a transaction that is never committed, and compares
//! the plans. Last, `previews` asks connected agents what each changed release would do.
//! `held` asks them in the same way for `resume --dry-run`.

mod held;
mod prefetch;
mod previews;

pub use held::preview_held_clusters;
use prefetch::Prefetched;
use previews::PreviewSorter;
use towline_link::wire::v1::{DiffRequest, DiffResponse};

use super::forecast::{Baseline, visit_eventual_plans};
use super::manifests::{DecodedFiles, decode_files, save_manifests};
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::Confirmation;

/// Says what applying the request's files would change.
pub async fn diff(hub: &Hub, request: DiffRequest) -> Result<DiffResponse> {
    let DecodedFiles {
        manifests,
        mut warnings,
    } = decode_files(request.files).await?;
    let set = request.set.as_ref();
    let prefetched = Prefetched::fetch_for(hub, &manifests, set).await?;

    let reconciler = &hub.reconciler;
    let mut change = reconciler.begin_confirmable(Confirmation::GIVEN).await?;
    let mut baseline = Baseline::record(reconciler, &mut change.tx, None).await?;
    let saved = save_manifests(&mut change, &manifests, set, &mut warnings).await?;
    prefetched.add_to(&mut change.tx).await?;
    change.replan_all().await?;

    let mut sorter = PreviewSorter::new(&hub.connectivity, request.max_clusters as usize);
    visit_eventual_plans(reconciler, &mut change.tx, None, |cluster, plan| {
        sorter.add_cluster(cluster, plan, baseline.take_differences(cluster, plan));
    })
    .await?;
    // Agents may take a minute to answer, which is too long to hold the write lock.
    drop(change);
    drop(baseline);

    let changes = sorter.ask_agents(hub, &prefetched).await?;
    Ok(DiffResponse {
        objects: saved.iter().map(|object| object.to_message()).collect(),
        warnings,
        changes,
    })
}
