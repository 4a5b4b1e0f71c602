//! Loads a Helm chart, renders it, and splits the result into objects. A chart is untrusted input.
//!
//! Read the modules in the order in which a chart passes through them:
//!
//! 1. `load` builds a [`Chart`] from an `archive` or a `directory`, and reads its `metadata`.
//! 2. [`values`] merges the given values with the defaults of the chart and its subcharts.
//! 3. `render/` runs the templates. The command line calls [`render`] directly, and the agent goes
//!    through a [`Renderer`], which uses a child process.
//! 4. `output` sorts what the templates printed into manifests and hooks, in Helm's `order`.
//! 5. `rendered` has the result as a release record holds it, and reads objects back out of it.

mod archive;
mod contents;
mod directory;
mod error;
mod files;
mod helmignore;
mod load;
mod metadata;
mod order;
mod output;
mod render;
mod rendered;
pub mod values;

pub use archive::pack_files;
pub use contents::Chart;
pub use directory::pack_folder;
pub use error::Error;
pub use files::MAX_CHART_BYTES;
pub use load::{missing_dependencies, with_subcharts};
pub use metadata::{ChartMetadata, Dependency};
pub use order::uninstall_rank;
pub use output::{Hook, RenderOutput, RenderedDocument};
pub use render::{
    ClusterCapabilities, LookupQuery, RenderInputs, RenderRequest, Renderer, render, serve_parent,
};
pub use rendered::{RenderedChart, for_each_object, parse_objects};

#[cfg(test)]
mod tests;
