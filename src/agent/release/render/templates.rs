//! Runs a chart's templates for one release, with `lookup` answered from the cluster.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;
use tokio::time::Instant;
use towline_model::{ReleaseKey, ReleaseOptions};
use towline_render::chart::{self, RenderRequest, RenderedChart, Renderer};

use super::lookup::lookup;
use crate::release::attempt::Reporter;
use crate::release::error::{Error, Result};
use crate::release::helm::NextRevision;
use crate::release::json;
use crate::release::kubernetes::ClusterAccess;
use crate::release::masking::decoy;

/// Renders charts for one release.
pub struct ChartRenderer<'a> {
    pub(super) cluster: ClusterAccess<'a>,
    pub(super) reporter: &'a Reporter<'a>,
    pub(super) key: &'a ReleaseKey,
    pub(super) options: &'a ReleaseOptions,
    has_looked_up_secret: AtomicBool,
}

impl<'a> ChartRenderer<'a> {
    /// Makes a renderer that has not rendered anything yet.
    pub fn new(
        cluster: ClusterAccess<'a>,
        reporter: &'a Reporter<'a>,
        key: &'a ReleaseKey,
        options: &'a ReleaseOptions,
    ) -> Self {
        Self {
            cluster,
            reporter,
            key,
            options,
            has_looked_up_secret: AtomicBool::new(false),
        }
    }

    /// Whether a template's `lookup` has found a Secret in any render so far.
    pub(super) fn has_looked_up_secret(&self) -> bool {
        self.has_looked_up_secret.load(Relaxed)
    }

    /// Returns what templates see as `.Release` and `.Capabilities`. The capabilities are no older
    /// than `since`.
    pub(super) async fn inputs(
        &self,
        next: &NextRevision,
        since: Instant,
    ) -> Result<chart::RenderInputs> {
        Ok(chart::RenderInputs {
            name: self.key.name.to_string(),
            namespace: self.key.namespace.to_string(),
            revision: next.number,
            is_upgrade: next.base.is_some() || next.has_lost_records,
            checks_schema: !self.options.skip_schema_validation,
            sub_notes: self.options.sub_notes,
            cluster: self.cluster.discovery.capabilities(since).await?,
        })
    }

    /// Renders the chart. The reporter learns each Secret that `lookup` finds, since the chart may
    /// quote it in a `fail` or in an object that is refused.
    pub(super) async fn render(
        &self,
        renderer: &Renderer,
        request: RenderRequest<'_>,
    ) -> Result<RenderedChart> {
        self.render_with(renderer, request, |found| self.learn_secrets_in(found))
            .await
            .map_err(|error| Error::new("cannot render the chart", error))
    }

    /// Renders the chart with decoys in the place of the Secrets that `lookup` finds.
    pub(super) async fn render_with_decoy_lookups(
        &self,
        renderer: &Renderer,
        request: RenderRequest<'_>,
    ) -> std::result::Result<RenderedChart, chart::Error> {
        self.render_with(renderer, request, decoy::replace_secret_data)
            .await
    }

    /// Renders the chart, and passes each answer of `lookup` through `on_lookup` first.
    async fn render_with(
        &self,
        renderer: &Renderer,
        request: RenderRequest<'_>,
        on_lookup: impl Fn(&mut Value),
    ) -> std::result::Result<RenderedChart, chart::Error> {
        let on_lookup = &on_lookup;
        let answer = |query| async move {
            // The renderer runs in a child process, to which an error goes as text.
            let mut found = lookup(&self.cluster, query)
                .await
                .map_err(|error| error.to_string())?;
            on_lookup(&mut found);
            Ok(found)
        };
        Box::pin(renderer.render_as(&self.options.service_account, request, answer)).await
    }

    fn learn_secrets_in(&self, found: &Value) {
        for object in json::items(&found["items"]).iter().chain([found]) {
            if object["kind"] == "Secret" {
                self.reporter.redactor().add_secret_object(object);
                self.has_looked_up_secret.store(true, Relaxed);
            }
        }
    }
}
