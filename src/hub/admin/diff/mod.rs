//! `diff`, which shows what an `apply` would change, down to the objects in the clusters.
//!
//! It has three steps, and none leaves a trace. `prefetch` gets the charts and URLs that the change
//! needs. This file then makes the change in a transaction that is never committed, and compares
//! the plans. Last, `previews` asks connected agents what each changed release would do.

mod prefetch;
mod previews;

use futures::{StreamExt, TryStreamExt, stream};
use prefetch::Prefetched;
use previews::PreviewSorter;
use towline_link::wire::v1::{DiffRequest, DiffResponse};

use super::forecast::{Baseline, visit_eventual_plans};
use super::manifests::{DecodedFiles, decode_files, save_manifests};
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::Confirmation;

const MAX_CLUSTERS_ASKED_AT_ONCE: usize = 8;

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

    let PreviewSorter {
        mut finished,
        to_preview,
        ..
    } = sorter;
    let asking: Vec<_> = to_preview
        .into_iter()
        .map(|previews| previews.ask_agent(hub, &prefetched))
        .collect();
    let mut answers = stream::iter(asking).buffer_unordered(MAX_CLUSTERS_ASKED_AT_ONCE);
    while let Some((cluster, changes)) = answers.try_next().await? {
        for change in changes {
            finished.add(&cluster, change);
        }
    }

    Ok(DiffResponse {
        objects: saved.iter().map(|object| object.to_message()).collect(),
        warnings,
        changes: finished.into_sorted(),
    })
}
