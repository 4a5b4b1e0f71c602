//! Answers the hub's questions for `towline diff`: what would a release or a removal change here?

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tonic::transport::Channel;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::{AnswerPreviewRequest, FetchPreviewRequest, Preview, PreviewPart};
use towline_link::wire::{self, MAX_DIFF_BYTES};
use towline_model::{
    Assignment, ChartRef, Invalid, MAX_ASSIGNMENT_BYTES, MAX_CHART_BYTES, Release, ReleaseContent,
    ReleaseKey, inflate,
};
use towline_render::chart::Renderer;

use super::host::OpenConnection;
use crate::release::{self, EarlierRelease, Redactor, ReleaseClient, RenderSource, Site};
use crate::state::{AssignmentStore, ChartStore, StoredAssignment};
use crate::worker::{objects_of_other_profiles, with_site_values};

const MAX_PREVIEW_BYTES: usize = MAX_ASSIGNMENT_BYTES + MAX_CHART_BYTES;
/// Keeping a chart only saves bytes later, so a diff waits no longer than this for it.
const KEEP_CHART_TIMEOUT: Duration = Duration::from_secs(10);
const TRUNCATION_NOTE: &str = "\n# the rest is left out, since it is over the limit of 1 MiB\n";

/// Why a preview has no diff. The text goes to the operator who asked.
#[derive(Debug, thiserror::Error)]
enum PreviewError {
    /// Holds the status of the failed call, as text.
    #[error("{0}")]
    Fetch(String),
    #[error("the preview is too large")]
    TooLarge,
    #[error(transparent)]
    Undecodable(#[from] prost::DecodeError),
    #[error(transparent)]
    InvalidAssignment(#[from] Invalid),
    #[error(transparent)]
    Release(#[from] release::Error),
}

/// Makes diffs. It changes no release.
pub struct Previewer<'a> {
    pub site: &'a Site,
    pub charts: &'a ChartStore,
    pub assignments: &'a AssignmentStore,
    pub renderer: &'a Renderer,
}

/// The assigned or the previous version of a release. One of those is what runs now.
struct StoredVersion<'a> {
    release: Cow<'a, Release>,
    /// `None` for plain objects, and for a chart that cannot be rendered for lack of its archive or
    /// of its site's values.
    archive: Option<Bytes>,
}

impl StoredVersion<'_> {
    /// Returns what the version is rendered from, or `None` if it cannot be rendered.
    fn source<'a>(&'a self, renderer: &'a Renderer) -> Option<RenderSource<'a>> {
        if let ReleaseContent::Objects(objects) = &self.release.content {
            return Some(RenderSource::Objects(objects));
        }
        let archive = self.archive.clone()?;
        Some(RenderSource::with_archive(&self.release, archive, renderer))
    }
}

