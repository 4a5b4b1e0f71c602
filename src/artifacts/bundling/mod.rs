//! Makes a bundle: a cluster's signed assignment, with the charts and images that its site lacks.
//!
//! This runs in the command line, and only the hub has the signing key. [`BundleMaker`] therefore
//! takes three steps:
//!
//! 1. It works out the [`BundleContents`], with the size and the digest of every part. A part is
//!    one file in the bundle. `images` chooses the images, and `from_hub` puts some in the `cache`.
//! 2. The hub puts those contents in a [`BundleManifest`], which becomes `towline/bundle.json`, and
//!    signs it.
//! 3. It writes the `parts`. Each chart and each other layer is downloaded when it is to be written,
//!    so the bundle is never held in memory.
//!
//! There are two ways to add signed data to a bundle. A new part, such as the one at [`bundle::GAPS_PATH`],
//! works with any hub, because the hub signs only its path, size and digest. A new field of
//! [`BundleContents`] needs a hub that knows the field; see [`BundlingError::HubTooOld`].

mod cache;
mod from_hub;
mod images;
mod parts;

use std::collections::BTreeSet;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use towline_link::bundle::{self, BundleContents, BundleManifest, ImageGaps, SignedManifest};
use towline_link::client::{BoxError, ClientError, HubClient, call};
use towline_link::wire;
use towline_link::wire::v1::{ListWorkloadsRequest, SignBundleRequest, Workload};
use towline_model::{ClusterName, Invalid, Platform, SiteArtifacts};

use self::cache::BlobCache;
use self::images::Destination;
use self::parts::PartSources;
use crate::images::{ImageError, ImageMirror, ImageResolver, Registries};
use crate::stored::TransferError;
use crate::workloads::{self, WorkloadError, WorkloadOptions};
use crate::{OutputError, OutputFile, Progress, Transfer};

/// What to put in a bundle.
pub struct BundleOptions {
    /// Whether more than one bundle will be made.
    pub makes_several: bool,
    /// Where to keep the images that come from the hub, or that several bundles need.
    pub scratch_folder: PathBuf,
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
    /// The platforms to carry. If there are none, those of the site's image store are, or else all.
    pub platforms: Vec<Platform>,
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
    pub image_count: usize,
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
    #[error("cannot get the images of {release}; --exclude-image leaves one out")]
    HubImages {
        release: String,
        source: TransferError,
    },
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

/// Makes bundles, one after another. What it has fetched for one serves the next.
pub struct BundleMaker<'a> {
    client: &'a mut HubClient,
    options: &'a BundleOptions,
    progress: &'a dyn Progress,
    resolver: ImageResolver,
    cache: BlobCache,
}

impl<'a> BundleMaker<'a> {
    pub fn new(
        client: &'a mut HubClient,
        options: &'a BundleOptions,
        progress: &'a dyn Progress,
    ) -> Self {
        let registries = Registries::new(options.images.insecure_registries.clone());
        Self {
            client,
            options,
            progress,
            resolver: ImageResolver::new(registries, options.images.mirrors.clone()),
            cache: BlobCache::new(options.scratch_folder.clone()),
        }
    }

    /// Writes the cluster's bundle to `output`, which gets its final name only if it is whole.
    /// `path` is that name, for messages.
    pub async fn create(
        &mut self,
        cluster: &ClusterName,
        path: &Path,
        output: BufWriter<OutputFile>,
    ) -> Result<CreatedBundle, BundlingError> {
        let options = self.options;
        let mut sources = PartSources::default();
        let one_time_recipient = sources.add_one_time_key(options.passphrase.as_deref())?;
        let installer = options.agent.as_ref().map(|agent| sources.add_agent(agent));

        let workload = self.get_workload(cluster).await?;
        let assignment = wire::decode_assignment(&workload.assignment)?;
        let mut at_site: SiteArtifacts = serde_json::from_str(&workload.holdings_json)?;
        if options.is_full {
            at_site = at_site.emptied();
        }

        let site = Destination {
            cluster,
            workload: &workload,
            assignment: &assignment,
            at_site: &at_site,
        };
        let chosen = self.choose_images(&site).await?;
        let gaps = chosen.gaps.clone();
        let image_names = chosen.for_store.all().map(|image| &image.name);
        let image_count = image_names.collect::<BTreeSet<_>>().len();
        // A site that turns out to have no store must not be asked where to put images that nobody
        // has asked for.
        let are_hub_images_required = options.images.search_releases || at_site.store.is_some();
        let images = sources.add_images(chosen, &at_site, are_hub_images_required)?;
        sources.add_charts(&assignment, &at_site);
        let contents = BundleContents {
            parts: sources.list_parts(),
            images,
            agent: installer,
        };

        // The protocol's name for the encoded `BundleContents` is `cargo_json`.
        let request = SignBundleRequest {
            cluster: cluster.to_string(),
            stamp: Some((&assignment.stamp).into()),
            cargo_json: serde_json::to_string(&contents)?,
            one_time_key: one_time_recipient.unwrap_or_default(),
        };
        let signed = call(self.client.admin().sign_bundle(request)).await?;
        let manifest = SignedManifest::open(&signed.manifest, &signed.signature)?.manifest;
        // The hub decodes the contents and encodes them again, so it drops any field that it does
        // not know.
        if manifest.contents != contents {
            return Err(BundlingError::HubTooOld);
        }

        let sizes = manifest.parts().map(|part| part.size);
        let content_bytes = sizes.fold(0, u64::saturating_add);
        self.progress
            .start_transfer(Transfer::Writing, content_bytes);
        let written = self.write_parts(&signed, &sources, output).await;
        let output = written.map_err(|error| BundlingError::WriteParts {
            path: path.to_owned(),
            source: Box::new(error),
        })?;
        OutputFile::finish(output)?;
        self.progress.finish_transfer();

        Ok(CreatedBundle {
            manifest,
            release_count: assignment.releases.len(),
            image_count,
            content_bytes,
            gaps,
        })
    }

    /// Asks the hub for the cluster's assignment, and for what it knows of the site.
    async fn get_workload(&mut self, cluster: &ClusterName) -> Result<Workload, BundlingError> {
        let request = ListWorkloadsRequest {
            cluster: cluster.to_string(),
            profile: String::new(),
        };
        let options = &self.options.workload;
        let mut listed =
            workloads::list_workloads(self.client, request, options, self.progress).await?;
        listed.pop().ok_or(BundlingError::NoAssignment)
    }
}
