//! Makes a bundle: a cluster's signed assignment, with the charts and images that its site lacks.
//!
//! This runs in the command line, and only the hub has the signing key. [`create_bundle`] therefore
//! takes three steps:
//!
//! 1. It works out the [`BundleContents`], with the size and the digest of every part. A part is
//!    one file in the bundle.
//! 2. The hub puts those contents in a [`BundleManifest`], which becomes `towline/bundle.json`, and
//!    signs it.
//! 3. It writes the file. Each chart and image layer is downloaded when it is to be written, so the
//!    bundle is never held in memory.
//!
//! There are two ways to add signed data to a bundle. A new part, such as the one at [`GAPS_PATH`],
//! works with any hub, because the hub signs only its path, size and digest. A new field of
//! [`BundleContents`] needs a hub that knows the field; see [`BundlingError::HubTooOld`].

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use towline_link::bundle::{
    self, ASSIGNMENT_PATH, AgentInstaller, BundleContents, BundleManifest, BundlePart,
    BundleWriter, GAPS_PATH, ImageGaps, LOCKED_KEY_PATH, SignedManifest,
};
use towline_link::client::{BoxError, ClientError, HubClient, call};
use towline_link::trust::DecryptionKey;
use towline_link::wire;
use towline_link::wire::v1::{
    ListWorkloadsRequest, SignBundleRequest, SignBundleResponse, Workload,
};
use towline_model::{Assignment, ChartRef, ClusterName, Digest, Invalid, SiteArtifacts};

use crate::images::{
    self, FoundImages, ImageError, ImageMirror, ImageResolver, Registries, ResolvedImages,
};
use crate::workloads::{self, WorkloadError, WorkloadOptions};
use crate::{OutputError, OutputFile, Progress, Transfer};

/// What to put in a bundle.
pub struct BundleOptions {
    pub cluster: ClusterName,
    /// The path of the bundle. It is only shown in messages, since the caller opens the file.
    pub path: PathBuf,
    /// Whether to include the charts and images that the site has, according to its last receipt.
    pub is_full: bool,
    /// With a passphrase, a site that has sent no receipt yet can decrypt the assignment too.
    pub passphrase: Option<String>,
    /// The chart and the image with which the bundle can install the agent on a bare cluster.
    pub agent: Option<AgentPackage>,
    pub images: ImageOptions,
    pub workload: WorkloadOptions,
}

/// The agent's own chart and image.
pub struct AgentPackage {
    pub chart_archive: Vec<u8>,
    /// The normalised name of the image.
    pub image: String,
}

/// Which images go into a bundle, and where they come from. All names are normalised.
pub struct ImageOptions {
    /// Whether to render the releases and add the images that they name.
    pub search_releases: bool,
    /// The images to include, whether or not a release names them.
    pub added: Vec<String>,
    /// The images to leave out, even if they were found or are in `added`.
    pub excluded: Vec<String>,
    pub mirrors: Vec<ImageMirror>,
    /// The registries, as `HOST:PORT`, that may have any certificate or no TLS.
    pub insecure_registries: Vec<String>,
}

/// A bundle that has been written.
pub struct CreatedBundle {
    /// The list of contents that the hub signed.
    pub manifest: BundleManifest,
    /// How many releases its assignment has, not counting removals.
    pub release_count: usize,
    /// The total size of its parts.
    pub content_bytes: u64,
    /// The images that were excluded, and the reasons why others may be missing.
    pub gaps: ImageGaps,
}

