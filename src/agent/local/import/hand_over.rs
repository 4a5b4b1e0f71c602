//! Gives a checked bundle to the agent, and installs that agent from the bundle if need be.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use towline_artifacts::{Progress, images};
use towline_link::bundle::{
    self, ASSIGNMENT_PATH, AgentInstaller, Bundle, IMAGES_PATH, chart_path,
};
use towline_link::trust::{BundleKey, DecryptionKey};
use towline_render::chart::Chart;
use towline_render::yaml;

use super::delivery::ImageDelivery;
use super::error::{BundleRejection, ImportError};
use super::store_upload::StoreUploader;
use crate::blobs::BlobStore;
use crate::local::connection::LocalAgent;
use crate::local::error::LocalError;
use crate::local::install::{AgentInstallation, DEFAULT_AGENT_RELEASE};
use crate::mailbox::{BundleImport, SiteAnswer, SiteRequest};

/// The agent deletes the blobs that nothing refers to, and may do so just before it hears of the
/// bundle. The blobs are then stored again.
const MAX_ATTEMPTS: u32 = 3;

/// Installs the agent that the bundle holds, set up to trust `key`. `values` override the defaults.
pub(super) async fn install_agent(
    agent: &LocalAgent,
    bundle: &Bundle,
    installer: &AgentInstaller,
    key: BundleKey,
    values: &Value,
    progress: &dyn Progress,
) -> Result<AgentInstallation, ImportError> {
    let archive = bundle
        .read(&chart_path(installer.chart))
        .map_err(ImportError::ReadAgentChart)?
        .ok_or(ImportError::NoAgentChart)?;
    let metadata = Chart::load(&archive).map_err(LocalError::from)?.metadata;

    let defaults = json!({
        "clusterName": bundle.signed.manifest.cluster,
        "bundleKey": key,
        "image": images::agent_chart_values(&installer.image, &metadata.app_version)?,
    });
    let values = Value::from(yaml::merge_layers(&[&defaults, values]));

    let name = DEFAULT_AGENT_RELEASE.parse().map_err(LocalError::from)?;
    Ok(agent.install(name, &archive, &values, progress).await?)
}

/// Stores the bundle's assignment and charts in the cluster, and its images in the site's store if
/// there is one. It then asks the agent to accept them.
///
/// `key` decrypts the assignment if the site's own key does not.
pub(super) async fn offer_bundle(
    agent: &LocalAgent,
    bundle: &Bundle,
    key: Option<&DecryptionKey>,
    images: &ImageDelivery<'_>,
    timeout: Duration,
    progress: &dyn Progress,
) -> Result<(), BundleRejection> {
    let blobs = BlobStore::new(agent.store.clone());
    let signature = String::from_utf8(bundle.signature_bytes.clone())?;

    let mut attempt = 1;
    loop {
        if let Some(for_store) = images
            .for_store
            .as_ref()
            .filter(|one| one.all().next().is_some())
        {
            let mut store = StoreUploader::find(agent).await?;
            store.upload(bundle, for_store, progress).await?;
        }
        store_assignment_and_charts(&blobs, bundle, images.for_store.is_some()).await?;
        let manifest = blobs.write(&bundle.manifest_bytes).await;
        let offer = BundleImport {
            manifest: manifest.map_err(LocalError::from)?,
            signature: signature.clone(),
            key: key.cloned(),
            images_in_registry: images.record_for_agent(),
            fills_image_store: images.for_store.is_some(),
        };

        match agent.send(&SiteRequest::Import(offer), timeout).await? {
            SiteAnswer::Done(_) => return Ok(()),
            SiteAnswer::Refused(reason) => return Err(BundleRejection::RefusedByAgent(reason)),
            SiteAnswer::Missing(_) if attempt < MAX_ATTEMPTS => attempt += 1,
            SiteAnswer::Missing(missing) => {
                return Err(bundle::BundleError::MissingAtSite(missing).into());
            }
        }
    }
}

async fn store_assignment_and_charts(
    blobs: &BlobStore,
    bundle: &Bundle,
    with_image_list: bool,
) -> Result<(), BundleRejection> {
    let mut paths = BTreeSet::from([ASSIGNMENT_PATH.to_owned()]);
    if with_image_list {
        paths.insert(IMAGES_PATH.to_owned());
    }
    for chart in bundle.signed.manifest.charts() {
        paths.insert(chart_path(chart.digest));
    }

    for path in &paths {
        // The bundle leaves out the charts that the site has already.
        if let Some(content) = bundle.read(path)? {
            blobs.write(&content).await.map_err(LocalError::from)?;
        }
    }
    Ok(())
}
