//! Finds the chart that a tag names. The tag may be that of an index, which can also list images,
//! attestations, other charts and further indexes.

use std::collections::VecDeque;

use serde::Deserialize;
use towline_model::Digest;

use super::read_blob;
use crate::registry::{Descriptor, Manifest, RegistryClient};
use crate::source::error::Error;

/// The media types of the layer that holds a chart. Early versions of Helm used the second.
const CHART_MEDIA_TYPES: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
const MAX_MANIFESTS: usize = 100;

/// A manifest that holds a chart.
pub struct ChartManifest {
    pub manifest_digest: Digest,
    pub archive: Descriptor,
    config: Option<Descriptor>,
}

/// Helm stores a chart's `Chart.yaml` as the configuration of its manifest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ChartConfig {
    name: String,
    version: String,
}

/// Returns the chart under `top_manifest`. Of several, it is the one that is named as the
/// repository is, and of several of those, the one that has this version.
pub async fn select_chart(
    client: &RegistryClient,
    top_manifest: Manifest,
    version: &str,
) -> Result<ChartManifest, Error> {
    let mut charts = find_charts(client, top_manifest).await?;
    if charts.len() <= 1 {
        return charts.pop().ok_or(Error::TagIsNotAChart);
    }

    let name = client.repository().rsplit('/').next().unwrap_or_default();
    let mut candidates = Vec::new();
    for chart in charts {
        let Some(config) = &chart.config else {
            continue;
        };
        let json = read_blob(client, config).await?;
        let config: ChartConfig = serde_json::from_slice(&json).unwrap_or_default();
        if config.name == name {
            candidates.push((chart, config.version));
        }
    }
    if candidates.len() > 1 {
        candidates.retain(|(_, own_version)| own_version == version);
    }
    match candidates.pop() {
        Some((chart, _)) if candidates.is_empty() => Ok(chart),
        _ => Err(Error::SeveralChartsUnderTag),
    }
}

/// Returns each different chart under a manifest. Entries that the registry lacks are skipped.
async fn find_charts(
    client: &RegistryClient,
    top_manifest: Manifest,
) -> Result<Vec<ChartManifest>, Error> {
    let mut charts: Vec<ChartManifest> = Vec::new();
    let mut queue = VecDeque::from([top_manifest]);
    let mut manifest_count = 1;
    while let Some(manifest) = queue.pop_front() {
        manifest_count += manifest.children.len();
        if manifest_count > MAX_MANIFESTS {
            return Err(Error::TooManyManifests {
                limit: MAX_MANIFESTS,
            });
        }
        for child in &manifest.children {
            queue.extend(client.find_manifest(&child.digest.to_string()).await?);
        }

        let is_archive = |layer: &&Descriptor| CHART_MEDIA_TYPES.contains(&&*layer.media_type);
        let Some(archive) = manifest.layers.iter().find(is_archive) else {
            continue;
        };
        if charts
            .iter()
            .all(|seen| seen.archive.digest != archive.digest)
        {
            charts.push(ChartManifest {
                manifest_digest: manifest.digest(),
                archive: archive.clone(),
                config: manifest.config,
            });
        }
    }
    Ok(charts)
}
