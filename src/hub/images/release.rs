//! Works out the images of one assigned release, and waits until the store has them.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use tokio::sync::{OnceCell, mpsc};
use towline_artifacts::images::{
    Certainty, FoundImage, FoundImages, TestHooks, find_in_release, normalised,
};
use towline_artifacts::registry::Reference;
use towline_artifacts::workloads::reported_capabilities;
use towline_link::wire;
use towline_model::{
    Assignment, ImageProgress, Invalid, PinnedImage, Platform, Release, ReleaseContent, ReleaseKey,
};

use super::Images;
use super::fetch::{FetchJob, FetchedImage, WantedImage};
use super::rules::ImageRules;
use super::shared::digest_of;
use crate::error::{FetchError, ImageError, Result};
use crate::store::{ClusterRow, RevisionId};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_IMAGES_PER_RELEASE: usize = 1_000;

/// The search of one release. An error holds the cause, which may quote the release's secrets.
pub type FindJob = OnceCell<Result<Arc<FoundImages>, String>>;

/// Which images a caller asks for.
pub struct ListRequest {
    pub key: ReleaseKey,
    pub generation: u64,
    pub platforms: Vec<Platform>,
    pub excluded: Vec<String>,
    /// Whether an image that the hub cannot get is left out, so that the others still come.
    pub skips_unavailable: bool,
}

/// The images that a cluster gets for one release.
#[derive(Default)]
pub struct FetchedRelease {
    pub images: Vec<(PinnedImage, Arc<FetchedImage>)>,
    /// Whether the release may have images that the cluster does not get from the hub.
    pub is_partial: bool,
    pub warnings: Vec<String>,
    /// The names that turned out to be nothing that the site needs.
    pub dismissed: Vec<String>,
    /// The containers' images that the cluster is not offered, unless their names are secret.
    pub uncovered: Vec<String>,
}

/// How a request for a list ends, if it does not fail.
pub enum ListResult {
    Fetched(FetchedRelease),
    /// Holds the cause, which may quote the release's secrets.
    Unrendered(String),
}

impl Images {
    /// Fetches the release's images, and meanwhile tells `progress` how far it has come.
    pub(super) async fn fetch_release(
        self: &Arc<Self>,
        rules: &ImageRules,
        row: &ClusterRow,
        revision: &RevisionId,
        request: &ListRequest,
        progress: mpsc::Sender<ImageProgress>,
    ) -> Result<ListResult> {
        let mut fetched = FetchedRelease::default();
        if !rules.offers_anything_to(&row.cluster) {
            fetched.is_partial = true;
            // There is nothing to carry, so a release that cannot be rendered is not held up.
            if let Ok(Ok(findings)) = self.find_images(row, &request.key).await {
                for (name, found) in findings.images.iter().take(MAX_IMAGES_PER_RELEASE) {
                    fetched.note_uncovered(name, found);
                }
            }
            return Ok(ListResult::Fetched(fetched));
        }

        let annotated = rules.annotated_images(revision);
        let mut findings = match self.find_images(row, &request.key).await? {
            Ok(found) => FoundImages::clone(&found),
            // A chart may need values that only the site has. The annotation then lists its images.
            Err(_) if !annotated.is_empty() => FoundImages::default(),
            Err(cause) => return Ok(ListResult::Unrendered(cause)),
        };
        for name in annotated {
            match normalised(name) {
                Ok(name) => findings.declare(name),
                Err(error) => fetched
                    .warnings
                    .push(format!("in towline.dev/images, {error}")),
            }
        }
        findings
            .images
            .retain(|name, _| !request.excluded.contains(name));
        if findings.images.len() > MAX_IMAGES_PER_RELEASE {
            let limit = MAX_IMAGES_PER_RELEASE;
            return Err(ImageError::RequestTooLarge {
                what: "images",
                limit,
            }
            .into());
        }

        let mut covered = Vec::new();
        let mut jobs = Vec::new();
        let mut fetches = Vec::new();
        for (name, found) in &findings.images {
            let parsed = Reference::parse(name);
            let origin = parsed
                .as_ref()
                .and_then(|one| rules.origin_of(one, &row.cluster));
            let Some((parsed, origin)) = parsed.zip(origin) else {
                fetched.note_uncovered(name, found);
                continue;
            };
            let mirror = origin.mirroring_registry();
            let wanted = WantedImage {
                name: parsed,
                origin,
                revision: revision.clone(),
                platforms: request.platforms.clone(),
            };
            let job = self.fetch_job(&wanted);
            fetches.push(self.clone().fetch(job.clone(), wanted));
            jobs.push(job);
            covered.push((name, found, mirror));
        }

        let results = tokio::select! {
            results = join_all(fetches) => results,
            never = report_progress(&jobs, progress) => match never {},
        };
        for ((name, found, mirror), result) in covered.into_iter().zip(results) {
            let Err(cause) = fetched.add(name, found, result) else {
                continue;
            };
            let image = describe(name, found);
            let error = ImageError::Unavailable {
                image,
                cause,
                mirror,
            };
            if !request.skips_unavailable {
                return Err(error.into());
            }
            fetched.is_partial = true;
            fetched.warnings.insert(0, error.to_string());
        }
        Ok(ListResult::Fetched(fetched))
    }

