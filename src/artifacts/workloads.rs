//! Asks the hub what clusters are to run, and finds the images that those releases need.
//!
//! A workload is an assignment together with what the hub knows of its site, such as the Kubernetes
//! version. The charts are rendered here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use towline_link::client::{ClientError, HubClient, collect};
use towline_link::wire;
use towline_link::wire::v1::{ListWorkloadsRequest, Workload};
use towline_model::{ChartRef, Invalid, Release, ReleaseContent, ReleaseKey};
use towline_render::chart::{self, ClusterCapabilities};

use crate::Progress;
use crate::images::{self, FoundImages, InvalidImageName, RenderError};

/// How long to wait for the hub to fetch the charts of a workload.
const FETCH_TIMEOUT: Duration = Duration::from_secs(300);
const FETCH_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How to treat the workloads that the hub sends.
pub struct WorkloadOptions {
    /// The Kubernetes version to render for. `None` means the one that the site last reported.
    pub kube_version: Option<String>,
    /// Whether to go on without the releases that the hub cannot assign.
    pub allow_partial: bool,
    /// Hides a release's values and secrets in an error message, since a chart can quote them.
    pub redact: fn(&Release, &str) -> String,
}

/// Why the workloads or their images could not be listed.
#[derive(Debug, thiserror::Error)]
pub enum WorkloadError {
    #[error(transparent)]
    Hub(#[from] ClientError),
    #[error(
        "the hub cannot assign all that the profiles ask for; mend that, or pass --partial:\n  {}",
        reasons.join("\n  ")
    )]
    Unassigned { reasons: Vec<String> },
    #[error(transparent)]
    InvalidAssignment(#[from] Invalid),
    #[error(transparent)]
    InvalidKubeVersion(chart::Error),
    #[error("in the annotation towline.dev/images")]
    InvalidAnnotation(#[source] InvalidImageName),
    /// The cause is kept only as redacted text, so that no secret can be reached through it.
    #[error("cannot find the images of {release} in profile {profile}: {redacted_cause}")]
    Render {
        release: String,
        profile: String,
        redacted_cause: String,
    },
}

impl WorkloadError {
    /// Says that `release` cannot be rendered. `cause` may quote its secrets.
    pub(crate) fn of_release(release: &Release, cause: &str, options: &WorkloadOptions) -> Self {
        Self::Render {
            release: release.key.to_string(),
            profile: release.profile.to_string(),
            redacted_cause: (options.redact)(release, cause),
        }
    }
}

/// Finds the images of every workload that `request` selects.
pub async fn find_all_images(
    client: &mut HubClient,
    request: ListWorkloadsRequest,
    options: &WorkloadOptions,
    progress: &dyn Progress,
) -> Result<FoundImages, WorkloadError> {
    let mut findings = FoundImages::default();
    for workload in list_workloads(client, request, options, progress).await? {
        findings.merge(annotated_images(&workload)?);
        for found in find_by_release(client, &workload, options, progress)
            .await?
            .into_values()
        {
            findings.merge(found);
        }
    }
    Ok(findings)
}

/// Lists workloads once the hub has their charts. A release that the hub cannot assign is an error,
/// or only a warning with `allow_partial`.
pub(crate) async fn list_workloads(
    client: &mut HubClient,
    request: ListWorkloadsRequest,
    options: &WorkloadOptions,
    progress: &dyn Progress,
) -> Result<Vec<Workload>, WorkloadError> {
    let workloads = wait_for_charts(client, request, progress).await?;

    let unassigned: BTreeSet<&String> = workloads
        .iter()
        .flat_map(|workload| &workload.unassigned)
        .collect();
    if !unassigned.is_empty() && !options.allow_partial {
        let reasons = unassigned.into_iter().cloned().collect();
        return Err(WorkloadError::Unassigned { reasons });
    }
    for reason in unassigned {
        progress.warn(&format!("not as its profile asks: {reason}"));
    }
    Ok(workloads)
}

/// Returns the workloads when the hub is fetching none of their charts, or at the timeout.
async fn wait_for_charts(
    client: &mut HubClient,
    request: ListWorkloadsRequest,
    progress: &dyn Progress,
) -> Result<Vec<Workload>, ClientError> {
    let started = Instant::now();
    let mut has_announced_wait = false;
    loop {
        let listing = client.admin().list_workloads(request.clone());
        let workloads = collect(listing, |item| item.workload).await?;
        let is_fetching = workloads.iter().any(|workload| workload.fetching);
        if !is_fetching || started.elapsed() >= FETCH_TIMEOUT {
            return Ok(workloads);
        }

        if !has_announced_wait {
            progress.note("waiting for the hub to fetch charts");
            has_announced_wait = true;
        }
        tokio::time::sleep(FETCH_POLL_INTERVAL).await;
    }
}

/// Returns the images that the profiles list in the annotation `towline.dev/images`.
pub(crate) fn annotated_images(workload: &Workload) -> Result<FoundImages, WorkloadError> {
    let mut findings = FoundImages::default();
    for name in &workload.images {
        let name = images::normalised(name).map_err(WorkloadError::InvalidAnnotation)?;
        findings.declare(name);
    }
    Ok(findings)
}

/// Renders each release, and finds its images.
pub(crate) async fn find_by_release(
    client: &mut HubClient,
    workload: &Workload,
    options: &WorkloadOptions,
    progress: &dyn Progress,
) -> Result<BTreeMap<ReleaseKey, FoundImages>, WorkloadError> {
    let cluster = Arc::new(cluster_to_render_for(workload, options, progress)?);
    let mut releases = wire::decode_assignment(&workload.assignment)?.releases;
    let mut findings = BTreeMap::new();

    // Releases are grouped by chart, so that each chart is downloaded once.
    releases.sort_by_key(|release| release.content.encoded_chart().digest);
    for same_chart in releases.chunk_by(|left, right| chart_of(left) == chart_of(right)) {
        let archive = match chart_of(&same_chart[0]) {
            Some(chart) => client.pull_chart(chart).await?,
            None => Vec::new(),
        };
        for release in same_chart {
            match images::find_in_release(release, &archive, &cluster, images::TestHooks::All).await
            {
                Ok(found) => _ = findings.insert(release.key.clone(), found),
                Err(error) => return Err(redacted_error(error, release, options)),
            }
        }
    }
    Ok(findings)
}

/// Returns the chart that has to be downloaded to search `release`. Plain objects need none.
fn chart_of(release: &Release) -> Option<&ChartRef> {
    match &release.content {
        ReleaseContent::Chart { chart, .. } => Some(chart),
        ReleaseContent::Objects(_) => None,
    }
}

fn redacted_error(
    error: RenderError,
    release: &Release,
    options: &WorkloadOptions,
) -> WorkloadError {
    let with_causes = format!("{:#}", anyhow::Error::new(error));
    WorkloadError::of_release(release, &with_causes, options)
}

/// Returns the cluster as charts are to see it in `.Capabilities`.
fn cluster_to_render_for(
    workload: &Workload,
    options: &WorkloadOptions,
    progress: &dyn Progress,
) -> Result<ClusterCapabilities, WorkloadError> {
    let apis = workload.api_versions.clone();
    let reported = &workload.kubernetes_version;
    let cluster = match &options.kube_version {
        Some(version) => capabilities(Some(version), apis),
        None => reported_capabilities(reported, apis),
    };
    let cluster = cluster.map_err(WorkloadError::InvalidKubeVersion)?;
    if options.kube_version.is_none() && reported.is_empty() {
        progress.warn(&format!(
            "no site has reported its Kubernetes version, so {} is assumed; see --kube-version",
            cluster.version
        ));
    }
    Ok(cluster)
}

/// Returns `.Capabilities` as a site's agent has them. What it has not reported is empty.
pub fn reported_capabilities(
    version: &str,
    api_versions: Vec<String>,
) -> Result<ClusterCapabilities, chart::Error> {
    if version.is_empty() {
        return capabilities(None, api_versions);
    }
    let mut cluster = capabilities(Some(version), api_versions)?;
    // The agent renders with an empty `plain_version`, and a chart must render the same objects
    // here as at the site.
    cluster.plain_version.clear();
    Ok(cluster)
}

fn capabilities(
    version: Option<&str>,
    api_versions: Vec<String>,
) -> Result<ClusterCapabilities, chart::Error> {
    let mut cluster = ClusterCapabilities::offline(version, Vec::new())?;
    if !api_versions.is_empty() {
        cluster.api_versions = api_versions;
    }
    Ok(cluster)
}