impl Previewer<'_> {
    /// Fetches the preview with this id, and sends the hub its diff, or why there is none.
    pub async fn answer(&self, link: &OpenConnection<'_>, id: String) {
        let mut client = link.client.clone();
        let outcome = self.fetch_and_diff(&mut client, &id).await;
        let mut answer = AnswerPreviewRequest {
            id,
            ..AnswerPreviewRequest::default()
        };
        match outcome {
            Ok(diff) if link.welcome.takes_short_messages => {
                answer.packed_diff = wire::pack_diff(&diff);
            }
            Ok(diff) => answer.diff = diff,
            Err(error) => answer.error = error.to_string(),
        }
        // Whoever asked may have gone.
        _ = client.answer_preview(answer).await;
    }

    async fn fetch_and_diff(
        &self,
        client: &mut AgentServiceClient<Channel>,
        id: &str,
    ) -> Result<String, PreviewError> {
        let preview = fetch_preview(client, id, PreviewPart::Proposal).await?;
        let proposal = if preview.packed_assignment.is_empty() {
            wire::decode_assignment(&preview.assignment)?
        } else {
            wire::decode_assignment(&inflate(&preview.packed_assignment)?)?
        };
        let archive = match proposal.releases.first().map(|release| &release.content) {
            Some(ReleaseContent::Chart { chart, .. }) if preview.has_archive => {
                self.unassigned_archive(client, id, chart).await?
            }
            _ => preview.archive,
        };

        let mut diff = self.diff(&proposal, archive).await?;
        if diff.len() > MAX_DIFF_BYTES {
            diff.truncate(diff.floor_char_boundary(MAX_DIFF_BYTES - TRUNCATION_NOTE.len()));
            diff.push_str(TRUNCATION_NOTE);
        }
        Ok(diff)
    }

    /// Returns the chart that the hub offers with a preview. It is fetched only if the site lacks
    /// it, and is then kept for the next preview and for the upgrade itself.
    async fn unassigned_archive(
        &self,
        client: &mut AgentServiceClient<Channel>,
        id: &str,
        chart: &ChartRef,
    ) -> Result<Bytes, PreviewError> {
        if let Some(archive) = self.charts.get_if_stored(chart).await? {
            return Ok(archive.into());
        }
        let archive = fetch_preview(client, id, PreviewPart::Archive)
            .await?
            .archive;

        let keeping = self.assignments.keep_previewed_chart(chart, &archive);
        if let Ok(Err(error)) = tokio::time::timeout(KEEP_CHART_TIMEOUT, keeping).await {
            tracing::warn!("cannot keep the previewed chart {}: {error}", chart.name);
        }
        Ok(archive)
    }

    /// Compares the cluster with the one release or removal in `proposal`. An empty `archive` means
    /// that the chart is to be had in the usual way.
    async fn diff(&self, proposal: &Assignment, archive: Bytes) -> release::Result<String> {
        let proposed = match proposal.releases.first() {
            Some(release) => Some(with_site_values(self.site, release).await?),
            None => None,
        };
        let proposed = proposed.as_deref();
        let (key, options) = match (proposed, proposal.removals.first()) {
            (Some(release), _) => (&release.key, &release.options),
            (None, Some(removal)) => (&removal.key, &removal.options),
            (None, None) => return Ok(String::new()),
        };

        // The diff shows what runs now, so the secrets of the stored versions have to be hidden
        // too.
        let stored = self.assignments.current();
        let versions = self.stored_versions(&stored, key).await?;
        let mut redactor = proposed.map(Redactor::for_release).unwrap_or_default();
        let mut earlier = Vec::new();
        for version in &versions {
            redactor.add_secrets_of(&version.release);
            earlier.push(EarlierRelease {
                release: &version.release,
                source: version.source(self.renderer),
            });
        }

        let proposed = match proposed {
            Some(release) => Some((release, self.proposed_source(release, archive).await?)),
            None => None,
        };
        let local_key = self.site.scope.to_cluster_key(key);
        let mut release_client =
            ReleaseClient::new(self.site, &local_key, options, redactor, &drop);
        release_client.spared_ids = objects_of_other_profiles(&stored.assignment, key);
        release_client.preview(proposed, &earlier).await
    }

    async fn stored_versions<'a>(
        &self,
        stored: &'a StoredAssignment,
        key: &ReleaseKey,
    ) -> release::Result<Vec<StoredVersion<'a>>> {
        let mut versions = Vec::new();
        for release in stored.all_versions() {
            if release.key != *key {
                continue;
            }
            let completed = with_site_values(self.site, release).await;
            let archive = match &release.content {
                ReleaseContent::Chart { chart, .. } => self.charts.get_if_stored(chart).await?,
                ReleaseContent::Objects(_) => None,
            };
            versions.push(match completed {
                Ok(release) => StoredVersion {
                    release,
                    archive: archive.map(Bytes::from),
                },
                Err(_) => StoredVersion {
                    release: Cow::Borrowed(release),
                    archive: None,
                },
            });
        }
        Ok(versions)
    }

    async fn proposed_source<'a>(
        &'a self,
        release: &'a Release,
        sent_archive: Bytes,
    ) -> release::Result<RenderSource<'a>> {
        if sent_archive.is_empty() {
            return self.charts.render_source(release, self.renderer).await;
        }
        Ok(RenderSource::with_archive(
            release,
            sent_archive,
            self.renderer,
        ))
    }
}

async fn fetch_preview(
    client: &mut AgentServiceClient<Channel>,
    id: &str,
    part: PreviewPart,
) -> Result<Preview, PreviewError> {
    let call_failed = |status: tonic::Status| PreviewError::Fetch(status.to_string());
    let request = FetchPreviewRequest {
        id: id.to_owned(),
        part: part.into(),
    };
    let response = client.fetch_preview(request).await.map_err(call_failed)?;

    let mut parts = response.into_inner();
    let mut encoded = Vec::new();
    while let Some(part) = parts.message().await.map_err(call_failed)? {
        encoded.extend_from_slice(&part.data);
        if encoded.len() > MAX_PREVIEW_BYTES {
            return Err(PreviewError::TooLarge);
        }
    }
    Ok(Preview::decode(Bytes::from(encoded))?)
}
