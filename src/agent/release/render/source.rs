//! What a revision is rendered from: a chart's archive, or plain objects.

use bytes::Bytes;
use towline_model::{PlainObjects, Release, ReleaseContent, Values, carrier};
use towline_render::chart::{Chart, Renderer};

use crate::release::concurrency::{run_blocking, run_blocking_on_compressed};
use crate::release::error::{Error, Result};

/// A release's content, with all that it takes to make a manifest of it.
pub enum RenderSource<'a> {
    Chart(RenderableChart<'a>),
    Objects(&'a PlainObjects),
}

/// A chart with its values, and the renderer to run it in.
pub struct RenderableChart<'a> {
    /// The chart as a gzipped tar archive.
    pub archive: Bytes,
    pub values: &'a Values,
    pub renderer: &'a Renderer,
}

impl<'a> RenderSource<'a> {
    /// Makes the source of `release` for a caller that has its `archive` at hand. Plain objects
    /// need neither that nor the renderer.
    pub fn with_archive(release: &'a Release, archive: Bytes, renderer: &'a Renderer) -> Self {
        match &release.content {
            ReleaseContent::Chart { values, .. } => Self::Chart(RenderableChart {
                archive,
                values,
                renderer,
            }),
            ReleaseContent::Objects(objects) => Self::Objects(objects),
        }
    }

    /// Loads the chart that the Helm record describes. For plain objects that is the [`carrier`].
    pub(crate) fn load_recorded_chart(&self) -> Result<Chart> {
        let action = "cannot load the chart";
        let loaded = match self {
            Self::Chart(chart) => Chart::load(&chart.archive),
            Self::Objects(_) => {
                Chart::load(&carrier::pack().map_err(|error| Error::new(action, error))?)
            }
        };
        loaded.map_err(|error| Error::new(action, error))
    }

    /// Runs work whose cost grows with the size of this source, without stalling other tasks.
    pub(crate) fn run_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Chart(chart) => run_blocking_on_compressed(chart.archive.len(), work),
            Self::Objects(objects) => {
                let bytes = objects.by_id().values().map(String::len).sum();
                run_blocking(bytes, work)
            }
        }
    }
}
