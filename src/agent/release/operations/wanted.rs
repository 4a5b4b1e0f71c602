//! Finds out which objects a release is going to have, for the sake of another release.

use tokio::time::Instant;
use towline_model::Release;

use super::history::read_base;
use crate::release::attempt::Reporter;
use crate::release::error::Result;
use crate::release::helm::{NextRevision, ReleaseRecords};
use crate::release::kubernetes::ObjectRef;
use crate::release::render::{ChartRenderer, RenderSource, render_revision};

/// Renders the next revision of `release`, and returns the names of its objects. It writes nothing.
pub async fn find_wanted_objects(
    renderer: &ChartRenderer<'_>,
    reporter: &Reporter<'_>,
    records: &ReleaseRecords,
    release: &Release,
    source: &RenderSource<'_>,
) -> Result<Vec<ObjectRef>> {
    let history = records.history().await?;
    let (base, base_objects) = read_base(records, reporter, history.running_record()).await?;
    let last_number = history.latest_revision().map_or(0, |latest| latest.number);
    let next = NextRevision::dry_run(last_number, base, base_objects);
    let rendered = render_revision(renderer, release, source, &next, Instant::now()).await?;
    let objects = rendered.record.objects(records.key())?;
    Ok(objects
        .into_iter()
        .map(|object| object.entry.object)
        .collect())
}
