//! Turns a release's chart or plain objects into the Helm record of the next revision.

use tokio::time::Instant;
use towline_model::Release;
use towline_model::patch::apply_patches;
use towline_render::chart::{RenderRequest, RenderedChart};

use super::provenance::{learn_masks, may_have_read_secrets};
use super::source::{RenderSource, RenderableChart};
use super::templates::ChartRenderer;
use crate::release::error::{Error, Result};
use crate::release::helm::{ChartObject, NextRevision, Record, values};
use crate::release::objects::CrdsFolder;
use crate::release::retention::KeptSecrets;

/// A revision that has been rendered, and is not stored or applied yet.
pub struct RenderedRevision {
    pub record: Record,
    /// This has no objects if the options say that the operation leaves CRDs alone.
    pub crds: CrdsFolder,
}

/// Renders and patches the release. The capabilities that a chart sees are no older than `since`.
///
/// Whether it succeeds or not, the reporter then knows what the chart made of any secrets.
pub async fn render_revision(
    renderer: &ChartRenderer<'_>,
    release: &Release,
    source: &RenderSource<'_>,
    next: &NextRevision,
    since: Instant,
) -> Result<RenderedRevision> {
    let ChartRenderer { key, options, .. } = *renderer;
    renderer.reporter.step("rendering the chart");
    let wanted_values = values::of(release)?;
    let inputs = renderer.inputs(next, since).await?;

    let outcome = match source {
        RenderSource::Chart(chart) => {
            let values = values::to_render(chart.values, next.base.as_ref(), options.reuse)?;
            let request = RenderRequest {
                inputs: &inputs,
                archive: &chart.archive,
                values: &values,
            };
            let mut outcome = renderer.render(chart.renderer, request).await;
            if let Ok(rendered) = &mut outcome {
                Box::pin(reuse_kept_secrets(renderer, chart, next, request, rendered)).await?;
            }
            outcome
        }
        // Nothing in plain objects is generated, so they have no passwords to keep.
        RenderSource::Objects(objects) => source
            .run_blocking(|| objects.to_manifest())
            .map_err(|error| Error::new("cannot render the chart", error)),
    };
    if may_have_read_secrets(renderer, release) {
        Box::pin(learn_masks(renderer, release, source, next, &outcome)).await?;
    }
    let mut rendered = outcome?;

    let patches = release.patches.expose();
    source
        .run_blocking(|| {
            apply_patches(
                &mut rendered,
                patches,
                key.namespace.as_str(),
                options.skip_hook_patches,
            )
        })
        .map_err(|error| Error::new("cannot apply the patches", error))?;

    let crd_objects = match (options.skip_crds, options.upgrade_crds, &next.base) {
        (false, true, _) => ChartObject::parse_all(&rendered.crds, &key.namespace)?,
        (false, false, None) => ChartObject::parse_crds_folder(&rendered.crds, &key.namespace)?,
        _ => Vec::new(),
    };
    let crds = CrdsFolder {
        objects: crd_objects.into_iter().map(ChartObject::unowned).collect(),
        capabilities: inputs.cluster,
    };

    let record = source.run_blocking(|| {
        let chart = source.load_recorded_chart()?;
        let values = values::to_record(&wanted_values, next.base.as_ref(), options.reuse);
        Record::new(
            &chart,
            values,
            rendered,
            next.record_position(key, &options.labels),
        )
    })?;
    Ok(RenderedRevision { record, crds })
}

/// Keeps the passwords of Secrets that are in the cluster already, and may open its data.
async fn reuse_kept_secrets(
    renderer: &ChartRenderer<'_>,
    chart: &RenderableChart<'_>,
    next: &NextRevision,
    request: RenderRequest<'_>,
    rendered: &mut RenderedChart,
) -> Result<()> {
    let key = renderer.key;
    let kept = KeptSecrets::find(renderer.cluster, renderer.reporter, key, next, rendered).await?;
    let Some(kept) = kept else {
        return Ok(());
    };
    let second_render = renderer.render(chart.renderer, request).await?;
    kept.reuse_in(rendered, &second_render, &key.namespace)
}
