//! Renders with a real Helm, for a site that has a chart which towline's engine renders wrongly.
//!
//! It runs `helm template`, which only reads from the cluster. This file decides how to call Helm,
//! `command` runs it, `output` reads what it prints, and `schema_references` keeps it from being
//! led to files or URLs.

mod command;
mod error;
pub(in crate::chart) mod output;
pub(in crate::chart) mod schema_references;

use tokio::task::block_in_place;

use command::CHART_FILE;
pub use command::HelmBinary;
use error::HelmError;

use super::capabilities::ClusterCapabilities;
use super::request::{OutputAndDefaults, RenderRequest};
use crate::chart::contents::Chart;
use crate::chart::error::{Error, RenderError};
use crate::template::Value;

/// A cluster can serve more API versions than fit in one argument.
const API_VERSIONS_PER_FLAG: usize = 200;

/// What has to be known of a chart before Helm is given it.
struct ChartSurvey {
    has_external_schema: bool,
    uses_lookup: bool,
}

impl ChartSurvey {
    fn of(archive: &[u8]) -> Result<Self, Error> {
        let chart = Chart::load(archive)?;
        let uses_lookup = chart.all_files().iter().any(|(path, content)| {
            path.starts_with("templates/") && String::from_utf8_lossy(content).contains("lookup ")
        });
        Ok(Self {
            has_external_schema: schema_references::may_be_external(&chart),
            uses_lookup,
        })
    }
}

impl HelmBinary {
    /// Renders `request`. Helm impersonates `user` for its lookups, unless that is empty.
    ///
    /// Helm is first run against the cluster, where `lookup` works and `.Capabilities` is exact.
    /// There it insists that the cluster serves every kind, which is not so if the chart brings its
    /// own CRDs. It is then run again without the cluster.
    pub async fn render(
        &self,
        request: &RenderRequest<'_>,
        user: &str,
    ) -> Result<OutputAndDefaults, Error> {
        let inputs = request.inputs;
        let survey = block_in_place(|| ChartSurvey::of(request.archive))?;
        if inputs.checks_schema && survey.has_external_schema {
            return Err(HelmError::ExternalSchema.into());
        }

        let scratch =
            tempfile::tempdir().map_err(RenderError::cannot("make a temporary folder"))?;
        tokio::fs::write(scratch.path().join(CHART_FILE), request.archive)
            .await
            .map_err(RenderError::cannot("write the chart"))?;

        // Without `lookup`, an upgrade would replace the passwords that the chart generated.
        let needs_cluster = inputs.is_upgrade && survey.uses_lookup;
        let printed = match self
            .run_template(request, scratch.path(), &online_flags(user))
            .await
        {
            Err(HelmError::KindNotServed(_)) if !needs_cluster => {
                let flags = offline_flags(&inputs.cluster);
                self.run_template(request, scratch.path(), &flags).await?
            }
            result => result?,
        };

        // The chart is loaded again, because a `Chart` cannot be held across an `await`.
        block_in_place(|| {
            let chart = Chart::load(request.archive)?;
            let output = output::parse(&printed, &chart)?;
            Ok((output, Value::from(chart.defaults).to_json()))
        })
    }
}

/// Returns the flags with which Helm asks the cluster.
fn online_flags(user: &str) -> Vec<String> {
    let mut flags = vec![
        "--dry-run=server".to_owned(),
        "--take-ownership".to_owned(),
        "--disable-openapi-validation".to_owned(),
    ];
    if !user.is_empty() {
        flags.push(format!("--kube-as-user={user}"));
    }
    flags
}

/// Returns the flags that describe the cluster to Helm, so that it need not ask.
fn offline_flags(cluster: &ClusterCapabilities) -> Vec<String> {
    let mut flags: Vec<_> = cluster
        .api_versions
        .chunks(API_VERSIONS_PER_FLAG)
        .map(|names| format!("--api-versions={}", names.join(",")))
        .collect();
    flags.push(format!("--kube-version={}", cluster.version));
    flags
}