    /// Renders the release as its site will, unless that has been done for one just like it.
    async fn find_images(
        &self,
        row: &ClusterRow,
        key: &ReleaseKey,
    ) -> Result<Result<Arc<FoundImages>, String>> {
        let mut tx = self.store.read().await?;
        let assignment = tx.assignment(row).await?;
        let api_versions = tx.inventory(&row.cluster.name).await?.api_versions;
        drop(tx);
        let found = assignment.releases.into_iter().find(|one| one.key == *key);
        let release = found.ok_or_else(|| Invalid(format!("{key} is not assigned")))?;

        let version = &row.cluster.agent.kubernetes_version;
        let inputs = (
            digest_of_content(&release),
            version,
            &row.cluster.apis_digest,
        );
        let job = self.finds.get(digest_of(&inputs));
        let search = async || {
            let _slot = self.render_slots.acquire().await;
            let archive = self.read_chart(&release).await?;
            let cluster = reported_capabilities(version, api_versions);
            let cluster = Arc::new(cluster.map_err(|error| Invalid(error.to_string()))?);
            let found = find_in_release(&release, &archive, &cluster, TestHooks::IfRun).await;
            let with_causes = |error| format!("{:#}", anyhow::Error::new(error));
            Ok::<_, crate::error::Error>(found.map(Arc::new).map_err(with_causes))
        };
        Ok(job.get_or_try_init(search).await?.clone())
    }

    async fn read_chart(&self, release: &Release) -> Result<Vec<u8>> {
        let ReleaseContent::Chart { chart, .. } = &release.content else {
            return Ok(Vec::new());
        };
        let parts: Vec<_> = self.archives.read(chart.digest, 0).try_collect().await?;
        Ok(parts.concat())
    }
}

/// Returns a digest that two clusters share if they are assigned the same.
fn digest_of_content(release: &Release) -> towline_model::Digest {
    let mut release = release.clone();
    release.generation = 0;
    release.options.timing = Default::default();
    let alone = Assignment {
        releases: vec![release],
        ..Assignment::default()
    };
    towline_model::Digest::of(&wire::encode_assignment(&alone))
}

async fn report_progress(
    jobs: &[Arc<FetchJob>],
    progress: mpsc::Sender<ImageProgress>,
) -> std::convert::Infallible {
    let mut last_sent = None;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let mut sum = ImageProgress::default();
        for one in jobs.iter().map(|job| job.progress()) {
            sum.done_bytes = sum.done_bytes.saturating_add(one.done_bytes);
            sum.total_bytes = sum.total_bytes.saturating_add(one.total_bytes);
        }
        if last_sent.replace(sum) != Some(sum) {
            _ = progress.send(sum).await;
        }
    }
}

impl FetchedRelease {
    fn note_uncovered(&mut self, name: &str, found: &FoundImage) {
        self.is_partial = true;
        if found.certainty == Certainty::Declared && !found.is_secret {
            self.uncovered.push(name.to_owned());
        }
    }

    /// Takes in the result for one name. A guess that may be wrong does not hold the release up.
    fn add(
        &mut self,
        name: &str,
        found: &FoundImage,
        result: Result<Arc<FetchedImage>, FetchError>,
    ) -> Result<(), FetchError> {
        let is_declared = found.certainty == Certainty::Declared;
        match result {
            Ok(fetched) => {
                let pinned = PinnedImage {
                    name: name.to_owned(),
                    manifests: fetched.manifests.clone(),
                    is_declared,
                };
                self.images.push((pinned, fetched));
            }
            // Charts have these for the Windows nodes that a cluster may have.
            Err(FetchError::NotForLinux) => self.dismissed.push(name.to_owned()),
            Err(cause) if !is_declared && cause.may_dismiss_guess() => {
                self.dismissed.push(name.to_owned());
                self.is_partial = true;
                if found.certainty == Certainty::Likely {
                    let image = describe(name, found);
                    let location = &found.location;
                    let warning = format!("{image}, which {location} seems to name, is left out");
                    self.warnings.push(format!("{warning}: {cause}"));
                }
            }
            Err(cause) => return Err(cause),
        }
        Ok(())
    }
}

/// Names an image in a message, unless its name came from a Secret.
fn describe(name: &str, found: &FoundImage) -> String {
    if found.is_secret {
        return "an image that a Secret names".to_owned();
    }
    format!("the image {name}")
}
