//! Runs a chart's templates.
//!
//! Start with `engine`, which renders in this process. It gives the templates Helm's built-in
//! objects, from `built_in_objects`, `capabilities` and `files`.
//!
//! The agent goes through a [`Renderer`] instead. That runs the engine in a `child` process, or
//! runs a real Helm (`helm_binary`) at a site that asks for one.

mod built_in_objects;
mod capabilities;
mod child;
mod engine;
mod files;
pub(super) mod helm_binary;
mod request;

use std::path::PathBuf;
use std::time::Duration;

pub use capabilities::ClusterCapabilities;
pub use child::serve_parent;
pub use engine::render;
use helm_binary::HelmBinary;
use request::LookupResult;
pub use request::{LookupQuery, RenderInputs, RenderRequest};
use tokio::sync::Semaphore;

use super::error::{Error, RenderError};
use super::rendered::RenderedChart;

/// Unlike the engine's own limit, this includes the time for which `lookup` waits for the cluster.
const RENDER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PARALLEL_RENDERS: usize = 4;

/// The agent's renderer. Each render is a process of its own, so that its memory is bounded, and
/// goes back to the system afterwards.
pub struct Renderer {
    /// The Helm to render with, or `None` for towline's own engine.
    helm: Option<HelmBinary>,
    permits: Semaphore,
}

impl Renderer {
    /// Makes a renderer that uses towline's engine, or `helm_binary` if that is given. Only Helm
    /// uses `kubeconfig`, and without one it uses the pod's credentials.
    pub fn new(helm_binary: Option<PathBuf>, kubeconfig: Option<PathBuf>) -> Self {
        Self {
            helm: helm_binary.map(|path| HelmBinary { path, kubeconfig }),
            permits: Semaphore::new(MAX_PARALLEL_RENDERS),
        }
    }

    /// Renders a chart. `lookup` answers the templates' calls to the function of that name.
    pub async fn render<F: Future<Output = LookupResult>>(
        &self,
        request: RenderRequest<'_>,
        lookup: impl Fn(LookupQuery) -> F,
    ) -> Result<RenderedChart, Error> {
        self.render_as("", request, lookup).await
    }

    /// Renders a chart for a release that has a service account. A Helm binary does its own lookups
    /// instead of calling `lookup`, and impersonates `user` for them unless that is empty.
    pub async fn render_as<F: Future<Output = LookupResult>>(
        &self,
        user: &str,
        request: RenderRequest<'_>,
        lookup: impl Fn(LookupQuery) -> F,
    ) -> Result<RenderedChart, Error> {
        let _permit = self.permits.acquire().await;
        let rendering = async {
            match &self.helm {
                Some(helm) => helm.render(&request, user).await,
                None => child::render(&request, lookup).await,
            }
        };

        let Ok(result) = tokio::time::timeout(RENDER_TIMEOUT, rendering).await else {
            let limit_seconds = RENDER_TIMEOUT.as_secs();
            return Err(RenderError::TimedOut { limit_seconds }.into());
        };
        let (output, defaults) = result?;
        Ok(RenderedChart::new(output, defaults))
    }
}