/// Why no bundle was made.
#[derive(Debug, thiserror::Error)]
pub enum BundlingError {
    #[error(transparent)]
    Hub(#[from] ClientError),
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    #[error("the hub sent no assignment")]
    NoAssignment,
    #[error(transparent)]
    InvalidAssignment(#[from] Invalid),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Image(#[from] ImageError),
    /// The one-time key could not be encrypted under the passphrase.
    #[error(transparent)]
    LockKey(BoxError),
    /// What the hub signed is not a valid list of contents.
    #[error(transparent)]
    InvalidManifest(#[from] bundle::BundleError),
    /// The hub dropped fields that it does not know from the list of contents.
    #[error("the hub is too old for what this bundle holds; upgrade it")]
    HubTooOld,
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Something failed while the parts were downloaded and written.
    #[error("cannot make {}", path.display())]
    WriteParts { path: PathBuf, source: Box<Self> },
    #[error(transparent)]
    Output(#[from] OutputError),
}

/// Writes the bundle that `options` describe to `output`. The file gets its final name only if the
/// whole bundle was written.
pub async fn create_bundle(
    client: &mut HubClient,
    options: &BundleOptions,
    output: BufWriter<OutputFile>,
    progress: &dyn Progress,
) -> Result<CreatedBundle, BundlingError> {
    let mut sources = PartSources::default();
    let one_time_recipient = sources.add_one_time_key(options.passphrase.as_deref())?;
    let installer = options.agent.as_ref().map(|agent| sources.add_agent(agent));

    let workload = get_workload(client, options, progress).await?;
    let assignment = wire::decode_assignment(&workload.assignment)?;
    let at_site = if options.is_full {
        SiteArtifacts::default()
    } else {
        serde_json::from_str(&workload.holdings_json)?
    };

    let (images, gaps) = resolve_images(client, &workload, options, progress).await?;
    sources.add_images(images, &gaps, &at_site)?;
    sources.add_charts(&assignment, &at_site);
    let contents = BundleContents {
        parts: sources.list_parts(),
        images: sources.images.images.clone(),
        agent: installer,
    };

    // The protocol's name for the encoded `BundleContents` is `cargo_json`.
    let request = SignBundleRequest {
        cluster: options.cluster.to_string(),
        stamp: Some((&assignment.stamp).into()),
        cargo_json: serde_json::to_string(&contents)?,
        one_time_key: one_time_recipient.unwrap_or_default(),
    };
    let signed = call(client.admin().sign_bundle(request)).await?;
    let manifest = SignedManifest::open(&signed.manifest, &signed.signature)?.manifest;
    // The hub decodes the contents and encodes them again, so it drops any field that it does not
    // know.
    if manifest.contents != contents {
        return Err(BundlingError::HubTooOld);
    }

    let sizes = manifest.parts().map(|part| part.size);
    let content_bytes = sizes.fold(0, u64::saturating_add);
    progress.start_transfer(Transfer::Writing, content_bytes);
    let output = write_parts(client, &signed, &contents.parts, &sources, output, progress)
        .await
        .map_err(|error| BundlingError::WriteParts {
            path: options.path.clone(),
            source: Box::new(error),
        })?;
    OutputFile::finish(output)?;
    progress.finish_transfer();

    Ok(CreatedBundle {
        manifest,
        release_count: assignment.releases.len(),
        content_bytes,
        gaps,
    })
}

/// Asks the hub for the cluster's assignment, and for what it knows of the site.
async fn get_workload(
    client: &mut HubClient,
    options: &BundleOptions,
    progress: &dyn Progress,
) -> Result<Workload, BundlingError> {
    let request = ListWorkloadsRequest {
        cluster: options.cluster.to_string(),
        profile: String::new(),
    };
    let mut listed =
        workloads::list_workloads(client, request, &options.workload, progress).await?;
    listed.pop().ok_or(BundlingError::NoAssignment)
}

/// Decides which images the bundle holds, and reads their manifests from the registries.
async fn resolve_images(
    client: &mut HubClient,
    workload: &Workload,
    options: &BundleOptions,
    progress: &dyn Progress,
) -> Result<(ResolvedImages, ImageGaps), BundlingError> {
    let mut findings = if options.images.search_releases {
        workloads::find_images(client, workload, &options.workload, progress).await?
    } else {
        FoundImages::default()
    };
    for name in &options.images.added {
        findings.declare(name.clone());
    }
    if let Some(agent) = &options.agent {
        findings.declare(agent.image.clone());
    }

    let mut excluded = Vec::new();
    for name in &options.images.excluded {
        let removed = findings.images.remove(name);
        // The bundle lists the excluded names without encryption. An operator may have excluded a
        // guess because it is really a password, so a name is listed only if it cannot be one.
        if removed.is_some_and(|found| found.is_unmistakable) {
            excluded.push(name.clone());
        }
    }

    let registries = Registries::new(options.images.insecure_registries.clone());
    let resolver = ImageResolver::new(registries, options.images.mirrors.clone());
    let gathered = images::gather(resolver, &findings).await?;
    for warning in gathered.warnings.iter().chain(&gathered.doubts) {
        progress.warn(warning);
    }

    let gaps = ImageGaps {
        excluded,
        doubts: gathered.doubts,
    };
    Ok((gathered.images, gaps))
}

/// Says where the content of each part of the bundle comes from.
#[derive(Default)]
struct PartSources {
    /// The small parts, by their paths in the bundle.
    in_memory: BTreeMap<String, Vec<u8>>,
    /// The charts to download from the hub, by their paths in the bundle.
    charts: BTreeMap<String, ChartRef>,
    /// The manifests and blobs to copy from `images`.
    image_parts: Vec<BundlePart>,
    images: ResolvedImages,
}

impl PartSources {
    /// If there is a passphrase, makes a key pair and adds its private key, encrypted with the
    /// passphrase. Returns the public key, for which the hub has to encrypt the assignment.
    fn add_one_time_key(
        &mut self,
        passphrase: Option<&str>,
    ) -> Result<Option<String>, BundlingError> {
        let Some(passphrase) = passphrase else {
            return Ok(None);
        };
        let key = DecryptionKey::generate();
        let locked_key = key
            .encrypt_with_passphrase(passphrase)
            .map_err(|error| BundlingError::LockKey(error.into()))?;
        self.in_memory
            .insert(LOCKED_KEY_PATH.to_owned(), locked_key);
        Ok(Some(key.recipient()))
    }

    /// Adds the agent's chart. Its image is resolved along with the others.
    fn add_agent(&mut self, agent: &AgentPackage) -> AgentInstaller {
        let digest = Digest::of(&agent.chart_archive);
        self.in_memory
            .insert(bundle::chart_path(digest), agent.chart_archive.clone());
        AgentInstaller {
            chart: digest,
            image: agent.image.clone(),
        }
    }

    /// Adds the images' manifests, the blobs that the site lacks, and the OCI index. It also adds
    /// the list of gaps, unless that is empty.
    fn add_images(
        &mut self,
        resolved: ResolvedImages,
        gaps: &ImageGaps,
        at_site: &SiteArtifacts,
    ) -> Result<(), BundlingError> {
        if *gaps != ImageGaps::default() {
            self.in_memory
                .insert(GAPS_PATH.to_owned(), serde_json::to_vec(gaps)?);
        }

        self.image_parts = resolved.parts_to_send(at_site);
        if !resolved.images.is_empty() {
            // The index lists only what a runtime could import from this bundle alone.
            let paths: BTreeSet<&str> = self.image_parts.iter().map(|part| &*part.path).collect();
            let complete: Vec<_> = resolved
                .images
                .iter()
                .filter(|image| images::is_complete(image, |path| paths.contains(path)))
                .collect();
            for (path, content) in images::layout_files(&complete)? {
                self.in_memory.insert(path.to_owned(), content);
            }
        }
        self.images = resolved;
        Ok(())
    }

    /// Adds the charts that the site lacks, except one that [`Self::add_agent`] has added already.
    fn add_charts(&mut self, assignment: &Assignment, at_site: &SiteArtifacts) {
        for release in &assignment.releases {
            let chart = release.content.encoded_chart();
            let path = bundle::chart_path(chart.digest);
            if !at_site.charts.contains(&chart.digest) && !self.in_memory.contains_key(&path) {
                self.charts.insert(path, chart.clone());
            }
        }
    }

    /// Lists the parts in the order in which they are written.
    fn list_parts(&self) -> Vec<BundlePart> {
        let mut parts = Vec::new();
        for (path, content) in &self.in_memory {
            parts.push(BundlePart::of(path, content));
        }
        for (path, chart) in &self.charts {
            parts.push(BundlePart {
                path: path.clone(),
                size: chart.size,
                digest: chart.digest,
            });
        }
        parts.extend_from_slice(&self.image_parts);
        parts
    }
}

/// Writes the whole archive: the signed manifest, its signature, the assignment, and then `parts`.
async fn write_parts<W: Write>(
    client: &mut HubClient,
    signed: &SignBundleResponse,
    parts: &[BundlePart],
    sources: &PartSources,
    output: W,
    progress: &dyn Progress,
) -> Result<W, BundlingError> {
    let mut writer = BundleWriter::start_bundle(output, &signed.manifest, &signed.signature)?;
    writer.add(ASSIGNMENT_PATH, &signed.assignment)?;

    for part in parts {
        if let Some(content) = sources.in_memory.get(&part.path) {
            writer.add(&part.path, content)?;
            progress.advance(part.size);
        } else if let Some(chart) = sources.charts.get(&part.path) {
            writer.add(&part.path, &client.pull_chart(chart).await?)?;
            progress.advance(part.size);
        } else {
            sources.images.copy(part, &mut writer, progress).await?;
        }
    }
    Ok(writer.finish()?)
}
