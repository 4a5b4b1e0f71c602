//! Installs the agent's own chart as a Helm release, on a cluster that has no Helm and no agent.

use bytes::Bytes;
use towline_artifacts::Progress;
use towline_model::{ChartRef, Digest, Release, ReleaseContent, ReleaseKey, ReleaseName, Values};
use towline_render::chart::{Chart, Renderer};

use super::connection::LocalAgent;
use super::error::LocalError;
use crate::release::{
    AgentScope, INSTALLER_NAME, ProgressNote, Redactor, ReleaseClient, RenderSource, Site,
    ensure_agent_namespace,
};

/// The name of the agent's own release, unless another is chosen.
pub const DEFAULT_AGENT_RELEASE: &str = "towline";

/// The result of installing the agent.
pub struct AgentInstallation {
    pub release: ReleaseKey,
    /// This is false if the release was installed already, and was left alone.
    pub is_new: bool,
}

impl LocalAgent {
    /// Installs the chart in `archive` in the agent's namespace, unless a release of that name is
    /// there. The namespace is created if it is missing, with the PodSecurity level that the
    /// agent needs.
    pub async fn install(
        &self,
        name: ReleaseName,
        archive: &[u8],
        values: &serde_json::Value,
        progress: &dyn Progress,
    ) -> Result<AgentInstallation, LocalError> {
        let release = self.agent_release(name, archive, values)?;
        ensure_agent_namespace(&self.api, self.namespace.as_str(), values).await?;

        let scope = AgentScope {
            agent_namespace: self.namespace.clone(),
            instance: INSTALLER_NAME.to_owned(),
            own_release: None,
            granted_namespaces: Vec::new(),
        };
        let site = Site::new(self.api.clone(), scope);
        let report = |note: ProgressNote| {
            let (ProgressNote::Step(message) | ProgressNote::Stalled(message)) = note;
            progress.note(&message);
        };
        let redactor = Redactor::for_release(&release);
        let client = ReleaseClient::new(&site, &release.key, &release.options, redactor, &report);

        let renderer = Renderer::new(None, None);
        let source =
            RenderSource::with_archive(&release, Bytes::copy_from_slice(archive), &renderer);
        let is_new = client.bootstrap(&release, source).await?;
        Ok(AgentInstallation {
            release: release.key.clone(),
            is_new,
        })
    }

    fn agent_release(
        &self,
        name: ReleaseName,
        archive: &[u8],
        values: &serde_json::Value,
    ) -> Result<Release, LocalError> {
        let metadata = Chart::load(archive)?.metadata;
        let chart = ChartRef {
            name: metadata.name,
            version: metadata.version,
            digest: Digest::of(archive),
            size: archive.len() as u64,
        };
        let key = ReleaseKey {
            namespace: self.namespace.clone(),
            name,
        };
        let content = ReleaseContent::chart(chart, Values::new(values.to_string()));

        let mut release = Release::new(key, INSTALLER_NAME.parse()?, content);
        release.independent = true;
        Ok(release)
    }
}
