//! Rendering: in this process, in a child process for the agent, or by Helm where a site asks for that.

mod capabilities;
mod child;
mod engine;
mod files;
pub(super) mod helm;
mod scope;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use capabilities::Cluster;
pub use child::serve_parent;
pub use engine::render;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{Error, Output, Rendered};

/// With the time that `lookup` waits for the cluster, which the renderer's own limit leaves out.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const PARALLEL_RENDERS: usize = 4;

/// What a render depends on, besides the chart and its values.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inputs {
    pub name: String,
    pub namespace: String,
    pub revision: u32,
    pub is_upgrade: bool,
    pub checks_schema: bool,
    /// Whether the notes include those of subcharts.
    pub sub_notes: bool,
    pub cluster: Arc<Cluster>,
}

/// The arguments of `lookup`. With no name it asks for a list.
#[derive(Serialize, Deserialize)]
pub struct Query {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// What was found, which is an empty object for nothing, or why the cluster could not say.
type Answer = Result<serde_json::Value, String>;

/// The output, and the chart's default values.
type Product = (Output, serde_json::Value);

#[derive(Clone, Copy)]
pub struct RenderRequest<'a> {
    pub inputs: &'a Inputs,
    pub archive: &'a [u8],
    /// As YAML.
    pub values: &'a str,
}

/// The agent's renderer. Each render is a process of its own, so that its memory is bounded and comes back.
pub struct Renderer {
    helm: Option<helm::Helm>,
    slots: Semaphore,
}

impl Renderer {
    pub fn new(helm_binary: Option<PathBuf>, kubeconfig: Option<PathBuf>) -> Self {
        Self {
            helm: helm_binary.map(|binary| helm::Helm { binary, kubeconfig }),
            slots: Semaphore::new(PARALLEL_RENDERS),
        }
    }

    pub async fn render<F: Future<Output = Answer>>(
        &self,
        request: RenderRequest<'_>,
        lookup: impl Fn(Query) -> F,
    ) -> Result<Rendered, Error> {
        self.render_as("", request, lookup).await
    }

    /// Helm does its own lookups, and does them as `user` unless that is empty.
    pub async fn render_as<F: Future<Output = Answer>>(
        &self,
        user: &str,
        request: RenderRequest<'_>,
        lookup: impl Fn(Query) -> F,
    ) -> Result<Rendered, Error> {
        let _slot = self.slots.acquire().await;
        let rendering = async {
            match &self.helm {
                Some(helm) => helm.render(&request, user).await,
                None => child::render(&request, lookup).await,
            }
        };
        let late = |_| {
            Error(format!(
                "rendering took longer than the limit of {} s",
                TIME_LIMIT.as_secs()
            ))
        };
        let (output, defaults) = tokio::time::timeout(TIME_LIMIT, rendering)
            .await
            .map_err(late)??;
        Ok(Rendered::new(output, defaults))
    }
}

fn failed(action: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error(format!("cannot {action}: {error}"))
}
