//! Gives a checked bundle to the agent, and installs that agent from the bundle if need be.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use towline_artifacts::{Progress, images};
use towline_link::bundle::{self, ASSIGNMENT_PATH, AgentInstaller, Bundle, chart_path};
use towline_link::trust::{BundleKey, DecryptionKey};
use towline_render::chart::Chart;
use towline_render::yaml;

use super::error::{BundleRejection, ImportError};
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

/// Stores the bundle's assignment and charts in the cluster, and asks the agent to accept them.
///
/// `key` decrypts the assignment if the site's own key does not. `images_in_registry` is `None` if
/// the agent is to record no delivery of images.
pub(super) async fn offer_bundle(
    agent: &LocalAgent,
    bundle: &Bundle,
    key: Option<&DecryptionKey>,
    images_in_registry: Option<bool>,
    timeout: Duration,
) -> Result<(), BundleRejection> {
    let blobs = BlobStore::new(agent.store.clone());
    let signature = String::from_utf8(bundle.signature_bytes.clone())?;

    let mut attempt = 1;
    loop {
        store_assignment_and_charts(&blobs, bundle).await?;
        let manifest = blobs.write(&bundle.manifest_bytes).await;
        let offer = BundleImport {
            manifest: manifest.map_err(LocalError::from)?,
            signature: signature.clone(),
            key: key.cloned(),
            images_in_registry,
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
) -> Result<(), BundleRejection> {
    let mut paths = BTreeSet::from([ASSIGNMENT_PATH.to_owned()]);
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
